import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special
from scipy import stats as distributions

from jaxgen import stats
from jaxgen.sim import draw_dosages
from jaxgen.stats.credible_sets import standardise_rows
from jaxgen.stats.reference_ld import find_ld_outliers, fit_reference_susie
from jaxgen.stats.susie import Regression, fit_regression

pytestmark = pytest.mark.usefixtures("x64")
find_sets = jax.jit(stats.find_credible_sets)


def simulate_locus(seed, effects=(0.6, -0.5)):
    rng = np.random.default_rng(seed)
    dosages = draw_dosages(300, 128, rng, linkage=0.95).astype(float)
    return dosages, np.array(effects) @ dosages[[30, 90]] + rng.normal(size=300)


def list_sets(sets):
    return {frozenset(np.flatnonzero(row)) for row in np.asarray(sets.members) if row.any()}


@pytest.mark.parametrize(("trait", "residual_variance"), [("trait1", 6.4148), ("trait2", 1.7369)])
def test_susie_equals_susier(shared, trait, residual_variance):
    dosages = pd.read_table(shared / "data/finemapping/n3-genotypes.tsv.gz", index_col=0).to_numpy().T
    values = pd.read_table(shared / "data/finemapping/n3-traits.tsv")[trait].to_numpy()
    expected = pd.read_table(shared / "reference/finemapping/susie-n3.tsv").query("trait == @trait")
    fit = stats.fit_susie(dosages, values, tolerance=1e-6)
    np.testing.assert_allclose(fit.pip, expected.pip, atol=0.01)
    np.testing.assert_allclose(fit.residual_variance, residual_variance, rtol=1e-4)
    expected_sets = {frozenset(rows) for rows in expected.groupby("credible_set").indices.values()}
    assert list_sets(find_sets(fit, dosages=dosages)) == expected_sets


def test_the_bayes_factors_of_a_vector_effect_are_ratios_of_normal_densities():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(6, 3, 5))
    information = factors @ factors.mT
    information /= np.trace(information, axis1=1, axis2=2)[:, None, None]
    scores = 3 * rng.normal(size=(6, 3))
    regression = Regression(scores.T, information.transpose(1, 2, 0), lambda effects: 0 * effects)
    fit = jax.jit(lambda: fit_regression(regression, 1, max_sweeps=1))()

    def compute_expected(variance):
        log_density = distributions.multivariate_normal.logpdf
        pairs = zip(scores, information, strict=True)
        return [log_density(u, cov=x + variance * x @ x) - log_density(u, cov=x) for u, x in pairs]

    variance = float(fit.prior_variances[0])
    np.testing.assert_allclose(fit.log_bayes_factors[0], compute_expected(variance), rtol=1e-8)
    evidence = [special.logsumexp(compute_expected(factor * variance)) for factor in (0.99, 1, 1.01)]
    assert np.argmax(evidence) == 1


def test_summary_statistics_with_in_sample_ld_give_the_individual_fit():
    dosages, trait = simulate_locus(0)
    z = np.array([(x := distributions.linregress(dosage, trait)).slope / x.stderr for dosage in dosages])
    ld = np.corrcoef(dosages)
    expected = stats.fit_susie(dosages, trait)
    fit = stats.fit_susie_summary(z, ld, len(trait))
    np.testing.assert_allclose(fit.pip, expected.pip, atol=1e-6)
    assert list_sets(find_sets(fit, ld=ld)) == list_sets(find_sets(expected, dosages=dosages))


def test_vmap_padding_and_units_change_nothing():
    dosages, trait = simulate_locus(1)
    expected = stats.fit_susie(dosages, trait).pip
    padded = np.pad(dosages, [(0, 5), (0, 0)], constant_values=0.1)
    traits = np.stack([trait, 1e30 * trait, 0 * trait])
    fits = jax.vmap(stats.fit_susie, (None, 0))(padded.astype(np.float32), traits)
    assert fits.status.tolist() == [stats.Status.OK, stats.Status.OK, stats.Status.NO_INFORMATION]
    for index in 0, 1:
        pip = jax.tree.map(lambda x, index=index: x[index], fits).pip
        np.testing.assert_allclose(pip, np.pad(expected, (0, 5)), atol=1e-4)


def test_sets_hold_causal_variants_and_null_traits_get_none():
    covered = []
    null_sets = 0
    for seed in range(60):
        dosages, trait = simulate_locus(seed)
        sets = list_sets(find_sets(stats.fit_susie(dosages, trait), dosages=dosages))
        covered += [bool(members & {30, 90}) for members in sets]
        null_fit = stats.fit_susie(*simulate_locus(seed, (0, 0)))
        null_sets += find_sets(null_fit, dosages=dosages).is_found.any()
    assert len(covered) > 60 and np.mean(covered) >= 0.92
    assert null_sets <= 3


def test_a_set_takes_the_first_95_percent_of_variants_in_perfect_ld():
    dosages, trait = simulate_locus(2, (2, 0))
    dosages[:30] = 2 - dosages[30]
    assert list_sets(find_sets(stats.fit_susie(dosages, trait), dosages=dosages)) == {frozenset(range(30))}


def test_coloc_equals_a_sum_over_all_configurations():
    first, second = 4 * np.random.default_rng(0).normal(size=(2, 7))
    pairs = np.exp(first[:, None] + second)
    only_first, only_second = 1e-2 * np.exp(first).sum(), 2e-2 * np.exp(second).sum()
    odds = np.array([1, only_first, only_second, 2e-4 * (pairs.sum() - pairs.trace()), 1e-3 * pairs.trace()])
    posteriors = stats.compute_coloc_posteriors(
        np.r_[first, 50], np.r_[second, np.nan], prior_first=1e-2, prior_second=2e-2, prior_shared=1e-3
    )
    np.testing.assert_allclose(posteriors, odds / odds.sum())


def test_coloc_equals_the_r_package(shared):
    gwas, eqtl = (pd.read_table(shared / f"data/finemapping/mark3-{x}.tsv.gz") for x in ("gwas", "eqtl"))
    both = gwas.merge(eqtl, left_on="BP", right_on="variant_pos")
    both = both[[{a, b} == {c, d} for a, b, c, d in both[["ALLELE1", "ALLELE0", "ref", "alt"]].to_numpy()]]
    both = both.drop_duplicates("variant_id")
    expected = pd.read_table(shared / "reference/finemapping/coloc-mark3.tsv").iloc[0].to_numpy()
    assert len(both) == expected[0]
    posteriors = stats.compute_coloc_posteriors(
        stats.compute_log_bayes_factors(both.BETA.to_numpy(), both.SE.to_numpy(), 0.15),
        stats.compute_log_bayes_factors(both.slope.to_numpy(), both.slope_se.to_numpy(), 0.15),
    )
    np.testing.assert_allclose(posteriors, expected[1:], rtol=1e-6)


def test_a_swapped_allele_contradicts_the_reference_and_a_causal_variant_does_not():
    rng = np.random.default_rng(0)
    dosages = draw_dosages(20_500, 128, rng, linkage=0.99).astype(float)
    dosages[41] = np.where(rng.random(20_500) < 0.01, 1, dosages[40])
    dosages[42] = dosages[40]
    dosages[100] = rng.permutation(dosages[100])
    study, reference = standardise_rows(dosages[:, 500:]), standardise_rows(dosages[:, :500])
    z = np.array(study @ (20 * study[40] + 15 * study[100] + rng.normal(size=20_000)))
    assert not find_ld_outliers(z, reference).any()
    sets = find_sets(jax.jit(fit_reference_susie, static_argnums=2)(z, reference, 10), dosages=reference)
    assert sets.is_found.sum() == 2 and sets.members[0, 40] and sets.members[1, 100]
    z[41] *= -1
    assert np.flatnonzero(find_ld_outliers(z, reference)).tolist() == [41]
