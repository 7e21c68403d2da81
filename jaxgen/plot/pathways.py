"""Plots of f-scLVM's factors."""

import pandas as pd
from matplotlib.axes import Axes

from jaxgen.plot.axes import ACCENT_COLOR, MUTED_COLOR, PRIMARY_COLOR, escape_mathtext, prepare_axes

_MAX_BARS = 15


def relevance(factors: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot the relevance of the 15 leading active factors. Unannotated factors are grey.

    Args:
        factors: `factors` of a `pathways.Model`.
        ax: The axes to draw on. By default, new ones.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "relevance", "")
    leading = _select_leading_factors(factors)
    colours = [PRIMARY_COLOR if kind == "annotated" else MUTED_COLOR for kind in leading.kind]
    ax.barh(range(len(leading)), leading.relevance, color=colours)
    return _set_bar_labels(ax, leading.factor)


def set_changes(factors: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot how many genes the sets of the 15 leading active factors kept, added and removed.

    Args:
        factors: `factors` of a `pathways.Model`.
        ax: The axes to draw on. By default, new ones.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "genes", "")
    leading = _select_leading_factors(factors)
    positions = range(len(leading))
    retained_counts = (leading.n_genes - leading.n_removed) * (leading.kind == "annotated")
    ax.barh(positions, retained_counts, color=MUTED_COLOR, label="kept")
    ax.barh(positions, leading.n_added, left=retained_counts, color=PRIMARY_COLOR, label="added")
    ax.barh(positions, -leading.n_removed, color=ACCENT_COLOR, label="removed")
    ax.legend(frameon=False, fontsize=8)
    return _set_bar_labels(ax, leading.factor)


def top_weights(weights: pd.DataFrame, factor: str, *, ax: Axes | None = None) -> Axes:
    """Plot the 15 largest absolute weights of a factor. Genes from outside its set are orange.

    Args:
        weights: `weights` of a `pathways.Model`.
        factor: The factor's name.
        ax: The axes to draw on. By default, new ones.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "weight", "")
    factor_weights = weights[weights.factor == factor]
    largest = factor_weights.loc[factor_weights.weight.abs().nlargest(_MAX_BARS).index]
    has_set = factor_weights.annotated.any()
    colours = [
        ACCENT_COLOR if has_set and not is_annotated else PRIMARY_COLOR for is_annotated in largest.annotated
    ]
    ax.barh(range(len(largest)), largest.weight, color=colours)
    ax.axvline(0, color="black", linewidth=0.6)
    return _set_bar_labels(ax, largest.symbol.where(largest.symbol != "", largest.gene))


def _select_leading_factors(factors: pd.DataFrame) -> pd.DataFrame:
    return factors[factors.active & (factors.kind != "covariate")].head(_MAX_BARS)


def _set_bar_labels(ax: Axes, names: pd.Series) -> Axes:
    ax.set_yticks(range(len(names)), [escape_mathtext(name[:42]) for name in names], fontsize=7)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    return ax
