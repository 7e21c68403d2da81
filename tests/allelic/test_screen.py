import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from jaxgen import InputError, allelic
from jaxgen.allelic import padding, screen
from jaxgen.matrix import column_chunks
from jaxgen.prep import principal_components
from jaxgen.stats import Design, normalise_kernel


def assert_same_table(actual, expected, tolerance=1e-6):
    pd.testing.assert_frame_equal(
        actual.reset_index(drop=True), expected.reset_index(drop=True), rtol=tolerance, atol=tolerance
    )


def test_the_screen_equals_the_model_of_one_feature(adata):
    table = screen(adata, "X_state", donor="donor", covariates="age", base_rate=0.45)
    design = Design(
        (adata.obs[["age"]] - adata.obs.age.mean()).to_numpy(), adata.obs.donor.cat.codes.to_numpy(), 3
    )
    state = normalise_kernel(adata.obsm["X_state"])

    def compute_log_p_values(allele1, total):
        het = allelic.heterogeneity(allele1, total, state, design)
        joint = allelic.joint(allele1, total, state, 0.45, design)
        return het.log_p, allelic.homogeneity(allele1, total, 0.45, design), joint.log_p

    with jax.enable_x64(True):
        log_p_values = jax.jit(jax.vmap(compute_log_p_values))(adata.layers["allele1"].T, adata.X.T)
    expected = np.transpose(log_p_values) / -np.log(10)
    np.testing.assert_allclose(table.filter(like="mlog10p"), expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, sparse.csc_array])
def test_the_screen_leaves_its_input_unchanged(adata, convert):
    adata.X = convert(adata.X)
    adata.layers["allele1"] = convert(adata.layers["allele1"])
    expected = pickle.dumps(adata.copy())
    screen(adata, "X_state", donor="donor", covariates="age", base_rate=0.45)
    assert pickle.dumps(adata.copy()) == expected


def test_q_values_are_benjamini_hochberg(adata):
    table = screen(adata, "X_state")
    np.testing.assert_allclose(table.q_het, stats.false_discovery_control(table.p_het))


def test_the_screen_counts_each_features_reads(adata):
    assert screen(adata, "X_state").n_reads.tolist() == adata.X.sum(0).tolist()


def test_binomial_hom_is_the_score_test_of_a_proportion(adata):
    table = screen(adata, tests="hom", likelihood="binomial", base_rate=0.5, donor="none")
    allele1 = adata.layers["allele1"].sum(0)
    total = adata.X.sum(0)
    np.testing.assert_allclose(table.p_hom, stats.chi2.sf((allele1 - total / 2) ** 2 / (total / 4), 1))


def test_the_table_has_only_the_columns_of_the_chosen_tests(adata):
    table = screen(adata, tests="hom", likelihood="binomial", base_rate=0.5, donor="none")
    assert " ".join(table) == "feature n_cells n_reads rate dispersion p_hom mlog10p_hom q_hom rho status"


@pytest.mark.parametrize("donor", ["none", "donor"])
@pytest.mark.slow
def test_histograms_in_small_tasks_change_nothing(adata, monkeypatch, donor):
    expected = screen(adata, "X_state", donor=donor)
    monkeypatch.setattr(padding, "_SHAPE_COST", 100)
    monkeypatch.setattr(padding, "_MIN_HISTOGRAM_ENTRIES", 50)
    monkeypatch.setattr(column_chunks, "TASK_ENTRIES", 300)
    assert_same_table(screen(adata, "X_state", donor=donor), expected)


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.csc_array, np.float32, np.uint8])
def test_storage_changes_nothing(adata, convert):
    expected = screen(adata, "X_state")
    adata.layers["other"] = convert(adata.X - adata.layers["allele1"])
    adata.X = convert(adata.X)
    adata.layers["allele1"] = convert(adata.layers["allele1"])
    assert_same_table(screen(adata, "X_state"), expected)
    adata.X = None
    assert_same_table(screen(adata, "X_state", allele2="other"), expected)


@pytest.fixture
def degenerate(adata):
    """The study, with four features for which Het is undefined."""
    total = adata.X
    allele1 = adata.layers["allele1"]
    total[:, 0] = 0
    total[5:, 1] = 0
    total[(adata.obs.cluster != "cluster0").to_numpy(), 3] = 0
    allele1[:] = np.minimum(allele1, total)
    allele1[:, 2] = total[:, 2]
    return adata


def test_degenerate_features_get_a_status(degenerate):
    table = screen(degenerate, "cluster", base_rate=0.5)
    assert table.status[:4].tolist() == ["no_reads", "too_few_cells", "one_allele", "constant_state"]
    assert table.p_het[:4].isna().all()


def test_a_feature_without_het_may_have_the_other_tests(degenerate):
    table = screen(degenerate, "cluster", base_rate=0.5)
    assert (
        table.p_hom[:4].notna().tolist() == table.p_joint[:4].notna().tolist() == [False, False, True, True]
    )
    assert table.p_hom[2] < 1e-10


def test_degenerate_features_do_not_affect_the_others(degenerate):
    table = screen(degenerate, "cluster", base_rate=0.5)
    expected = screen(degenerate[:, 4:], "cluster", base_rate=0.5)
    assert_same_table(table[4:].filter(regex="p_|q_het"), expected.filter(regex="p_|q_het"))


def test_a_single_feature_has_the_same_p_values(adata):
    expected = screen(adata, "X_state", base_rate=0.5)
    single = screen(adata[:, :1], "X_state", base_rate=0.5)
    assert_same_table(single.filter(like="p_"), expected.filter(like="p_")[:1])


@pytest.mark.filterwarnings("ignore:Suffix used")
def test_duplicate_names_keep_their_rows(adata):
    expected = screen(adata, "X_state", base_rate=0.5)
    adata.var_names = ["a", "a", "a-1", *adata.var_names[3:]]
    table = screen(adata, "X_state", base_rate=0.5)
    assert table.feature.is_unique
    assert_same_table(table.drop(columns="feature"), expected.drop(columns="feature"))


def test_cells_with_missing_values_are_excluded_with_a_message(adata, capsys):
    expected = screen(adata[6:], "X_state", covariates="age", donor="donor")
    adata.obsm["X_state"][:3, 1] = np.nan
    adata.obs.loc[adata.obs_names[3:5], "age"] = np.nan
    adata.obs.loc[adata.obs_names[5], "donor"] = np.nan
    assert_same_table(screen(adata, "X_state", covariates="age", donor="donor"), expected)
    assert (
        "1 with a missing donor, 2 with a missing covariate, 3 with a missing state"
        in capsys.readouterr().err
    )


def test_redundant_covariates_give_the_reduced_design(adata):
    expected = screen(adata[1:], "X_state", covariates="age", donor="donor")
    adata.obs = adata.obs.assign(one=1.0, days=365 * adata.obs.age + 7, old=adata.obs.donor == "donor0")
    adata.obs["lab"] = ["rare"] + ["usual"] * 119
    assert_same_table(screen(adata, "X_state", covariates="one,age,days,old,lab", donor="donor"), expected)


def test_tables_are_matched_by_cell_or_donor_in_any_order(adata):
    by_donor = pd.DataFrame({"dose": [3.0, 1, 4, 9]}, ["donor2", "donor0", "donor1", "absent"])
    state = pd.DataFrame(adata.obsm["X_state"], adata.obs_names).sample(frac=1, random_state=0)
    expected = screen(adata, "X_state", donor="donor")
    assert_same_table(screen(adata[::-1], state, donor="donor", covariates=by_donor), expected)


def test_donors_without_covariates_are_excluded(adata):
    by_donor = pd.DataFrame({"dose": [3.0, 1]}, ["donor2", "donor0"])
    table = screen(adata, "X_state", donor="donor", covariates=by_donor)
    assert_same_table(table, screen(adata, "X_state", donor="donor", subset={"donor": ["donor0", "donor2"]}))
    assert "from 2 donors" in table.attrs["run"]["notes"][0]


def test_a_categorical_state_is_one_hot(adata):
    assert_same_table(screen(adata, "cluster"), screen(adata, pd.get_dummies(adata.obs.cluster, dtype=float)))


def test_an_affine_transformation_of_the_state_changes_nothing(adata):
    assert_same_table(screen(adata, 1e6 * adata.obsm["X_state"] + 5), screen(adata, "X_state"))


def test_degree_adds_standardised_powers(adata):
    powers = stats.zscore(stats.zscore(adata.obs[["age"]].to_numpy()) ** [1, 2, 3])
    assert_same_table(screen(adata, "age", degree=3), screen(adata, powers))


def test_obs_columns_are_standardised_whereas_a_matrix_keeps_its_scale(adata):
    adata.obs[["x", "y", "z"]] = adata.obsm["X_state"] * [1, 10, 100]
    assert_same_table(screen(adata, "x,y,z"), screen(adata, stats.zscore(adata.obsm["X_state"])))
    assert not np.allclose(screen(adata, "x,y,z").p_het, screen(adata, adata.obs[["x", "y", "z"]]).p_het)


def test_the_default_state_is_pca_of_the_normalised_totals(adata):
    sizes = adata.X.sum(1, keepdims=True)
    logs = np.log1p(adata.X * np.median(sizes) / sizes)
    left, singular, _ = np.linalg.svd(logs - logs.mean(0), full_matrices=False)
    scores = (left * singular)[:, :10]
    np.testing.assert_allclose(np.abs(principal_components(adata.X)), np.abs(scores), atol=1e-6)
    assert_same_table(screen(adata), screen(adata, scores))


def test_the_automatic_base_rate_follows_reference_bias():
    adata = allelic.simulate(cells=400, features=400, coverage=0.5, base_rate=0.6)
    assert screen(adata, tests="hom").attrs["run"]["base_rate"] == pytest.approx(0.6, abs=0.01)
    assert screen(adata[:, :199], tests="hom").attrs["run"]["base_rate"] == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize(
    ("layer", "value", "message"),
    [
        ("allele1", 99, "99 reads for feature 'feature2' in cell 'cell7'.*`allele2`"),
        ("allele1", -1, "-1 for feature 'feature2' in cell 'cell7'.*`allele1`"),
        ("total", 50.5, "50.5 for feature 'feature2' in cell 'cell7'.*`layer`"),
        ("total", np.nan, "nan for feature 'feature2' in cell 'cell7'"),
    ],
)
def test_the_first_invalid_count_is_named(adata, layer, value, message):
    adata.layers["total"] = adata.X
    adata.layers[layer] = adata.layers[layer].astype(float)
    adata.layers[layer][[7, 3], [2, 5]] = value
    with pytest.raises(InputError, match=message):
        screen(adata, layer="total")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": "X_umap"}, "'X_umap' is not.*'X_state'.*'cluster'"),
        ({"donor": "sample"}, "'sample' is not an obs column.*'donor'"),
        ({"allele1": "alt"}, "no layer 'alt'.*'allele1'"),
        ({"subset": {"cluster": "B"}}, "no cell has 'B'.*'cluster0'"),
        ({"state": pd.DataFrame({"x": [1, 2]}, ["AAAC", "AAAG"])}, "'AAAC'.*'cell0'"),
        ({"state": pd.DataFrame({"cell0": [1, 2]}, ["PC1", "PC2"])}, "transposed"),
        ({"state": np.ones((120, 2))}, "same in every cell"),
        ({"state": np.ones((120, 201))}, "limit is 200"),
        ({"state": np.ones((5, 2))}, "a row for each of 120 cells"),
        ({"covariates": pd.Series(*[[f"cell{i}" for i in range(120)]] * 2)}, "Is it an id"),
        ({"tests": "het,both"}, "not 'both'"),
        ({"base_rate": 50}, "between 0 and 1"),
        ({"likelihood": "poisson"}, "not 'poisson'"),
        ({"unphased": True, "donor": "none"}, "needs `donor`"),
        ({"unphased": True, "base_rate": 0.4}, "must be 0.5, not 0.4"),
        ({"check": True, "tests": "hom"}, "`check` repeats Het"),
        ({"min_cells": 0}, "at least 1"),
    ],
)
def test_invalid_options_name_their_cause(adata, options, message):
    with pytest.raises(InputError, match=message):
        screen(adata, **options)


def test_a_cell_id_as_a_category_is_refused():
    adata = allelic.simulate(cells=50_000, features=2)
    adata.obs["barcode"] = adata.obs_names
    with pytest.raises(InputError, match="50,000 from 'barcode'"):
        screen(adata, "barcode")
