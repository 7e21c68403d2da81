"""Fits with a user's encoder, decoder or likelihood."""

import numpy as np
import pandas as pd
import pytest
from livi_power import compute_mcc

import jaxgen
from jaxgen import InputError, nn
from jaxgen.livi import associate, fit, load

pytestmark = pytest.mark.slow
OPTIMISED = True


def assert_effects_found(result, truth):
    for effect in "interaction", "persistent":
        assert (result.variants[f"pval_{effect}"][truth.effect == effect] < 0.01).all()


def create_part(name, seed):
    rng = np.random.default_rng(seed)
    parts = {
        "encoder": nn.MLP([100, 64, 32, 12], rng, dropout=0.05),
        "decoder": nn.MLP([6, 64, 100], rng),
        "likelihood": jaxgen.stats.ZeroInflated(
            jaxgen.stats.NegativeBinomial(), np.full(100, -4, np.float32)
        ),
    }
    return {name: parts[name]}


@pytest.fixture(scope="module", params=["encoder", "decoder", "likelihood"])
def part_name(request):
    return request.param


@pytest.fixture(scope="module")
def directory(cohort, part_name, tmp_path_factory):
    directory = tmp_path_factory.mktemp(part_name)
    fit(cohort.adata, "donor", latent=6, hidden=[32], epochs=25, **create_part(part_name, 0), out=directory)
    return directory


def test_planted_effects_are_found_with_a_custom_part(cohort, directory):
    assert_effects_found(associate(directory, cohort.genotypes), cohort.truth)


def test_the_loadings_match_the_truth_with_a_custom_part(cohort, directory):
    assert compute_mcc(jaxgen.io.read_table(directory / "loadings.tsv"), cohort.loadings) > 0.8


def test_load_restores_the_arrays_of_a_custom_part(cohort, part_name, directory):
    model = load(directory, **create_part(part_name, 1))
    np.testing.assert_allclose(model.embed(cohort.adata).states, model.states, atol=1e-3)


def test_load_requires_the_custom_part(part_name, directory):
    with pytest.raises(InputError, match=f"custom parts .'{part_name}'"):
        load(directory)


def test_planted_effects_are_found_with_the_poisson_flag(cohort, fit_directory, cli):
    options = "--donor donor --latent 6 --hidden 32 --epochs 25 --likelihood poisson --out run"
    cli(f"livi fit {options}", fit_directory / "counts.h5ad")
    model = load("run")
    assert isinstance(model.network.likelihood, jaxgen.stats.Poisson)
    assert_effects_found(associate(model, cohort.genotypes), cohort.truth)


def test_the_examples_of_the_manual_recover_the_simulated_truth(run_examples):
    variables = run_examples("extending-livi.md")
    truth = variables["truth"]
    assert_effects_found(variables["result"], truth)
    assert {*truth.variant_id[truth.effect == "persistent"]} <= {*variables["table_result"].hits.variant_id}
    pd.testing.assert_frame_equal(variables["loaded"].loadings, variables["model"].loadings)
    assert "Factors" in jaxgen.report.livi_fit(variables["loaded"])
    np.testing.assert_allclose(variables["counts"].mean(), variables["adata"].X[:100].mean(), 0.05)
