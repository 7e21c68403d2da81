"""Saved models, and the states, residuals and imputed values of new cells."""

import anndata
import numpy as np
import pandas as pd
import pytest

import jaxgen
from jaxgen import InputError, pathways


@pytest.fixture(scope="module")
def run_directory(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    model.save(directory)
    return directory


@pytest.mark.parametrize("table", ["factors", "states", "weights", "history"])
def test_a_saved_model_has_the_same_table(model, run_directory, table):
    pd.testing.assert_frame_equal(getattr(pathways.load(run_directory), table), getattr(model, table))


def test_the_weights_file_has_the_weights(model, run_directory):
    actual = pd.read_parquet(run_directory / "weights.parquet")
    pd.testing.assert_frame_equal(actual, model.weights, check_dtype=False)


def test_embed_matches_genes_by_name(simulation, model, run_directory):
    result = pathways.embed(run_directory, simulation.adata[:, ::-1].copy())
    np.testing.assert_allclose(result.states, model.states, atol=1e-4)


def test_residuals_subtract_the_removed_factors(simulation, model):
    weights = model.weights.pivot(index="factor", columns="gene", values="weight")[model.genes]
    dense_states = model.states.filter(like="dense")
    dense_effects = (dense_states @ weights.loc[dense_states.columns]).to_numpy()
    expected = simulation.adata.to_df()[model.genes] - dense_effects
    np.testing.assert_allclose(model.residuals(simulation.adata, "dense"), expected, atol=1e-3)


def test_embed_infers_the_states_once_for_all_outputs(simulation, model, monkeypatch):
    project_cells = pathways.inference.project_cells
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        return project_cells(*arguments)

    monkeypatch.setattr("jaxgen.pathways.inference.project_cells", record_call)
    result = pathways.embed(model, simulation.adata, remove="dense", impute=True)
    assert len(calls) == 1
    pd.testing.assert_frame_equal(result.residuals, model.residuals(simulation.adata, "dense"))
    pd.testing.assert_frame_equal(result.imputed, model.impute(simulation.adata))


def test_annotate_stores_the_embedded_states(simulation, model):
    adata = simulation.adata.copy()
    jaxgen.annotate(adata, pathways.embed(model, adata))
    np.testing.assert_allclose(adata.obsm["X_pathways"], model.states, atol=1e-4)


def test_a_model_of_counts_finds_them_in_raw(simulation):
    adata = simulation.adata.copy()
    adata.X = np.random.default_rng(0).poisson(5, adata.shape)
    model = pathways.fit(adata, simulation.gene_sets, min_genes=10, iterations=3)
    normalised = anndata.AnnData(np.log1p(adata.X), adata.obs, adata.var, raw=adata)
    pd.testing.assert_frame_equal(model.embed(normalised), model.embed(adata))


def test_a_model_of_log_expression_refuses_counts(simulation, model):
    adata = anndata.AnnData(simulation.adata.to_df().abs().round())
    with pytest.raises(InputError, match="raw counts, but the model was fitted to log expression"):
        model.embed(adata)


def test_embed_refuses_another_object_as_model(simulation):
    with pytest.raises(InputError, match=r"`model` must be .* not AnnData"):
        pathways.embed(simulation.adata, simulation.adata)
