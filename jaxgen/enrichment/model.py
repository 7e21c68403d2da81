"""The tests of many gene sets at once."""

import numpy as np
from scipy import sparse, stats

# The strata of expression have at least this many genes, and are at most this many.
_MIN_STRATUM_GENES = 20
_MAX_STRATA = 100


def assign_strata(expression: np.ndarray) -> np.ndarray:
    """Return each gene's stratum of similar `expression`. Tied genes share one."""
    count = int(np.clip(len(expression) // _MIN_STRATUM_GENES, 1, _MAX_STRATA))
    return (stats.rankdata(expression, "min") - 1).astype(int) * count // len(expression)


def compare_hits(
    membership: sparse.csr_array, is_hit: np.ndarray, strata: np.ndarray
) -> dict[str, np.ndarray]:
    """Test whether each set has more hits than if the hits of each stratum were random.

    The overlap is then a sum of independent hypergeometric counts, whose distribution is exact. With one stratum
    this is Fisher's one-sided exact test.

    Args:
        membership: Sets by genes, as 0 or 1.
        is_hit: Whether each gene is a hit.
        strata: Each gene's stratum, as an index from 0.

    Returns:
        For each set: "n_hits", "effect" (the overlap over its expectation) and "p".
    """
    sizes = np.bincount(strata)
    hit_counts = np.bincount(strata, is_hit).astype(int)
    member_counts = (membership @ np.eye(len(sizes))[strata]).astype(int)
    overlaps = (membership @ is_hit.astype(float)).astype(int)
    expected = member_counts @ (hit_counts / sizes.clip(1))
    p = np.ones(len(overlaps))
    # Sets with similar overlaps share the width of their arrays.
    octaves = np.ceil(np.log2(overlaps + 1))
    for octave in np.unique(octaves[overlaps > 0]):
        rows = octaves == octave
        p[rows] = _compute_upper_tails(overlaps[rows], member_counts[rows], sizes, hit_counts)
    return {"n_hits": overlaps, "effect": overlaps / np.where(expected > 0, expected, np.nan), "p": p}


def _compute_upper_tails(
    overlaps: np.ndarray, member_counts: np.ndarray, sizes: np.ndarray, hit_counts: np.ndarray
) -> np.ndarray:
    """Return P(X ≥ overlap). The tail itself is convolved stratum by stratum, so that nothing is subtracted from 1."""
    width = overlaps.max() + 1
    tails = np.zeros((len(overlaps), width))
    tails[:, 0] = 1
    for counts, size, hit_count in zip(member_counts.T, sizes, hit_counts, strict=True):
        if hit_count == 0:
            continue
        distinct, indices = np.unique(counts, return_inverse=True)
        draws = np.arange(min(distinct[-1], hit_count) + 1)
        log_masses = stats.hypergeom.logpmf(draws, size, hit_count, distinct[:, None])
        masses = np.exp(log_masses)[indices]
        padded = np.pad(tails, [(0, 0), (draws[-1], 0)], constant_values=1)
        windows = np.lib.stride_tricks.sliding_window_view(padded, len(draws), 1)
        tails = np.einsum("swk,sk->sw", windows, masses[:, ::-1])
    return tails[np.arange(len(overlaps)), overlaps].clip(max=1)


def compare_loadings(membership: sparse.csr_array, loadings: np.ndarray) -> dict[str, np.ndarray]:
    """Compare the `loadings` of each set's genes with the others' by the two-sided Mann-Whitney test.

    Args:
        membership: Sets by genes, as 0 or 1.
        loadings: Each gene's loading on one factor.

    Returns:
        For each set: "effect" (the rank-biserial correlation), and "p" from the normal approximation with
        corrections for ties and continuity.
    """
    gene_count = len(loadings)
    sizes = membership.sum(1)
    pair_counts = sizes * (gene_count - sizes)
    ranks = stats.rankdata(loadings)
    excess = membership @ (ranks - ranks.mean())
    deviations = np.sqrt(pair_counts * ranks.var() / (gene_count - 1))
    z = (np.abs(excess) - 0.5) / np.where(deviations > 0, deviations, np.nan)
    effects = 2 * excess / np.where(pair_counts > 0, pair_counts, np.nan)
    return {"effect": effects, "p": (2 * stats.norm.sf(z)).clip(max=1)}
