"""The notebooks, the examples of docs/extending.md and the papers' studies support their claims."""

import json
from pathlib import Path

import anndata
import matplotlib
import numpy as np
import pandas as pd
import papers
import pytest
from scipy import stats
from studies.scdali import run_linear_tests

import jaxgen

ROOT = Path(__file__).parents[1]
CLAIMS = {
    "allelic": "hits.sum() >= 10 and adata.var.affected[hits.to_numpy()].mean() > 0.8",
    "eqtl": "len(hits) >= 5 and hits.phenotype_id.isin(truth.phenotype_id).mean() > 0.8",
    "finemapping": "result.coloc.query('pp_h4 > 0.8').variant_id.tolist() == [causal]",
    "states": "model.states.corrwith(adata.obs.time).abs().max() > 0.5",
    "livi": "{*hits.effect_true[:4]} == {'interaction', 'persistent'}",
    "pathways": "{*model.factors.query('kind == \"annotated\"').factor[:5]} == {*truth.factor[truth.active]}",
    "extending": "{*weights.argsort()[-2:]} == {0, 1} and power['learned'] > power['equal'] + 0.1",
    "workflow": "len(hits) >= 5 and [*zip(shared.phenotype_id, shared.group)] == [(gene, causal.group)]",
}


@pytest.fixture(autouse=True)
def isolated_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")


def execute_notebook(path):
    variables = {"__name__": __name__}
    for cell in json.loads(path.read_text("utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), variables)
    return variables


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_notebook_supports_its_claim(path):
    variables = execute_notebook(path)
    assert eval(CLAIMS[path.stem], variables)

    # Every result can be added to the AnnData, and saved with it.
    adata = variables["adata"]
    for name in "table", "rates", "result", "effects", "model":
        if name in variables:
            jaxgen.annotate(adata, variables[name])
    jaxgen.io.write_counts(adata, "annotated.h5ad")
    saved = anndata.read_h5ad("annotated.h5ad")
    if "model" in variables:
        key = {"states": "scvi", "workflow": "pca"}.get(path.stem, path.stem)
        np.testing.assert_array_equal(saved.obsm[f"X_{key}"], variables["model"].states)
    if path.stem == "extending":  # whose table has every other feature
        assert variables["errors"]["learned"] < 0.12
        np.testing.assert_array_equal(saved.var.custom_p[1::2], variables["table"].p)
        assert saved.var.custom_p[::2].isna().all()


@pytest.mark.slow
def test_the_manuals_extensions_match_independent_results(run_examples):
    variables = run_examples("extending.md")
    # With one dimension the test is the quasi-Poisson score test, which has a closed form.
    y = variables["cells"].X.toarray()
    time = variables["cells"].obs.time.to_numpy()
    mean = np.outer(y.sum(1), y.sum(0)) / y.sum()
    x = time - np.average(time, weights=y.sum(1))
    scale = np.maximum(((y - mean) ** 2 / mean).sum(0) / (len(y) - 1), 1)
    expected = stats.chi2.logsf((x @ y) ** 2 / (scale * (x**2 @ mean)), 1) / -np.log(10)
    np.testing.assert_allclose(variables["proportional"].mlog10p, expected, rtol=0.02, atol=1e-3)
    assert np.abs(variables["rates"].X - variables["alleles"].layers["rate"]).mean() < 0.06


def run_miniature_study(method, figure):
    """Run all studies of `method`, require finite values, and return each panel of `figure` as x by curves."""
    papers.run_studies([method], Path(), quick=True)
    tables = {path.stem: pd.read_table(path.with_suffix(".tsv")) for path in Path().glob("*.png")}
    assert all(np.isfinite(table.y).all() for table in tables.values())
    panels = tables[f"{method}-{figure}"].groupby("panel")
    return {title: rows.pivot(index="x", columns="curve", values="y") for title, rows in panels}


def get_median(qq_panel):
    """Return each curve's observed −log₁₀ p at the median, where 0.3 is expected."""
    return qq_panel.iloc[np.abs(qq_panel.index - np.log10(2)).argmin()]


@pytest.mark.slow
def test_scdali_is_calibrated_where_a_binomial_model_is_inflated():
    medians = get_median(run_miniature_study("scdali", "3-9")["homogeneous imbalance, θ = 2"])
    assert 0.15 < medians["Het"] < 0.55
    assert medians["Het, binomial"] > 0.8


@pytest.mark.slow
def test_cellregmap_is_not_grossly_miscalibrated():
    # 16 genes in 20 donors resolve the median p-value to a factor of 2, and none of the claims about power.
    panels = run_miniature_study("cellregmap", "3-25a")
    for title in "no effect", "persistent effects":
        assert 0.12 < get_median(panels[title])["cellregmap"] < 0.6


@pytest.mark.slow
def test_livi_is_calibrated_on_control_variants():
    # Two epochs on 400 cells have no power, so only Fig. 4.2b applies.
    controls = run_miniature_study("livi", "4-2")["b: default"].controls
    np.testing.assert_allclose(controls, controls.index, atol=0.1)


@pytest.mark.slow
def test_fsclvm_finds_active_sets_better_than_pca():
    true_positive_rates = run_miniature_study("fsclvm", "2")["a"].loc[0.1]
    assert true_positive_rates["f-scLVM"] >= 0.9
    assert true_positive_rates["PCA"] <= true_positive_rates["f-scLVM"] - 0.2


def test_the_studies_anova_equals_scipy():
    adata = jaxgen.allelic.simulate(cells=300, features=1)
    total = adata.X.toarray().ravel()
    allele1 = adata.layers["allele1"].toarray().ravel()
    groups = (
        pd.Series(allele1 / np.where(total, total, np.nan))
        .dropna()
        .groupby(adata.obs.cluster.to_numpy()[total > 0])
    )
    assert run_linear_tests(adata)["ANOVA"][0] == pytest.approx(
        stats.f_oneway(*(x for _, x in groups)).pvalue
    )
