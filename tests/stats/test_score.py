"""Variance-component score tests, against dense computations and Monte Carlo simulation."""

import jax
import numpy as np
import pytest
import statsmodels.api as sm

from jaxgen.stats import (
    Design,
    Gaussian,
    Poisson,
    Score,
    Status,
    chi2_mixture_logsf,
    fit_glm,
    min_p_test,
    normalise_kernel,
    variance_component_test,
)

pytestmark = pytest.mark.usefixtures("x64")

run_min_p_tests = jax.jit(jax.vmap(min_p_test, (Score(0, None),)))


def test_variance_component_test_matches_a_dense_computation():
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(150, 2))
    groups = rng.integers(0, 3, 150)
    state = rng.normal(size=(150, 4)) + covariates[:, :1] + groups[:, None]
    y = rng.poisson(np.exp(0.2 * state[:, 0]))
    design = np.column_stack([covariates, np.eye(3)[groups]])
    mean = sm.GLM(y, design, sm.families.Poisson()).fit(tol=1e-12).mu
    weighted = mean[:, None] * design
    projection = np.diag(mean) - weighted @ np.linalg.solve(design.T @ weighted, weighted.T)
    kernel = state @ state.T
    residuals = projection @ (np.log(mean) + y / mean - 1)
    statistic = residuals @ kernel @ residuals / 2
    weights = np.linalg.eigvals(projection @ kernel / 2).real

    test = variance_component_test(fit_glm(Poisson(), y, Design(covariates, groups, 3)), state)
    assert test.statistic == pytest.approx(statistic)
    assert test.log_p == pytest.approx(chi2_mixture_logsf(statistic, weights))


def test_a_state_that_the_design_spans_has_no_p_value():
    covariates = np.random.default_rng(0).normal(size=(50, 2))
    null = fit_glm(Gaussian(), covariates[:, 0] ** 2, Design(covariates))
    test = variance_component_test(null, covariates[:, ::-1] + 1)
    assert test.status == Status.NO_INFORMATION
    assert np.isnan(test.log_p)


@pytest.mark.parametrize(
    ("dimension_count", "rank", "shift"), [(1, 1, 0), (1, 1, 2), (8, 8, 0), (8, 8, 0.5), (5, 2, 3)]
)
def test_min_p_matches_the_simulated_distribution_of_its_statistic(dimension_count, rank, shift):
    rng = np.random.default_rng(dimension_count)
    state = rng.normal(size=(200, rank)) @ rng.normal(size=(rank, dimension_count))
    # A shift correlates the constant's score with the state's, as when a feature has reads in only some states.
    columns = np.column_stack([np.ones(200), state / np.sqrt(rank * dimension_count) + shift])
    information = columns.T @ columns
    scores = rng.multivariate_normal(np.zeros(dimension_count + 1), information, 400_000)

    log_min_p = np.zeros(len(scores))
    for rho in np.linspace(0, 1, 10):
        scale = np.sqrt(np.r_[1 - rho, np.full(dimension_count, rho)])
        statistics = ((scores * scale) ** 2).sum(1)
        weights = np.linalg.eigvalsh(information * np.outer(scale, scale))
        grid = np.linspace(0, np.sqrt(statistics.max()), 1000) ** 2
        log_tails = jax.vmap(chi2_mixture_logsf, (0, None))(grid, weights)
        log_min_p = np.minimum(log_min_p, np.interp(statistics, grid, log_tails))

    expected = np.geomspace(1e-3, 0.5, 20)
    quantile_scores = scores[np.argsort(log_min_p)[(expected * len(scores)).astype(int)]]
    test = run_min_p_tests(Score(quantile_scores, information))
    np.testing.assert_allclose(test.log_p / np.log(10), np.log10(expected), atol=0.07)


def test_min_p_is_within_the_bonferroni_bounds_in_the_far_tail():
    test = run_min_p_tests(Score(np.outer([5, 30, 300], [1, 0.8, -0.5]), np.eye(3) + 0.2))
    assert (test.log_min_p < test.log_p).all()
    assert (test.log_p < test.log_min_p + np.log(10) + 1e-9).all()
    assert -np.inf < test.log_p[-1] < -1e4


def test_normalise_kernel_standardises_the_factor():
    factor = normalise_kernel(np.random.default_rng(0).normal(5, [1, 10], (40, 2)))
    assert np.trace(np.cov(factor.T)) == pytest.approx(1)
    np.testing.assert_allclose(factor.mean(0), 0, atol=1e-12)
