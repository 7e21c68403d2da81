"""Run directories and models that earlier releases saved still open, and give the results that they hold.

tests/released/<version>/ has the fixtures of a release, and tests/released/inputs/ their simulated inputs. Release
0.2.0 has only model directories. Later ones have the run directories of tests/released/write_runs.py, without
report.html. Fixtures are never regenerated. The tests use only documented names and the keys of the saved files.
"""

import hashlib
import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import jaxgen
from tests.released.user_parts import build_user_parts

RELEASED_DIRECTORY = Path(__file__).with_name("released")
INPUT_DIRECTORY = RELEASED_DIRECTORY / "inputs"
RUN_RELEASES = ["0.3.0", "0.4.0", "0.7.0", "0.8.0"]
STATES_NAMES = ["scvi", "ldvae", "atac", "pca", "lsi", "user-parts"]
LIVI_NAMES = ["livi-covariates", "livi-no-refit"]
PATHWAYS_NAMES = ["pathways-gaussian", "pathways-hurdle", "pathways-poisson"]
COHORT_NAMES = [*LIVI_NAMES, "pathways-gaussian"]
"""These were fitted to cohort.tsv, and the others to counts.tsv."""


def list_runs(*names):
    return [f"{release}/{name}" for release in RUN_RELEASES for name in names]


MODEL_RUNS = list_runs(*STATES_NAMES, *LIVI_NAMES, *PATHWAYS_NAMES)
MODELS = ["0.2.0/scvi", "0.2.0/atac", "0.2.0/livi", "0.2.0/pathways", *MODEL_RUNS]
QUICK_MODELS = ["0.2.0/atac", "0.2.0/pathways", "0.3.0/scvi", "0.3.0/lsi", "0.4.0/livi-covariates"]


def mark_slow(fixture_ids, *, quick):
    return [pytest.param(x, marks=() if x in quick else pytest.mark.slow) for x in fixture_ids]


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def read_table(path):
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, sep="\t", index_col=0)


def read_saved_model(directory):
    """Return the contents of model.json and arrays.npz, from a run directory or a model directory."""
    directory = directory / "model" if (directory / "model").is_dir() else directory
    with np.load(directory / "arrays.npz", allow_pickle=False) as arrays:
        return read_json(directory / "model.json"), dict(arrays)


def load_model(directory):
    description, _ = read_saved_model(directory)
    spec = description["spec"]
    # The fit used seed 0, so every array of these parts must be replaced by the saved one.
    parts = build_user_parts(len(spec["features"]), seed=1) if spec.get("own_parts") else {}
    return getattr(jaxgen, description["kind"]).load(directory, **parts)


def read_inputs(fixture_id):
    """Return the counts that a model was fitted to, with their obs columns."""
    is_cohort = Path(fixture_id).name in COHORT_NAMES
    counts_name, obs_name = ("cohort.tsv", "cohort-obs.tsv") if is_cohort else ("counts.tsv", "obs.tsv")
    adata = jaxgen.io.read_counts(INPUT_DIRECTORY / counts_name)
    adata.obs = adata.obs.join(read_table(INPUT_DIRECTORY / obs_name))
    return adata


def assert_tables_close(actual, expected, tolerance):
    assert list(actual.index) == list(expected.index)
    assert list(actual.columns) == list(expected.columns)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def test_every_saved_model_is_listed():
    paths = RELEASED_DIRECTORY.glob("[0-9]*/**/model.json")
    assert {"/".join(path.relative_to(RELEASED_DIRECTORY).parts[:2]) for path in paths} == set(MODELS)


@pytest.mark.parametrize("fixture_id", MODELS)
def test_saving_again_keeps_the_arrays(fixture_id, tmp_path):
    directory = RELEASED_DIRECTORY / fixture_id
    expected_description, expected_arrays = read_saved_model(directory)
    if expected_description["kind"] == "livi":  # 0.4.0 added two keys, whose defaults give plain totals
        spec = expected_description["spec"]
        spec.setdefault("dominant_genes", [])
        expected_arrays.setdefault("network.gene_weights", np.ones(len(spec["features"]), np.float32))
    if expected_description.get("spec", {}).get("model") == "atac":  # 0.5.0 added the size encoder's width
        expected_description["spec"]["size_width"] = len(
            expected_arrays["network.size_encoder.layers.0.bias"]
        )

    load_model(directory).save(tmp_path / "run")

    description, arrays = read_saved_model(tmp_path / "run")
    assert description == expected_description
    assert sorted(arrays) == sorted(expected_arrays)
    for key, expected in expected_arrays.items():
        np.testing.assert_array_equal(arrays[key], expected, err_msg=key, strict=True)


@pytest.mark.parametrize("fixture_id", MODEL_RUNS)
def test_saving_again_keeps_the_other_files(fixture_id, tmp_path):
    directory = RELEASED_DIRECTORY / fixture_id
    expected_record = jaxgen.runs.read_manifest(directory)
    assert expected_record["versions"]["jaxgen"] == directory.parent.name

    load_model(directory).save(tmp_path / "first")
    load_model(tmp_path / "first/model").save(tmp_path / "second")

    # `save` writes no report, and since 0.4.0 no donor-level obs columns.
    names = [name for name in expected_record["files"] if name not in ("report.html", "donors.parquet")]
    assert load_model(tmp_path / "second").run == expected_record | {"files": names}
    for name in names:
        if not name.startswith("model/"):
            actual, expected = read_table(tmp_path / "second" / name), read_table(directory / name)
            pd.testing.assert_frame_equal(actual, expected, rtol=1e-5, atol=1e-6, obj=name)


@pytest.mark.parametrize("fixture_id", mark_slow(MODELS, quick=QUICK_MODELS))
def test_embed_gives_the_stored_states(fixture_id):
    directory = RELEASED_DIRECTORY / fixture_id
    model, adata = load_model(directory), read_inputs(fixture_id)
    if fixture_id in MODEL_RUNS:
        assert_tables_close(model.states, read_table(directory / "states.tsv"), 1e-6)
    if "livi" in fixture_id:
        embedding = model.embed(adata)
        assert_tables_close(embedding.states, model.states, 1e-3)
        assert_tables_close(embedding.interaction, model.interaction, 1e-6)
        assert_tables_close(embedding.persistent, model.persistent, 1e-6)
    elif directory.name in ("pathways-hurdle", "pathways-poisson"):
        # Under these noise models `embed` iterates, and only approximates the states of the fit. So the
        # release's own `pathways embed` gives the exact reference.
        states = model.embed(adata)
        assert_tables_close(states, read_table(Path(f"{directory}-embed", "states.tsv")), 1e-3)
        assert_tables_close(states, model.states, 0.05)
    else:
        assert_tables_close(model.embed(adata), model.states, 1e-4)


@pytest.mark.parametrize(
    "fixture_id", mark_slow(["0.2.0/scvi", "0.2.0/atac", *list_runs("atac")], quick=["0.2.0/atac"])
)
def test_states_embed_gives_the_stored_size_factors_and_latent_times(fixture_id, cli):
    directory = RELEASED_DIRECTORY / fixture_id
    inputs = INPUT_DIRECTORY / "counts.tsv", "--obs", INPUT_DIRECTORY / "obs.tsv"
    cli("states embed --out run", directory, *inputs)
    expected = load_model(directory).cells.drop(columns="held_out")
    actual = read_table(Path("run/cells.tsv"))
    assert list(actual.columns) == list(expected.columns)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("fixture_id", ["0.2.0/livi", "0.3.0/livi-covariates"])
def test_livi_without_stored_gene_weights_uses_plain_totals(fixture_id):
    model, adata = load_model(RELEASED_DIRECTORY / fixture_id), read_inputs(fixture_id)
    np.testing.assert_array_equal(model.network.gene_weights, np.ones(adata.n_vars))
    assert_tables_close(model.embed(adata[:1]).states, model.states[:1], 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("fixture_id", list_runs("livi-covariates"))
def test_livi_refits_renamed_donors_to_their_stored_embeddings(fixture_id):
    """Only new donors use all of the `refit.*` arrays."""
    model, adata = load_model(RELEASED_DIRECTORY / fixture_id), read_inputs(fixture_id)
    adata.obs["donor"] = "new-" + adata.obs["donor"]
    embedding = model.embed(adata)
    assert_tables_close(embedding.interaction, model.interaction.add_prefix("new-", axis=0), 1e-3)
    assert_tables_close(embedding.persistent, model.persistent.add_prefix("new-", axis=0), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("fixture_id", ["0.2.0/livi", *list_runs(*LIVI_NAMES)])
def test_livi_associate_tests_genotypes(fixture_id, cli):
    cli(
        "livi associate --out run --genotypes",
        INPUT_DIRECTORY / "genotypes.tsv",
        RELEASED_DIRECTORY / fixture_id,
    )
    pairs = read_table(Path("run/pairs.parquet"))
    assert set(pairs["factor"]) == {"factor1", "factor2"}
    assert set(pairs["effect"]) == {"interaction", "persistent"}
    p_values = pairs.loc[pairs["status"] == "ok", "pval_nominal"]
    assert len(p_values) and p_values.between(0, 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("fixture_id", list_runs("livi-no-refit"))
def test_livi_associate_finds_obs_columns(fixture_id, monkeypatch):
    """0.3.0 stored them in donors.parquet. 0.4.0 reads them from the inputs that run.json names."""
    monkeypatch.chdir(RELEASED_DIRECTORY)
    result = jaxgen.livi.associate(fixture_id, traits="age")
    ages = read_table(INPUT_DIRECTORY / "cohort-obs.tsv").groupby("donor")[["age"]].first()
    expected = jaxgen.livi.associate(fixture_id, traits=ages)
    assert len(result.pairs) == 4
    pd.testing.assert_frame_equal(result.pairs, expected.pairs)


@pytest.mark.slow
@pytest.mark.parametrize("fixture_id", list_runs("allelic-screen"))
def test_allelic_rates_reads_the_hits_of_a_screen(fixture_id, cli):
    counts, screen = INPUT_DIRECTORY / "allelic.h5ad", RELEASED_DIRECTORY / fixture_id
    cli("allelic rates --state X_state --out run", counts, "--features", screen)
    rates = anndata.read_h5ad("run/rates.h5ad")
    assert sorted(rates.var_names) == ["feature0", "feature1", "feature3"]
    assert (rates.var["status"] == "ok").all()


@pytest.mark.parametrize("fixture_id", list_runs("allelic-screen", "eqtl-interaction"))
def test_screen_fixtures_have_their_files_and_inputs(fixture_id):
    directory = RELEASED_DIRECTORY / fixture_id
    record = read_json(directory / "run.json")
    assert record["versions"]["jaxgen"] == directory.parent.name
    for name in set(record["files"]) - {"report.html"}:
        assert len(read_table(directory / name))
    for name, checksum in record["inputs"].items():
        assert hashlib.sha256((RELEASED_DIRECTORY / name).read_bytes()).hexdigest() == checksum


@pytest.fixture
def causal_variants(monkeypatch):
    """The variants that the fine-mapping of 0.7.0 found. Its runs name their inputs relative to tests/released."""
    monkeypatch.chdir(RELEASED_DIRECTORY)
    return read_table(Path("0.7.0/eqtl-finemap/signals.tsv")).variant_id


@pytest.mark.slow
def test_finemap_of_a_stored_association_gives_the_stored_signals(causal_variants):
    signals = jaxgen.eqtl.finemap("0.7.0/eqtl-association", quiet=True).signals
    assert signals.variant_id.tolist() == causal_variants.tolist()
    np.testing.assert_allclose(
        signals.log_bf, read_table(Path("0.7.0/eqtl-finemap/signals.tsv")).log_bf, 1e-4
    )


@pytest.mark.slow
def test_coloc_reads_stored_credible_sets(causal_variants):
    gwas = jaxgen.eqtl.simulate_gwas("inputs/eqtl/genotypes.tsv", {causal_variants.iloc[0]: 9.0})
    table = jaxgen.eqtl.coloc("0.7.0/eqtl-finemap", gwas, quiet=True).coloc
    assert set(table.phenotype_id[table.pp_h4 > 0.8]) == {causal_variants.index[0]}


@pytest.mark.slow
def test_variance_follows_up_a_stored_association(causal_variants):
    table = jaxgen.eqtl.variance("0.7.0/eqtl-association", quiet=True)
    assert set(causal_variants) <= set(table.variant_id[table.status == "ok"])
