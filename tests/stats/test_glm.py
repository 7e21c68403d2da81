"""Generalised linear models, against statsmodels and direct maximisation of the likelihood."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from scipy.special import expit
from statsmodels.genmod import families as sm_families
from statsmodels.genmod.families import links as sm_links

from jaxgen.stats import (
    BetaBinomial,
    Binomial,
    Design,
    Detected,
    Gamma,
    Gaussian,
    GLMFit,
    NegativeBinomial,
    Poisson,
    Status,
    ZeroInflated,
    fit_glm,
    links,
)

pytestmark = [
    pytest.mark.usefixtures("x64"),
    pytest.mark.filterwarnings("ignore:The .* link function does not"),
]

_rng = np.random.default_rng(0)
ROW_COUNT = 300
COVARIATES = _rng.uniform(-1, 1, (ROW_COUNT, 2))
GROUPS = _rng.integers(0, 4, ROW_COUNT)
TOTAL = _rng.integers(1, 30, ROW_COUNT)
DESIGN = Design(COVARIATES, GROUPS, 4)
DENSE_DESIGN = np.column_stack([COVARIATES, np.eye(4)[GROUPS]])
LINEAR_PREDICTOR = COVARIATES @ [0.4, -0.3] + GROUPS / 5
SUCCESSES = _rng.binomial(TOTAL, _rng.beta(expit(LINEAR_PREDICTOR) / 0.3, expit(-LINEAR_PREDICTOR) / 0.3))
COUNTS = _rng.negative_binomial(2, 2 / (2 + np.exp(1 + LINEAR_PREDICTOR)))
POSITIVE_VALUES = _rng.gamma(5, np.exp(LINEAR_PREDICTOR) / 5)

BINOMIAL_LINKS = {
    "logit": sm_links.Logit(),
    "probit": sm_links.Probit(),
    "cloglog": sm_links.CLogLog(),
    "loglog": sm_links.LogLog(),
    "cauchit": sm_links.Cauchy(),
}
# Each case has a family, its statsmodels equivalent and the observations.
CASES = {
    "gaussian": (Gaussian(), sm_families.Gaussian(), POSITIVE_VALUES),
    "gaussian-log": (Gaussian(link=links.log), sm_families.Gaussian(sm_links.Log()), POSITIVE_VALUES),
    "gamma": (Gamma(), sm_families.Gamma(), POSITIVE_VALUES),
    "gamma-log": (Gamma(link=links.log), sm_families.Gamma(sm_links.Log()), POSITIVE_VALUES),
    "poisson": (Poisson(), sm_families.Poisson(), COUNTS),
    "poisson-sqrt": (Poisson(link=links.sqrt), sm_families.Poisson(sm_links.Sqrt()), COUNTS),
} | {
    name: (Binomial(TOTAL, link=getattr(links, name)), sm_families.Binomial(link), SUCCESSES)
    for name, link in BINOMIAL_LINKS.items()
}


@pytest.fixture(scope="module")
def beta_binomial_fit():
    with jax.enable_x64(True):
        return fit_glm(BetaBinomial(TOTAL), SUCCESSES, DESIGN, restricted=False)


@pytest.mark.parametrize("case", CASES)
def test_fit_matches_statsmodels(case):
    family, reference_family, y = CASES[case]
    reference_y = np.column_stack([y, TOTAL - y]) if case in BINOMIAL_LINKS else y
    expected = sm.GLM(reference_y, DENSE_DESIGN, reference_family).fit(tol=1e-12)
    fit = fit_glm(family, y, DESIGN)
    assert fit.status == Status.OK
    np.testing.assert_allclose(fit.coefficients, expected.params, atol=1e-5)
    np.testing.assert_allclose(fit.compute_standard_errors(), expected.bse[:2], rtol=1e-4)
    if case != "gaussian":  # statsmodels evaluates that likelihood at the ML variance, not the REML one.
        assert fit.compute_log_likelihood() == pytest.approx(expected.llf, rel=1e-5)


def test_negative_binomial_fit_matches_maximum_likelihood():
    offset = np.random.default_rng(1).normal(0, 0.2, ROW_COUNT)
    reference = sm.NegativeBinomial(COUNTS, DENSE_DESIGN, offset=offset)
    expected = reference.fit(method="bfgs", gtol=1e-7, maxiter=500, disp=0)
    fit = fit_glm(NegativeBinomial(), COUNTS, DESIGN, offset=offset, restricted=False)
    np.testing.assert_allclose(np.r_[fit.coefficients, fit.dispersion], expected.params, atol=1e-5)
    assert jax.jit(GLMFit.compute_log_likelihood)(fit) == pytest.approx(expected.llf)


def test_beta_binomial_dispersion_maximises_the_likelihood_at_the_fitted_mean(beta_binomial_fit):
    mean = expit(DENSE_DESIGN @ np.asarray(beta_binomial_fit.coefficients))
    dispersion = float(beta_binomial_fit.dispersion)

    def compute_loss(theta):
        return -stats.betabinom.logpmf(SUCCESSES, TOTAL, mean / theta, (1 - mean) / theta).sum()

    assert dispersion == pytest.approx(optimize.minimize_scalar(compute_loss, bounds=(0.01, 5)).x, abs=1e-4)
    assert beta_binomial_fit.compute_log_likelihood() == pytest.approx(-compute_loss(dispersion))


def test_beta_binomial_coefficients_match_quasi_likelihood(beta_binomial_fit):
    dispersion = float(beta_binomial_fit.dispersion)
    weights = TOTAL * (1 + dispersion) / (1 + TOTAL * dispersion)
    expected = sm.GLM(SUCCESSES / TOTAL, DENSE_DESIGN, sm_families.Binomial(), var_weights=weights).fit(
        tol=1e-12
    )
    np.testing.assert_allclose(beta_binomial_fit.coefficients, expected.params, atol=1e-5)


@pytest.mark.parametrize(("y", "expected"), [([2, 2, 2, 2], 0), ([0, 4, 4, 0], np.inf)])
def test_dispersion_converges_to_its_limit(y, expected):
    fit = fit_glm(BetaBinomial(np.full(4, 4)), np.array(y))
    assert fit.status == Status.OK
    assert fit.dispersion == expected


def test_frequency_weights_equal_repeated_rows():
    (y, total), counts = np.unique([SUCCESSES, TOTAL], axis=1, return_counts=True)
    fit = fit_glm(BetaBinomial(total), y, counts=counts)
    expected = fit_glm(BetaBinomial(TOTAL), SUCCESSES)
    np.testing.assert_allclose(fit.coefficients, expected.coefficients)
    np.testing.assert_allclose(fit.dispersion, expected.dispersion)


def test_a_collinear_covariate_has_a_slope_of_zero():
    covariates = np.column_stack([COVARIATES, COVARIATES.sum(1), GROUPS])
    fit = fit_glm(Poisson(), COUNTS, Design(covariates, GROUPS, 4))
    expected = np.insert(fit_glm(Poisson(), COUNTS, DESIGN).coefficients, [2, 2], 0)
    np.testing.assert_allclose(fit.coefficients, expected, atol=1e-7)


def test_step_halving_converges_where_newton_steps_overshoot():
    covariate = np.r_[np.zeros(99), 1.0]
    fit = fit_glm(Poisson(), np.r_[np.ones(99), 1e5], Design(covariate[:, None]))
    np.testing.assert_allclose(fit.coefficients, [np.log(1e5), 0], atol=1e-6)


def test_exceeding_max_steps_gives_the_status_not_converged():
    assert fit_glm(Poisson(), COUNTS, DESIGN, max_steps=1).status == Status.NOT_CONVERGED


def test_gradient_matches_finite_differences():
    @jax.jit
    @jax.value_and_grad
    def fit_slope(covariates):
        return fit_glm(NegativeBinomial(), COUNTS, Design(covariates), tolerance=1e-9).coefficients[0]

    step = 1e-5 * np.random.default_rng(1).normal(size=COVARIATES.shape)
    expected = float(fit_slope(COVARIATES + step)[0] - fit_slope(COVARIATES - step)[0]) / 2
    _, gradient = fit_slope(COVARIATES)
    assert np.vdot(gradient, step) == pytest.approx(expected, rel=1e-4)


def test_zero_inflated_fit_matches_maximum_likelihood():
    y = COUNTS * (np.random.default_rng(1).random(ROW_COUNT) < 0.5)

    def compute_loss(parameters):
        size = np.exp(-parameters[-1])
        probability = stats.nbinom.pmf(y, size, size / (size + np.exp(DENSE_DESIGN @ parameters[:-1])))
        return -np.log((y == 0) / 2 + probability / 2).sum()

    expected = optimize.minimize(compute_loss, np.r_[0, 0, 1, 1, 1, 1, 0.0], tol=1e-7)
    fit = fit_glm(ZeroInflated(NegativeBinomial(), 0.0), y, DESIGN, restricted=False)
    assert fit.status == Status.OK
    np.testing.assert_allclose([*fit.coefficients, np.log(fit.dispersion)], expected.x, atol=1e-4)


def test_detection_fit_matches_the_cloglog_model_with_an_offset():
    reads = 100 * TOTAL
    y = np.random.default_rng(1).binomial(reads, 1e-3 * np.exp(LINEAR_PREDICTOR))
    reference_family = sm_families.Binomial(sm_links.CLogLog())
    expected = sm.GLM(1.0 * (y > 0), DENSE_DESIGN, reference_family, offset=np.log(reads)).fit(tol=1e-12)
    fit = fit_glm(Detected(reads), y, DESIGN)
    np.testing.assert_allclose(fit.coefficients, expected.params, atol=1e-5)
    np.testing.assert_allclose(fit.compute_standard_errors(), expected.bse[:2], 1e-4)
