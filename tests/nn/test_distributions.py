"""`CountDistribution` against scipy."""

import jax
import numpy as np
import pytest
from scipy import sparse, stats

from jaxgen import nn
from jaxgen.stats import NegativeBinomial

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(0.7, (4, 6))
MEAN = RNG.exponential(size=(4, 6)).astype(np.float32)
DISPERSION = RNG.exponential(size=6).astype(np.float32)
CELLS = nn.MinibatchLoader(sparse.csr_array(COUNTS), {}, 4).load_minibatch(np.arange(4))
EXPECTED = stats.nbinom.logpmf(COUNTS, 1 / DISPERSION, 1 / (1 + DISPERSION * MEAN)).sum(1)


@pytest.fixture
def distribution():
    return nn.CountDistribution(NegativeBinomial(), MEAN, DISPERSION)


@pytest.mark.parametrize("value", [CELLS, COUNTS], ids=["sparse", "dense"])
def test_log_prob_matches_scipy(distribution, value):
    np.testing.assert_allclose(jax.jit(type(distribution).log_prob)(distribution, value), EXPECTED, 1e-5)


def test_nested_masks_exclude_cells(distribution):
    masked = distribution.mask(np.arange(4) != 0).mask(np.arange(4) != 3)
    np.testing.assert_allclose(jax.jit(masked.log_prob)(CELLS), EXPECTED * [0, 1, 1, 0], 1e-5)


def test_samples_have_the_leading_sample_shape(distribution):
    assert jax.eval_shape(lambda key: distribution.sample(key, (3,)), jax.random.key(0)).shape == (3, 4, 6)
