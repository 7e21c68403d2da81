from dataclasses import replace
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest
from livi_power import compute_mcc
from numpyro.handlers import uncondition
from numpyro.infer import Predictive
from scipy import optimize, special, stats

import jaxgen
from jaxgen import InputError, nn
from jaxgen.livi import compute_donor_enrichment, fit, fit_laplace, inference, laplace, load
from jaxgen.stats import NegativeBinomial, Poisson, Status


class WrappedLinear(eqx.Module):
    """A linear decoder that LIVI must linearise by its Jacobian."""

    layer: nn.Linear

    def __call__(self, inputs):
        return self.layer(inputs)


def test_the_loadings_match_the_truth(cohort, model):
    assert compute_mcc(model.loadings, cohort.loadings) > 0.9


def test_the_states_match_the_truth(cohort, model):
    assert compute_mcc(model.states, cohort.adata.obsm["X_state"]) > 0.9


def test_the_donor_signal_is_in_the_factors_only(model):
    enrichment = compute_donor_enrichment(model)
    assert enrichment["c"] < 1.1 < enrichment["z"]


@pytest.mark.parametrize(
    ("family", "is_wrapped"),
    [(NegativeBinomial(), False), (Poisson(), False), (NegativeBinomial(), True)],
    ids=["nb", "poisson", "jacobian"],
)
def test_the_laplace_posterior_matches_scipy(cohort, model, family, is_wrapped):
    adata = cohort.adata[1:9].copy()
    adata.obs["sex"] = "f"
    counts = adata.X.toarray()[0]
    gene_weights = np.asarray(model.network.gene_weights, float)
    gene_weights[counts.argmax()] = 0.1
    linear = model.network.decoder
    network = replace(
        model.network,
        gene_weights=gene_weights.astype(np.float32),
        likelihood=family,
        decoder=WrappedLinear(linear) if is_wrapped else linear,
    )
    minibatch = replace(model, network=network).load_minibatch(adata)
    posterior = eqx.filter_jit(fit_laplace)(network, minibatch, 0.5, 2 * np.eye(6))
    shape = 1 / np.asarray(network.dispersion, float)

    def compute_loss(factors):
        logits = np.r_[factors, 1, 0] @ np.asarray(linear.weight, float) + np.asarray(linear.bias)
        mean = (counts @ gene_weights) * special.softmax(logits + np.log(gene_weights)) / gene_weights
        if isinstance(family, Poisson):
            return ((factors - 0.5) ** 2).sum() - stats.poisson.logpmf(counts, mean).sum()
        return ((factors - 0.5) ** 2).sum() - stats.nbinom.logpmf(counts, shape, shape / (shape + mean)).sum()

    mode = optimize.minimize(compute_loss, np.zeros(6)).x
    hessian = optimize.approx_fprime(mode, lambda z: optimize.approx_fprime(z, compute_loss, 1e-4), 1e-4)
    np.testing.assert_allclose(posterior.mode[0], mode, atol=0.01)
    np.testing.assert_allclose(np.linalg.eigvals(posterior.covariance[0] @ hessian), 1, atol=0.1)
    assert (posterior.status == Status.OK).all()


def test_the_laplace_status_reports_too_few_iterations(cohort, model, monkeypatch):
    monkeypatch.setattr(laplace, "_MAX_ITERATIONS", 2)
    minibatch = model.load_minibatch(cohort.adata[1:9])
    # Each step has a bounded length, so a distant prior mean is out of reach.
    posterior = jax.jit(lambda cells: fit_laplace(model.network, cells, 100.0, 1e4 * np.eye(6)))(minibatch)
    assert (posterior.status == Status.NOT_CONVERGED).all()
    assert posterior.iterations == 2


def test_the_mean_jacobian_of_a_linear_decoder_is_its_weight(cohort, model):
    network = replace(model.network, decoder=WrappedLinear(model.network.decoder))
    donors = model.cell_donors[:10]
    loader = inference.create_loader(
        cohort.adata.X[:10], network.gene_weights, np.zeros((10, 2)), donors, model.persistent.index, 8
    )
    np.testing.assert_allclose(
        inference.compute_loadings(network, loader), network.decoder.layer.weight[:6], 1e-5
    )


@pytest.mark.slow
def test_predictive_simulates_counts_like_the_data(cohort, model):
    adata = cohort.adata[1:301]
    predictive = Predictive(uncondition(model.network.model), guide=model.network.guide, num_samples=10)
    counts = np.asarray(
        jax.jit(predictive.__call__)(jax.random.key(0), model.load_minibatch(adata))["counts"]
    )
    observed = adata.X.toarray()
    assert counts.shape == (10, *adata.shape)
    assert (counts == counts.round()).all()
    np.testing.assert_allclose(counts.mean(0).sum(), observed.sum(), 0.05)
    assert np.corrcoef(np.log1p(counts.mean(0)).ravel(), np.log1p(observed).ravel())[0, 1] > 0.9


def test_renamed_donors_get_their_fitted_effects(cohort, model, tmp_path):
    model.save(tmp_path)
    renamed = cohort.adata[:, ::-1].copy()
    renamed.obs["donor"] = "new " + renamed.obs.donor.astype(str)
    embedding = jaxgen.livi.embed(tmp_path, renamed)
    for actual, expected in zip(embedding, (model.states, model.interaction, model.persistent), strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.01)


def test_embed_requires_the_covariates_of_the_fit(model):
    with pytest.raises(InputError, match="'sex'"):
        model.embed(jaxgen.livi.simulate(cells=20, donors=3, genes=100).adata)


def test_annotate_stores_the_model(cohort, model):
    adata = cohort.adata.copy()
    jaxgen.annotate(adata, model)
    np.testing.assert_array_equal(adata.obsm["X_livi"], model.states)
    np.testing.assert_array_equal(adata.varm["livi_loadings"], model.loadings)
    np.testing.assert_array_equal(adata.uns["livi"]["persistent"], model.persistent)


def test_the_report_shows_the_states_by_group(fit_directory):
    assert "States by group" in (fit_directory / "report.html").read_text()


def test_the_report_escapes_gene_names(model):
    assert "&lt;b&gt;" in jaxgen.report.livi_fit(
        replace(model, spec=replace(model.spec, features=["<b>"] * 100))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"donor": "id"}, "several cells each"),
        ({"latent": 150}, "Lower `latent`"),
        ({"likelihood": "zinb"}, "`likelihood` must be one of"),
        (
            {"latent": 6, "decoder": nn.Linear(6, 200, np.random.default_rng(0))},
            r"`decoder` must .* \(2, 200\)",
        ),
        (
            {"latent": 6, "encoder": nn.Linear(99, 12, np.random.default_rng(0))},
            "`encoder` must .* 100 columns",
        ),
    ],
)
def test_invalid_options_are_refused(cohort, options, message):
    adata = cohort.adata.copy()
    adata.obs["id"] = adata.obs_names
    with pytest.raises(InputError, match=message):
        fit(adata, **{"donor": "donor", **options})


def test_load_refuses_a_part_that_the_fit_lacked(fit_directory):
    with pytest.raises(InputError, match=r"custom parts \[\], but is loaded with \['likelihood'\]"):
        load(fit_directory, likelihood=Poisson())


@pytest.mark.slow
def test_the_adversary_removes_donor_signal_in_the_published_recipe(cli):
    cli(
        "simulate livi --cells 1500 --donors 5 --genes 60 --factors 4 --variance 0.5 --density 0.5 --out data"
    )
    options = "--donor donor --latent 4 --hidden 32 --epochs 150 --no-refit"
    for weight in 0, 300:
        cli(f"livi fit data/counts.h5ad {options} --adversary {weight} --out {weight}")
    baseline, adversarial = (compute_donor_enrichment(load(run))["c"] - 1 for run in ("0", "300"))
    assert adversarial < baseline / 2
    cli("livi embed 300 data/counts.h5ad --out new")
    assert Path("new/states.tsv").read_text() == Path("300/states.tsv").read_text()
