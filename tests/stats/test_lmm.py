"""The linear mixed model, against statsmodels and finite differences."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from jaxgen.stats import LMMFit, Spectrum, Status, fit_lmm, likelihood_ratio_test

pytestmark = pytest.mark.usefixtures("x64")

_rng = np.random.default_rng(0)
GROUPS = np.arange(120) % 20
FACTOR = np.eye(20)[GROUPS]
COVARIATES = np.column_stack([np.ones(120), _rng.normal(size=120)])
TRAIT = COVARIATES @ [2, 0.5] + FACTOR @ _rng.normal(size=20) + _rng.normal(size=120)
DOSAGES = _rng.binomial(2, 0.3, (3, 120)).astype(float)

scan_variants = jax.jit(LMMFit.scan)


def decompose_kernel(factor, is_low_rank):
    return Spectrum.from_factor(factor) if is_low_rank else Spectrum.from_kernel(factor @ factor.T)


@pytest.mark.parametrize("restricted", [True, False])
@pytest.mark.parametrize("is_low_rank", [True, False])
def test_fit_matches_statsmodels(restricted, is_low_rank):
    fit = fit_lmm(TRAIT, COVARIATES, decompose_kernel(FACTOR, is_low_rank), restricted=restricted)
    expected = sm.MixedLM(TRAIT, COVARIATES, GROUPS).fit(reml=restricted)
    assert fit.status == Status.OK
    assert fit.log_likelihood == pytest.approx(expected.llf, abs=1e-5)
    np.testing.assert_allclose(fit.coefficients, expected.fe_params, 1e-4)
    np.testing.assert_allclose(fit.variances, [expected.cov_re[0, 0], expected.scale], 1e-3)
    np.testing.assert_allclose(
        fit.compute_blup(), [expected.random_effects[group].iloc[0] for group in GROUPS], 1e-3
    )


def test_scan_matches_generalised_least_squares():
    fit = fit_lmm(TRAIT, COVARIATES, Spectrum.from_factor(FACTOR), restricted=False)
    covariance = np.eye(120) + float(fit.ratio) * FACTOR @ FACTOR.T
    null = sm.GLS(TRAIT, COVARIATES, covariance).fit()
    for dosages, actual in zip(DOSAGES, np.transpose(scan_variants(fit, DOSAGES)), strict=True):
        full = sm.GLS(TRAIT, np.column_stack([COVARIATES, dosages]), covariance).fit()
        p = [full.pvalues[-1], full.compare_lr_test(null)[1], full.compare_lm_test(null, demean=False)[1]]
        np.testing.assert_allclose(actual, [full.params[-1], full.bse[-1], *np.log(p)], 1e-5)


def test_scan_returns_nan_for_variants_that_the_covariates_span():
    fit = fit_lmm(TRAIT, COVARIATES, Spectrum.from_factor(FACTOR), restricted=False)
    assert np.isnan(scan_variants(fit, np.array([[0, 1], [1, 0], [2, -3]]) @ COVARIATES.T)).all()


def test_weighted_fit_without_a_kernel_matches_weighted_least_squares():
    weights = np.r_[np.zeros(10), np.linspace(0.2, 3, 110)]
    expected = sm.WLS(TRAIT[10:], np.column_stack([COVARIATES, DOSAGES[0]])[10:], weights[10:]).fit()
    tests = scan_variants(fit_lmm(TRAIT, COVARIATES, None, weights=weights), DOSAGES)
    assert tests.wald[0] == pytest.approx(np.log(expected.pvalues[-1]))


def test_likelihood_ratio_test_matches_statsmodels():
    designs = [COVARIATES, np.column_stack([COVARIATES, DOSAGES.T])]
    fits = [fit_lmm(TRAIT, design, Spectrum.from_factor(FACTOR), restricted=False) for design in designs]
    null, full = (sm.MixedLM(TRAIT, design, GROUPS).fit(reml=False).llf for design in designs)
    expected = stats.chi2.logsf(2 * (full - null), 3)
    assert jax.jit(likelihood_ratio_test)(*fits) == pytest.approx(expected, abs=1e-4)


def test_variance_fractions_are_unbiased():
    rng = np.random.default_rng(1)
    spectrum = Spectrum.from_factor(FACTOR)
    traits = (
        COVARIATES[:, 1] / COVARIATES[:, 1].std()
        + rng.normal(size=(300, 20)) @ FACTOR.T
        + np.sqrt(2) * rng.normal(size=(300, 120))
    )
    compute_fractions = jax.vmap(lambda y: fit_lmm(y, COVARIATES, spectrum).compute_variance_fractions())
    np.testing.assert_allclose(jax.jit(compute_fractions)(traits).mean(0), [0.25, 0.25, 0.5], atol=0.025)


def test_a_trait_without_a_random_effect_converges_to_a_ratio_of_zero():
    fit = fit_lmm(TRAIT - FACTOR @ (FACTOR.T @ TRAIT) / 6, None, Spectrum.from_factor(FACTOR))
    assert fit.status == Status.OK
    assert fit.ratio < 1e-6


@pytest.mark.slow
def test_gradient_of_the_fitted_ratio_matches_finite_differences():
    spectrum = Spectrum.from_factor(FACTOR)

    def fit_ratio(y):
        return fit_lmm(y, COVARIATES, spectrum, restricted=False).ratio

    step = 1e-4 * DOSAGES[0]
    expected = float(fit_ratio(TRAIT + step) - fit_ratio(TRAIT - step)) / 2
    assert np.vdot(jax.jit(jax.grad(fit_ratio))(TRAIT), step) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("is_low_rank", [True, False])
def test_gradient_at_repeated_eigenvalues_matches_finite_differences(is_low_rank):
    @jax.jit
    @jax.value_and_grad
    def compute_summary(factor):
        fit = fit_lmm(TRAIT, COVARIATES, decompose_kernel(factor, is_low_rank), ratio=0.7)
        slope_se = fit.scan(DOSAGES).slope_se[0]
        return fit.log_likelihood + fit.compute_blup()[0] + slope_se + fit.compute_variance_fractions()[1]

    step = 1e-5 * np.random.default_rng(1).normal(size=FACTOR.shape)
    expected = float(compute_summary(FACTOR + step)[0] - compute_summary(FACTOR - step)[0]) / 2
    _, gradient = compute_summary(FACTOR)
    assert np.vdot(gradient, step) == pytest.approx(expected, rel=1e-5)
