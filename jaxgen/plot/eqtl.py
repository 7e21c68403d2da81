"""Plots of eQTL results."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jaxgen.eqtl.context_levels import choose_context_column, find_context_levels
from jaxgen.eqtl.contrasts import find_binary_columns
from jaxgen.plot.axes import (
    MUTED_COLOR,
    PRIMARY_COLOR,
    annotate_rows,
    escape_mathtext,
    label_categories,
    prepare_axes,
)

_MAX_CELLS = 2000
_EFFECT_LABEL = "effect of one ALT allele"
_MAX_CONTEXTS = 12


def effect_along_context(effects: AnnData, pair: str, *, ax: Axes | None = None) -> Axes:
    """Plot each cell's effect, ± 2 sd, against the context along which it varies most; or by level.

    Args:
        effects: The result of `eqtl.effects`.
        pair: One of its `var_names`, as gene|variant.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    rows = slice(None, None, 1 + effects.n_obs // _MAX_CELLS)
    column = effects.var_names.get_loc(pair)
    mean = effects.X[rows, column]
    sd = effects.layers["sd"][rows, column]
    key = "given_context" if "given_context" in effects.obsm else "context"
    context = pd.DataFrame(effects.obsm[key][rows], columns=effects.uns[f"{key}_names"])
    lead = choose_context_column(context, mean)
    if find_binary_columns(context[lead].to_numpy()):
        name, levels = find_context_levels(context, lead)
        ax = prepare_axes(ax, escape_mathtext(name), _EFFECT_LABEL)
        table = pd.DataFrame({"mean": mean, "sd": sd}).groupby(levels, observed=True).mean()
        ax.errorbar(
            range(len(table)), table["mean"], 2 * table.sd, fmt="o", color=PRIMARY_COLOR, markersize=4
        )
        label_categories(ax, table.index)
    else:
        ax = prepare_axes(ax, escape_mathtext(_format_context(lead)), _EFFECT_LABEL)
        intervals = np.array([[context[lead], mean + multiple * sd] for multiple in (-2, 2)])
        ax.add_collection(
            LineCollection([*intervals.transpose(2, 0, 1)], color=MUTED_COLOR, alpha=0.08, linewidth=1)
        )
        ax.plot(context[lead], mean, ".", color=PRIMARY_COLOR, markersize=2)
    ax.axhline(0, color="black", linewidth=0.6)
    return ax


def context_slopes(effects: AnnData, pair: str, *, ax: Axes | None = None) -> Axes:
    """Plot the slopes, ± 2 sd, of the effect on the contexts that explain the largest fractions of it.

    Args:
        effects: The result of `eqtl.effects`.
        pair: One of its `var_names`, as gene|variant.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "change in the effect", "")
    table = _select_contexts(effects, pair).nlargest(_MAX_CONTEXTS, "share")
    ax.errorbar(
        table.slope, range(len(table)), xerr=2 * table.slope_sd, fmt="o", color=PRIMARY_COLOR, markersize=4
    )
    annotate_rows(ax, map(_format_context, table.context))
    ax.axvline(0, color="black", linewidth=0.6)
    return ax


def group_effects(sharing: pd.DataFrame, gene: str, *, ax: Axes | None = None) -> Axes:
    """Plot a gene's estimated and shrunk effects, ± 2 sd, in each group.

    Args:
        sharing: The table `sharing` of `eqtl.association` with `by`.
        gene: One of its phenotype_id.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, _EFFECT_LABEL, "")
    table = sharing[sharing.phenotype_id == gene]
    rows = np.arange(len(table))
    ax.errorbar(table.slope, rows + 0.2, xerr=2 * table.slope_se, fmt=".", color=MUTED_COLOR)
    ax.errorbar(
        table.posterior_slope, rows, xerr=2 * table.posterior_sd, fmt="o", color=PRIMARY_COLOR, markersize=4
    )
    annotate_rows(ax, table.group)
    ax.axvline(0, color="black", linewidth=0.6)
    return ax


def _format_context(name: str) -> str:
    """Return the axis label of a context. The columns of an array are named by their indices."""
    return f"context {name}" if name.isdigit() else name


def _select_contexts(effects: AnnData, pair: str) -> pd.DataFrame:
    context_count = len(effects.uns["context_names"])
    return effects.uns["contexts"].iloc[context_count * effects.var_names.get_loc(pair) :].head(context_count)
