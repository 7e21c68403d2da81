"""The defaults give the result of the explicit, correct call, or an error that names the fix."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from jaxgen import InputError
from jaxgen.allelic import groups, screen
from jaxgen.prep.base_rate import estimate_base_rate
from jaxgen.prep.numbered_labels import convert_numbered_labels

READS = 1500


def draw_coverage(rates, rng):
    return pd.DataFrame({"n_cells": 500, "n_reads": READS, "n_allele1": rng.binomial(READS, rates)})


def run_screen(adata, **options):
    return screen(adata, "X_state", tests="het,hom", **options)


@pytest.mark.parametrize("feature_count", [3, 10, 30, 199])
def test_the_error_of_the_base_rate_keeps_a_wald_test_calibrated(feature_count):
    rng = np.random.default_rng(0)
    z_scores = []
    for _ in range(100):
        coverage = draw_coverage(np.full(feature_count, 0.534), rng)
        estimate = estimate_base_rate(coverage)
        deviations = special.logit(coverage.n_allele1 / READS) - special.logit(estimate.rate)
        z_scores += [*deviations / np.sqrt(4 / READS + estimate.standard_error**2)]
    assert (np.abs(z_scores) > stats.norm.isf(0.025)).mean() < 0.065


def test_the_base_rate_is_continuous_in_the_number_of_features():
    coverage = pd.DataFrame({"n_cells": 50, "n_reads": READS, "n_allele1": [801] * 210})
    rates = [estimate_base_rate(coverage[:count]).rate for count in range(211)]
    assert (rates[0], rates[20]) == (0.5, pytest.approx(0.534))
    assert np.abs(np.diff(rates)).max() < 0.007


def test_the_base_rate_is_continuous_at_the_coverage_threshold():
    coverage = pd.DataFrame({"n_cells": 49, "n_reads": READS, "n_allele1": [801] * 210})
    assert estimate_base_rate(coverage).rate == pytest.approx(0.534)


@pytest.mark.parametrize(
    "rates", [[0.7] * 5, [1.0] * 5, [*np.linspace(0, 0.3, 20), *np.linspace(0.7, 1, 30)]]
)
def test_imbalanced_features_do_not_become_the_base_rate(rates):
    estimate = estimate_base_rate(draw_coverage(rates, np.random.default_rng(0)))
    assert estimate.rate < 0.53
    assert estimate.standard_error <= 0.1


def test_hom_accounts_for_the_error_of_the_base_rate(adata):
    table = screen(adata[:, :1], tests="hom", likelihood="binomial", donor="none")
    manifest = table.attrs["run"]
    total = adata.X[:, 0].sum()
    variance = total * manifest["base_rate"] * (1 - manifest["base_rate"])
    deviation = adata.layers["allele1"][:, 0].sum() - total * manifest["base_rate"]
    statistic = deviation**2 / (variance + (manifest["base_rate_se"] * variance) ** 2)
    assert manifest["base_rate_se"] > 0.05
    assert table.p_hom[0] == pytest.approx(stats.chi2.sf(statistic, 1), rel=1e-3)


@pytest.mark.parametrize("names", [("allele1", "allele2"), ("ALT_counts", "REF_counts")])
def test_counterpart_layers_give_the_total(adata, names):
    expected = run_screen(adata)
    allele1 = adata.layers["allele1"]
    adata.layers = dict(zip(names, (allele1, adata.X - allele1), strict=True))
    adata.X = 3 * adata.X + 1
    pd.testing.assert_frame_equal(run_screen(adata, allele1=names[0]), expected)


@pytest.mark.parametrize("other_is_total", [False, True])
def test_x_with_more_reads_than_two_layers_is_refused(adata, other_is_total):
    allele1 = adata.layers["allele1"]
    adata.layers = {"B6": allele1, "other": adata.X if other_is_total else adata.X - allele1}
    adata.X = 3 * adata.X + 1
    with pytest.raises(InputError, match=r'`allele2="other"`.*`layer="other"`'):
        run_screen(adata, allele1="B6")


def test_x_that_is_the_sum_of_two_layers_is_the_total(adata):
    expected = run_screen(adata)
    allele1 = adata.layers["allele1"]
    adata.layers = {"B6": allele1, "other": adata.X - allele1}
    pd.testing.assert_frame_equal(run_screen(adata, allele1="B6"), expected)


def test_the_donor_column_is_found_by_name(adata):
    expected = run_screen(adata, donor="donor")
    adata.obs["Individual_ID"] = adata.obs.pop("donor").cat.codes
    pd.testing.assert_frame_equal(run_screen(adata), expected)
    assert not np.allclose(run_screen(adata, donor="none").p_het, expected.p_het)


def test_groups_that_are_constant_within_donors_are_refused(adata):
    adata.obs["disease"] = adata.obs.donor != "donor0"
    with pytest.raises(InputError, match="constant within each donor"):
        groups(adata, "disease")


def test_a_sample_column_without_donors_is_refused(adata):
    adata.obs["sample"] = adata.obs.pop("donor")
    with pytest.raises(InputError, match='`donor="sample"`, or `donor="none"`'):
        run_screen(adata)


def test_numbered_batches_are_categories(adata):
    expected = run_screen(adata, donor="donor")
    adata.obs["prep"] = adata.obs.pop("donor").cat.codes + 101
    pd.testing.assert_frame_equal(run_screen(adata, covariates="prep"), expected)


def test_integer_quantities_stay_numbers():
    rng = np.random.default_rng(0)
    codes = np.arange(2000) % 8
    categories = {"x": codes, "with_gaps": np.where(codes, codes, np.nan), "batch": np.arange(2000) % 300}
    numbers = {"donor_age": 20 + 7 * codes, "nCount_RNA": codes, "y": rng.poisson(900, 2000), "z": codes / 3}
    table = convert_numbered_labels(pd.DataFrame(categories | numbers))
    assert [*table.select_dtypes("category")] == [*categories]


@pytest.fixture
def pool(adata):
    """Counts at variants, and the genotypes, donors by variants. The first variant has no heterozygote."""
    rng = np.random.default_rng(0)
    genotypes = rng.integers(3, size=(3, 12))
    genotypes[:, 0] = [0, 2, 2]
    dosages = genotypes[adata.obs.donor.cat.codes]
    adata.layers["allele1"] = rng.binomial(adata.X, np.clip(dosages / 2, 0.03, 0.97))
    adata.var_names = [f"chr1:{position}:A:G" for position in range(1, 13)]
    return adata, genotypes


def test_heterozygous_donors_are_called_from_pooled_counts(pool):
    adata, genotypes = pool
    dosages = genotypes[adata.obs.donor.cat.codes]
    heterozygous = adata.copy()
    heterozygous.X *= dosages == 1
    heterozygous.layers["allele1"] *= dosages == 1
    table = run_screen(adata)
    expected = run_screen(heterozygous, hybrid=True)
    pd.testing.assert_frame_equal(table, expected.replace("no_reads", "no_heterozygote"))
    assert table.status[0] == "no_heterozygote"


def test_variants_without_donor_labels_are_refused(pool):
    adata, _ = pool
    del adata.obs["donor"]
    with pytest.raises(InputError, match=r"`donor`.*`one_individual=True`"):
        run_screen(adata)


def test_one_individual_needs_no_donor_labels(pool):
    adata, genotypes = pool
    adata.X[adata.obs.pop("donor") != "donor0"] = 0
    adata.layers["allele1"] *= adata.X > 0
    called = run_screen(adata, one_individual=True).status == "ok"
    np.testing.assert_array_equal(called, genotypes[0] == 1)
