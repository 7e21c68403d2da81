"""The reports of each cell's allelic rate, and of the groups' rates."""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from jaxgen import plot
from jaxgen.allelic.columns import GROUP_COLUMNS, RATE_COLUMNS, REPORTED_FDR, STATUSES
from jaxgen.plot.axes import escape_mathtext
from jaxgen.plot.embeddings import choose_embedding
from jaxgen.prep.annotations import is_numeric
from jaxgen.prep.patterns import PATTERN_COLUMNS
from jaxgen.report.page import (
    MAX_ROWS,
    PLOTTED_HITS,
    render_page,
    select_hits,
    select_views,
    summarise_statuses,
)
from jaxgen.report.patterns import describe_patterns
from jaxgen.report.pictures import draw_panel_rows, draw_panels

_TOP_RATE_COLUMNS = (
    *("feature", "n_cells", "rate", "qdiff10", "state_variance", "dispersion"),
    *("pattern", "score", "correlation"),
)
_TOP_GROUP_COLUMNS = (
    "feature",
    "group",
    "n_cells",
    "rate",
    "rate_low",
    "rate_high",
    "rate_rest",
    "z",
    "p",
    "q",
)
_PANELS_PER_ROW = 3


def allelic_rates(rates: AnnData, views: Sequence[str] | None = None) -> str:
    """Render the report of each cell's allelic rate.

    Args:
        rates: The result of `jaxgen.allelic.rates`.
        views: Up to three obsm keys and obs columns to plot the rates on. By default, any embedding, and
            the state's obs columns or else one column of labels.

    Returns:
        A self-contained HTML page.
    """
    views = _choose_default_views(rates) if views is None else views
    views = [name if name in rates.obsm else name.replace("/", "_") for name in views][:_PANELS_PER_ROW]
    features = rates.var.reset_index()
    correlations = rates.varm.get("correlations")
    if correlations is not None:
        strongest = correlations.fillna(0).abs().to_numpy().argmax(1)
        features["score"] = correlations.columns[strongest]
        features["correlation"] = correlations.to_numpy()[range(len(features)), strongest]
    estimated = features[features.status == "ok"]
    top = estimated.nlargest(MAX_ROWS, "qdiff10")
    plotted = top.feature[:PLOTTED_HITS] if views else []
    return render_page(
        "allelic_rates.html",
        run=rates.uns.get("run", {}),
        n_features=len(estimated),
        n_cells=rates.n_obs,
        is_adjusted="adjusted" in rates.layers,
        top=top.filter(_TOP_RATE_COLUMNS),
        patterns=describe_patterns(rates, features.feature.tolist()),
        images={feature: _draw_feature(rates, feature, views) for feature in plotted},
        left_out=summarise_statuses(features, "feature", STATUSES.descriptions),
        columns=RATE_COLUMNS | PATTERN_COLUMNS,
    )


def allelic_groups(table: pd.DataFrame) -> str:
    """Render the report of the groups' allelic rates.

    Args:
        table: The result of `jaxgen.allelic.groups`.

    Returns:
        A self-contained HTML page.
    """
    tested = table.dropna(subset="p").sort_values("mlog10p", ascending=False, kind="stable")
    panels = {
        escape_mathtext(feature): partial(plot.group_rates, table, feature)
        for feature in tested.feature.unique()[:PLOTTED_HITS]
    }
    labelled = table.assign(label=table.feature + " in " + table.group)
    return render_page(
        "allelic_groups.html",
        run=table.attrs.get("run", {}),
        n_features=tested.feature.nunique(),
        tested=table.q.count(),
        hits=(table.q < REPORTED_FDR).sum(),
        qq=draw_panels({"Groups": partial(plot.qq, table.mlog10p)}),
        top=select_hits(tested, tested.q < REPORTED_FDR).filter(_TOP_GROUP_COLUMNS),
        images=draw_panel_rows(panels, _PANELS_PER_ROW),
        left_out=summarise_statuses(labelled, "label", STATUSES.descriptions),
        columns=GROUP_COLUMNS,
    )


def _choose_default_views(rates: AnnData) -> list[str]:
    state = rates.uns.get("run", {}).get("arguments", {}).get("state") or ""
    names = map(str, state if isinstance(state, list | tuple) else str(state).split(","))
    columns = [name for name in names if name in rates.obs]
    labels = select_views(rates.obs, rates.obs_names, None, ["cell_type"], 1)
    return [*dict.fromkeys([*filter(None, [choose_embedding(rates)]), *(columns or labels)])]


def _draw_feature(rates: AnnData, feature: str, views: Sequence[str]) -> str:
    return draw_panels(
        {escape_mathtext(view): partial(_choose_plot(rates, view), rates, feature, view) for view in views}
    )


def _choose_plot(rates: AnnData, view: str) -> Callable[..., Axes]:
    if view in rates.obsm:
        return plot.rate_on_embedding
    return plot.rate_along if is_numeric(rates.obs[view]) else plot.rate_by_group
