"""Plots of cell states and of their training."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes

from jaxgen.plot.axes import (
    ACCENT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    escape_mathtext,
    format_labels,
    prepare_axes,
)
from jaxgen.plot.embeddings import prepare_plane, project_to_plane
from jaxgen.prep.annotations import is_numeric, to_labels
from jaxgen.prep.embeddings import UMAP_COLUMNS

_MAX_POINTS = 20_000
_MAX_LEVELS = 20
# A numeric column with more distinct values gets a continuous colour scale.
_MAX_NUMERIC_LEVELS = 10
_OTHER_LEVEL_COLOUR = (0.85, 0.85, 0.85, 1.0)


def training(history: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot the ELBO of the training and the held-out cells by epoch. The first eighth may lie below the y limits.

    Args:
        history: The `history` of a fitted autoencoder.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "epoch", "nats per cell")
    ax.plot(history.training_elbo, color=MUTED_COLOR, label="training")
    ax.plot(history.held_out_elbo, color=PRIMARY_COLOR, label="held out")
    ax.axvline(history.held_out_elbo.idxmax(), color=ACCENT_COLOR, linewidth=1, label="best held out")
    visible_values = history.filter(like="elbo").iloc[len(history) // 8 :].stack()
    margin = 0.1 * (visible_values.max() - visible_values.min()) + 0.1
    ax.set_ylim(visible_values.min() - margin, visible_values.max() + margin)
    ax.tick_params(labelsize=8)
    ax.legend(frameon=False, fontsize=8)
    return ax


def embedding(states: pd.DataFrame, colours: pd.Series | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot up to 20,000 random cells: by two coordinates, or by the leading principal components of more.

    Args:
        states: Cells by dimensions, such as a model's `states`, or the columns umap1 and umap2 of its `cells`.
        colours: A number or a label for each cell, in the order of `states`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    plane = project_to_plane(states.to_numpy(float), "UMAP" if [*states] == UMAP_COLUMNS else "state")
    ax = prepare_axes(ax, plane.columns[0], plane.columns[1])
    ax.set(xticks=[], yticks=[])
    return _scatter_cells(plane.to_numpy(), colours, ax)


def cell_labels(result: AnnData, column: str, key: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the cells of a result on its embedding, coloured by an annotation.

    Args:
        result: The result of `allelic.rates` or `eqtl.effects`.
        column: One of its obs columns.
        key: An obsm key. By default, a UMAP, another embedding, or the states' principal components.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    plane, ax = prepare_plane(result, key, ax)
    return _scatter_cells(plane.to_numpy(), result.obs[column], ax)


def two_factors(
    states: pd.DataFrame, x: str, y: str, colours: pd.Series | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot two columns of the states against each other, for up to 20,000 random cells.

    Args:
        states: Cells by factors.
        x: The column on the horizontal axis.
        y: The column on the vertical axis.
        colours: A number or a label for each cell, in the order of `states`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, escape_mathtext(x[:40]), escape_mathtext(y[:40]))
    for axis in ax.xaxis, ax.yaxis:
        axis.label.set_fontsize(8)
    return _scatter_cells(states[[x, y]].to_numpy(), colours, ax)


def factors_by_group(states: pd.DataFrame, groups: pd.Series, *, ax: Axes | None = None) -> Axes:
    """Plot a heat map of the mean of each standardised factor, in the 20 largest groups.

    Args:
        states: Cells by factors.
        groups: A label for each cell, in the order of `states`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "factor", "")
    labels = to_labels(groups)
    means = ((states - states.mean()) / states.std()).groupby(labels.array, observed=True).mean()
    means = means[means.index.isin(labels.value_counts().index[:_MAX_LEVELS])]
    limit = max(means.abs().max(axis=None), 0.5)
    group_count, factor_count = means.shape
    extent = (0.5, factor_count + 0.5, group_count - 0.5, -0.5)
    image = ax.imshow(means, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto", extent=extent)
    tick_labels = format_labels(means.index)
    ax.set_yticks(range(group_count), tick_labels, fontsize=8)
    ax.locator_params("x", integer=True)
    ax.figure.colorbar(image, ax=ax, fraction=0.05, pad=0.02, label="sd")
    return ax


def _scatter_cells(points: np.ndarray, colours: pd.Series | None, ax: Axes) -> Axes:
    indices = np.random.default_rng(0).permutation(len(points))[:_MAX_POINTS]
    x, y = points[indices].T
    style = {"s": np.clip(8e3 / len(x), 1, 12), "linewidths": 0}
    if colours is None:
        ax.scatter(x, y, color=PRIMARY_COLOR, **style)
    elif is_numeric(colours) and colours.nunique() > _MAX_NUMERIC_LEVELS:
        values = colours.to_numpy(float, na_value=np.nan)
        low, high = np.nanquantile(values, [0.01, 0.99])  # outliers must not determine the colour scale
        markers = ax.scatter(x, y, c=values[indices], **style)
        if low < high:
            markers.set_clim(low, high)
        ax.figure.colorbar(markers, ax=ax, fraction=0.05, pad=0.02, extend="both")
    else:
        labels = to_labels(colours).iloc[indices]
        levels = labels.value_counts().index[:_MAX_LEVELS].sort_values()
        # Any other label has the index −1, and so the last colour.
        palette = np.vstack([colormaps["tab20"](np.r_[:20:2, 1:20:2]), _OTHER_LEVEL_COLOUR])
        ax.scatter(x, y, c=palette[pd.Index(levels).get_indexer(labels)], **style)
        ax.legend(
            [ax.scatter([], [], color=colour, s=12) for colour in palette[: len(levels)]],
            [f" {label}" for label in format_labels(levels)],
            fontsize=6,
            frameon=False,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            handletextpad=0,
        )
    return ax
