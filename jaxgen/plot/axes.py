"""The style that all plots share."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

PRIMARY_COLOR = "#1f5f99"
MUTED_COLOR = "#9aa5b1"
ACCENT_COLOR = "#d1592a"
_MAX_LABEL_LENGTH = 24
_MAX_GROUPS = 20


def prepare_axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """Label `ax`, or the axes of a new pyplot figure if it is None, and return the axes."""
    if ax is None:
        from matplotlib import pyplot  # importing it chooses a backend, which a report must not

        _, ax = pyplot.subplots(figsize=(4, 3.5), layout="constrained")
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def annotate_rows(ax: Axes, names: Iterable[object]) -> Axes:
    """Label the rows at y = 0, 1 and so on, from the top. Long `names` are inside the axes, and not beside them."""
    texts = [*map(str, names)]
    ax.set(yticks=[], ylim=(len(texts) - 0.5, -0.8))
    if max(map(len, texts), default=0) <= _MAX_LABEL_LENGTH:
        ax.set_yticks(range(len(texts)), format_labels(texts), fontsize=8)
        return ax
    for row, text in enumerate(texts):
        ax.annotate(
            escape_mathtext(text[:60]),
            (0, row),
            xycoords=("axes fraction", "data"),
            xytext=(3, 4),
            textcoords="offset points",
            fontsize=7,
            color="#55616e",
        )
        ax.axhline(row, color=MUTED_COLOR, linewidth=0.3, zorder=0)
    return ax


def label_categories(ax: Axes, names: Iterable[object]) -> Axes:
    """Label x = 0, 1 and so on with `names`, which are slanted if they would overlap."""
    labels = format_labels(names)
    is_crowded = (
        len(labels) * max((len(line) for label in labels for line in label.splitlines()), default=0) > 36
    )
    style: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    ax.set_xticks(range(len(labels)), labels, fontsize=8, **style)
    ax.set_xlim(-0.5, len(labels) - 0.5)
    return ax


def format_labels(names: Iterable[object]) -> list[str]:
    """Return users' `names` as short text that Matplotlib draws as it is."""
    return [escape_mathtext(str(name)[:_MAX_LABEL_LENGTH]) for name in names]


def draw_group_quantiles(values: np.ndarray, labels: pd.Series, ax: Axes) -> Axes:
    """Draw the median, the quartiles and the central 90% of the cells' `values`, for the most frequent `labels`."""
    grouped = pd.Series(values).groupby(labels.array, observed=True)
    quantiles = grouped.quantile(np.array([0.05, 0.25, 0.5, 0.75, 0.95])).unstack()
    quantiles = quantiles[quantiles.index.isin(labels.value_counts().index[:_MAX_GROUPS])]
    for low, high, width in (0.05, 0.95, 1), (0.25, 0.75, 5):
        ax.hlines(
            range(len(quantiles)), quantiles[low], quantiles[high], color=PRIMARY_COLOR, linewidth=width
        )
    ax.plot(quantiles[0.5], range(len(quantiles)), "|", color=ACCENT_COLOR, markersize=10)
    return annotate_rows(ax, quantiles.index)


def escape_mathtext(text: str) -> str:
    """Escape the dollar signs of `text`, between which Matplotlib would typeset a formula."""
    return text.replace("$", r"\$")
