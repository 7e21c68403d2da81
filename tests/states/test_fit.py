"""Fitting, saving and applying the autoencoders."""

import subprocess
import sys
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from numpyro.distributions import StudentT
from scipy import sparse

import jaxgen
from benchmarks.states_quality import compute_accuracy, compute_batch_mixing, compute_time_correlations
from jaxgen import InputError
from jaxgen.commands import run_command
from jaxgen.states import embed, fit, load, simulate
from jaxgen.states.inputs import sort_time_labels

SMALL_FIT = {"epochs": 200, "hidden": [32], "latent": 4, "quiet": True}


@pytest.fixture(scope="module")
def adata():
    """Counts with edge cases: a last minibatch of one cell, a batch of one cell and a cell without counts."""
    adata = simulate(cells=570, features=150, reads=300)
    adata.X = sparse.csr_array(adata.X.toarray() * (np.arange(570) != 5)[:, None])
    adata.obs["batch"] = adata.obs.batch.astype(str).mask(adata.obs_names == "cell7", "singleton")
    adata.obs_names = ["=A1", *adata.obs_names[1:]]
    return adata


@pytest.fixture(scope="module")
def counts_path(adata, tmp_path_factory):
    path = tmp_path_factory.mktemp("counts") / "counts.h5ad"
    jaxgen.io.write_counts(adata, path)
    return path


@pytest.fixture(scope="module")
def scvi(adata):
    return fit(adata, "scvi", batch="batch", **SMALL_FIT)


@pytest.fixture
def scvi_directory(scvi, tmp_path):
    scvi.save(tmp_path / "scvi")
    return tmp_path / "scvi"


@pytest.fixture(scope="module")
def time_course():
    return simulate(cells=1200, features=600, reads=300)


@pytest.fixture(scope="module")
def atac(time_course):
    return fit(time_course, "atac", batch="batch", time="stage", samples=1, hidden=[64, 32], quiet=True)


@pytest.fixture(scope="module")
def ldvae_directory(counts_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("ldvae")
    options = {"model": "ldvae", "likelihood": "zinb", "epochs": 30, "hidden": [32], "latent": 4}
    run_command("states fit", {"counts": counts_path, **options}, out=directory, force=False, quiet=True)
    return directory


def build_flax_parts(seed):
    nnx = pytest.importorskip("flax.nnx")
    decoder = nnx.Sequential(
        nnx.Linear(5, 16, rngs=nnx.Rngs(seed)), nnx.tanh, nnx.Linear(16, 150, rngs=nnx.Rngs(1))
    )
    prior = StudentT(5.0).expand([4]).to_event(1)
    return {"decoder": decoder, "prior": prior, "likelihood": jaxgen.stats.Poisson()}


@pytest.fixture(scope="module")
def flax_model(adata):
    return fit(adata, "scvi", **SMALL_FIT, **build_flax_parts(0))


def test_history_is_finite_with_a_last_minibatch_of_one_cell(scvi):
    assert (~scvi.cells.held_out).sum() % 128 == 1
    assert np.isfinite(scvi.history).all(axis=None)


def test_scvi_separates_lineages(adata, scvi):
    is_late = (adata.obs.time > 0.5).to_numpy()
    assert compute_accuracy(scvi.states[is_late], adata.obs.lineage[is_late]) > 0.95


def test_scvi_mixes_batches(adata, scvi):
    assert compute_batch_mixing(scvi.states, adata.obs.batch) > 0.8


@pytest.mark.slow
def test_the_same_seed_gives_the_same_states(adata, scvi):
    repeated = fit(adata, "scvi", batch="batch", **SMALL_FIT)
    pd.testing.assert_frame_equal(repeated.states, scvi.states, check_exact=True)


def test_embed_matches_features_by_name(adata, scvi):
    reordered = adata[40:0:-1, ::-1].copy()
    np.testing.assert_allclose(scvi.embed(reordered), scvi.states.loc[reordered.obs_names], atol=1e-5)


def test_embed_accepts_a_new_batch_with_missing_features(adata, scvi):
    new_cells = adata[40:0:-1, :-10].copy()
    new_cells.obs["batch"] = "other"
    result = embed(scvi, new_cells, quiet=True)
    assert np.isfinite(result.states).all(axis=None)
    assert any("40 cells are from no batch" in note for note in result.run["notes"])


def test_embed_refuses_too_few_features(adata, scvi):
    with pytest.raises(InputError, match="only 20 of the model's 150"):
        scvi.embed(adata[:, :20].copy())


def test_denoised_fractions_sum_to_one(adata, scvi):
    np.testing.assert_allclose(scvi.denoise(adata).sum(axis=1), 1, 1e-4)


def test_denoised_means_correlate_with_the_counts(adata, scvi):
    means = scvi.denoise(adata).mul(scvi.cells.size_factor, axis=0)
    assert np.corrcoef(means.stack(), adata.to_df().stack())[0, 1] > 0.8


def test_denoise_refuses_an_unknown_feature(adata, scvi):
    with pytest.raises(InputError, match="`features` has 'absent'"):
        scvi.denoise(adata, ["feature0", "absent"])


def test_the_embed_function_reads_paths(scvi, scvi_directory, counts_path):
    result = embed(scvi_directory, counts_path, quiet=True)
    pd.testing.assert_frame_equal(result.states, scvi.states, atol=1e-6)
    pd.testing.assert_frame_equal(result.cells, scvi.cells[["size_factor"]])


def test_an_embedding_annotates_like_its_model(adata, scvi):
    expected = adata.copy()
    actual = adata.copy()
    jaxgen.annotate(expected, scvi)
    jaxgen.annotate(actual, embed(scvi, adata, quiet=True))
    np.testing.assert_allclose(actual.obsm["X_scvi"], expected.obsm["X_scvi"], atol=1e-6)
    np.testing.assert_array_equal(actual.obs["scvi_size_factor"], adata.X.sum(1))


def test_a_minibatch_holds_the_counts_in_the_order_of_the_model(adata, scvi):
    cells = scvi.load_minibatch(adata[:9, ::-1].copy())
    np.testing.assert_array_equal(cells.to_dense(), adata.X[:9].toarray())


@pytest.mark.slow
def test_a_saved_model_gives_the_same_states_in_a_new_process(scvi, scvi_directory, counts_path, tmp_path):
    program = Path(sys.executable).with_name("jaxgen")
    subprocess.run(
        [program, "states", "embed", scvi_directory, counts_path, "--out", tmp_path / "new"], check=True
    )
    np.testing.assert_allclose(jaxgen.io.read_table(tmp_path / "new/states.tsv"), scvi.states, atol=1e-6)


@pytest.mark.parametrize("name", ["states", "cells", "history"])
def test_a_loaded_model_has_the_saved_tables(scvi, scvi_directory, name):
    pd.testing.assert_frame_equal(getattr(load(scvi_directory / "model"), name), getattr(scvi, name))


def test_saved_states_are_the_state_of_a_screen(adata, scvi_directory):
    counts = anndata.AnnData(adata.X, adata.obs, layers={"allele1": adata.X * 0})
    table = jaxgen.allelic.screen(counts, scvi_directory / "states.tsv", tests="het")
    assert "Using 570 of 570" in table.attrs["run"]["notes"][0]


def test_a_truncated_model_is_refused(scvi_directory, counts_path, cli):
    path = scvi_directory / "model/arrays.npz"
    path.write_bytes(path.read_bytes()[:1000])
    assert "complete" in cli("states embed --out new", scvi_directory, counts_path, status=2)


@pytest.mark.slow
def test_latent_time_orders_the_cells_within_each_stage(atac, time_course):
    assert compute_time_correlations(atac, time_course.obs).iloc[:-1].min() > 0.6


@pytest.mark.slow
def test_latent_time_orders_unlabelled_cells(atac, time_course):
    assert compute_time_correlations(atac, time_course.obs).iloc[-1] > 0.9


@pytest.mark.slow
def test_a_small_atac_fit_has_a_linear_decoder_that_is_saved(adata, atac, tmp_path):
    model = fit(adata, "atac", epochs=1, samples=1, quiet=True)
    model.save(tmp_path / "atac")
    loaded = load(tmp_path / "atac")
    assert loaded.spec.has_linear_decoder
    assert not atac.spec.has_linear_decoder
    pd.testing.assert_frame_equal(loaded.embed(adata), model.embed(adata))


@pytest.mark.slow
def test_atac_mixes_batches(atac, time_course):
    assert compute_batch_mixing(atac.states, time_course.obs.batch) > 0.8


@pytest.mark.slow
def test_atac_estimates_the_library_size(atac, time_course):
    assert atac.cells.size_factor.corr(pd.Series(time_course.X.sum(1), time_course.obs_names)) > 0.95


def test_a_model_without_a_saved_size_width_takes_it_from_its_weights(tmp_path):
    load(Path(__file__).parents[1] / "released/0.2.0/atac").save(tmp_path)
    assert '"size_width": 12' in (tmp_path / "model/model.json").read_text()
    assert load(tmp_path).spec.size_width == 12


def test_ldvae_log_fractions_are_linear_in_the_states(ldvae_directory, counts_path, cli):
    cli("states embed --denoise --out new", ldvae_directory, counts_path)
    states = jaxgen.io.read_table(ldvae_directory / "states.tsv").to_numpy()
    loadings = jaxgen.io.read_table(ldvae_directory / "loadings.tsv").to_numpy()
    residuals = np.log(anndata.read_h5ad("new/denoised.h5ad").X) - states @ loadings.T
    # What remains is a term for each cell plus a term for each gene.
    np.testing.assert_allclose(np.diff(np.diff(residuals, axis=0), axis=1), 0, atol=1e-3)


def test_the_ldvae_report_lists_loadings(ldvae_directory):
    assert "Highest loadings" in (ldvae_directory / "report.html").read_text()


def test_force_removes_the_history_of_an_earlier_fit(scvi_directory, counts_path, cli):
    assert (scvi_directory / "history.tsv").exists()
    cli("states fit --model lsi --force", counts_path, "--out", scvi_directory)
    assert not (scvi_directory / "history.tsv").exists()


@pytest.mark.slow
def test_user_parts_are_trained(adata, flax_model):
    assert np.corrcoef(flax_model.denoise(adata).mean(), adata.X.sum(0))[0, 1] > 0.9


@pytest.mark.slow
def test_load_replaces_the_weights_of_user_parts(adata, flax_model, tmp_path):
    flax_model.save(tmp_path)
    pd.testing.assert_frame_equal(
        load(tmp_path, **build_flax_parts(2)).denoise(adata), flax_model.denoise(adata)
    )


@pytest.mark.slow
def test_load_names_the_missing_user_parts(flax_model, tmp_path):
    flax_model.save(tmp_path)
    with pytest.raises(InputError, match="'decoder', 'likelihood', 'prior'"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["10-12h", "2-4h", None, "6-8h"], ["2-4h", "6-8h", "10-12h"]),
        ([10.0, -1, np.nan, 2], ["-1", "2", "10"]),
        (pd.Categorical(["late", "soon"], ["soon", "late"], True), ["soon", "late"]),
    ],
)
def test_time_labels_are_sorted_in_temporal_order(labels, expected):
    assert sort_time_labels(pd.Series(labels)) == expected


@pytest.mark.parametrize("labels", [["12h", "2d"], ["early", "late"]])
def test_time_labels_without_a_clear_order_are_refused(labels):
    with pytest.raises(InputError, match="no clear order"):
        sort_time_labels(pd.Series(labels))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layer": "logs"}, "is 0.* for feature .* `layer"),
        ({"batch": "sample"}, "not an obs column"),
        ({"time": "stage"}, '`time` requires `model="atac"`'),
        ({"model": "atac", "time": "time"}, "limit is 200"),
        ({"model": "atac", "likelihood": "zinb"}, "`likelihood` requires `model` scvi or ldvae"),
        ({"model": "pca", "batch": "batch"}, "takes no `batch`"),
        ({"model": "pca", "latent": 150}, "`latent` 150 is too many"),
        ({"epochs": 0}, "`epochs` must be an integer"),
        ({"samples": 101}, "`samples` is 101"),
    ],
)
def test_invalid_options_are_refused(adata, options, message):
    adata = anndata.AnnData(adata.X, adata.obs, layers={"logs": adata.X.log1p()})
    with pytest.raises(InputError, match=message):
        fit(adata, **{"model": "scvi", **options})
