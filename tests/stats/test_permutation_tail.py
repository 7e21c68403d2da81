"""The saddlepoint tail of the permutation test, against random permutations."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxgen.stats.permutation_tail import (
    compute_genotype_frequencies,
    compute_permutation_log_p,
    compute_score_bins,
)

pytestmark = pytest.mark.usefixtures("x64")
compute_log_p = jax.jit(jax.vmap(compute_permutation_log_p, (0, None, None)))


@pytest.mark.parametrize("genotype_counts", [(90, 10, 0), (90, 0, 10), (36, 48, 16)])
def test_tail_of_skewed_scores_matches_random_permutations(genotype_counts):
    rng = np.random.default_rng(0)
    scores = stats.zscore(np.exp(rng.normal(size=100)))
    dosages = np.repeat([0.0, 1.0, 2.0], genotype_counts)
    z = rng.permuted(np.tile(dosages, (200_000, 1)), axis=1) @ scores / np.sqrt(100 * dosages.var(ddof=1))
    levels = np.array([0.01, 0.001])
    frequencies = compute_genotype_frequencies(dosages, np.ones(100))
    log_p = compute_log_p(np.quantile(np.abs(z), 1 - levels), compute_score_bins(scores), frequencies)
    np.testing.assert_allclose(np.exp(log_p), levels, rtol=0.25)


def test_fractional_dosages_are_split_between_genotypes():
    frequencies = compute_genotype_frequencies(
        np.array([0.0, 0.25, 1.5, 2.0]), np.array([1.0, 2.0, 1.0, 0.0])
    )
    np.testing.assert_allclose(frequencies, [2.5 / 4, 1 / 4, 0.5 / 4])
