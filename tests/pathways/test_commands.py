"""`jaxgen pathways fit` and `embed`, on files."""

from pathlib import Path
from types import SimpleNamespace

import anndata
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxgen
from jaxgen.cli.main import app

# Set names start with this, which is a formula to a spreadsheet and a tag to a browser.
SET_PREFIX = "=<b>"


def run_jaxgen(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def poisson_run(simulation, tmp_path_factory):
    """A Poisson fit of counts with a batch effect, an empty cell, an empty set, and symbols in a var column."""
    rng = np.random.default_rng(0)
    adata = simulation.adata.copy()
    batch_effects = rng.normal(size=adata.n_vars)
    predictor = adata.X.toarray() + (adata.obs.batch == "b").to_numpy()[:, None] * batch_effects
    counts = rng.poisson(np.logaddexp(0, predictor) * rng.uniform(2, 4, (adata.n_obs, 1)))
    counts[0] = 0
    adata.X = counts
    adata.var["name"] = adata.var_names.str.upper()
    adata.var_names = [f"id{index}" for index in range(adata.n_vars)]

    directory = tmp_path_factory.mktemp("poisson")
    counts_path = directory / "counts.h5ad"
    sets_path = directory / "sets.gmt"
    jaxgen.io.write_counts(adata, counts_path)
    sets_path.write_text(
        jaxgen.io.format_gene_sets({**simulation.gene_sets, "empty": []}).replace("set", SET_PREFIX)
    )
    fit_options = ["--gene-sets", sets_path, "--noise", "poisson", "--covariates", "batch", "--min-genes", 10]
    fit_options += ["--false-negative-rate", 0.0009, "--false-positive-rate", 0.011]
    output = run_jaxgen("pathways", "fit", counts_path, *fit_options, "--out", directory / "fit")
    embed_options = ["--remove", "batch", "--remove", "dense", "--impute", "--out", directory / "embed"]
    run_jaxgen("pathways", "embed", directory / "fit", counts_path, *embed_options)
    return SimpleNamespace(directory=directory, output=output, batch_effects=batch_effects)


@pytest.mark.parametrize(
    "message", ["raw counts", "column 'name'", "1 have none", "Converged", "active factor"]
)
def test_fit_reports_how_it_read_the_inputs(poisson_run, message):
    assert message in poisson_run.output


def test_poisson_states_match_the_truth(poisson_run, simulation, correlate_with_truth):
    states = jaxgen.io.read_table(poisson_run.directory / "fit/states.tsv")
    states = states.rename(columns=lambda name: name.replace(SET_PREFIX, "set"))
    assert correlate_with_truth(states, simulation).min() > 0.85


def test_the_report_escapes_set_names(poisson_run):
    assert "=&lt;b&gt;" in (poisson_run.directory / "fit/report.html").read_text()


@pytest.mark.parametrize("name", ["states.tsv", "factors.tsv"])
def test_no_field_starts_a_spreadsheet_formula(poisson_run, name):
    fields = (poisson_run.directory / "fit" / name).read_text().split()
    assert not any(field.startswith("=") for field in fields)


@pytest.mark.parametrize(("name", "minimum", "maximum"), [("imputed", 0.7, 1), ("residuals", -0.3, 0.3)])
def test_only_imputed_values_keep_the_batch_effect(poisson_run, name, minimum, maximum):
    adata = anndata.read_h5ad(poisson_run.directory / f"embed/{name}.h5ad")
    means = adata.to_df().groupby(adata.obs.batch, observed=True).mean()
    assert minimum < np.corrcoef(means.loc["b"] - means.loc["a"], poisson_run.batch_effects)[0, 1] < maximum


def test_embed_refuses_an_unknown_factor(poisson_run, cli):
    inputs = [poisson_run.directory / "fit", poisson_run.directory / "counts.h5ad"]
    assert "no factor 'absent'. --remove takes" in cli(
        "pathways embed --remove absent --out run", *inputs, status=2
    )


def test_error_rate_flags_reach_the_model(poisson_run):
    model = jaxgen.pathways.load(poisson_run.directory / "fit")
    assert (model.false_negative_rate, model.false_positive_rate) == (0.0009, 0.011)


def test_commands_select_the_genes_of_raw(simulation, model, cli):
    var = pd.DataFrame(index=[*simulation.adata.var_names, "peak"])
    var["feature_types"] = ["Gene Expression"] * 400 + ["Peaks"]
    values = np.column_stack([simulation.adata.to_df(), np.arange(120.0)])
    adata = anndata.AnnData(np.zeros_like(values), simulation.adata.obs, var, raw={"X": values, "var": var})
    jaxgen.io.write_counts(adata, "counts.h5ad")
    Path("sets.gmt").write_text(jaxgen.io.format_gene_sets(simulation.gene_sets))
    inputs = "counts.h5ad --layer raw --feature-type genes"
    cli(f"pathways fit {inputs} --gene-sets sets.gmt --min-genes 10 --out fit")
    cli(f"pathways embed fit {inputs} --out embed")
    np.testing.assert_allclose(jaxgen.pathways.load("fit").states, model.states, atol=1e-4)
    np.testing.assert_allclose(
        jaxgen.io.read_table("embed/states.tsv"), model.embed(simulation.adata), atol=1e-4
    )


def test_fit_reads_the_requested_feature_type_from_a_path(simulation, model, tmp_path):
    var = pd.DataFrame(index=[*simulation.adata.var_names, "other"])
    var["feature_types"] = ["Peaks"] * 400 + ["Gene Expression"]
    values = np.column_stack([simulation.adata.to_df(), np.arange(120.0)])
    jaxgen.io.write_counts(anndata.AnnData(values, simulation.adata.obs, var), tmp_path / "counts.h5ad")
    actual = jaxgen.pathways.fit(
        tmp_path / "counts.h5ad", simulation.gene_sets, min_genes=10, feature_type="peaks"
    )
    np.testing.assert_allclose(actual.states, model.states, atol=1e-4)
