"""Plots of p-values against their distribution under the null hypothesis."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import betaincinv

from jaxgen.plot.axes import MUTED_COLOR, PRIMARY_COLOR, prepare_axes

# The points are equidistant in log rank. More would not change the image.
_MAX_POINTS = 2000


def qq(
    mlog10p: ArrayLike,
    *,
    counts: ArrayLike = 1,
    test_count: int | None = None,
    ceiling: float = 20.0,
    ax: Axes | None = None,
) -> Axes:
    """Draw a quantile-quantile (QQ) plot of −log₁₀ p, with the 95% band of independent null tests.

    Args:
        mlog10p: The values of −log₁₀ p. NaN is skipped.
        counts: The number of tests with each value, if the values are the bins of a histogram.
        test_count: The number of all tests, if only the most significant ones are given.
        ceiling: Larger values are drawn at this height, as triangles.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "expected −log₁₀ p", "observed −log₁₀ p")
    values = np.asarray(mlog10p, float)
    order = np.argsort(-values)
    counts = (np.asarray(counts) * ~np.isnan(values))[order]
    if not counts.sum():
        ax.text(0.5, 0.5, "no p-values", ha="center", transform=ax.transAxes)
        return ax
    test_count = test_count or counts.sum()
    ranks = np.unique(np.geomspace(1, counts.sum(), _MAX_POINTS).round().astype(int))
    expected = -np.log10(ranks / (test_count + 1))
    observed = values[order][counts.cumsum().searchsorted(ranks)]
    band = (-np.log10(betaincinv(ranks, test_count + 1 - ranks, level)) for level in (0.025, 0.975))
    ax.fill_between(expected, *band, color=MUTED_COLOR, alpha=0.35, linewidth=0)
    ax.plot(expected, expected, color=MUTED_COLOR, linewidth=1)
    is_clipped = observed > ceiling
    ax.plot(expected[~is_clipped], observed[~is_clipped], ".", color=PRIMARY_COLOR, markersize=4)
    ax.plot(expected[is_clipped], np.full(is_clipped.sum(), ceiling), "^", color=PRIMARY_COLOR, markersize=4)
    return ax
