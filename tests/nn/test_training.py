"""`nn.train` on a user's model with global sites, against the conjugate posterior."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro.distributions import Normal, constraints
from scipy import sparse, stats

from jaxgen import InputError, nn

VALUES = np.random.default_rng(0).normal(2, 1, 40).astype(np.float32)
LOADER = nn.MinibatchLoader(sparse.csr_array(np.ones((40, 1))), {"y": VALUES}, 4)
PRIOR_SD = 0.2


class SharedMean(eqx.Module):
    """Each cell's y is N(mean of a global vector, 1). The vector is as long as a minibatch."""

    style: str = "plate"

    def model(self, cells):
        with numpyro.plate("coordinates", 4):
            mean = numpyro.sample("mean", Normal(0, PRIOR_SD))
        log_prob = Normal(mean[0], 1).log_prob(cells.labels["y"])
        if self.style in ("no plate", "summed"):
            numpyro.factor("y", log_prob.sum() if self.style == "summed" else log_prob)
            return
        with numpyro.plate("cells", 40 if self.style == "subsampled" else len(cells), len(cells)):
            numpyro.factor("y", log_prob)

    def guide(self, cells):
        scale = numpyro.param("scale", 0.5, constraint=constraints.positive)
        with numpyro.plate("coordinates", 4):
            numpyro.sample("mean", Normal(numpyro.param("loc", jnp.ones(4)), scale * jnp.ones(4)))


@pytest.mark.parametrize("style", ["plate", "no plate", "subsampled"])
def test_a_global_divergence_is_weighted_by_the_fraction_of_cells(style):
    cells = LOADER.load_minibatch([0, 1, 2, -1])
    log_likelihood, divergence = jax.jit(
        lambda key: nn.compute_elbo_terms(SharedMean(style), cells, key, 4000, cell_count=30)
    )(jax.random.key(0))
    expected = 4 * (np.log(PRIOR_SD / 0.5) + (0.5**2 + 1) / (2 * PRIOR_SD**2) - 0.5)
    assert divergence == pytest.approx(expected * 3 / 30, rel=1e-5)
    assert log_likelihood == pytest.approx((stats.norm.logpdf(VALUES[:3], 1) - 0.5**2 / 2).sum(), abs=0.1)


def test_a_likelihood_that_is_summed_over_cells_is_refused():
    with pytest.raises(InputError, match="'y' depends on the minibatch"):
        nn.compute_elbo_terms(SharedMean("summed"), LOADER.load_minibatch([0, 1, 2, 3]), jax.random.key(0))


def test_params_are_trained_to_the_conjugate_posterior():
    schedule = nn.Schedule(2000, 0.05, 0.1, samples=8, early_stopping=False)
    *_, (_, trained) = nn.train(SharedMean(), LOADER, np.arange(36), np.arange(36, 40), schedule, 0)
    precision = 1 / PRIOR_SD**2 + 36
    np.testing.assert_allclose(trained.params["loc"], [VALUES[:36].sum() / precision, 0, 0, 0], atol=0.02)
    # One scale serves all four coordinates, so it matches their mean precision.
    assert trained.params["scale"] == pytest.approx(((precision + 3 / PRIOR_SD**2) / 4) ** -0.5, rel=0.05)
    scales = nn.map_cells(lambda _, cells: jnp.full(len(cells), numpyro.param("scale")), trained, LOADER)
    np.testing.assert_allclose(scales, trained.params["scale"], 1e-5)


def test_a_loop_over_the_public_step_gives_the_result_of_train():
    schedule = nn.Schedule(32, 0.05, 0.1)
    training = np.arange(36)
    [(_, expected)] = nn.train(SharedMean(), LOADER, training, np.arange(36, 40), schedule, 0)

    key = jax.random.key(0)
    rng = np.random.default_rng(0)
    rng.choice(training, (4, 4))  # `train` first draws its evaluation sample
    trainer = nn.Trainer(SharedMean(), LOADER.load_minibatch(training[:4]), schedule, len(training), key)
    take_step = jax.jit(trainer.take_step)
    state = trainer.init_state()
    for step, cell_indices in enumerate(next(LOADER.iter_shuffled_indices(training, 32, rng))):
        state = take_step(jax.random.fold_in(key, step), state, LOADER.load_minibatch(cell_indices))

    np.testing.assert_allclose(trainer.get_network(state).params["loc"], expected.params["loc"], 1e-5)


def test_calibration_stores_the_mean_moments_of_the_minibatches():
    class Standardiser(eqx.Module):
        layer: nn.BatchNorm

        def model(self, cells):
            self.layer(cells.labels["y"][:, None])

        def guide(self, cells):
            pass

    block = LOADER.load_block(np.arange(40).reshape(10, 4))
    layer = nn.calibrate_network(Standardiser(nn.BatchNorm(1)), block, jax.random.key(0)).layer
    assert layer.inference
    np.testing.assert_allclose(
        layer.moments[:, 0], [VALUES.mean(), VALUES.reshape(10, 4).var(1).mean()], 1e-5
    )
