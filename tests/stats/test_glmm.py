"""Mixed models and Gaussian processes, against exact posteriors."""

import jax
import numpy as np
import numpyro
import pytest
import statsmodels.api as sm
from numpyro import distributions
from numpyro.infer import MCMC, NUTS
from scipy import optimize, stats
from scipy.spatial.distance import cdist
from scipy.special import expit
from statsmodels.regression.mixed_linear_model import VCSpec

from jaxgen.stats import (
    Basis,
    BetaBinomial,
    Design,
    Gaussian,
    MixedFit,
    NegativeBinomial,
    Poisson,
    Status,
    fit_glmm,
    fit_gp,
    kernel_basis,
    kernels,
)

pytestmark = pytest.mark.usefixtures("x64")

_rng = np.random.default_rng(0)
ROW_COUNT = 240
RANDOM_DESIGN = _rng.normal(size=(ROW_COUNT, 4)) / 2
COVARIATES = _rng.normal(size=(ROW_COUNT, 1))
GROUPS = np.arange(ROW_COUNT) % 3
LINEAR_PREDICTOR = RANDOM_DESIGN @ _rng.normal(size=4) + 0.5 * COVARIATES[:, 0] + 0.3 * GROUPS
DESIGN = Design(COVARIATES, GROUPS, 3)
DENSE_DESIGN = np.column_stack([COVARIATES, np.eye(3)[GROUPS]])
BASIS = Basis(RANDOM_DESIGN, np.zeros(ROW_COUNT))
TOTAL = _rng.integers(10, 30, ROW_COUNT).astype(float)
SUCCESSES = _rng.binomial(
    TOTAL.astype(int), _rng.beta(expit(LINEAR_PREDICTOR) / 0.2, expit(-LINEAR_PREDICTOR) / 0.2)
)
GAUSSIAN_VALUES = LINEAR_PREDICTOR + np.random.default_rng(1).normal(size=ROW_COUNT)
OFFSET = np.linspace(0, 2, ROW_COUNT)
COUNTS = 1.0 * np.random.default_rng(1).negative_binomial(5, 5 / (5 + np.exp(LINEAR_PREDICTOR + OFFSET)))

predict_rows = jax.jit(MixedFit.predict)


def test_gaussian_pql_matches_reml():
    components = VCSpec(["u"], [[[*"abcd"]]], [[RANDOM_DESIGN]])
    expected = sm.MixedLM(GAUSSIAN_VALUES, DENSE_DESIGN, np.zeros(ROW_COUNT), exog_vc=components).fit(
        gtol=1e-9
    )
    fit = fit_glmm(Gaussian(), GAUSSIAN_VALUES, RANDOM_DESIGN, DESIGN)
    np.testing.assert_allclose([fit.variance, fit.dispersion], [expected.vcomp[0], expected.scale], 2e-3)
    np.testing.assert_allclose(fit.coefficients, expected.fe_params, atol=1e-4)


@pytest.mark.parametrize("design", [DESIGN, None], ids=["row design", "mean design"])
def test_gaussian_prediction_matches_the_dense_posterior(design):
    fit = fit_glmm(Gaussian(), GAUSSIAN_VALUES, RANDOM_DESIGN, DESIGN)
    dispersion = float(fit.dispersion)
    columns = np.column_stack([DENSE_DESIGN, RANDOM_DESIGN])
    prior_precision = np.diag([0] * 4 + [1 / float(fit.variance)] * 4)
    covariance = np.linalg.inv(columns.T @ columns / dispersion + prior_precision)
    rows = columns.copy()
    if design is None:
        rows[:, :4] = DENSE_DESIGN.mean(0)
    mean, variance = predict_rows(fit, BASIS, design)
    np.testing.assert_allclose(mean, rows @ covariance @ columns.T @ GAUSSIAN_VALUES / dispersion, atol=1e-6)
    np.testing.assert_allclose(variance, ((rows @ covariance) * rows).sum(1), 1e-5)


@pytest.mark.slow
def test_negative_binomial_pql_solves_its_estimating_equations():
    fit = fit_glmm(NegativeBinomial(), COUNTS, RANDOM_DESIGN, DESIGN, offset=OFFSET, tolerance=1e-6)
    mean = np.exp(DENSE_DESIGN @ fit.coefficients + RANDOM_DESIGN @ fit.effects + OFFSET)
    scores = (COUNTS - mean) / (1 + fit.dispersion * mean)
    np.testing.assert_allclose(scores @ DENSE_DESIGN, 0, atol=1e-4)
    np.testing.assert_allclose(scores @ RANDOM_DESIGN, fit.effects / fit.variance, atol=1e-4)
    assert 0.12 < fit.dispersion < 0.3


@pytest.mark.parametrize(
    ("family", "design"),
    [
        pytest.param(NegativeBinomial(), DESIGN, id="negative binomial", marks=pytest.mark.slow),
        pytest.param(Poisson(), None, id="poisson"),
    ],
)
def test_derivative_of_the_variance_matches_its_scaling_law(family, design):
    def fit_variance(scale):
        return fit_glmm(family, COUNTS, RANDOM_DESIGN * scale, design, offset=OFFSET, tolerance=1e-6).variance

    # The variance is proportional to 1 / scale².
    variance, derivative = jax.jit(lambda scale: jax.jvp(fit_variance, (scale,), (1.0,)))(1.0)
    assert variance > 0.1
    np.testing.assert_allclose(derivative, -2 * variance, 1e-4)


@pytest.fixture(scope="module")
def nuts_draws():
    """Posterior draws of the linear predictor of the beta-binomial mixed model."""

    def model():
        sigma = numpyro.sample("sigma", distributions.Exponential(2.0))
        effects = sigma * numpyro.sample("u", distributions.Normal().expand([4]))
        coefficients = numpyro.sample("b", distributions.Normal(0, 10).expand([4]))
        eta = numpyro.deterministic("eta", DENSE_DESIGN @ coefficients + RANDOM_DESIGN @ effects)
        theta = numpyro.sample("theta", distributions.HalfNormal(5))
        likelihood = distributions.BetaBinomial(
            jax.nn.sigmoid(eta) / theta, jax.nn.sigmoid(-eta) / theta, TOTAL
        )
        numpyro.sample("y", likelihood, obs=SUCCESSES)

    with jax.enable_x64(True):
        chain = MCMC(NUTS(model, dense_mass=True), num_warmup=400, num_samples=1500, progress_bar=False)
        chain.run(jax.random.key(0))
        return np.asarray(chain.get_samples()["eta"])


def compare_with_draws(fit, draws):
    """Check the status and the posterior sd of `fit`, and return the errors of its means in posterior sd."""
    sigmas = np.geomspace(0.01, 20, 50)
    mean, variance = predict_rows(
        fit.average_over_variances(sigmas**2, np.log(sigmas) - 2 * sigmas), BASIS, DESIGN
    )
    assert fit.status == Status.OK
    np.testing.assert_allclose(np.sqrt(variance), draws.std(0), 0.15)
    return np.abs(mean - draws.mean(0)) / draws.std(0)


@pytest.mark.slow
def test_pql_posterior_matches_nuts_on_average(nuts_draws):
    fit = fit_glmm(BetaBinomial(TOTAL), SUCCESSES, RANDOM_DESIGN, DESIGN)
    assert compare_with_draws(fit, nuts_draws).mean() < 0.25


@pytest.mark.slow
def test_variational_posterior_matches_nuts_in_every_row(nuts_draws):
    fit, _ = fit_gp(BetaBinomial(TOTAL), SUCCESSES, jax.tree.map(lambda leaf: leaf[None], BASIS), DESIGN)
    assert compare_with_draws(fit, nuts_draws).max() < 0.25


@pytest.mark.parametrize(
    ("kernel", "formula"),
    [
        pytest.param(kernels.rbf, lambda r: np.exp(-(r**2) / 2), id="rbf"),
        pytest.param(kernels.matern, lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r), id="matern"),
    ],
)
def test_gaussian_gp_with_all_inducing_points_matches_the_exact_gp(kernel, formula):
    points = np.linspace(0, 6, 60)[:, None]
    y = np.sin(2 * points[:, 0]) + 0.3 * np.random.default_rng(0).normal(size=60)
    lengthscales = (0.1, 1.0, 10.0)
    bases = [kernel_basis(kernel, points / scale, points / scale, 60) for scale in lengthscales]
    fit, basis_index = fit_gp(Gaussian(), y, jax.tree.map(lambda *leaves: np.stack(leaves), *bases))

    def compute_covariances(log_variances, lengthscale):
        # The constant is a flat prior on the intercept.
        signal = np.exp(log_variances[0]) * formula(cdist(points, points) / lengthscale) + 1e4
        return signal, signal + np.exp(log_variances[1]) * np.eye(60)

    def compute_loss(log_variances, lengthscale):
        return -stats.multivariate_normal(cov=compute_covariances(log_variances, lengthscale)[1]).logpdf(y)

    optima = [optimize.minimize(compute_loss, [0, -2], (scale,), "Nelder-Mead") for scale in lengthscales[:2]]
    assert basis_index == np.argmin([optimum.fun for optimum in optima]) == 1
    signal, total = compute_covariances(optima[1].x, lengthscales[1])
    mean, variance = predict_rows(fit, bases[1])
    np.testing.assert_allclose(mean, signal @ np.linalg.solve(total, y), atol=2e-3)
    np.testing.assert_allclose(variance, np.diag(signal - signal @ np.linalg.solve(total, signal)), 0.01)
