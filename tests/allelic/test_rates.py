"""Each cell's rate, and the groups' rates."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxgen
from benchmarks.allelic_rates import compute_interval_coverage, compute_rmse, simulate_sine_rates
from jaxgen import InputError
from jaxgen.allelic import groups, rates, screen, simulate


@pytest.fixture(scope="module", params=[0.1, 2, 5])
def linear_fit(request):
    """A simulation, its estimated rates, and its true dispersion."""
    adata = simulate(
        cells=1000, features=500, coverage=0.5, depth=5, dispersion=request.param, affected=1, keep_rates=True
    )
    return adata, rates(adata, "X_state"), request.param


def test_90_percent_intervals_cover_the_true_rates(linear_fit):
    adata, result, _ = linear_fit
    assert 0.85 < compute_interval_coverage(result, adata) < 0.95


def test_the_beta_binomial_is_more_accurate_than_the_gaussian_approximation(linear_fit):
    adata, result, _ = linear_fit
    assert compute_rmse(result, adata) < compute_rmse(rates(adata, "X_state", likelihood="gaussian"), adata)


def test_the_variance_parameters_are_recovered(linear_fit):
    _, result, dispersion = linear_fit
    assert result.var.dispersion.median() == pytest.approx(dispersion, rel=0.1)
    assert result.var.state_variance.mean() == pytest.approx(0.1, rel=0.25)


def test_qdiff10_is_the_interdecile_range(linear_fit):
    _, result, _ = linear_fit
    low, high = np.quantile(result.X, [0.1, 0.9], axis=0)
    np.testing.assert_allclose(result.var.qdiff10, high - low, 1e-5)


@pytest.mark.slow
def test_rbf_fits_non_linear_rates():
    adata = simulate_sine_rates(cells=800, features=30, dims=2)
    linear, rbf = (rates(adata, "X_state", kernel=kernel) for kernel in ("linear", "rbf"))
    assert compute_rmse(rbf, adata) < 0.7 * compute_rmse(linear, adata)
    assert 0.85 < compute_interval_coverage(rbf, adata) < 0.97


@pytest.fixture(scope="module")
def cohort_fit():
    """A cohort and its estimated rates. In the first feature, donor0 shows one allele and donor1 has no reads."""
    adata = simulate(
        cells=600, features=200, coverage=0.5, donors=6, donor_variance=1, affected=1, keep_rates=True
    )
    total = adata.X.toarray()
    allele1 = adata.layers["allele1"].toarray()
    donors = adata.obs.donor.to_numpy()
    allele1[donors == "donor0", 0] = total[donors == "donor0", 0]
    allele1[donors == "donor1", 0] = 0
    total[donors == "donor1", 0] = 0
    adata.X = total
    adata.layers["allele1"] = allele1
    return adata, rates(adata, "X_state", donor="donor")


def test_rates_include_the_donor_effects(cohort_fit):
    adata, result = cohort_fit
    assert (result.var.status == "ok").all()
    assert 0.85 < compute_interval_coverage(result, adata) < 0.95
    assert result.var.covariate_variance.mean() == pytest.approx(5 / 6, rel=0.25)


def test_adjusted_rates_exclude_the_donor_effects(cohort_fit):
    _, result = cohort_fit
    assert result.layers["adjusted"].std(0).mean() < 0.4 * result.X.std(0).mean()


def test_a_donor_with_one_allele_has_an_extreme_rate(cohort_fit):
    _, result = cohort_fit
    assert result.X[result.obs.donor == "donor0", 0].mean() > 0.95


def test_a_donor_without_reads_has_a_large_sd(cohort_fit):
    _, result = cohort_fit
    assert result.layers["sd"][result.obs.donor == "donor1", 0].min() > 0.2


@pytest.mark.slow
def test_a_feature_without_reads_has_no_rates(adata):
    adata.X[:, 1] = 0
    adata.layers["allele1"][:, 1] = 0
    result = rates(adata, "X_state")
    assert result.var.status[:2].tolist() == ["ok", "no_reads"]
    assert np.isnan(result.X[:, 1]).all()


@pytest.mark.slow
def test_correlations_use_the_cells_that_have_each_score(adata):
    adata.obs["incomplete"] = adata.obs.age.drop("cell3") * 2
    result = rates(adata, "X_state", scores="age,incomplete")
    expected = [result.to_df("adjusted").corrwith(adata.obs[name]) for name in ("age", "incomplete")]
    np.testing.assert_allclose(result.varm["correlations"].T, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "features", ["feature5, absent,feature2", ["feature5", "absent", "feature2"], "names.csv"]
)
def test_features_come_from_a_list_or_a_file(adata, cli, write_file, features):
    write_file("names.csv", '\ufeffGene\r\n"feature5"\r\n\r\nabsent,\r\nfeature2\r\n')
    result = rates(adata, "X_state", features=features)
    assert result.var.status.tolist() == ["ok", "unknown_feature", "ok"]
    np.testing.assert_allclose(result.X[:, ::2], rates(adata, "X_state").X[:, [5, 2]], 1e-5)


def test_a_list_without_any_feature_of_the_counts_is_refused(adata):
    with pytest.raises(InputError, match=r"'FEATURE5'.*'feature0'"):
        rates(adata, "X_state", features="FEATURE5")


@pytest.mark.slow
@pytest.mark.parametrize("fdr", [0.9, 1e-30])
def test_features_come_from_the_hits_of_a_screen(adata, cli, fdr):
    table = screen(adata, "X_state", tests="het", out="screen")
    hits = table.feature[table.q_het < fdr].tolist()
    jaxgen.io.write_counts(adata, "counts.h5ad")
    inputs = f"counts.h5ad --features screen --fdr {fdr}"
    cli(f"allelic rates {inputs} --state X_state --scores age --plot age,cluster --out rates")
    cli(f"allelic groups {inputs} --by cluster --out groups")
    assert anndata.read_h5ad("rates/rates.h5ad").var_names.tolist() == hits
    assert len(pd.read_csv("groups/groups.tsv", sep="\t")) == 5 * len(hits)


@pytest.fixture
def binomial_group(adata):
    """One row of a binomial `groups`, and its 2 x 2 table: the group and the rest, by allele."""
    table = groups(adata, "cluster", donor="none", likelihood="binomial").set_index(["feature", "group"])
    is_member = adata.obs.cluster == "cluster2"
    allele1 = adata.layers["allele1"][:, 3]
    allele2 = adata.X[:, 3] - allele1
    counts = [[allele1[cells].sum(), allele2[cells].sum()] for cells in (is_member, ~is_member)]
    return table.loc["feature3", "cluster2"], counts


def test_groups_match_the_chi_squared_test(binomial_group):
    row, counts = binomial_group
    expected = stats.chi2_contingency(counts, correction=False).statistic * (1 - 1 / np.sum(counts))
    assert row.z**2 == pytest.approx(expected, 1e-4)
    assert np.sign(row.z) == np.sign(row.rate - row.rate_rest)


def test_groups_match_wilsons_interval(binomial_group):
    row, counts = binomial_group
    expected = [stats.binomtest(a, a + b).proportion_ci(method="wilson") for a, b in counts]
    np.testing.assert_allclose([[row.rate_low, row.rate_high], [row.rest_low, row.rest_high]], expected)


@pytest.fixture(scope="module")
def null_groups():
    adata = simulate(cells=600, features=4000, coverage=0.5, depth=5, affected=0, donors=4)
    return groups(adata, "cluster", donor="donor")


@pytest.mark.slow
def test_groups_are_calibrated_with_donors(null_groups):
    assert 0.7 < (null_groups.p < 0.01).mean() / 0.01 < 1.3


@pytest.mark.slow
def test_the_groups_intervals_cover_the_true_rate(null_groups):
    assert 0.935 < ((null_groups.rate_low < 0.5) & (null_groups.rate_high > 0.5)).mean() < 0.965


@pytest.mark.slow
def test_groups_that_are_the_donors_are_not_tested(adata):
    assert {*groups(adata, "donor", donor="donor").status} == {"constant_state"}


@pytest.mark.slow
def test_imprinted_organoid_genes_have_opposite_rates(cli, shared):
    path = shared / "data/organoid-ase/organoid.h5ad"
    options = "--features Meg3,Snrpn --covariates clone"
    cli(f"allelic rates {options} --state pseudotime --kernel matern --out rates", path)
    cli(f"allelic groups {options} --by cell_type --out groups", path)
    result = anndata.read_h5ad("rates/rates.h5ad")
    assert result.shape == (3424, 2)
    for rate in result.var.rate, pd.read_csv("groups/groups.tsv", sep="\t").groupby("feature").rate.median():
        assert rate["Meg3"] > 0.9 > 0.4 > rate["Snrpn"]
