import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from jaxgen.stats.flips import Families
from jaxgen.stats.log_tails import compute_folded_normal_logsf
from jaxgen.stats.multiple import combine_log_p
from jaxgen.stats.power_sums import compute_power_sums
from jaxgen.stats.score_sums import compute_flip_sum_log_p, declare_score_sums

pytestmark = pytest.mark.usefixtures("x64")


def estimate_slopes(dosages, scores, information, families=None):
    centred = dosages - dosages.mean(1, keepdims=True)
    arguments = centred, scores[:, None], information[:, None], families, np.zeros(len(scores))
    slopes, log_p = jax.jit(lambda *x: compute_power_sums(x[0], declare_score_sums(*x)).estimate_slopes())(
        *arguments
    )
    return np.asarray(slopes[:, 0]), stats.chi2.isf(np.exp(log_p[:, 0]), 1)


@pytest.mark.parametrize(
    "weights", [np.ones(300), 1 / np.arange(1, 301), (np.arange(300) % 40 == 0) * np.linspace(1, 3, 300)]
)
def test_the_tail_matches_random_signs(weights):
    terms = (weights + 0.02) / np.linalg.norm(weights + 0.02)
    signs = np.random.default_rng(0).integers(0, 2, (50_000, 300), np.int8) * 2 - 1
    levels = np.array([0.05, 0.01, 0.002])
    log_p = compute_flip_sum_log_p(np.quantile(np.abs(signs @ terms), 1 - levels), (terms**4).sum())
    assert (np.exp(log_p) / levels > 0.85).all()
    assert np.exp(log_p[0]) == pytest.approx(0.05, rel=0.2)


def test_the_folded_normal_tail_matches_scipy():
    statistics, means = np.meshgrid([0, 0.5, 3, 20, 60], [0.1, 1.0, 4])
    expected = np.logaddexp(stats.norm.logsf(statistics - means), stats.norm.logsf(statistics + means))
    np.testing.assert_allclose(
        compute_folded_normal_logsf(statistics, means), expected, rtol=1e-6, atol=1e-12
    )


def test_the_statistic_is_the_sandwich_score_test_if_carriers_vary_more():
    rng = np.random.default_rng(0)
    dosage = rng.binomial(2, 0.2, 5000)
    y = rng.normal(0.05 * dosage, 1 + dosage)
    slope, z_squared = estimate_slopes(dosage[None], y - y.mean(), np.ones(len(y)))
    expected = sm.OLS(y, sm.add_constant(dosage)).fit(cov_type="HC0")
    assert slope[0] == pytest.approx(expected.params[1])
    assert z_squared[0] == pytest.approx(expected.tvalues[1] ** 2, rel=0.02)


def test_carriers_without_a_count_are_no_strong_evidence():
    dosage = (np.arange(1000) < 50).astype(float)
    counts = np.where(dosage > 0, 0, np.arange(1000) % 10 == 0)
    z_squared = estimate_slopes(dosage[None], counts - counts.mean(), np.ones(1000))[1]
    # The sandwich variance alone gives a p of 1e-8.
    assert stats.chi2.sf(z_squared[0], 1) > stats.hypergeom.pmf(0, 1000, counts.sum(), 50)


def test_twins_count_as_one_donor():
    rng = np.random.default_rng(0)
    dosages = rng.binomial(2, 0.3, (4000, 200)).repeat(2, 1)
    scores = rng.normal(size=200).repeat(2)
    families = Families.from_labels(np.arange(400) // 2)
    assert estimate_slopes(dosages, scores, np.ones(400), families)[1].mean() == pytest.approx(1, abs=0.08)


def test_the_weighted_cauchy_combination_matches_its_definition():
    p = np.array([[0.2, 1e-4, 0.7], [0.03, np.nan, 0.5], [np.nan] * 3])
    weights = np.array([1.0, 2.0, 5.0])
    means = np.nansum(weights * stats.cauchy.isf(p[:2]), 1) / (~np.isnan(p[:2]) @ weights)
    np.testing.assert_allclose(np.exp(combine_log_p(np.log(p), weights)), [*stats.cauchy.sf(means), np.nan])
