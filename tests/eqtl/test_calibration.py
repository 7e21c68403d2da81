"""Calibration, power and coverage, by simulation and on real counts."""

import numpy as np
import pandas as pd
import pytest

import jaxgen
from benchmarks.eqtl_calibration import Trial
from jaxgen.eqtl import association, interaction

OPTIMISED = True


def compute_rejection_ratio(p, level):
    return (p < level).sum() / p.count() / level


def assert_calibrated(p):
    """The type I error is nominal within three binomial standard errors, and 15% for tests that share a gene."""
    for level in 0.05, 0.01:
        assert abs(compute_rejection_ratio(p, level) - 1) < min(0.15 + 3 / np.sqrt(level * p.count()), 0.3)
    assert all(compute_rejection_ratio(p, level) < 1.5 for level in (1e-3, 1e-4) if level * p.count() > 15)


@pytest.fixture
def real(shared):
    return Trial(jaxgen.io.read_counts(shared / "data/onek1k-cells/pbmc.h5ad"), 1)


@pytest.fixture
def synthetic():
    adata = jaxgen.eqtl.simulate(donors=120, cells=16, genes=100, contexts=4, affected=0).adata
    adata.obsm["X_pca"] = adata.obsm["X_context"]
    return Trial(adata, 1)


@pytest.mark.parametrize("test", [interaction, association])
@pytest.mark.slow
def test_random_genotypes_on_real_counts(real, test):
    assert_calibrated(real.run_screen(test, real.counts, real.draw_dosages(300_000)).pairs.pval_nominal)


@pytest.mark.slow
def test_power_on_real_counts(real):
    dosages = real.rng.binomial(2, 0.35, (1000, 40))
    pairs = real.run_screen(
        interaction, real.plant_effects(dosages, real.draw_slopes(1000, 0.2)), dosages
    ).pairs
    assert (pairs.pval_nominal < 0.01).mean() > 0.5


@pytest.mark.slow
def test_a_persistent_effect_is_no_interaction(synthetic):
    dosages = synthetic.draw_dosages(10_000)
    counts = synthetic.plant_effects(0.4 * dosages, None)
    assert_calibrated(synthetic.run_screen(interaction, counts, dosages).pairs.pval_nominal)


@pytest.mark.slow
def test_association_measures_a_persistent_effect(synthetic):
    dosages = synthetic.draw_dosages(10_000)
    counts = synthetic.plant_effects(0.4 * dosages, None)
    pairs = synthetic.run_screen(association, counts, dosages).pairs
    assert pairs.slope[counts.mean(0) > 0.5].median() == pytest.approx(0.4, abs=0.04)
    assert (pairs.pval_nominal < 0.01).mean() > 0.7


@pytest.mark.parametrize(("test", "effect"), [(interaction, 1.0), (association, 0.7)])
@pytest.mark.slow
def test_twins_are_calibrated_with_a_given_or_detected_kinship(synthetic, test, effect):
    size = 4 if test is interaction else 3
    family = np.arange(120) // size
    slopes = synthetic.draw_slopes(200, 0.4) if test is interaction else None
    counts = synthetic.plant_effects(
        effect * synthetic.rng.normal(size=(200, 120 // size))[:, family], slopes
    )
    dosages = synthetic.draw_dosages(40_000)[:, family]
    table = pd.DataFrame(family[:, None] == family, synthetic.ids, synthetic.ids)
    assert (
        compute_rejection_ratio(
            synthetic.run_screen(test, counts, dosages, kinship="none").pairs.pval_nominal, 0.01
        )
        > 3
    )
    for kinship in table, "auto":
        assert_calibrated(synthetic.run_screen(test, counts, dosages, kinship=kinship).pairs.pval_nominal)


@pytest.mark.slow
def test_ancestry_is_calibrated_with_a_covariate_or_by_default(synthetic):
    ancestry = np.arange(120) % 2
    counts = synthetic.plant_effects(np.tile(ancestry, (200, 1)), synthetic.draw_slopes(200, 0.4))
    dosages = synthetic.rng.binomial(2, synthetic.rng.uniform(0.1, 0.9, (40_000, 2))[:, ancestry])
    assert (
        compute_rejection_ratio(
            synthetic.run_screen(interaction, counts, dosages, genotype_pcs=0).pairs.pval_nominal, 0.01
        )
        > 3
    )
    for options in {"covariates": pd.Series(ancestry, synthetic.ids)}, {"genotype_pcs": 1}, {}:
        assert_calibrated(synthetic.run_screen(interaction, counts, dosages, **options).pairs.pval_nominal)


@pytest.mark.slow
def test_expression_pcs_do_most_of_the_adjustment_for_a_hidden_factor(synthetic):
    dosages = synthetic.draw_dosages(200)
    hidden = pd.Series(synthetic.rng.normal(size=120), synthetic.ids)
    counts = synthetic.plant_effects(
        0.2 * dosages + 0.4 * np.outer(synthetic.rng.normal(size=200), hidden), None
    )
    plain, adjusted, with_covariate = (
        synthetic.run_screen(association, counts, dosages, **options).pairs.mlog10p.mean()
        for options in ({}, {"expression_pcs": 1}, {"covariates": hidden})
    )
    assert adjusted - plain > 0.8 * (with_covariate - plain) > 0.1


@pytest.mark.parametrize("test", [interaction, association])
@pytest.mark.slow
def test_gene_level_p_values_of_linked_variants(synthetic, test):
    genes = synthetic.run_screen(
        test, np.tile(synthetic.counts, 40), synthetic.draw_dosages(200_000, linkage=0.97)
    ).genes
    assert 0.8 < compute_rejection_ratio(genes.pval_acat, 0.05) < 1.25


@pytest.mark.parametrize("model", ["robust", "cellregmap"])
@pytest.mark.slow
def test_effects_recover_the_planted_slopes(model):
    adata, genotypes, _, truth = jaxgen.eqtl.simulate(
        donors=80, cells=60, genes=150, contexts=3, variants=1, affected=1, variance=0.06
    )
    slopes = truth.iloc[:, 2:].to_numpy()
    context = adata.obsm["X_context"]
    real = np.column_stack([np.ones(len(context)), context]) @ slopes.T
    if model == "cellregmap":
        rng = np.random.default_rng(0)
        codes = adata.obs.donor.cat.codes
        adata.X = genotypes.to_numpy()[codes] * real + rng.normal(size=real.shape)
    result = jaxgen.eqtl.effects(
        adata, genotypes, donor="donor", context="X_context", pairs=truth, model=model
    )
    assert (result.var.status == "ok").all()
    assert 0.84 < (np.abs(result.X - real) < 1.645 * result.layers["sd"]).mean() < 0.96
    assert np.corrcoef(result.X.ravel(), real.ravel())[0, 1] > 0.85
    leading = result.uns["contexts"].share.to_numpy().reshape(-1, 3).argmax(1)
    assert (leading == np.abs(slopes[:, 1:]).argmax(1)).mean() > 0.6


@pytest.mark.parametrize("test", [interaction, association])
@pytest.mark.slow
def test_the_negative_binomial_is_calibrated(synthetic, test):
    dosages = synthetic.draw_dosages(10_000)
    counts = synthetic.plant_effects(0.4 * dosages * (test is interaction), None)
    assert_calibrated(synthetic.run_screen(test, counts, dosages, likelihood="nb").pairs.pval_nominal)
