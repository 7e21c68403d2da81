"""The type I error and the power of the screen."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.allelic_calibration import swap_alleles
from jaxgen.allelic import screen, simulate
from jaxgen.io import read_counts

OPTIMISED = True

P_COLUMNS = ["p_het", "p_hom", "p_joint"]
# The tests are asymptotic, so the true type I error may be these multiples of the nominal level.
MAX_INFLATION = 1.05
MIN_INFLATION = 0.85
# The probability that the number of rejections lies beyond either end of its binomial interval.
TAIL_PROBABILITY = 0.01


def assert_not_inflated(table):
    for column in P_COLUMNS:
        for level in 0.05, 0.01, 1e-3:
            maximum = stats.binom.isf(TAIL_PROBABILITY, table[column].count(), MAX_INFLATION * level)
            assert (table[column] < level).sum() <= maximum, f"{column} is inflated at {level}"


def assert_calibrated(table):
    """Check the features with 100 covered cells. At 0.001 the tests are known to be conservative."""
    table = table[table.n_cells >= 100]
    assert table[P_COLUMNS].count().min() >= 30_000
    assert_not_inflated(table)
    for column in P_COLUMNS:
        for level in 0.05, 0.01:
            minimum = stats.binom.ppf(TAIL_PROBABILITY, table[column].count(), MIN_INFLATION * level)
            assert (table[column] < level).sum() >= minimum, f"{column} is conservative at {level}"


@pytest.mark.parametrize(
    ("inflation", "message"), [(1.25, "inflated"), (1.1, "inflated"), (0.8, "conservative")]
)
def test_the_calibration_check_rejects_a_wrong_type_1_error(inflation, message):
    p_values = np.linspace(0, 1, 300_000) / inflation
    with pytest.raises(AssertionError, match=message):
        assert_calibrated(pd.DataFrame({"n_cells": 100} | dict.fromkeys(P_COLUMNS, p_values)))


def test_simulated_nulls_are_calibrated():
    adata = simulate(cells=400, features=36_000, coverage=0.5, affected=0)
    assert_calibrated(screen(adata, "X_state", base_rate=0.5))


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize("covariates", [pytest.param(None, marks=pytest.mark.slow), "clone"])
@pytest.mark.slow
def test_real_counts_with_randomly_swapped_alleles_are_calibrated(shared, covariates):
    adata = read_counts(shared / "data/organoid-ase/organoid.h5ad")
    adata = adata[::10].copy()  # the benchmark uses all cells
    genes = np.flatnonzero((adata.X > 0).sum(0).A1 >= 100)
    null = swap_alleles(adata[:, np.resize(genes, 30_000)].copy(), seed=0)
    assert_calibrated(screen(null, "X_pca", covariates=covariates, base_rate=0.5))


@pytest.mark.parametrize(
    ("donors", "depth", "base_rate"),
    [
        (1, 1.5, 0.5),
        pytest.param(10, 5, 0.5, marks=pytest.mark.slow),
        pytest.param(1, 1.5, 0.9, marks=pytest.mark.slow),
        pytest.param(1, 100, 0.5, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_sparse_features_are_not_inflated(donors, depth, base_rate):
    adata = simulate(
        cells=300, features=40_000, coverage=0.1, affected=0, donors=donors, depth=depth, base_rate=base_rate
    )
    assert_not_inflated(screen(adata, "X_state", donor="donor", base_rate=base_rate))


@pytest.fixture(scope="module", params=[(0, "p_hom", "p_het"), (1, "p_het", "p_hom")], ids=["hom", "het"])
def imbalance(request):
    """A screen of one kind of imbalance, its true ρ, and the columns of the matching test and of the other."""
    adata = simulate(cells=400, features=4000, coverage=0.5, affected=1, variance=0.4, rho=request.param[0])
    return screen(adata, "X_state"), *request.param


def compute_power(p_values):
    return (p_values.dropna() < 0.01).mean()


@pytest.mark.slow
def test_only_the_matching_test_has_power(imbalance):
    table, _, matching, other = imbalance
    assert compute_power(table[matching]) > 0.5
    assert compute_power(table[other]) < 0.1


@pytest.mark.slow
def test_joint_has_nearly_the_power_of_the_matching_test(imbalance):
    table, _, matching, _ = imbalance
    assert compute_power(table.p_joint) > compute_power(table[matching]) - 0.1


@pytest.mark.slow
def test_joint_estimates_rho(imbalance):
    table, rho, *_ = imbalance
    assert table.rho[table.p_joint < 0.01].median() == pytest.approx(rho, abs=0.25)
