from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse, stats

import jaxgen
from jaxgen.enrichment.model import assign_strata, compare_hits, compare_loadings
from jaxgen.errors import InputError
from jaxgen.runs.directory import write_run

GENES = pd.Index([f"ENSG{index}" for index in range(400)])
SETS = {"<b>first</b>": [f"sym{i}" for i in range(40)], "other": [f"SYM{i}" for i in range(100, 400, 7)]}
SETS["tiny"] = ["SYM1"]


@pytest.fixture
def membership():
    rng = np.random.default_rng(0)
    return sparse.csr_array(rng.random((30, 400)) < np.geomspace(0.01, 0.6, 30)[:, None], dtype=float)


@pytest.fixture
def adata():
    counts = np.random.default_rng(0).poisson(np.tile(np.geomspace(0.1, 5, 20), 20), (50, 400))
    return AnnData(counts, var=pd.DataFrame({"symbol": [f"Sym{i}" for i in range(400)]}, GENES))


def write_result(directory, command, **tables):
    files = {f"{name}.tsv": jaxgen.io.format_table(table) for name, table in tables.items()}
    write_run(directory, files, {"command": command, "arguments": {}, "input_arguments": {}}, force=False)
    return directory


def test_one_stratum_gives_fishers_test(membership):
    is_hit = membership[[20]].toarray()[0] + np.random.default_rng(1).random(400) > 0.9
    results = compare_hits(membership, is_hit, np.zeros(400, int))
    tables = [pd.crosstab(row, is_hit) for row in membership.toarray()]
    expected = [stats.fisher_exact(table, "greater").pvalue for table in tables]
    np.testing.assert_allclose(results["p"], expected, rtol=1e-9)
    assert min(expected) < 1e-40


def test_strata_give_the_tail_of_permutations_within_them(membership):
    rng = np.random.default_rng(1)
    strata = np.arange(400) // 100
    is_hit = rng.random(400) < 0.1 * (1 + strata)
    permuted = rng.permuted(np.tile(is_hit.reshape(4, 100), (20_000, 1, 1)), axis=2).reshape(-1, 400)
    expected = (permuted @ membership.T >= membership @ is_hit).mean(0)
    np.testing.assert_allclose(compare_hits(membership, is_hit, strata)["p"], expected, atol=0.015)


def test_loadings_get_the_mann_whitney_test(membership):
    loadings = np.random.default_rng(1).normal(size=400).round(1)
    results = compare_loadings(membership, loadings)
    for index, row in enumerate(membership.toarray() > 0):
        expected = stats.mannwhitneyu(loadings[row], loadings[~row], method="asymptotic")
        assert results["p"][index] == pytest.approx(expected.pvalue)
        assert results["effect"][index] == pytest.approx(
            2 * expected.statistic / row.sum() / (~row).sum() - 1
        )


@pytest.mark.slow
def test_hits_that_favour_expressed_genes_are_not_enriched():
    rng = np.random.default_rng(0)
    expression = rng.normal(size=5000)
    matched, unmatched = [], []
    for _ in range(10):
        sets = sparse.csr_array(rng.random((800, 5000)) < 0.05 * np.exp(expression), dtype=float)
        is_hit = rng.random(5000) < stats.norm.cdf(expression - 1)
        matched.append(compare_hits(sets, is_hit, assign_strata(expression))["p"])
        unmatched.append(compare_hits(sets[:50], is_hit, np.zeros(5000, int))["p"])
    matched, unmatched = np.concatenate(matched), np.concatenate(unmatched)
    assert 0.025 < (matched < 0.05).mean() < 0.06
    assert (matched < 0.01).mean() < 0.013
    assert (unmatched < 0.05).mean() > 0.9


def test_a_screens_hits_are_matched_to_the_sets_by_symbol(adata, tmp_path):
    q_values = np.where(np.arange(400) < 30, 0.001, 0.5)
    q_values[390:] = np.nan
    run = write_result(
        tmp_path, "eqtl association", genes=pd.DataFrame({"phenotype_id": GENES, "qval": q_values})
    )
    result = jaxgen.enrich(run, SETS, counts=adata, quiet=True)
    rows = result.table[["gene_set", "n_genes", "n_hits"]].to_numpy().tolist()
    assert rows == [["<b>first</b>", 40, 30], ["other", 42, 0]]
    assert result.names.name.tolist() == ["<b>first</b>"]
    fisher = jaxgen.enrich(run, SETS, counts=adata, match_expression=False, quiet=True)
    assert fisher.table.p[0] == pytest.approx(stats.hypergeom.sf(29, 390, 40, 30))
    jaxgen.annotate(adata, result)
    assert adata.uns["enrich"].p.tolist() == result.table.p.tolist()
    page = jaxgen.report.enrichment(result)
    assert "&lt;b&gt;first" in page and "<b>first" not in page
    with pytest.raises(InputError, match="pass them as `counts`"):
        jaxgen.enrich(run, SETS)
    with pytest.raises(InputError, match="no gene of the sets"):
        jaxgen.enrich(run, {"unknown": ["x"]}, counts=adata)


def test_the_command_names_the_factors_of_a_model(adata, cli):
    adata.X[:25, :40] += 6
    adata.write_h5ad("counts.h5ad")
    Path("sets.gmt").write_text(jaxgen.io.format_gene_sets(SETS))
    cli("states fit counts.h5ad --model pca --latent 2 --no-umap --out fit")
    assert "1 of 2 hit lists or factors" in cli("enrich fit --gene-sets sets.gmt --out enriched")
    assert pd.read_csv("enriched/names.tsv", sep="\t").name.fillna("").tolist() == ["<b>first</b>", ""]
    assert [*pd.read_csv("enriched/enrichment.tsv", sep="\t")] == [
        "source",
        "gene_set",
        "n_genes",
        "effect",
        "p",
        "q",
    ]
    assert "this is a run of 'enrich'" in cli("enrich enriched --gene-sets sets.gmt --out again", status=2)
