"""The part of a report that shows the patterns over cells which several features share."""

from functools import partial

from anndata import AnnData

from jaxgen import plot
from jaxgen.plot.axes import escape_mathtext
from jaxgen.plot.embeddings import choose_embedding
from jaxgen.report.page import PLOTTED_HITS, select_views
from jaxgen.report.pictures import draw_panels

_LISTED_MEMBERS = 30


def describe_patterns(result: AnnData, names: list[str]) -> list[dict[str, object]]:
    """Return the number, size, first members and picture of the largest patterns. `names` are those of the features."""
    pattern_count = result.obsm["patterns"].shape[1] if "patterns" in result.obsm else 0
    labels = select_views(result.obs, result.obs_names, None, ["cell_type"], 1)
    patterns = []
    for number in range(1, 1 + min(pattern_count, PLOTTED_HITS)):
        members = result.var.assign(name=names).query("pattern == @number")
        members = members.iloc[(-members.pattern_correlation.abs()).argsort()]
        panels = {"": partial(plot.pattern, result, number)} if choose_embedding(result) else {}
        panels |= {escape_mathtext(x): partial(plot.pattern_by_group, result, number, x) for x in labels}
        patterns.append(
            {
                "number": number,
                "size": len(members),
                "members": [
                    f"{row.name} ({row.pattern_correlation:+.2f})"
                    for row in members.head(_LISTED_MEMBERS).itertuples()
                ],
                "picture": draw_panels(panels) if panels else None,
            }
        )
    return patterns
