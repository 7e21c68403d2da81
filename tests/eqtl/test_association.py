"""Slopes, standard errors and tails of the association test, against statsmodels and known effects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from anndata import AnnData
from scipy import stats

import jaxgen
from benchmarks.eqtl_slopes import EFFECT, estimate_planted_slopes
from jaxgen.eqtl.models.donor_counts import compute_log_fold_change

DONOR_COUNT = 200
GENE_COUNT = 256


def run_bulk(values, dosages, **options):
    """Test gene i against variant i, or with `all_pairs` against every variant."""
    pairs = pd.DataFrame({"phenotype_id": range(GENE_COUNT), "variant_id": range(GENE_COUNT)})
    options = options if "all_pairs" in options else options | {"pairs": pairs}
    adata = AnnData(values, pd.DataFrame({"size": np.ones(DONOR_COUNT)}).rename(index=str))
    return jaxgen.eqtl.association(adata, pd.DataFrame(dosages), quiet=True, **options).pairs


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def dosages(rng):
    return rng.binomial(2, 0.3, (DONOR_COUNT, GENE_COUNT))


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("genotypes", [(0, 1, 2), (0, 1), (0, 2), (1, 2)])
def test_closed_form_slope_is_that_of_a_weighted_poisson_glm(rng, genotypes):
    g = rng.choice(genotypes, 100).astype(float)
    weights = rng.uniform(1e4, 5e4, 100)
    levels = rng.gamma(4, np.exp(-1.2 * g))
    levels /= np.average(levels, weights=weights)
    centred = g - np.average(g, weights=weights)
    information = np.array([weights @ centred**2])
    slope = compute_log_fold_change(weights * centred @ levels / information, information, g[None], weights)
    expected = sm.GLM(levels, sm.add_constant(g), sm.families.Poisson(), var_weights=weights).fit().params[1]
    assert slope[0] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("mean_count", [0.4, 3, 300])
def test_slopes_are_unbiased_however_sparse_the_gene(rng, dosages, mean_count):
    counts = rng.poisson(mean_count * rng.lognormal(0, 0.3, dosages.shape) * np.exp(-0.5 * dosages))
    pairs = run_bulk(counts, dosages, size_factor="size")
    assert pairs.slope.median() == pytest.approx(-0.5, abs=0.04)
    assert ((pairs.slope + 0.5).abs() < 1.96 * pairs.slope_se).mean() > 0.9
    assert pairs.slope_se.median() < 1.5 * pairs.slope.std()
    np.testing.assert_allclose(
        (pairs.slope / pairs.slope_se).abs(), stats.norm.isf(pairs.pval_nominal / 2), 1e-5
    )


@pytest.mark.slow
def test_slopes_in_each_cell_type_of_a_real_cohort(shared):
    for _, pairs in estimate_planted_slopes(shared / "data/onek1k-cohort", 3, 0).groupby("cell_type"):
        assert pairs.slope.median() == pytest.approx(EFFECT, abs=0.05)
        assert ((pairs.slope - EFFECT).abs() < 1.96 * pairs.slope_se).mean() >= 0.9


@pytest.mark.parametrize("kind", ["lognormal", "mostly zero", "mildly skewed", "sparse counts"])
@pytest.mark.slow
def test_skewed_values_give_rare_alleles_no_hits(rng, kind):
    shape = DONOR_COUNT, GENE_COUNT
    values = {
        "lognormal": rng.lognormal(2, 1.2, shape),
        "mostly zero": rng.lognormal(2, 1, shape) * (rng.random(shape) < 0.15),
        "mildly skewed": rng.gamma(5, 1, shape),
        "sparse counts": rng.poisson(0.2, shape),
    }[kind]
    p = run_bulk(values, rng.binomial(2, 0.06, (DONOR_COUNT, 1000)), all_pairs=True).pval_nominal.dropna()
    assert 0.8 < (p < 0.01).mean() / 0.01 < 1.2
    assert (p < 1e-4).mean() < 1.5e-4


@pytest.mark.slow
def test_skewed_values_keep_the_power_of_their_logs(rng, dosages):
    logs = rng.normal(size=dosages.shape) + 0.4 * dosages
    skewed, normal = (run_bulk(values, dosages).mlog10p for values in (np.exp(1.2 * logs), logs))
    assert skewed.mean() > 0.95 * normal.mean()


def test_inverse_normal_values_get_the_t_test_of_least_squares(rng, dosages):
    covariates = pd.DataFrame(rng.standard_t(4, (DONOR_COUNT, 3)))
    values = rng.normal(size=dosages.shape) + 0.5 * dosages + covariates[[0]].to_numpy()
    values = stats.norm.ppf((stats.rankdata(values, axis=0) - 0.5) / DONOR_COUNT)
    pairs = run_bulk(values, dosages, covariates=covariates)
    for gene in range(10):
        fit = sm.OLS(values[:, gene], np.c_[dosages[:, gene], np.ones(DONOR_COUNT), covariates]).fit()
        actual = pairs.loc[gene, ["slope", "slope_se", "pval_nominal"]].astype(float)
        np.testing.assert_allclose(actual, [fit.params[0], fit.bse[0], fit.pvalues[0]], 1e-5)
