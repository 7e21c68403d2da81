"""A tested gene's own counts stay out of its size factors, its context and its expression PCs."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

import jaxgen
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.folds import assign_folds
from jaxgen.eqtl.inputs import Inputs
from jaxgen.eqtl.preparation import prepare_inputs
from jaxgen.prep import principal_components
from jaxgen.prep.size_factors import compute_gene_weights

DONOR_COUNT = 120
TESTED_COUNT = 24
PAIRS = pd.DataFrame({"phenotype_id": range(TESTED_COUNT), "variant_id": range(TESTED_COUNT)})


@pytest.fixture(scope="module")
def study():
    """Overdispersed counts with persistent eQTL alone. Gene 0 has about a quarter of all counts."""
    rng = np.random.default_rng(0)
    donors = np.repeat(np.arange(DONOR_COUNT), 100)
    levels = np.r_[4.5, rng.normal(1.5, 0.3, TESTED_COUNT - 1), rng.normal(0, 0.5, 96)]
    log_means = levels + rng.normal(size=(len(donors), 3)) @ rng.normal(0, 0.3, (3, len(levels)))
    dosages = rng.binomial(2, 0.4, (DONOR_COUNT, TESTED_COUNT))
    log_means[:, :TESTED_COUNT] -= 0.6 * dosages[donors]
    counts = rng.poisson(np.exp(log_means) * rng.gamma(5, 0.2, log_means.shape))
    obs = pd.DataFrame({"donor": donors, "total": counts.sum(1), "time": rng.random(len(donors))})
    adata = AnnData(sparse.csr_matrix(counts), obs.rename(index=str))
    adata.obsm["X_pca"] = principal_components(adata.X)
    adata.obsm["X_nonlinear"] = np.tanh(adata.obsm["X_pca"] / adata.obsm["X_pca"].std(0))
    return adata, pd.DataFrame(dosages)


def run_screen(study, command="interaction", **options):
    return getattr(jaxgen.eqtl, command)(
        *study, **{"donor": "donor", "pairs": PAIRS, "quiet": True, **options}
    )


def build_designs(study, **options):
    options = Inputs(genotypes=study[1], donor="donor", pairs=PAIRS, **options)
    with jaxgen.engine.open_run("designs", study[0], options, quiet=True) as session:
        inputs = prepare_inputs(session, options, jaxgen.eqtl.AssociationTest)
        return FoldDesigns(inputs.study, inputs.genes, options)


@pytest.mark.parametrize(
    "options", [{}, {"context": "X_pca", "size_factor": "total"}, {"context": "X_nonlinear"}], ids=str
)
def test_persistent_effects_are_no_interactions(study, options):
    assert run_screen(study, **options).genes.qval.min() > 0.05


def test_an_embedding_that_is_kept_as_given_makes_false_interactions(study):
    genes = run_screen(study, context="X_pca", size_factor="total", as_given=True).genes
    assert (genes.qval < 0.05).sum() > 5


@pytest.mark.slow
def test_the_context_does_not_absorb_persistent_slopes(study):
    slopes = run_screen(study, "association", context="X_pca").pairs.slope
    np.testing.assert_allclose(slopes, -0.6, atol=0.06)


@pytest.mark.slow
def test_a_dominant_gene_gives_its_variant_no_effect_on_other_genes(study):
    pairs = pd.DataFrame({"phenotype_id": range(TESTED_COUNT, 120), "variant_id": 0})
    assert run_screen(study, "association", pairs=pairs).genes.qval.min() > 0.05
    leaked = run_screen(study, "association", pairs=pairs, size_factor="total", as_given=True)
    assert (leaked.genes.qval < 0.05).mean() > 0.5


def test_a_gene_does_not_enter_its_own_size_factors_or_expression_pcs(study):
    counts = study[0].X.toarray()
    counts[:, 0] = counts[::-1, 0]
    altered = AnnData(counts, study[0].obs), study[1]
    first, second = (build_designs(x, context="none", expression_pcs=2) for x in (study, altered))
    gene_fold = first.folds.labels[0]
    for fold, is_equal in (gene_fold, True), (gene_fold + 1, False):
        for name in "size_factors", "donor_covariates":
            arrays = (getattr(designs.build_arrays(fold)[0], name) for designs in (first, second))
            assert np.allclose(*arrays) == is_equal


def test_only_predictable_continuous_columns_are_replaced(study):
    adata = study[0]
    components = adata.obsm["X_pca"]
    table = adata.obs[["time"]].assign(cluster=components[:, 0] > 0, component=components[:, 1])
    designs = build_designs(study, context=table)
    is_unchanged = (designs.build_arrays(0)[0].context == designs.context).all()
    assert is_unchanged.to_dict() == {
        "time": True,
        "cluster=False": True,
        "cluster=True": True,
        "component": False,
    }


def test_a_simulated_context_is_recognised_as_the_cause_of_the_counts(run):
    unchanged, default = (run(as_given=x, size_factor=None).pairs for x in (True, False))
    pd.testing.assert_frame_equal(unchanged, default)


def test_only_large_chromosomes_are_divided_between_folds():
    chromosomes = np.repeat([f"chr{i}" for i in range(11)], [100, *[10] * 10])
    genes = pd.DataFrame({"phenotype_id": range(200), "chrom": chromosomes, "tss": np.arange(200) * 10.0**6})
    labels, excluded = assign_folds(genes, np.ones(200, bool), 10**6)
    assert (genes.assign(fold=labels).groupby("chrom").fold.nunique() > 1).tolist() == [True, *[False] * 10]
    members = np.flatnonzero(labels == labels[50])
    assert excluded[labels[50]].tolist() == [*range(members[0] - 2, members[-1] + 3)]


def test_no_gene_exceeds_its_fraction_of_the_size_factors():
    totals = np.r_[0, np.random.default_rng(0).lognormal(0, 2, 1000)]
    weights = compute_gene_weights(totals)
    fractions = weights * totals / (weights @ totals)
    np.testing.assert_allclose(fractions[1:][weights[1:] < 1], 0.005)
    assert fractions.max() == pytest.approx(0.005)
    assert weights[0] == 0


@pytest.mark.slow
def test_the_check_plants_its_effects_before_the_size_factors_are_computed(study, monkeypatch):
    def compute_inflation():
        check = run_screen(study, context="X_pca", as_given=True, genes=["0"], check=True).check
        return check.groupby("check").mlog10p.mean()

    monkeypatch.setattr("jaxgen.eqtl.check._PERMUTED_TESTS", 8)
    monkeypatch.setattr("jaxgen.eqtl.check._MAX_ROUNDS", 3)
    assert compute_inflation().max() < 1.2
    # Plain totals let a persistent effect through, which only a check of the entire pipeline can see.
    monkeypatch.setattr("jaxgen.eqtl.fold_sizes.compute_gene_weights", np.sign)
    monkeypatch.setattr("jaxgen.eqtl.fold_sizes.multiply_genes", lambda *_: 0)
    inflation = compute_inflation()
    assert inflation.permuted < 1.2 < inflation.planted
