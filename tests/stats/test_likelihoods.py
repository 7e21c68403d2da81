"""The autoencoders' log-likelihoods and their derivatives, against mpmath and SciPy."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax.test_util import check_grads
from scipy import sparse, stats

from jaxgen import nn
from jaxgen.stats import Detected, NegativeBinomial, Poisson, ZeroInflated, ordinal_log_prob

mpmath.mp.dps = 60

COUNTS = [0, 1, 2, 7, 300, 10**5]
MEANS = [1e-12, 1e-3, 1, 250, 1e6]
DISPERSIONS = [1e-5, 1e-2, 1, 3000]
TOLERANCE_PER_COUNT = 5e-6


def compute_exact_negative_binomial(y, mean, dispersion):
    y, mean, dispersion = map(mpmath.mpf, (y, mean, dispersion))
    size = 1 / dispersion
    log_coefficient = mpmath.loggamma(y + size) - mpmath.loggamma(size) - mpmath.loggamma(y + 1)
    return log_coefficient + y * mpmath.log(mean / (mean + size)) + size * mpmath.log(size / (mean + size))


def assert_accurate_in_float32(function, reference, grid, tolerance_per_count=0.0):
    """Assert that `function` matches `reference`, and has finite gradients, on the product of the axes in `grid`."""
    points = np.array([*itertools.product(*grid)], np.float32).T
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(function, range(1, len(points)))))(*points)
    expected = np.array([float(reference(*map(float, point))) for point in points.T])
    assert (
        np.abs(values - expected) <= 1e-5 * (1 + np.abs(expected)) + tolerance_per_count * points[0]
    ).all()
    assert np.isfinite(gradients).all()


def test_negative_binomial_matches_mpmath():
    grid = [COUNTS, MEANS, DISPERSIONS]
    assert_accurate_in_float32(
        NegativeBinomial().log_prob, compute_exact_negative_binomial, grid, TOLERANCE_PER_COUNT
    )


def test_poisson_matches_scipy():
    assert_accurate_in_float32(
        Poisson().log_prob,
        lambda y, mean, _: stats.poisson.logpmf(y, mean),
        [COUNTS, MEANS, [0]],
        TOLERANCE_PER_COUNT,
    )


def test_negative_binomial_gradients_match_mpmath(x64):
    points = np.array([*itertools.product(COUNTS, MEANS, [1e-9, *DISPERSIONS])])
    y, mean, dispersion = points.T
    gradients = np.array(
        jax.jit(jax.vmap(jax.grad(NegativeBinomial().log_prob, (1, 2))))(y, mean, dispersion)
    )
    for actual, scale, orders in zip(gradients, (mean, dispersion), [(0, 1, 0), (0, 0, 1)], strict=True):
        expected = np.array(
            [float(mpmath.diff(compute_exact_negative_binomial, tuple(point), orders)) for point in points]
        )
        # The networks differentiate in the log parameters. In the dispersion's gradient, terms of size y cancel.
        assert (abs(actual - expected) * scale <= 1e-6 * (1 + abs(expected) * scale) + 1e-9 * y).all()


@jax.jit
def compute_negative_binomial(y, mean, dispersion):
    return NegativeBinomial().log_prob(y, mean, dispersion)


def test_negative_binomial_is_differentiable_in_every_argument(x64):
    check_grads(compute_negative_binomial, (3.0, 2.5, 0.4), 1)


def test_negative_binomial_is_twice_differentiable_in_its_parameters(x64):
    check_grads(partial(compute_negative_binomial, np.array(COUNTS[:-1])), (2.5, 0.4), 2, ["rev"])


def test_negative_binomial_gradient_accepts_integer_arguments(x64):
    assert jax.grad(compute_negative_binomial, 1)(3, 2.0, 1) == pytest.approx(1 / 6)


def test_zero_inflation_matches_mpmath():
    def compute_actual(y, mean, dispersion, logit):
        return ZeroInflated(NegativeBinomial(), logit).log_prob(y, mean, dispersion)

    def compute_expected(y, mean, dispersion, logit):
        count_probability = mpmath.exp(compute_exact_negative_binomial(y, mean, dispersion))
        return mpmath.log((count_probability + (y == 0) * mpmath.exp(logit)) / (1 + mpmath.exp(logit)))

    grid = [COUNTS, MEANS, DISPERSIONS, [-100, 0, 100]]
    assert_accurate_in_float32(compute_actual, compute_expected, grid, TOLERANCE_PER_COUNT)


def test_detection_matches_mpmath():
    def compute_actual(y, read_probability, reads):
        return Detected(reads).log_prob(y, read_probability, 0)

    def compute_expected(y, read_probability, reads):
        zero_probability = (1 - mpmath.mpf(read_probability)) ** reads
        return mpmath.log(1 - zero_probability if y else zero_probability)

    assert_accurate_in_float32(
        compute_actual, compute_expected, [[0, 1, 4], [1e-12, 1e-4, 0.999], [0.01, 1, 1e6]]
    )


def test_ordered_probit_matches_mpmath():
    thresholds = [-1, 0.5]
    edges = [-mpmath.inf, *thresholds, mpmath.inf]

    def compute_actual(label, value):
        return ordinal_log_prob(label.astype(int), value, jnp.array(thresholds))

    def compute_expected(label, value):
        lower = edges[int(label)] - value
        upper = edges[int(label) + 1] - value
        if lower < 0:
            return mpmath.log(mpmath.ncdf(upper) - mpmath.ncdf(lower))
        return mpmath.log(mpmath.ncdf(-lower) - mpmath.ncdf(-upper))

    assert_accurate_in_float32(compute_actual, compute_expected, [range(3), [-60, -5, 0, 3, 60]])


@pytest.mark.parametrize("cell_indices", [[0, 1, 2, 3], [4, 4, 0, -1]], ids=["full", "padded"])
def test_sparse_minibatch_likelihood_matches_the_dense_one(cell_indices):
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.5, (5, 7)) * (np.arange(5) != 2)[:, None]
    mean = rng.exponential(size=(4, 7))
    family = ZeroInflated(NegativeBinomial(), rng.normal(size=(4, 7)))
    dispersion = rng.exponential(size=7)
    loader = nn.MinibatchLoader(sparse.csr_array(counts), {}, 4)
    loader.capacity = 1  # The loader must then increase its capacity.
    minibatch = loader.load_minibatch(cell_indices)
    dense = 1.0 * counts[cell_indices] * (np.array(cell_indices) >= 0)[:, None]
    np.testing.assert_array_equal(minibatch.to_dense(), dense)
    actual, expected = jax.jit(
        lambda: (
            minibatch.compute_log_likelihood(family, mean, dispersion),
            family.log_prob(dense, mean, dispersion),
        )
    )()
    np.testing.assert_allclose(actual, expected.sum(1), 1e-5)
