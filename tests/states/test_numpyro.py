"""The autoencoders under numpyro's `Predictive` and `SVI`, with the examples of docs/extending-autoencoders.md."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import equinox as eqx
import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.handlers import condition, uncondition
from numpyro.infer import Predictive
from scipy.special import expit, softmax

import jaxgen
from jaxgen import nn

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released"
KEY = jax.random.key(7)


@pytest.fixture(scope="module")
def example_variables():
    return {}


@pytest.fixture
def example(example_variables, run_examples):
    """The variables of the page, which is executed only once."""
    if not example_variables:
        example_variables.update(run_examples("extending-autoencoders.md"))
    return SimpleNamespace(**example_variables)


def assert_moments_match(counts, mean, variance):
    """Assert that each feature's mean and variance, over samples and cells, are within 5 standard errors."""
    residuals = np.asarray(counts, float) - mean
    for errors in residuals, residuals**2 - variance:
        errors = errors.reshape(-1, errors.shape[-1])
        np.testing.assert_array_less(np.abs(errors.mean(0)), 5 * errors.std(0) / np.sqrt(len(errors)))


def compute_elbo(network, cells):
    log_likelihood, divergence = eqx.filter_jit(nn.compute_elbo_terms)(network, cells, KEY)
    return float(log_likelihood - divergence)


def load_released_model(name):
    """Return the network of a saved model, a minibatch of its first 20 cells, and their states."""
    model = jaxgen.states.load(RELEASED_DIRECTORY / "0.4.0" / name)
    adata = jaxgen.io.read_counts(RELEASED_DIRECTORY / "inputs/counts.tsv")
    adata.obs = adata.obs.join(pd.read_csv(RELEASED_DIRECTORY / "inputs/obs.tsv", sep="\t", index_col=0))
    return model.network, model.load_minibatch(adata[:20]), model.states.to_numpy()[:20]


def simulate_counts(network, cells, latent_values):
    predictive = Predictive(condition(uncondition(network.model), latent_values), num_samples=1000)
    return jax.jit(predictive)(KEY, cells)["counts"]


def decode_states(network, cells, states):
    """Return the softmax of the decoder's logits, and its further outputs."""
    outputs = np.asarray(network.decoder(np.hstack([states, cells.labels["batch"]])), float)
    return softmax(outputs[:, : cells.feature_count], axis=1), outputs[:, cells.feature_count :]


@pytest.mark.slow
def test_posterior_predictive_counts_have_negative_binomial_moments(example):
    network = example.model.network
    weight = np.asarray(network.decoder.weight)
    logits = np.asarray(example.samples["state"]) @ weight[:2] + weight[2] + np.asarray(network.decoder.bias)
    mean = example.adata.X[:50].sum(1)[:, None] * softmax(logits, axis=-1)
    assert example.samples["counts"].shape == (400, 50, 30)
    assert_moments_match(example.samples["counts"], mean, mean + np.exp(network.log_dispersion) * mean**2)


def test_poisson_counts_have_their_mean_as_variance():
    network, cells, states = load_released_model("scvi")
    network = replace(network, likelihood=jaxgen.stats.Poisson())
    mean = cells.labels["size"][:, None] * decode_states(network, cells, states)[0]
    assert_moments_match(simulate_counts(network, cells, {"state": states}), mean, mean)


@pytest.mark.slow
def test_zero_inflated_counts_have_the_moments_of_the_mixture():
    network, cells, states = load_released_model("ldvae")
    fractions, zero_logits = decode_states(network, cells, states)
    count_mean = cells.labels["size"][:, None] * fractions
    mean = expit(-zero_logits) * count_mean
    variance = mean * (1 + count_mean * (np.exp(network.log_dispersion) + expit(zero_logits)))
    assert_moments_match(simulate_counts(network, cells, {"state": states}), mean, variance)


def test_peaks_are_detected_with_the_probability_of_the_model():
    network, cells, states = load_released_model("atac")
    sizes = np.linspace(10, 50, len(cells), dtype=np.float32)
    probability = 1 - (1 - decode_states(network, cells, states)[0]) ** sizes[:, None]
    counts = simulate_counts(network, cells, {"state": states, "log_size": np.log(sizes)})
    assert_moments_match(counts, probability, probability * (1 - probability))


@pytest.mark.slow
def test_svi_improves_the_elbo(example):
    gain = compute_elbo(example.trained, example.cells) - compute_elbo(example.network, example.cells)
    assert gain > 5 * len(example.cells)


@pytest.mark.slow
def test_the_loss_of_svi_is_the_negative_elbo_of_nn(example):
    svi = example.svi
    loss = jax.jit(lambda params: svi.loss.loss(KEY, params, svi.model, svi.guide, example.cells))
    assert -loss(example.result.params) == pytest.approx(
        compute_elbo(example.trained, example.cells), rel=1e-5
    )


@pytest.mark.slow
def test_the_public_step_reaches_the_elbo_of_svi(example):
    expected = compute_elbo(example.trained, example.cells)
    assert compute_elbo(example.stepped, example.cells) == pytest.approx(expected, rel=0.02)
