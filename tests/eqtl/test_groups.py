"""`association` with `by`, and `permutations`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse, stats

import jaxgen
from jaxgen.eqtl.contrasts import build_level_contrasts
from jaxgen.errors import InputError

TYPES = [f"type{index}" for index in range(4)]


@pytest.fixture(scope="module")
def typed():
    """Half of the donors lack type3, and gene0 is not expressed in type2."""
    simulation = jaxgen.eqtl.simulate(
        donors=100,
        cells=60,
        genes=120,
        contexts=1,
        variants=8,
        cell_types=4,
        by="cell_type",
        affected=0.5,
        rho=0,
        variance=0.2,
    )
    adata = simulation.adata
    adata.X = adata.X.toarray()
    adata.X[(adata.obs.cell_type == "type2").to_numpy(), 0] = 0
    adata.obs["size"] = adata.X.sum(1)
    return simulation._replace(
        adata=adata[(adata.obs.cell_type != "type3") | (adata.obs.donor.cat.codes < 50)].copy()
    )


@pytest.fixture(scope="module")
def run_groups(typed):
    def run_association(**changes):
        arguments = {"donor": "donor", "by": "cell_type", "annotation": typed.annotation, "context": "none"}
        arguments |= {"size_factor": "size", "as_given": True, "quiet": True}
        return jaxgen.eqtl.association(typed.adata, typed.genotypes, **arguments | changes)

    return run_association


@pytest.fixture(scope="module")
def screen(run_groups):
    return run_groups()


def test_a_group_has_the_results_of_its_cells_alone(run_groups, screen):
    expected = run_groups(by=None, subset={"cell_type": "type1"})
    for name in "pairs", "genes":
        actual = getattr(screen, name).query("group == 'type1'").drop(columns="group").reset_index(drop=True)
        pd.testing.assert_frame_equal(actual, getattr(expected, name), rtol=1e-6)


def test_every_gene_and_pair_has_a_row_for_each_group(typed, screen):
    assert screen.pairs.group.tolist() == TYPES * 120 * 8
    assert screen.genes.group.tolist() == screen.sharing.group.tolist() == TYPES * 120
    assert screen.egenes.phenotype_id.tolist() == typed.adata.var_names.tolist()


def test_a_group_without_expression_is_missing(screen):
    assert screen.genes.status[:4].tolist() == ["ok", "ok", "low_expression", "ok"]
    assert screen.sharing.iloc[:4, 3:].isna().any(axis=1).tolist() == [False, False, True, False]
    assert screen.egenes.loc[0, ["pval_any", "pval_heterogeneity"]].notna().all()


def test_slopes_and_their_errors_describe_each_group(typed, screen):
    pairs = typed.truth.merge(
        screen.pairs.dropna(subset="slope"), on=["phenotype_id", "variant_id"], suffixes=("_true", "")
    )
    truth = pairs.persistent * ((pairs.group_true == "all") | (pairs.group_true == pairs.group.astype(str)))
    is_covered = (pairs.slope - truth).abs() < 1.96 * pairs.slope_se
    assert is_covered.groupby(pairs.group).mean().min() > 0.85
    assert np.corrcoef(pairs.slope, truth)[0, 1] > 0.8


def test_any_effect_and_heterogeneity_find_what_was_planted(typed, screen):
    genes = screen.egenes.merge(typed.truth, "left", "phenotype_id")
    is_strong = genes.persistent.abs() > 0.3
    assert (genes.qval[is_strong & (genes.group == "all")] < 0.05).mean() > 0.8
    assert (genes.pval_any[genes.group.isna()] < 0.05).mean() < 0.12
    assert (genes.pval_heterogeneity[is_strong & (genes.group != "all")] < 0.05).mean() > 0.5
    assert (genes.pval_heterogeneity[~genes.group.isin(TYPES)] < 0.05).mean() < 0.12


def test_max_p_selects_rows_and_changes_no_other_table(run_groups, screen):
    limited = run_groups(max_p=0.01)
    pd.testing.assert_frame_equal(
        limited.pairs, screen.pairs.query("pval_nominal <= 0.01").reset_index(drop=True)
    )
    pd.testing.assert_frame_equal(limited.sharing, screen.sharing)


def test_the_nominal_threshold_separates_the_significant_genes(screen):
    genes = screen.genes.dropna(subset="qval")
    assert ((genes.pval_nominal < genes.pval_nominal_threshold) == (genes.qval < 0.05)).all()
    leads = genes.merge(screen.pairs, on=["phenotype_id", "group", "variant_id"])
    for name in "pos", "af", "start_distance", "slope", "pval_nominal":
        assert leads[f"{name}_x"].tolist() == leads[f"{name}_y"].tolist()


def test_the_report_and_the_annotation_show_the_groups(typed, screen):
    assert "Genes by cell_type" in jaxgen.report.eqtl_screen(screen)
    adata = typed.adata.copy()
    jaxgen.annotate(adata, screen)
    np.testing.assert_array_equal(adata.var.association_pval_any, screen.egenes.pval_any)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "absent"}, "not an obs column"),
        ({"by": "size"}, "from 2 to 100 groups"),
        ({"subset": {"cell_type": "type0"}}, "from 2 to 100 groups"),
        ({"model": "cellregmap"}, "needs `model"),
        ({"trans": True}, "Choose one group"),
        ({"permutations": 5}, "from 100"),
    ],
)
def test_invalid_options_are_refused(run_groups, options, message):
    with pytest.raises(InputError, match=message):
        run_groups(**options)


def test_the_tree_splits_the_lineages_with_the_largest_weight():
    profiles = np.array([[9, 8, 0, 1], [0, 1, 9, 7], [8, 9, 1, 0], [1, 0, 8, 9], [9, 9, 2, 0]])
    levels = np.arange(100) % 5
    contrasts = build_level_contrasts(5, levels, sparse.csc_array(profiles[levels]), True)
    assert contrasts.labels.tolist() == [0, 1, 2, 3, 4, -1, -1]
    assert contrasts.matrix[:, contrasts.weights.argmax()].tolist() in ([0, 1, 0, 1, 0], [1, 0, 1, 0, 1])


@pytest.mark.slow
def test_permutation_p_values_match_a_direct_computation():
    rng = np.random.default_rng(0)
    donors = [f"d{index}" for index in range(80)]
    genotypes = pd.DataFrame(jaxgen.sim.draw_dosages(80, 300, rng, linkage=0.95, maf=0.2).T, donors)
    covariate = pd.Series(rng.normal(size=80), donors)
    values = pd.DataFrame(rng.normal(size=(80, 6)), donors).rename(columns=str)
    values["0"] += genotypes[7]
    options = {"all_pairs": True, "covariates": covariate, "kinship": None, "genotype_pcs": 0, "quiet": True}
    genes = jaxgen.eqtl.association(AnnData(values), genotypes, permutations=2000, **options).genes

    def standardise_columns(columns):
        design = np.column_stack([np.ones(80), covariate])
        residuals = columns - design @ np.linalg.lstsq(design, columns)[0]
        return residuals / np.linalg.norm(residuals, axis=0)

    dosages = standardise_columns(genotypes.to_numpy())
    for gene, residuals in zip(genes.itertuples(), standardise_columns(values.to_numpy()).T, strict=True):
        permuted = standardise_columns(rng.permuted(np.tile(residuals, (4000, 1)), axis=1).T)
        maxima = ((dosages.T @ permuted) ** 2).max(0)
        expected = (maxima >= ((dosages.T @ residuals) ** 2).max()).mean()
        assert [gene.pval_perm, gene.pval_beta] == pytest.approx([expected] * 2, abs=0.045)
        shapes = stats.beta.fit(stats.beta.sf(maxima, 0.5, gene.true_df / 2), floc=0, fscale=1)[:2]
        assert [gene.beta_shape1, gene.beta_shape2] == pytest.approx(shapes, rel=0.15)
    assert genes.pval_beta[0] < 1e-3
    assert ((genes.pval_nominal < genes.pval_nominal_threshold) == (genes.qval < 0.05)).all()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"likelihood": "nb"}, {"likelihood": "gaussian"}, {"pseudocells": 3}])
def test_other_models_of_the_cells_agree(run_groups, screen, options):
    options |= {"context": "X_context"} | ({"size_factor": None} if "gaussian" in options.values() else {})
    other = run_groups(**options)
    assert other.egenes.mlog10p_any.corr(screen.egenes.mlog10p_any) > 0.85
    assert np.log(other.egenes.pval_heterogeneity).corr(np.log(screen.egenes.pval_heterogeneity)) > 0.4


@pytest.mark.slow
def test_effects_takes_the_hits_of_every_group(typed, run_groups, tmp_path):
    genes = run_groups(out=tmp_path / "run").genes
    hits = genes[genes.qval < 0.05].drop_duplicates(["phenotype_id", "variant_id"])
    options = {"donor": "donor", "context": "cell_type", "pairs": tmp_path / "run"}
    effects = jaxgen.eqtl.effects(typed.adata, typed.genotypes, **options)
    assert effects.var.variant_id.tolist() == hits.variant_id.tolist()


@pytest.mark.slow
def test_merged_shards_of_divided_genes_equal_one_run(cli, typed, screen):
    jaxgen.io.write_counts(typed.adata[:, :6].copy(), "counts.h5ad")
    typed.genotypes.to_csv("genotypes.tsv", sep="\t")
    command = (
        "eqtl association counts.h5ad --genotypes genotypes.tsv --all-pairs --donor donor --by cell_type"
    )
    command += " --permutations 100 --check"
    cli(f"{command} --out whole")
    for number in 1, 2:
        cli(f"{command} --memory 0.02 --shard {number}/2 --out shard{number}")
    cli("merge shard1 shard2 --out merged")
    for name in "genes", "egenes", "sharing":
        tables = (pd.read_table(Path(run, f"{name}.tsv")) for run in ("merged", "whole"))
        pd.testing.assert_frame_equal(*tables, rtol=1e-3)
