"""Plots of variance components and of enriched gene sets."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxgen.plot.axes import (
    ACCENT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    annotate_rows,
    format_labels,
    prepare_axes,
)

# Noise is the rest of each bar.
_COMPONENT_COLORS = {
    "persistent": PRIMARY_COLOR,
    "interaction": ACCENT_COLOR,
    "context": "#58b368",
    "donor": MUTED_COLOR,
    "donor_context": "#f0c060",
}
_MAX_PAIRS = 20
_MAX_SETS = 10


def variance_fractions(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw the variance components other than noise, for the 20 genes whose variant explains the most.

    Args:
        table: The result of `eqtl.variance`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "fraction of the variance over cells", "")
    ranked = table.loc[(table.persistent + table.interaction).dropna().sort_values(ascending=False).index]
    top = ranked.drop_duplicates("phenotype_id").head(_MAX_PAIRS)
    left = np.zeros(len(top))
    for name, color in _COMPONENT_COLORS.items():
        ax.barh(range(len(top)), top[name], left=left, color=color, label=name)
        left = left + top[name].to_numpy()
    ax.set_yticks(range(len(top)), format_labels(top.gene_name), fontsize=7)
    ax.invert_yaxis()
    ax.legend(fontsize=7, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def enriched_sets(table: pd.DataFrame, source: str, *, ax: Axes | None = None) -> Axes:
    """Plot the p-values of the 10 strongest gene sets of one hit list or factor, in orange where q < 0.05.

    Args:
        table: The `table` of `jaxgen.enrich`.
        source: One of its sources.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "−log₁₀ p", "")
    top = table[table.source == source].nsmallest(_MAX_SETS, "p")
    colors = np.where(top.q < 0.05, ACCENT_COLOR, PRIMARY_COLOR)
    ax.scatter(-np.log10(top.p.clip(lower=1e-300)), range(len(top)), c=colors, s=16)
    ax.set_xlim(left=0)
    return annotate_rows(ax, top.gene_set)
