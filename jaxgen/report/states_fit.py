"""The report of a model of cell states."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from jaxgen import plot
from jaxgen.plot.axes import escape_mathtext
from jaxgen.prep.embeddings import CLUSTER_COLUMN, UMAP_COLUMNS
from jaxgen.report.page import render_page, select_top_features, select_views
from jaxgen.report.pictures import draw_panel_rows, draw_panels
from jaxgen.states.columns import COLUMNS
from jaxgen.states.results import Model

_MAX_DEFAULT_VIEWS = 4
_PANELS_PER_ROW = 2


def states(model: Model, obs: pd.DataFrame | None = None, views: Sequence[str] | None = None) -> str:
    """Render the report of a model of cell states.

    Args:
        model: The result of `jaxgen.states.fit`.
        obs: The cells' annotations.
        views: The columns of `obs` to colour the embedding by. By default, the batch, the time and other labels.

    Returns:
        A self-contained HTML page.
    """
    model_columns = [model.run.get("arguments", {}).get(name) for name in ("batch", "time")]
    obs = select_views(obs, model.states.index, views, model_columns, _MAX_DEFAULT_VIEWS)
    colours = [*obs.items(), *model.cells.filter([CLUSTER_COLUMN, "latent_time", "size_factor"]).items()]
    has_umap = CLUSTER_COLUMN in model.cells
    points = model.cells[UMAP_COLUMNS] if has_umap else model.states
    panels = {escape_mathtext(str(name)): partial(plot.embedding, points, column) for name, column in colours}
    curves = None
    if len(model.history):
        curves = draw_panels({"Evidence lower bound (ELBO)": partial(plot.training, model.history)})
    loadings = model.loadings
    return render_page(
        "states.html",
        run=model.run,
        spec=model.spec,
        cell_count=len(model.states),
        curves=curves,
        has_umap=has_umap,
        embeddings=draw_panel_rows(panels, _PANELS_PER_ROW),
        dimensions=[
            {
                "name": name,
                "sd": column.std(),
                "top_features": [] if loadings is None else select_top_features(loadings[name]),
            }
            for name, column in model.states.items()
        ],
        left_out=None,
        columns={name: meaning for name, meaning in COLUMNS.items() if name in model.cells},
    )
