"""Multiple testing. NaN marks a missing test: it remains NaN, and is not counted.

The corrections use the array namespace of their input, so NumPy arrays keep their precision and nothing is compiled.
"""

from statistics import NormalDist
from typing import TypeVar

import numpy as np
from jax import Array

PValues = TypeVar("PValues", Array, np.ndarray)


def bonferroni(p: PValues) -> PValues:
    """Adjust p-values to control the family-wise error rate (FWER).

    Args:
        p: A NumPy or JAX vector of p-values. NaN entries are not counted as tests.

    Returns:
        The adjusted p-values, with the type and order of `p`; NaN where `p` is NaN.
    """
    xp = p.__array_namespace__()
    return xp.minimum(p * (~xp.isnan(p)).sum(), 1.0)


def benjamini_hochberg(p: PValues) -> PValues:
    """Adjust p-values to control the false discovery rate (FDR) of independent or positively dependent tests.

    Args:
        p: A NumPy or JAX vector of p-values. NaN entries are not counted as tests.

    Returns:
        The q-values, with the type and order of `p`; NaN where `p` is NaN.
    """
    xp = p.__array_namespace__()
    order = xp.argsort(p)  # NaN sorts last
    q = p[order] * (~xp.isnan(p)).sum() / xp.arange(1, len(p) + 1)
    q = xp.minimum.accumulate(xp.nan_to_num(q, nan=1.0)[::-1])[::-1]
    return xp.where(xp.isnan(p), xp.nan, q[xp.argsort(order)])


def compute_fdr_steps(sorted_p: np.ndarray, chunk: int = 2**22) -> tuple[np.ndarray, np.ndarray]:
    """Compute the Benjamini-Hochberg q-values as a step function of p, without loading all p-values.

    Args:
        sorted_p: The p-values in ascending order, without NaN; typically a memory map.
        chunk: The number of p-values to read at a time.

    Returns:
        Arrays `edges` and `values` such that the q-value of `p` is `values[edges.searchsorted(p)]`.
    """
    edges = [np.ones(1)]
    values = [np.ones(1)]
    for start in reversed(range(0, len(sorted_p), chunk)):
        p = np.asarray(sorted_p[start : start + chunk])[::-1]
        ranks = np.arange(start + len(p), start, -1)
        q = np.minimum.accumulate(np.append(values[-1].min(), p * len(sorted_p) / ranks))
        if (is_step := np.diff(q) < 0).any():
            edges.append(p[is_step])
            values.append(q[1:][is_step])
    return np.concatenate(edges)[::-1].copy(), np.concatenate(values)[::-1].copy()


def benjamini_yekutieli(p: PValues) -> PValues:
    """Adjust p-values to control the false discovery rate (FDR) under arbitrary dependence.

    Args:
        p: A NumPy or JAX vector of p-values. NaN entries are not counted as tests.

    Returns:
        The q-values, with the type and order of `p`; NaN where `p` is NaN.
    """
    xp = p.__array_namespace__()
    ranks = xp.arange(1, len(p) + 1)
    return xp.minimum(benjamini_hochberg(p) * ((ranks <= (~xp.isnan(p)).sum()) / ranks).sum(), 1.0)


def acat(log_p: PValues) -> PValues:
    """Combine p-values, which may be dependent, by the aggregated Cauchy association test (ACAT).

    Each of n p-values is first capped at 1 − 1/n, since a p-value near 1 would cancel a significant one.

    Args:
        log_p: A NumPy or JAX array with the natural logs of p-values along its last axis. NaN entries are skipped.

    Returns:
        The natural log of the combined p-value; NaN if all entries are NaN.
    """
    xp = log_p.__array_namespace__()
    test_count = (~xp.isnan(log_p)).sum(-1, keepdims=True)
    return combine_log_p(log_p, 1.0, 1 - 1 / xp.where(test_count > 1, test_count, 1e15))


def combine_log_p(log_p: PValues, weights: PValues | float, max_p: PValues | float = 0.99) -> PValues:
    """Return the Cauchy combination of `log_p` along the last axis, with `weights` that need not sum to 1.

    NaN entries are skipped. Each p-value is capped at `max_p`, so that it cannot cancel a significant one.
    """
    xp = log_p.__array_namespace__()
    is_tested = ~xp.isnan(log_p)
    log_p = xp.minimum(xp.where(is_tested, log_p, 0.0), xp.log(max_p))
    weights = is_tested * weights
    total_weight = weights.sum(-1)
    # The mean of cot(πp), multiplied by π and by the minimum p so that it cannot overflow.
    min_log_p = log_p.min(-1)
    angles = xp.pi * xp.exp(xp.maximum(log_p, -50.0))
    terms = weights * xp.exp(min_log_p[..., None] - log_p) * angles / xp.tan(angles)
    mean = terms.sum(-1) / xp.where(total_weight > 0, total_weight, 1.0)
    clipped_log_p = xp.maximum(min_log_p, -100.0)
    combined = xp.log(xp.atan2(xp.pi * xp.exp(clipped_log_p), mean) / xp.pi) + min_log_p - clipped_log_p
    return xp.where(total_weight > 0, combined, xp.nan)


def adjust_acat_for_linkage(log_p: np.ndarray, test_counts: np.ndarray) -> np.ndarray:
    """Return the results `log_p` of `acat`, corrected for combining `test_counts` variants in LD.

    Small p-values of linked variants occur in clusters, and p-values near 1 do not. That shifts the upper tail of the
    Cauchy statistic by about log(cluster size) / π, and inflates the type I error at 0.05 by a factor of 1.1 to 1.3.
    Clusters of about n^0.6 variants fit real LD. The correction vanishes as p approaches 0, and for p ≥ 0.5.
    """
    angles = np.pi * np.exp(log_p.clip(-50.0, np.log(0.5)))
    shifts = 0.6 * np.log(np.maximum(test_counts, 1)) / np.pi
    # The statistic T = cot(πp) becomes T² / (T + shift).
    tangents = np.tan(angles)
    return log_p + np.log(np.arctan(tangents * (1 + shifts * tangents)) / angles)


def genomic_control(p: PValues) -> float:
    """Compute the genomic inflation factor λ. The result is a Python float, so this cannot run under `jit`.

    Args:
        p: A NumPy or JAX vector of p-values. NaN entries are skipped.

    Returns:
        The χ²₁ statistic of the median p-value, divided by the median of χ²₁. It is near 1 for a calibrated test.
    """
    xp = p.__array_namespace__()
    one_sided_p = float(xp.nanmedian(p)) / 2
    if one_sided_p == 0:
        return xp.inf
    return (NormalDist().inv_cdf(one_sided_p) / NormalDist().inv_cdf(0.25)) ** 2


def build_p_columns(log_p: np.ndarray, suffix: str = "") -> dict[str, np.ndarray]:
    """Return the result columns p, mlog10p and q for the natural logs `log_p`, with `suffix` appended to each name."""
    p = np.exp(log_p)
    columns = {"p": p, "mlog10p": np.abs(log_p) / np.log(10), "q": benjamini_hochberg(p)}
    return {name + suffix: column for name, column in columns.items()}
