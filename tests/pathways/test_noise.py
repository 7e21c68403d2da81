"""Hurdle and Poisson noise."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxgen import pathways
from jaxgen.pathways.noise import HurdleNoise, PoissonNoise

VALUES, PREDICTORS, OTHER_PREDICTORS = np.meshgrid(
    [0.0, 1, 40], np.linspace(-8, 50, 30), np.linspace(-20, 60, 50)
)
SIZE_FACTOR = 2.0


def compute_poisson_log_likelihood(predictor):
    return stats.poisson.logpmf(VALUES, SIZE_FACTOR * np.logaddexp(0, predictor))


def compute_hurdle_log_likelihood(predictor):
    return np.where(
        VALUES > 0, stats.norm.logpdf(VALUES, predictor, 0.1**-0.5), special.log_expit(-predictor)
    )


@pytest.mark.parametrize(
    ("noise", "compute_expected"),
    [
        (PoissonNoise(SIZE_FACTOR / 4 + 0.17 * VALUES), compute_poisson_log_likelihood),
        (HurdleNoise(0.1), compute_hurdle_log_likelihood),
    ],
    ids=["poisson", "hurdle"],
)
def test_the_quadratic_is_a_tight_lower_bound(x64, noise, compute_expected):
    maximiser, log_kernel = jax.jit(lambda: noise.compute_pseudo_data(VALUES, PREDICTORS, SIZE_FACTOR))()
    log_likelihood = log_kernel + np.vectorize(noise.sum_log_constants)(VALUES)
    np.testing.assert_allclose(log_likelihood, compute_expected(PREDICTORS), 1e-6, 1e-8)
    change = noise.curvature / 2 * ((maximiser - PREDICTORS) ** 2 - (maximiser - OTHER_PREDICTORS) ** 2)
    assert (log_likelihood + change <= compute_expected(OTHER_PREDICTORS) + 1e-6).all()


@pytest.fixture(scope="module")
def dropout_simulation(simulate_small):
    return simulate_small(dropout=4)


@pytest.fixture(scope="module")
def hurdle_model(dropout_simulation):
    return pathways.fit(dropout_simulation.adata, dropout_simulation.gene_sets, noise="hurdle", min_genes=10)


@pytest.fixture(scope="module")
def inference(hurdle_model, dropout_simulation):
    return hurdle_model.infer(dropout_simulation.adata)


def test_hurdle_noise_halves_the_error_of_the_states_under_dropout(
    dropout_simulation, hurdle_model, correlate_with_truth
):
    gaussian_model = pathways.fit(dropout_simulation.adata, dropout_simulation.gene_sets, min_genes=10)
    gaussian_error = 1 - correlate_with_truth(gaussian_model.states, dropout_simulation).mean()
    hurdle_error = 1 - correlate_with_truth(hurdle_model.states, dropout_simulation).mean()
    assert hurdle_error < gaussian_error / 2


def test_inference_converges_to_the_fitted_states(hurdle_model, inference):
    assert (inference.status == "ok").all()
    assert inference.states.corrwith(hurdle_model.states).min() > 0.99


def test_unconverged_cells_are_reported(hurdle_model, dropout_simulation, monkeypatch):
    monkeypatch.setattr("jaxgen.pathways.quadratic_bounds._MAX_STATE_ITERATIONS", 2)
    result = pathways.embed(hurdle_model, dropout_simulation.adata)
    assert (result.status == "not_converged").all()
    assert "The states of 120 of 120 cells did not converge." in result.run["notes"]


def test_imputed_dropouts_correlate_with_the_true_values(simulate_small, dropout_simulation, inference):
    imputed = inference.impute()
    is_dropout = dropout_simulation.adata.to_df()[imputed.columns] == 0
    true_values = simulate_small().adata.to_df()
    assert imputed[is_dropout].stack().corr(true_values[is_dropout].stack()) > 0.5


def test_imputation_keeps_nonzero_values(dropout_simulation, inference):
    imputed = inference.impute()
    observed = dropout_simulation.adata.to_df()[imputed.columns]
    np.testing.assert_allclose(imputed.mask(observed == 0, 0), observed)
