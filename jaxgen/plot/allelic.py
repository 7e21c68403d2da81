"""Plots of an allelic screen's table."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxgen.plot.axes import ACCENT_COLOR, MUTED_COLOR, PRIMARY_COLOR, prepare_axes

_BIN_COUNT = 50
_FDR = 0.05


def rates(table: pd.DataFrame, *, base_rate: float | None = None, ax: Axes | None = None) -> Axes:
    """Draw a histogram of the tested features' allelic rates.

    Args:
        table: The result of `allelic.screen`.
        base_rate: A rate to mark with a line.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "rate of allele 1", "features")
    _draw_histogram(_select_tested(table).rate, ax)
    if base_rate is not None:
        ax.axvline(base_rate, color=ACCENT_COLOR, linewidth=1)
        ax.annotate(
            f"  base rate {base_rate:.3f}",
            (base_rate, 1),
            xycoords=("data", "axes fraction"),
            color=ACCENT_COLOR,
            va="top",
        )
        ax.set_ylim(top=1.1 * ax.get_ylim()[1])
    return ax


def dispersions(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw a histogram of θ / (1 + θ), the correlation of two reads of one cell, which is finite at θ = ∞.

    Args:
        table: The result of `allelic.screen`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "θ / (1 + θ)", "features")
    _draw_histogram(1 - 1 / (1 + _select_tested(table).dispersion), ax)
    return ax


def het_against_hom(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot each feature's evidence of an imbalance that varies with the state, against that of a constant one.

    Args:
        table: The result of `allelic.screen`, with both tests.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "Hom, −log₁₀ p", "Het, −log₁₀ p")
    is_het, is_hom = table.q_het < _FDR, table.q_hom < _FDR
    kinds = {
        "neither": (~is_het & ~is_hom, MUTED_COLOR),
        "Hom alone": (is_hom & ~is_het, PRIMARY_COLOR),
        "both": (is_het & is_hom, "#7a4fa0"),
        "Het alone": (is_het & ~is_hom, ACCENT_COLOR),
    }
    for name, (is_member, color) in kinds.items():
        rows = table[is_member].dropna(subset=["mlog10p_hom", "mlog10p_het"])
        ax.plot(
            rows.mlog10p_hom,
            rows.mlog10p_het,
            ".",
            color=color,
            markersize=3,
            label=f"{name} ({len(rows):,})",
        )
    ax.set_xscale("symlog", linthresh=10)
    ax.set_yscale("symlog", linthresh=10)
    ax.set(xlim=(0, None), ylim=(0, None))
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter("{x:g}")
    ax.legend(
        title="q < 0.05", fontsize=7, title_fontsize=7, markerscale=2, loc="upper left", bbox_to_anchor=(1, 1)
    )
    return ax


def _select_tested(table: pd.DataFrame) -> pd.DataFrame:
    return table[table.filter(regex="^p_").notna().any(axis=1)]


def _draw_histogram(fractions: pd.Series, ax: Axes) -> None:
    ax.stairs(*np.histogram(fractions.dropna(), _BIN_COUNT, (0, 1)), fill=True, color=PRIMARY_COLOR)
    ax.yaxis.set_major_locator(MaxNLocator(6, integer=True))
