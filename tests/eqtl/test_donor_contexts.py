"""Interactions with contexts of the donors, and the leading context of each pair."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from anndata import AnnData

import jaxgen
from jaxgen.eqtl import InteractionTest, StudyArrays


def test_bulk_slopes_match_least_squares_with_robust_errors():
    rng = np.random.default_rng(0)
    obs = pd.DataFrame({"disease": np.where(np.arange(600) < 200, "case", "control")}).rename(index=str)
    is_control = (obs.disease == "control").to_numpy()
    genotypes = pd.DataFrame(rng.binomial(2, 0.4, (600, 20)), obs.index)
    values = genotypes.to_numpy() * (0.5 + 0.2 * is_control[:, None]) + rng.normal(size=(600, 20)) * (
        2 - is_control[:, None]
    )
    listed = pd.DataFrame({"phenotype_id": range(20), "variant_id": range(20)})
    pairs = jaxgen.eqtl.interaction(
        AnnData(values, obs), genotypes, context="disease", pairs=listed, quiet=True
    ).pairs
    fits = [
        sm.OLS(y, np.column_stack([np.ones(600), is_control, g, g * is_control])).fit(cov_type="HC2")
        for y, g in zip(values.T, genotypes.to_numpy().T, strict=True)
    ]
    assert set(pairs.top_context) == {"disease=control"}
    np.testing.assert_allclose(pairs.context_slope, [fit.params[3] for fit in fits], rtol=1e-6)
    np.testing.assert_allclose(pairs.context_slope_se, [fit.bse[3] for fit in fits], rtol=0.06)
    assert (pairs.pval_joint < 1e-4).all()


@pytest.mark.slow
def test_a_strong_effect_is_no_interaction_with_a_group_of_other_spread_and_allele_frequency(x64):
    rng = np.random.default_rng(0)
    is_case = np.arange(600) < 120
    dosages = rng.binomial(2, np.where(is_case, 0.5, 0.15), (3000, 600))
    counts = rng.poisson(
        30 * np.exp(0.6 * dosages + rng.normal(size=dosages.shape) * np.where(is_case, 0.3, 0.15))
    )
    test = InteractionTest.from_study(
        StudyArrays.from_cells(np.arange(600), is_case, size_factors=np.ones(600))
    )
    p = np.exp(jax.vmap(test.test_gene)(counts, dosages[:, None])["log_p"])
    assert 0.025 < (p < 0.05).mean() < 0.065


@pytest.fixture(scope="module")
def mixed():
    """Genes 0 to 9 have an effect in cases only, and genes 10 to 19 in the rarest cell type."""
    simulation = jaxgen.eqtl.simulate(
        donors=150, cells=80, genes=40, variants=1, cell_types=4, cases=0.4, affected=0
    )
    adata = simulation.adata
    dosages = (simulation.genotypes - simulation.genotypes.mean()).loc[adata.obs.donor].to_numpy()
    indicators = np.column_stack(
        [adata.obs.disease == "case", adata.obs.cell_type == "type3", np.zeros(adata.n_obs)]
    )
    effects = 0.5 * dosages * indicators[:, np.minimum(np.arange(40) // 10, 2)]
    adata.obs["size"] = adata.X.sum(1)
    adata.X = jaxgen.sim.thin_counts(5 * adata.X.toarray(), effects - 0.3, np.random.default_rng(0))
    listed = pd.DataFrame({"phenotype_id": adata.var_names, "variant_id": simulation.genotypes.columns})
    options = {"donor": "donor", "context": "cell_type,disease", "size_factor": "size", "as_given": True}
    return adata, simulation.genotypes, options | {"pairs": listed, "quiet": True}


@pytest.mark.slow
def test_each_pair_reports_the_context_of_either_kind_that_it_interacts_with(mixed):
    adata, genotypes, options = mixed
    pairs = jaxgen.eqtl.interaction(adata, genotypes, **options).pairs
    # The slope of a category with two levels is that of the second.
    for rows, context, slope in (
        (slice(0, 10), "disease=control", -0.5),
        (slice(10, 20), "cell_type=type3", 0.5),
    ):
        assert (pairs.top_context[rows] == context).mean() >= 0.8
        assert pairs.context_slope[rows].median() == pytest.approx(slope, abs=0.1)
        assert pairs.pval_nominal[rows].median() < 1e-3
    assert pairs.pval_nominal[20:].min() > 1e-3


@pytest.mark.slow
def test_effects_gives_the_effect_in_each_level(mixed):
    adata, genotypes, options = mixed
    effects = jaxgen.eqtl.effects(adata, genotypes, **options)
    table = effects.uns["contexts"]
    by_level = table.effect.to_numpy().reshape(40, -1)
    assert table.context[3:6].tolist() == ["cell_type=type3", "disease=case", "disease=control"]
    np.testing.assert_allclose(by_level[:, 3], effects.X[adata.obs.cell_type == "type3"].mean(0), atol=1e-4)
    np.testing.assert_allclose(np.median(by_level[:10, 4:], 0), [0.5, 0], atol=0.1)
    np.testing.assert_allclose(np.median(by_level[10:20, [0, 3]], 0), [0, 0.5], atol=0.1)


@pytest.mark.slow
def test_the_examples_of_the_manual(run_examples):
    variables = run_examples("eqtl-groups.md")
    assert (variables["by_type"].egenes.qval < 0.05).sum() > 10
    assert set(variables["treated"].genes.top_context.dropna()) == {"condition=stimulated"}


@pytest.mark.slow
def test_twins_inflate_neither_donor_contexts_nor_groups():
    rng = np.random.default_rng(0)
    family = np.arange(300) // 2
    donors = pd.Index(range(300)).astype(str)
    obs = pd.DataFrame(
        {"donor": donors.repeat(3), "cell_type": ["a", "b", "c"] * 300, "age": rng.normal(size=150).repeat(6)}
    )
    levels = 0.5 * rng.normal(size=(150, 3, 60))[family].reshape(900, 60)
    adata = AnnData(rng.poisson(30 * np.exp(levels)), obs.rename(index=str))
    genotypes = pd.DataFrame(rng.binomial(2, 0.3, (150, 1200))[family], donors)
    listed = pd.DataFrame({"phenotype_id": np.arange(1200) // 20, "variant_id": range(1200)})
    kinship = pd.DataFrame(family[:, None] == family, donors, donors)
    options = {"donor": "donor", "pairs": listed, "kinship": kinship, "genotype_pcs": 0, "quiet": True}
    pairs = jaxgen.eqtl.interaction(adata, genotypes, context="age", **options).pairs
    screen = jaxgen.eqtl.association(adata, genotypes, by="cell_type", context="none", **options)
    for p in pairs.pval_nominal, pairs.pval_joint, screen.pairs.pval_nominal:
        assert 0.03 < (p < 0.05).mean() < 0.07
    for p in screen.egenes.pval_any, screen.egenes.pval_heterogeneity:
        assert 0.3 < p.median() < 0.7
