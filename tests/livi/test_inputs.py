"""One small fit of a difficult input: counts in .raw, peaks, doublets, numbered batches and a dominant gene."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import jaxgen
from jaxgen import InputError
from jaxgen.cli.main import app
from jaxgen.livi.inference import create_loader

GENES = [f"gene{index}" for index in range(30)]


@pytest.fixture(scope="module")
def adata():
    """gene0 has most of the reads, gene1 has none, gene2 has many, and the first five cells have no donor."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.r_[500, 0, 60, np.full(32, 5)], (245, 35))
    donors = np.arange(245) % 12
    obs = pd.DataFrame(index=[f"cell{index}" for index in range(245)])
    obs["donor"] = ["doublet"] * 3 + ["unassigned"] * 2 + [f"donor{index}" for index in donors[5:]]
    obs["batch"] = np.r_[[np.nan] * 5, donors[5:] % 3]
    obs["height"] = 160 + donors
    var = pd.DataFrame({"feature_types": ["Gene Expression"] * 30 + ["Peaks"] * 5}, [*GENES, *"abcde"])
    return AnnData(np.log1p(counts), obs, var, raw={"X": counts, "var": var})


@pytest.fixture(scope="module")
def directory(adata, tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    jaxgen.io.write_counts(adata, directory / "counts.h5ad")
    options = "--donor donor --covariates batch,height --feature-type genes --latent 2 --hidden 4 --epochs 2"
    paths = [str(directory / "counts.h5ad"), "--out", str(directory / "fit")]
    app(["livi", "fit", *paths, *options.split(), "--no-refit"], standalone_mode=False)
    return directory


@pytest.fixture(scope="module")
def model(directory):
    return jaxgen.livi.load(directory / "fit")


def test_fit_selects_the_genes_of_raw(model):
    assert model.loadings.index.tolist() == GENES


def test_fit_excludes_a_dominant_gene(model):
    assert (model.loadings == 0).all(axis=1).tolist() == [True, *[False] * 29]
    assert any("Dominant genes left out: 1," in note for note in model.run["notes"])


def test_fit_selects_cells_with_donors(adata, model):
    assert model.states.index.tolist() == adata.obs_names[5:].tolist()
    assert len(model.persistent) == 12
    assert any("5 labelled 'doublet', 'unassigned'" in note for note in model.run["notes"])


def test_a_donor_level_quantity_stays_numeric(model):
    assert model.spec.covariates[1]["mean"] == pytest.approx(165.5)


def test_numbered_batches_are_categories(model):
    assert model.spec.covariates[0]["levels"] == ["0", "1", "2"]
    notes = jaxgen.livi.associate(model, traits="height", covariates="batch").run["notes"]
    assert "Covariates: batch (3 levels)." in notes


def test_embed_reproduces_the_fit(model, directory, cli):
    output = cli("livi embed --feature-type genes --out new", directory / "fit", directory / "counts.h5ad")
    assert "5 labelled 'doublet', 'unassigned'" in output
    np.testing.assert_allclose(jaxgen.io.read_table("new/states.tsv"), model.states, atol=1e-4)


def test_a_model_without_the_refit_refuses_new_donors(adata, model):
    renamed = adata[5:].copy()
    renamed.obs["donor"] = "new " + renamed.obs.donor.astype(str)
    with pytest.raises(InputError, match="12 donors are new"):
        model.embed(renamed)


def test_a_python_fit_from_a_path_records_the_source_of_obs_columns(directory, tmp_path):
    options = {"covariates": "batch,height", "latent": 2, "hidden": [4], "epochs": 2, "refit": False}
    fitted = jaxgen.livi.fit(directory / "counts.h5ad", "donor", **options)
    fitted.save(tmp_path)
    pd.testing.assert_frame_equal(jaxgen.livi.load(tmp_path).donors, fitted.donors)
    assert sorted(fitted.donors.height) == [*range(160, 172)]


def test_an_abundant_gene_is_capped_in_the_size(adata, model):
    """Among 28 genes with counts, the cap is 3/28 of the weighted total. Training must not move the weights."""
    counts = jaxgen.matrix.operations.to_canonical(adata.raw.X[5:, :30], "csr")
    totals = counts.sum(0)
    cap = 3 / 25 * totals[3:].sum()
    expected = np.r_[0, 0, cap / totals[2], np.ones(27)]
    np.testing.assert_allclose(model.network.gene_weights, expected, 1e-6)
    donors = pd.Index(model.spec.donors)
    loader = create_loader(counts, model.network.gene_weights, np.zeros((240, 4)), model.cell_donors, donors)
    np.testing.assert_allclose(loader.labels["size"], counts.toarray() @ expected, 1e-6)
    assert np.isfinite(model.loadings).all(axis=None)


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_repeated_barcodes_are_refused_if_cells_are_left_out(adata, model):
    repeated = adata.copy()
    repeated.obs_names = [*adata.obs_names[:-1], "cell9"]
    with pytest.raises(InputError, match="cell9"):
        jaxgen.livi.fit(repeated, "donor", latent=2)
    with pytest.raises(InputError, match="cell9"):
        model.embed(repeated)
