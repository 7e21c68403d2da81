"""The report of each cell's genetic effects."""

from collections.abc import Callable
from functools import partial

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from jaxgen import plot
from jaxgen.eqtl.columns import EFFECT_COLUMNS, STATUSES
from jaxgen.plot.axes import escape_mathtext
from jaxgen.plot.embeddings import choose_embedding
from jaxgen.prep.patterns import PATTERN_COLUMNS
from jaxgen.report.page import (
    MAX_ROWS,
    PLOTTED_HITS,
    drop_redundant_names,
    render_page,
    select_views,
    summarise_statuses,
)
from jaxgen.report.patterns import describe_patterns
from jaxgen.report.pictures import draw_panels

_TOP_COLUMNS = (
    *("phenotype_id", "gene_name", "variant_id", "persistent", "persistent_sd", "spread"),
    *("context", "share", "pattern"),
)


def eqtl_effects(effects: AnnData) -> str:
    """Render the report of estimated effects.

    Args:
        effects: The result of `eqtl.effects`.

    Returns:
        A self-contained HTML page.
    """
    pairs = effects.var.reset_index(names="pair")
    fractions = effects.uns["contexts"].share.to_numpy().reshape(len(pairs), -1)
    pairs = pairs.assign(
        gene_name=pairs.get("gene_name", pairs.phenotype_id).astype(str),
        context=effects.uns["context_names"][np.nan_to_num(fractions).argmax(1)],
        share=fractions.max(1),
    )
    estimated = pairs[pairs.status == "ok"]
    top = estimated.nlargest(MAX_ROWS, "spread")
    has_embedding = choose_embedding(effects) is not None
    panels: dict[str, Callable[..., Axes]] = (
        {"Effect in each cell": plot.effect_on_embedding} if has_embedding else {}
    )
    panels |= {"Along its context": plot.effect_along_context, "Slopes": plot.context_slopes}
    labels = select_views(effects.obs, effects.obs_names, None, ["cell_type"], 2 * has_embedding)
    views = {escape_mathtext(name): partial(plot.cell_labels, effects, name) for name in labels}
    return render_page(
        "eqtl_effects.html",
        run=effects.uns.get("run", {}),
        pair_count=len(estimated),
        top=drop_redundant_names(top.filter(_TOP_COLUMNS)),
        labels=draw_panels(views, 4.5) if views else None,
        pictures={
            f"{row.gene_name} and {row.variant_id}": draw_panels(
                {title: partial(draw, effects, row.pair) for title, draw in panels.items()}
            )
            for row in top.head(PLOTTED_HITS).itertuples()
        },
        patterns=describe_patterns(effects, pairs.gene_name.tolist()),
        left_out=summarise_statuses(pairs, "pair", STATUSES),
        columns=EFFECT_COLUMNS | PATTERN_COLUMNS,
    )
