"""Degenerate and invalid inputs, through the Python calls."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxgen
from jaxgen import InputError
from jaxgen.eqtl import tasks


@pytest.fixture(scope="module", params=["interaction", "association"])
def command(request):
    return request.param


@pytest.fixture(scope="module")
def clean(run, command):
    return run(command)


def assert_same_p(first, second, tolerance=1e-5):
    np.testing.assert_allclose(first.mlog10p, second.mlog10p, tolerance, tolerance)


def replace_values(adata, values):
    return anndata.AnnData(values, adata.obs, adata.var, obsm=adata.obsm)


def test_tables_describe_the_true_effects(cohort, clean):
    pairs = clean.pairs
    genes = clean.genes
    assert pairs.variant_id.tolist() == cohort.genotypes.columns.tolist()
    assert pairs.start_distance[:4].tolist() == [-900_000, -450_000, 0, 450_000]
    np.testing.assert_allclose(pairs.af, cohort.genotypes.mean() / 2)
    np.testing.assert_allclose(pairs.ma_count, 60 * np.minimum(pairs.af, 1 - pairs.af))
    np.testing.assert_allclose(
        genes.pval_nominal, pairs.groupby("phenotype_id", sort=False).pval_nominal.min()
    )
    found = genes.phenotype_id[genes.qval < 0.05]
    assert len(found) > 0
    assert found.isin(cohort.truth.phenotype_id).all()


def test_row_order_does_not_matter(cohort, run, command, clean):
    shuffled = cohort.adata[np.random.default_rng(0).permutation(cohort.adata.n_obs)].copy()
    assert_same_p(run(command, adata=shuffled, genotypes=cohort.genotypes[::-1]).pairs, clean.pairs)


def test_counting_the_other_allele_flips_only_the_slope(cohort, run, command, clean):
    flipped = run(command, genotypes=2 - cohort.genotypes).pairs
    assert_same_p(flipped, clean.pairs)
    np.testing.assert_array_equal(flipped.ma_count, clean.pairs.ma_count)
    np.testing.assert_allclose(flipped.get("slope", 0), -clean.pairs.get("slope", 0))


def test_small_tasks_that_split_genes_change_nothing(run, command, clean, monkeypatch):
    monkeypatch.setattr(tasks, "TASK_PAIRS", 3)
    monkeypatch.setattr(tasks, "_MIN_TASK_PAIRS", 3)
    split = run(command)
    pd.testing.assert_frame_equal(split.pairs, clean.pairs)
    pd.testing.assert_frame_equal(split.genes, clean.genes)


def test_degenerate_rows_get_a_status_without_changing_others(cohort, run, command, clean):
    values = cohort.adata.X.toarray().astype(float)
    genotypes = cohort.genotypes.astype(float)
    values[:, :3] = [0, 3, np.nan]
    genotypes.iloc[:, 12:16] = np.array([[1, np.nan, 0, 0]] * 29 + [[1, np.nan, 1, 0]])
    annotation = cohort.annotation.drop(index=4)
    annotation.loc[5, "chrom"] = 2
    result = run(
        command, adata=replace_values(cohort.adata, values), genotypes=genotypes, annotation=annotation
    )
    assert result.genes.status[:7].tolist() == [
        *["constant"] * 3,
        "no_variants",
        "no_position",
        "no_variants",
        "ok",
    ]
    assert result.pairs.status[11:15].tolist() == ["constant", "monomorphic", "monomorphic", "low_maf"]
    assert result.genes.iloc[:6][["pval_acat", "qval", "variant_id"]].isna().all(axis=None)
    assert result.pairs.pval_nominal[:16].isna().all()
    assert_same_p(result.pairs[16:], clean.pairs[24:])


@pytest.mark.slow
def test_missing_calls_are_the_mean(cohort, run, command):
    genotypes = cohort.genotypes.mask(np.random.default_rng(0).random(cohort.genotypes.shape) < 0.1)
    gaps, filled = (
        run(command, genotypes=g, maf=0).pairs for g in (genotypes, genotypes.fillna(genotypes.mean()))
    )
    assert_same_p(gaps[gaps.ma_samples >= 3], filled[gaps.ma_samples >= 3])


@pytest.mark.slow
def test_redundant_covariates_give_the_reduced_design(cohort, run, command):
    adata = cohort.adata.copy()
    adata.obs = adata.obs.assign(
        twice=2 * adata.obs.x + 1, one=1.0, batch=["lone"] + ["main"] * (adata.n_obs - 1)
    )
    reduced = run(command, adata=adata[1:].copy(), covariates="x")
    assert_same_p(run(command, adata=adata, covariates="x,twice,one,batch").pairs, reduced.pairs, 1e-4)


@pytest.mark.slow
def test_units_of_normalised_values_do_not_matter(cohort, run, command):
    values = np.log1p(cohort.adata.X.toarray())
    options = {"likelihood": "gaussian", "size_factor": None}
    plain, scaled = (
        run(command, adata=replace_values(cohort.adata, x), **options) for x in (values, 1e6 * values + 1e9)
    )
    assert_same_p(plain.pairs, scaled.pairs)


@pytest.mark.slow
def test_unusable_cells_are_counted_in_the_notes(cohort, run):
    adata = cohort.adata.copy()
    adata.obsm["X_context"][-1, 0] = np.nan
    result = run(adata=adata, genotypes=cohort.genotypes[2:])
    assert "28 of 30 donors have genotypes" in result.run["notes"][0]
    assert "671 of 720 cells (left out: 1 with a missing context)" in result.run["notes"][1]
    assert_same_p(result.pairs, run(adata=cohort.adata[48:-1].copy()).pairs)


def test_a_list_keeps_every_row_in_order(cohort, run, clean, command):
    listed = clean.pairs.iloc[[9, 0, 8, 1, 2, 3, 4, 5, 6, 7, 10, 11]][["phenotype_id", "variant_id"]]
    unknown = pd.DataFrame({"phenotype_id": ["nobody", "gene0"], "variant_id": [listed.variant_id[0], "rs0"]})
    result = run(command, pairs=pd.concat([listed, unknown, listed]))
    assert_same_p(result.pairs[:12], clean.pairs.loc[listed.index])
    assert result.pairs.status[12:].tolist() == ["unknown_gene", "unknown_variant"]
    assert result.genes.phenotype_id.tolist() == ["gene2", "gene0", "gene1", "nobody"]


def test_names_are_matched_across_conventions(cohort, run, clean, command):
    adata = cohort.adata.copy()
    adata.var_names = ["ENSG0", "SYMBOL", "SYMBOL", *adata.var_names[3:]]
    annotation = cohort.annotation.assign(chrom="chr1", gene_name=["a", "SYMBOL", *["twin"] * 58])
    annotation.loc[0, "gene_id"] = "ENSG0.12"
    result = run(command, adata=adata, annotation=annotation)
    assert result.genes.phenotype_id[:3].tolist() == ["ENSG0", "SYMBOL", "SYMBOL-1"]
    assert result.pairs.variant_id[4:8].tolist() == result.pairs.variant_id[8:12].tolist()
    assert_same_p(result.pairs[:8], clean.pairs[:8])


def test_max_p_limits_the_pairs_but_not_the_genes(run, clean, command, tmp_path):
    assert run(command, max_p=0.01, out=tmp_path).pairs is None
    assert_same_p(pd.read_parquet(tmp_path / "pairs.parquet"), clean.pairs[clean.pairs.pval_nominal <= 0.01])
    np.testing.assert_allclose(jaxgen.io.read_table(tmp_path / "genes.tsv").qval, clean.genes.qval)


def test_a_constant_gene_does_not_enter_the_size_factors(cohort, run):
    values = sparse.hstack([cohort.adata.X, np.full((720, 1), 500)]).tocsr()
    adata = anndata.AnnData(
        values,
        cohort.adata.obs,
        pd.DataFrame(index=[*cohort.adata.var_names, "flat"]),
        obsm=cohort.adata.obsm,
    )
    assert_same_p(run(adata=adata, size_factor=None).pairs, run(size_factor=None).pairs)


@pytest.mark.slow
def test_pseudocells_keep_the_hits(run):
    pooled = run(pseudocells=3)
    plain = run()
    assert "Pooled into 240 pseudocells." in pooled.run["notes"]
    assert np.corrcoef(pooled.genes.mlog10p_acat, plain.genes.mlog10p_acat)[0, 1] > 0.85


@pytest.mark.slow
def test_one_cell_a_donor_needs_a_context_of_the_donors_for_an_interaction(cohort, run):
    adata = cohort.adata[::24].copy()
    assert (run("association", adata=adata, context=None, min_detected=0).genes.status == "ok").mean() > 0.9
    for options in {"context": None}, {"model": "cellregmap"}:
        with pytest.raises(InputError, match="each donor has one cell"):
            run(adata=adata, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: {"genotypes": c.genotypes.rename(index=str.upper)}, r"'DONOR0'.*'donor0'"),
        (lambda c: {"genotypes": c.genotypes.T, "all_pairs": True}, "transposed"),
        (
            lambda c: {"adata": replace_values(c.adata, c.adata.X / 3)},
            "'gene0' in cell .* `likelihood=.gaussian",
        ),
        (lambda c: {"adata": replace_values(c.adata, -c.adata.X)}, "is -.* for feature 'gene0'"),
        (lambda c: {"donor": "person"}, "not an obs column. Those are: 'donor'"),
        (lambda c: {"context": c.adata.obs_names.to_series()}, "the limit is 200"),
        (lambda c: {"context": "donor"}, "do not list the donors themselves"),
        (lambda c: {"covariates": "donor"}, "too many for 30 donors"),
        (lambda c: {"size_factor": "x"}, "positive numbers"),
        (lambda c: {"annotation": c.annotation.assign(chrom="7")}, "none of the variants' chromosomes"),
        (lambda c: {"annotation": c.annotation.assign(gene_id="other")}, r"'other'.*'gene0'"),
        (lambda c: {"annotation": None}, "one of `annotation`, `pairs` and `all_pairs`"),
        (lambda c: {"kinship": c.genotypes.T.corr() * 0 + 1 - np.eye(30)}, "positive on its diagonal"),
        (
            lambda c: {
                "kinship": pd.Series(np.arange(30) % 3, c.genotypes.index)
                .pipe(pd.get_dummies, dtype=int)
                .T.corr()
                .clip(0)
            },
            "3 families.*requires at least 10",
        ),
        (lambda c: {"model": "lmm"}, "`model` must be one of"),
        (lambda c: {"model": "cellregmap", "likelihood": "nb"}, "is Gaussian"),
        (lambda c: {"likelihood": jaxgen.stats.Binomial(1.0), "size_factor": None}, r"outside \[0.0, 1.0\]"),
    ],
)
def test_invalid_input_is_refused_with_its_cause(cohort, run, change, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(**change(cohort), out=tmp_path / "run")
    assert not [*tmp_path.iterdir()]
