import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import jaxgen
from jaxgen.eqtl import columns

INPUTS = "sim/counts.h5ad --genotypes sim/genotypes.tsv --donor donor --context X_context"
SMALL = "simulate eqtl --donors 30 --cells 24 --genes 60 --contexts 3 --variants 4 --variance 0.5 --out sim"


@pytest.mark.slow
def test_from_a_simulation_through_a_checked_screen_to_effects(cli, run):
    cli(SMALL)
    assert "tested genes have q < 0.05" in cli(
        f"eqtl interaction {INPUTS} --annotation sim/annotation.tsv --check --out run"
    )
    pairs = pd.read_parquet("run/pairs.parquet")
    check = pd.read_csv("run/check.tsv", sep="\t")
    assert [*pairs] == [*columns.PAIR_COLUMNS, *jaxgen.eqtl.InteractionTest.columns]
    np.testing.assert_allclose(pairs.mlog10p, run(size_factor=None, as_given=False).pairs.mlog10p)
    assert (
        check.groupby("check")
        .mlog10p.agg(lambda x: (x > -np.log10(0.05)).mean())
        .between(0.03, 0.07)
        .tolist()
        == [True] * 2
    )
    assert "Neither check detects confounding by ancestry" in Path("run/report.html").read_text()
    assert len(json.loads(Path("run/run.json").read_text())["inputs"]) == 3

    assert "--force" in cli(f"eqtl interaction {INPUTS} --all-pairs --out run", status=2)
    cli(f"eqtl interaction {INPUTS} --annotation sim/annotation.tsv --max-p 1e-200 --out run --force")
    assert [*pd.read_parquet("run/pairs.parquet")] == [*pairs]
    assert not Path("run/check.tsv").exists()

    cli(f"eqtl effects {INPUTS} --pairs run/genes.tsv --out effects")
    effects = anndata.read_h5ad("effects/effects.h5ad")
    assert effects.shape == (720, 60)
    assert (effects.layers["sd"] > 0).all()
    assert len(pd.read_csv("effects/contexts.tsv", sep="\t")) == 180


@pytest.mark.parametrize("command", ["association", "effects"])
@pytest.mark.slow
def test_a_single_gene_with_markup_for_a_name(cli, cohort, command):
    adata = cohort.adata[:, :1].copy()
    adata.var_names = ["=<b>$a^$"]
    adata.obs["=<b>$^$"] = adata.obs.x
    jaxgen.io.write_counts(adata, "one.h5ad")
    cohort.genotypes.to_csv("g.csv")
    Path("pairs.csv").write_text(
        f"phenotype_id,variant_id\n=<b>$a^$,{cohort.genotypes.columns[0]}\n=<b>$a^$,absent\n"
    )
    cli(
        f"eqtl {command} one.h5ad --genotypes g.csv --donor donor --context =<b>$^$ --pairs pairs.csv --out run"
    )
    assert "=<b>" not in Path("run/report.html").read_text()
    assert "\n'=<b>" in next(Path("run").glob("*.tsv")).read_text()


@pytest.mark.parametrize("scheme", ["thin", "poisson"])
def test_effects_can_be_planted_in_given_counts(cli, cohort, scheme):
    jaxgen.io.write_counts(cohort.adata, "real.h5ad")
    cli(f"simulate eqtl --counts real.h5ad --scheme {scheme} --affected 0 --out sim")
    before = cohort.adata.X.mean()
    after = anndata.read_h5ad("sim/counts.h5ad").X.mean()
    assert after == pytest.approx(0.6 * before if scheme == "thin" else before + 1, rel=0.03)


def test_geuvadis_as_it_is(cli, shared):
    files = [shared / f"data/geuvadis/Geuvadis{end}" for end in ("_CEU_Expr.txt", ".bed", "_CEU_Annot.txt")]
    cli("eqtl association --out run", files[0], "--genotypes", files[1], "--annotation", files[2])
    pairs = pd.read_parquet("run/pairs.parquet")
    top = pairs.loc[pairs.mlog10p.idxmax()]
    assert (top.phenotype_id, top.variant_id, top.alt) == ("ENSG00000189339", "snp_1_1590681", "G")

    y = pd.read_csv(files[0], sep="\t", index_col=0).loc[top.phenotype_id]
    genotypes = jaxgen.io.read_genotypes(files[1])
    g = genotypes.read(
        np.flatnonzero(genotypes.variants.variant_id == top.variant_id), genotypes.donors.get_indexer(y.index)
    )
    ols = sm.OLS(y.to_numpy(), sm.add_constant(g[0].astype(float))).fit()
    assert top.slope == pytest.approx(ols.params[1], rel=1e-5)
    # These values are skewed, so the t-test's p of 1e-18 is too small.
    assert ols.pvalues[1] < top.pval_nominal < 1e-12


@pytest.mark.slow
def test_a_phenotype_bed_is_its_own_annotation(cli, shared):
    directory = shared / "data/onek1k-chr22"
    inputs = ["--genotypes", directory / "chr22.bed", "--covariates", directory / "covariates.tsv"]
    cli("eqtl association --out run --window 100000", directory / "CD4_NC.N100.bed.gz", *inputs)
    genes = pd.read_csv("run/genes.tsv", sep="\t").nsmallest(2, "pval_acat")
    assert genes.phenotype_id.tolist() == ["ENSG00000183172", "ENSG00000100376"]


def test_the_manual_has_the_declared_descriptions():
    manual = "".join(path.read_text() for path in Path(__file__).parents[2].glob("docs/eqtl*.md"))
    tables = (
        columns.PAIR_COLUMNS,
        jaxgen.eqtl.AssociationTest.columns,
        jaxgen.eqtl.InteractionTest.columns,
        {name: x for name, x in columns.GENE_COLUMNS.items() if x != columns.PAIR_COLUMNS.get(name)},
        columns.PERMUTATION_COLUMNS,
        columns.TRANS_PAIR_COLUMNS,
        {name: x for name, x in columns.TRANS_GENE_COLUMNS.items() if x != columns.GENE_COLUMNS.get(name)},
        columns.EGENE_COLUMNS,
        columns.SHARING_COLUMNS,
        columns.EFFECT_COLUMNS,
        columns.STATUSES,
    )
    assert [
        name
        for table in tables
        for name, meaning in table.items()
        if f"| `{name}` | {meaning} |" not in manual
    ] == []
