"""The report of f-scLVM."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from jaxgen import plot
from jaxgen.pathways.columns import COLUMNS
from jaxgen.pathways.results import Model
from jaxgen.plot.axes import escape_mathtext
from jaxgen.report.page import render_page, select_views
from jaxgen.report.pictures import draw_panels

_MAX_WEIGHT_PANELS = 3
_MAX_LISTED_GENES = 6


def pathways(model: Model, obs: pd.DataFrame | None = None, views: Sequence[str] | None = None) -> str:
    """Render the report of `jaxgen.pathways.fit`.

    Args:
        model: The fitted model.
        obs: Annotations of the cells, indexed by cell id.
        views: The columns of `obs` to colour the cells by. By default, up to two with few categories.

    Returns:
        A self-contained HTML page.
    """
    factors = model.factors
    weights = model.weights
    active = factors[factors.active]
    # The order of the kinds' names puts gene sets before dense and sparse factors.
    leading_names = active[active.kind != "covariate"].sort_values("kind", kind="stable").factor.tolist()
    overview = {
        "Relevance": partial(plot.relevance, factors),
        "Gene sets": partial(plot.set_changes, factors),
    }
    return render_page(
        "pathways.html",
        run=model.run,
        cell_count=len(model.states),
        set_count=(factors.kind == "annotated").sum(),
        active_set_count=(active.kind == "annotated").sum(),
        overview_image=draw_panels(overview, 5.5),
        states_image=_draw_states(model.states, leading_names, obs, views),
        weights_image=_draw_weights(weights, leading_names[:_MAX_WEIGHT_PANELS]),
        factors=active.to_dict("records"),
        added_genes=_list_added_genes(weights),
        left_out=None,
        columns=COLUMNS,
    )


def _draw_states(
    states: pd.DataFrame, factor_names: list[str], obs: pd.DataFrame | None, views: Sequence[str] | None
) -> str | None:
    """Draw the cells on the first two of `factor_names`, or return None if there are fewer."""
    if len(factor_names) < 2:
        return None
    colourings = [*select_views(obs, states.index, views, [], 2).items()] or [("Cells", None)]
    panels = {
        escape_mathtext(str(title)): partial(
            plot.two_factors, states, factor_names[0], factor_names[1], colours
        )
        for title, colours in colourings
    }
    return draw_panels(panels, 4.5)


def _draw_weights(weights: pd.DataFrame, factor_names: list[str]) -> str | None:
    panels = {escape_mathtext(name[:30]): partial(plot.top_weights, weights, name) for name in factor_names}
    return draw_panels(panels) if panels else None


def _list_added_genes(weights: pd.DataFrame) -> dict[str, list[str]]:
    """Return the symbols of each factor's added genes with the largest absolute weights."""
    added = weights[(weights.inclusion > 0.5) & ~weights.annotated]
    added = added.sort_values("weight", key=abs, ascending=False)
    return {
        name: symbols.head(_MAX_LISTED_GENES).tolist() for name, symbols in added.groupby("factor").symbol
    }
