import numpy as np
import pytest
from scipy import stats

from jaxgen.eqtl import shrinkage
from jaxgen.eqtl.shrinkage import Estimates, shrink_effects

CLADES = np.array([[1.0, 1, 0, 0]]).T
CORRELATION = 0.4 + 0.6 * np.eye(4)


def draw_estimates(effects, rng, test_count=1):
    """Return the estimates at each gene's best of `test_count` independent variants, and that variant's effects."""
    errors = np.tile([0.05, 0.1, 0.1, 0.2], (len(effects), 1))
    slopes = errors[:, None] * rng.multivariate_normal(np.zeros(4), CORRELATION, (len(effects), test_count))
    slopes[:, 0] += effects
    leads = np.abs(slopes / errors[:, None]).max(2).argmax(1)
    correlations = np.tile(CORRELATION, (len(effects), 1, 1))
    estimates = Estimates(
        slopes[range(len(leads)), leads], errors, correlations, np.full(len(leads), test_count)
    )
    return estimates, effects * (leads == 0)[:, None]


def test_the_posterior_of_one_pattern_matches_the_dense_formula():
    estimates, _ = draw_estimates(np.full((1, 4), 0.1), np.random.default_rng(0))
    estimates.slopes[0, 2] = np.nan
    factor = np.linalg.cholesky(0.5 + 0.5 * np.eye(4))
    observed = np.ix_([0, 1, 3], [0, 1, 3])
    slopes = np.delete(estimates.slopes[0], 2)
    prior = 0.04 * (factor @ factor.T)[observed]
    noise = (CORRELATION * np.outer(estimates.errors, estimates.errors))[observed]
    bayes_factor = stats.multivariate_normal(cov=prior + noise).pdf(slopes) / stats.multivariate_normal(
        cov=noise
    ).pdf(slopes)
    probability = 0.3 * bayes_factor / (0.7 + 0.3 * bayes_factor)
    gain = prior @ np.linalg.inv(prior + noise)
    means = gain @ slopes
    deviations = np.sqrt((prior - gain @ prior).diagonal())

    log_total = np.log([0.7 + 0.3 * bayes_factor])
    actual = shrinkage._compute_posterior(
        estimates, [factor], np.array([0.04]), np.log([0.7, 0.3]), log_total
    )
    expected = (
        probability * means,
        np.sqrt(probability * (means**2 + deviations**2) - (probability * means) ** 2),
        1 - probability * stats.norm.cdf(np.abs(means) / deviations),
    )
    np.testing.assert_allclose(np.array(actual)[:, 0, [0, 1, 3]], expected)


@pytest.mark.parametrize("test_count", [1, 200])
def test_calls_have_the_right_sign_and_shrinking_lowers_the_error(test_count):
    rng = np.random.default_rng(1)
    patterns = np.array([[0, 0, 0, 0]] * 4 + [[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 0]])
    effects = rng.choice(patterns, 1500) * rng.normal(0, 0.4, (1500, 1))
    estimates, truth = draw_estimates(effects, rng, test_count)
    posterior = shrink_effects(estimates, CLADES)
    is_called = posterior.lfsr < 0.05
    assert is_called.sum() > 0.4 * np.count_nonzero(truth)
    assert (posterior.mean * truth <= 0)[is_called].mean() < 0.05
    assert np.std(posterior.mean - truth) < 0.5 * np.std(estimates.slopes - truth)


def test_lead_variants_of_null_genes_are_not_called():
    estimates, _ = draw_estimates(np.zeros((300, 4)), np.random.default_rng(2), test_count=1000)
    assert np.median(np.abs(estimates.slopes / estimates.errors).max(1)) > 3.5
    assert (shrink_effects(estimates, CLADES).lfsr < 0.05).sum() == 0
