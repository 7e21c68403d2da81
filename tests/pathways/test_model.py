"""The public update step and ELBO, against independent computations."""

import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import sparse, special, stats

from jaxgen import pathways
from jaxgen.pathways import GramMatrix, VariationalState, WeightPosterior
from jaxgen.pathways.expression import ExpressionData, accumulate_gram_matrix


def test_the_elbo_equals_a_monte_carlo_estimate_from_the_numpyro_program(x64):
    """The estimate is the mean of log p − log q over draws from the variational posterior q."""
    rng = np.random.default_rng(0)
    cell_count = 12
    gene_count = 5
    draw_count = 20_000
    values = rng.normal(size=(cell_count, 1)) * rng.normal(size=gene_count)
    values += rng.normal(size=values.shape)
    values -= values.mean(0)
    intercept = np.ones((cell_count, 1))
    log_odds = pathways.prior_odds(np.array([[1, 1, 1, 0, 0]], bool), cell_count, dense=1) / 4
    slab_mean = rng.normal(size=log_odds.shape)
    initial = WeightPosterior(
        slab_mean, np.full_like(slab_mean, 0.1), special.expit(log_odds), np.ones(3), np.ones(gene_count)
    )

    @jax.jit
    def take_step(state):
        gram = GramMatrix.from_values(values)
        state = pathways.update_state(state, gram, log_odds)
        return state, pathways.compute_elbo(state, gram, log_odds)

    state, elbo = jax.tree.map(np.asarray, take_step(VariationalState(initial, None, None)))

    q = state.posterior
    mean_states = (np.hstack([values, intercept]) @ state.projection)[:, 1:]
    q_deviations = stats.multivariate_normal(cov=state.moments.covariance[1:, 1:], seed=0)
    deviations = q_deviations.rvs((draw_count, cell_count))
    switches = rng.random((draw_count, *log_odds.shape)) < q.inclusion
    q_slabs = stats.norm(
        switches * q.slab_mean, np.sqrt(np.where(switches, q.slab_variance, q.relevance[:, None]))
    )
    draws = {
        "states": mean_states + deviations,
        "switches": 1.0 * switches,
        "slabs": q_slabs.rvs(random_state=0),
    }
    estimates = {"slab_precision": 1 / q.relevance[:, None], "noise_precision": q.precision}

    def compute_log_joint(draw):
        return log_density(pathways.program, (values, intercept, log_odds), {}, draw | estimates)[0]

    log_p = jax.jit(jax.vmap(compute_log_joint))(draws)
    log_p -= sum(stats.gamma.logpdf(estimate, 0.1, scale=10).sum() for estimate in estimates.values())
    log_q_weights = q_slabs.logpdf(draws["slabs"]) + stats.bernoulli.logpmf(switches, q.inclusion)
    log_ratios = log_p - q_deviations.logpdf(deviations).sum(1) - log_q_weights.sum((1, 2))
    assert abs(np.mean(log_ratios) - elbo) < 4 * stats.sem(log_ratios) < 0.3


@pytest.mark.parametrize("cell_count", [5, 30], ids=["few cells", "many cells"])
def test_the_gram_matrix_of_a_fit_equals_the_public_one(x64, cell_count):
    rng = np.random.default_rng(0)
    values = rng.normal(2, 1, (cell_count, 20))
    covariates = np.column_stack([np.ones(cell_count), rng.normal(size=cell_count)])
    actual = accumulate_gram_matrix(ExpressionData(sparse.csr_array(values), covariates, np.ones(cell_count)))
    expected = jax.jit(GramMatrix.from_values)(values, covariates)
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-4)


def test_the_manuals_loop_ascends_to_the_optimum_of_fit(run_examples):
    variables = run_examples("extending-pathways.md")
    assert np.diff(variables["elbos"]).min() > 0
    assert variables["elbos"][-1] == pytest.approx(variables["model"].history.elbo.iloc[-1], rel=1e-4)
    true_states = variables["adata"].obsm["X_state"]
    for name in variables["truth"].query("active").factor.unique():
        states = variables["states"][:, true_states.columns.get_loc(name)]
        assert abs(np.corrcoef(states, true_states[name])[0, 1]) > 0.9
        assert abs(np.corrcoef(states, variables["model"].states[name])[0, 1]) > 0.95
