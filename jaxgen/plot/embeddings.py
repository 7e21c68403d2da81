"""Painting estimates on an embedding of the cells."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from jaxgen.errors import InputError, format_names
from jaxgen.plot.axes import draw_group_quantiles, escape_mathtext, prepare_axes

_MAX_CELLS = 10_000
_PATTERN_LABEL = "pattern (sd)"
# The keys of a result's own states, in the order of preference.
_STATE_KEYS = ("given_context", "context", "state")


def effect_on_embedding(
    effects: AnnData, pair: str, key: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw the cells on an embedding, coloured by a variant's effect on a scale centred on 0.

    Args:
        effects: The result of `eqtl.effects`.
        pair: One of its `var_names`, as gene|variant.
        key: An obsm key. By default, a UMAP, another embedding, or the context's principal components.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    values = effects.X[:, effects.var_names.get_loc(pair)]
    return draw_cell_values(effects, key, values, 0.0, "effect of one ALT allele", ax)


def pattern(result: AnnData, number: int, key: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw the cells on an embedding, coloured by a pattern that several features or pairs share.

    Args:
        result: The result of `allelic.rates` or `eqtl.effects`.
        number: A value of its `var["pattern"]`, from 1.
        key: An obsm key. By default, a UMAP, another embedding, or the states' principal components.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    return draw_cell_values(result, key, _get_pattern(result, number), 0.0, _PATTERN_LABEL, ax)


def pattern_by_group(result: AnnData, number: int, column: str, *, ax: Axes | None = None) -> Axes:
    """Draw the median, the quartiles and the central 90% of a shared pattern, in the 20 largest groups of cells.

    Args:
        result: The result of `allelic.rates` or `eqtl.effects`.
        number: A value of its `var["pattern"]`, from 1.
        column: The obs column of the groups.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    return draw_group_quantiles(
        _get_pattern(result, number), result.obs[column], prepare_axes(ax, _PATTERN_LABEL, "")
    )


def _get_pattern(result: AnnData, number: int) -> np.ndarray:
    patterns = result.obsm["patterns"]
    if not 1 <= number <= patterns.shape[1]:
        raise InputError(f"there is no pattern {number}: the result has {patterns.shape[1]}.")
    return patterns[:, number - 1]


def choose_embedding(result: AnnData) -> str | None:
    """Return the obsm key of a UMAP, of another embedding or of the states; or None if there is no plane to draw."""
    keys = [
        key for key, x in result.obsm.items() if x.shape[1] == 2 and key not in (*_STATE_KEYS, "patterns")
    ]
    keys.sort(key=lambda key: "umap" not in key.lower())
    states = next((result.obsm[key] for key in _STATE_KEYS if key in result.obsm), np.zeros((0, 0)))
    # The levels of a category would be a few points.
    if states.shape[1] > 1 and len(np.unique(states.sum(1))) > 2 * states.shape[1]:
        keys.append(next(key for key in _STATE_KEYS if key in result.obsm))
    return next(iter(keys), None)


def project_to_plane(points: np.ndarray, name: str) -> pd.DataFrame:
    """Return two named coordinates: the columns of `points` if they are two, and else its principal components."""
    if points.shape[1] == 2:
        return pd.DataFrame(points, columns=[f"{name} 1", f"{name} 2"])
    # A column of zeros gives one-dimensional states a second component.
    centred = np.pad(points - np.nanmean(points, 0), [(0, 0), (0, 1)])
    vectors = np.linalg.eigh(np.nan_to_num(centred).T @ np.nan_to_num(centred))[1][:, :-3:-1]
    return pd.DataFrame(centred @ vectors, columns=[f"{name} PC 1", f"{name} PC 2"])


def prepare_plane(result: AnnData, key: str | None, ax: Axes | None) -> tuple[pd.DataFrame, Axes]:
    """Return the coordinates of the cells of `result` on the embedding `key`, and axes that are labelled for them."""
    key = key or choose_embedding(result)
    if key not in result.obsm:
        raise InputError(
            f"`key` must be an embedding of the cells, not {key!r}. obsm has {format_names(result.obsm)}."
        )
    plane = project_to_plane(
        np.asarray(result.obsm[key], float), str(key).removeprefix("X_").removeprefix("given_")
    )
    ax = prepare_axes(ax, escape_mathtext(plane.columns[0]), escape_mathtext(plane.columns[1]))
    ax.set(xticks=[], yticks=[])
    return plane, ax


def draw_cell_values(
    result: AnnData, key: str | None, values: np.ndarray, centre: float, label: str, ax: Axes | None
) -> Axes:
    """Draw the cells of `result` on the embedding `key`, with `values` on a diverging scale about `centre`."""
    plane, ax = prepare_plane(result, key, ax)
    rows = slice(None, None, 1 + result.n_obs // _MAX_CELLS)
    plane = plane.iloc[rows]
    half_range = np.fmax(np.quantile(np.abs(values[rows] - centre), 0.99), 0.02)
    dots = ax.scatter(
        plane.iloc[:, 0],
        plane.iloc[:, 1],
        c=values[rows],
        s=np.clip(1e4 / len(plane), 1, 14),
        cmap="coolwarm",
        linewidths=0,
        vmin=centre - half_range,
        vmax=centre + half_range,
    )
    ax.figure.colorbar(dots, ax=ax, fraction=0.05, pad=0.02).set_label(label, fontsize=8)
    return ax
