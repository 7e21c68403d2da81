import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import jaxgen
from jaxgen.eqtl.models.alleles.cells import summarise_alleles
from jaxgen.eqtl.models.alleles.evidence import combine_slopes
from jaxgen.eqtl.models.alleles.imbalance import ImbalanceTest, fit_imbalances
from jaxgen.eqtl.models.cohort import Cohort
from jaxgen.stats import sign_flip_test
from jaxgen.stats.flips import sum_flip_terms

pytestmark = pytest.mark.usefixtures("x64")


def test_the_allelic_test_is_generalised_least_squares():
    rng = np.random.default_rng(0)
    phases = rng.integers(-1, 2, (5, 80))
    depths = rng.integers(20, 60, 80) * (np.arange(80) >= 10)
    imbalances = 0.1 * phases[0] + rng.uniform(-0.35, 0.35, 80)
    bias = 0.05 * phases[1]

    @jax.jit
    def compute_results():
        null = fit_imbalances(imbalances, depths.astype(float), bias)
        return null.fit.sqrt_weights**2, ImbalanceTest().test_variants(null, np.hstack([phases + 1.0] * 2))

    weights, results = jax.device_get(compute_results())
    covariance = np.diag(1 / weights[10:]) + np.outer(bias[10:], bias[10:])
    fits = [sm.GLS(imbalances[10:], sm.add_constant(row[10:]), covariance).fit() for row in phases]
    np.testing.assert_allclose(np.exp(results["log_p"]), [fit.pvalues[1] for fit in fits], rtol=1e-5)


def test_the_variance_between_donors_is_recovered_beside_outliers():
    rng = np.random.default_rng(0)
    depths = rng.poisson(30, 4000)
    imbalances = 2 * rng.binomial(depths, 0.55 + 0.075 * rng.normal(size=4000)) / depths - 1
    imbalances[:20] = 1
    null = jax.jit(fit_imbalances)(imbalances, depths.astype(float), np.zeros(4000))
    assert (null.mean, null.variance) == pytest.approx((0.1, 0.15**2), rel=0.15)


def test_the_cells_give_beta_binomial_precisions_and_scores():
    rng = np.random.default_rng(0)
    donors = np.arange(20_000) // 200
    context = rng.normal(size=20_000)
    depths = rng.poisson(3, 20_000)
    correlation = 0.3
    rates = rng.uniform(0.2, 0.8, 100)[donors]
    first = rng.binomial(depths, rng.beta(*np.array([rates, 1 - rates]) * (1 / correlation - 1)))
    cohort = Cohort.from_study(
        jaxgen.eqtl.StudyArrays.from_cells(donors, context, size_factors=np.ones(20_000))
    )
    values = np.r_[depths, first, depths - first, np.zeros(100)]
    summary = jax.jit(summarise_alleles)(cohort, values)[1].donors
    expected = np.bincount(donors, depths / (1 + correlation * (depths - 1)))
    np.testing.assert_allclose(summary.precisions, expected, rtol=0.02)
    assert np.mean(summary.scores[:, 0] ** 2 / summary.information[:, 0, 0]) == pytest.approx(1, abs=0.3)


def test_normal_estimates_combine_by_their_inverse_variances():
    slopes = np.array([[0.3, -0.1, 0.0, 0.2], [0.2, 0.4, 0.1, np.nan]])
    errors = np.array([[0.1] * 4, [0.05] * 4])
    total, allelic = (
        {"log_p": np.log(2 * stats.norm.sf(abs(b / se))), "slope": b, "slope_se": se, "precision": se**-2}
        for b, se in zip(slopes, errors, strict=True)
    )
    results = jax.jit(combine_slopes)(total, allelic)
    weights = ~np.isnan(slopes) / errors**2
    expected = np.nansum(weights * slopes, 0) / weights.sum(0)
    np.testing.assert_allclose(results["slope"], expected)
    np.testing.assert_allclose(results["slope_se"], weights.sum(0) ** -0.5)
    np.testing.assert_allclose(np.exp(results["log_p"]), stats.chi2.sf(expected**2 * weights.sum(0), 1))
    variances = (errors**2).sum(0) + (0.1 * slopes[0]) ** 2
    statistics = (slopes[0] - slopes[1]) ** 2 / variances
    np.testing.assert_allclose(results["pval_discordance"], stats.chi2.sf(statistics, 1))


def test_the_sums_of_two_sets_of_terms_give_the_test_of_their_union():
    rng = np.random.default_rng(0)
    dosages, scores = rng.normal(size=(4, 40)), rng.normal(size=(40, 3))

    @jax.jit
    def compute_both(dosages, scores):
        halves = [
            sum_flip_terms(dosages[:, x], scores[x], None, np.zeros(20)) for x in (slice(20), slice(20, 40))
        ]
        added = jax.tree.map(lambda first, second: first + second, *halves)
        return added.approximate_tail()[0], sign_flip_test(dosages, scores, refine=False)

    np.testing.assert_allclose(*compute_both(dosages, scores))
