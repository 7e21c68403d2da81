import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import stats

import jaxgen
from jaxgen.errors import InputError

DONORS = [f"d{index}" for index in range(90)]
MAX_P = 0.01


@pytest.fixture(scope="module")
def bulk():
    """gene0 has a cis eQTL that also acts on gene1, gene2 is constant, and gene3 has no position."""
    rng = np.random.default_rng(0)
    names = [f"{1 + index // 2000}:{1 + 5000 * (index % 2000)}:A:G" for index in range(4000)]
    genotypes = pd.DataFrame(jaxgen.sim.draw_dosages(90, 4000, rng, maf=0.03).T, DONORS, names)
    genotypes[names[10]] = rng.binomial(2, 0.5, 90)
    values = pd.DataFrame(rng.normal(size=(90, 30)), DONORS).add_prefix("gene")
    values[["gene0", "gene1"]] += 1.5 * genotypes[[names[10]]].to_numpy()
    values["gene2"] = 1.0
    annotation = pd.DataFrame(
        {"gene_id": values.columns, "chrom": 1 + np.arange(30) % 2, "tss": 300_000 * np.arange(30)}
    )
    return values, genotypes, annotation.assign(gene_name="S" + annotation.gene_id).drop(3)


def run_bulk(values, genotypes, **options):
    covariates = pd.DataFrame(np.random.default_rng(1).normal(size=(90, 2)), DONORS)
    defaults = {"covariates": covariates, "kinship": None, "genotype_pcs": 0, "quiet": True}
    return jaxgen.eqtl.association(AnnData(values), genotypes, **defaults | options)


def list_trans_pairs(values, genotypes, annotation, **options):
    pairs = run_bulk(values, genotypes, all_pairs=True, **options).pairs.query("status == 'ok'")
    pairs = pairs.merge(annotation, left_on="phenotype_id", right_on="gene_id", suffixes=("", "_gene"))
    return pairs[(pairs.chrom != pairs.chrom_gene.astype(str)) | ((pairs.pos - pairs.tss).abs() > 1_000_000)]


@pytest.fixture(scope="module")
def screen(bulk):
    return run_bulk(*bulk[:2], annotation=bulk[2], trans=True, max_p=MAX_P)


def test_the_pairs_are_those_of_a_complete_scan_outside_the_windows(bulk, screen):
    tested = list_trans_pairs(*bulk)
    expected = tested.assign(qval=stats.false_discovery_control(tested.pval_nominal)).query(
        "pval_nominal <= @MAX_P"
    )
    columns = ["phenotype_id", "variant_id", "af", "slope", "slope_se", "pval_nominal"]
    pd.testing.assert_frame_equal(
        screen.pairs[columns], expected[columns].reset_index(drop=True), check_dtype=False
    )
    assert (screen.pairs.qval.to_numpy() >= expected.qval * (1 - 1e-9)).all()
    is_hit = expected.qval.to_numpy() < 0.5
    np.testing.assert_allclose(screen.pairs.qval[is_hit], expected.qval[is_hit])
    assert screen.statuses["ok"] == len(tested)

    genes = screen.genes.set_index("phenotype_id").query("status == 'ok'")
    by_gene = tested.groupby("phenotype_id").pval_nominal
    assert genes.num_var.to_dict() == by_gene.size().to_dict()
    assert genes.pval_bonferroni.to_dict() == pytest.approx(
        (by_gene.min() * by_gene.size()).clip(upper=1).to_dict()
    )


def test_only_the_trans_effect_is_a_hit(screen):
    assert screen.genes.query("qval < 0.05")[["gene_name", "variant_id"]].to_numpy().tolist() == [
        ["Sgene1", "1:50001:A:G"]
    ]
    assert screen.genes.status[:5].tolist() == ["ok", "ok", "constant", "no_position", "ok"]
    assert "Trans eQTL" in jaxgen.report.eqtl_screen(screen)


@pytest.mark.slow
def test_no_hit_gives_the_same_columns(bulk, screen):
    empty = run_bulk(*bulk[:2], annotation=bulk[2], trans=True, max_p=1e-100)
    assert empty.pairs.empty
    assert [*empty.pairs] == [*screen.pairs]
    pd.testing.assert_series_equal(empty.genes.pval_bonferroni, screen.genes.pval_bonferroni)


@pytest.mark.slow
def test_relatives_and_missing_values_lose_almost_no_pair(bulk):
    values, genotypes, annotation = bulk
    rng = np.random.default_rng(2)
    family = np.minimum(np.arange(90), np.arange(90) // 2 * 2 + (np.arange(90) > 30))
    genotypes = genotypes.iloc[family].set_axis(DONORS)
    values = (values + rng.normal(size=values.shape)[family]).mask(rng.random(values.shape) < 0.05)
    kinship = pd.DataFrame(family[:, None] == family, DONORS, DONORS)
    expected = list_trans_pairs(values, genotypes, annotation, kinship=kinship).query(
        "pval_nominal <= @MAX_P"
    )
    actual = run_bulk(
        values, genotypes, annotation=annotation, kinship=kinship, trans=True, max_p=MAX_P
    ).pairs
    assert 0.99 * len(expected) < len(actual) <= len(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"annotation": None}, "Give an `annotation`"), ({"permutations": 100}, "cannot be combined")],
)
def test_invalid_options_are_refused(bulk, options, message):
    with pytest.raises(InputError, match=message):
        run_bulk(*bulk[:2], **{"annotation": bulk[2], "trans": True} | options)


@pytest.mark.slow
def test_merged_shards_of_cells_equal_one_run(cli):
    cli("simulate eqtl --donors 40 --cells 10 --genes 60 --out sim")
    command = "eqtl association sim/counts.h5ad --genotypes sim/genotypes.tsv --annotation sim/annotation.tsv"
    command += " --donor donor --context none --trans --max-p 0.001 --memory 0.005"
    cli(f"{command} --out whole")
    for number in 1, 2:
        cli(f"{command} --shard {number}/2 --out shard{number}")
    cli("merge shard1 shard2 --out merged")
    merged, whole = (pd.read_parquet(f"{run}/pairs.parquet") for run in ("merged", "whole"))
    assert 30 < len(whole) < 120
    pd.testing.assert_frame_equal(merged, whole)
