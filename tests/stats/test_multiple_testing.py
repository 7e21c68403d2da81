"""Corrections and combinations of p-values, against statsmodels and their definitions."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from jaxgen.stats import acat, benjamini_hochberg, benjamini_yekutieli, bonferroni, genomic_control

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("to_array", [np.asarray, jnp.asarray], ids=["numpy", "jax"])
@pytest.mark.parametrize(
    ("adjust_p", "method"),
    [(bonferroni, "bonferroni"), (benjamini_hochberg, "fdr_bh"), (benjamini_yekutieli, "fdr_by")],
)
def test_correction_matches_statsmodels_on_the_entries_without_nan(adjust_p, method, to_array):
    p = np.random.default_rng(0).random(60).round(1) ** 4
    adjusted = adjust_p(to_array(np.insert(p, [0, 30], np.nan)))
    np.testing.assert_allclose(adjusted, np.insert(multipletests(p, method=method)[1], [0, 30], np.nan))


def test_genomic_control_recovers_the_inflation_factor():
    statistics = stats.chi2.ppf(np.linspace(0, 1, 101), 1)
    assert genomic_control(np.r_[np.nan, stats.chi2.sf(1.7 * statistics, 1)]) == pytest.approx(1.7)


def test_acat_matches_its_definition_on_the_entries_without_nan():
    p = np.array([0.001, 0.3, 0.6, 0.7])
    assert np.exp(acat(np.log([*p, np.nan]))) == pytest.approx(stats.cauchy.sf(stats.cauchy.isf(p).mean()))


def test_acat_returns_a_single_p_value_unchanged():
    assert acat(np.log([0.97])) == pytest.approx(np.log(0.97))


def test_acat_returns_nan_if_all_entries_are_nan():
    assert np.isnan(acat(np.full(2, np.nan)))


@pytest.mark.parametrize("min_log_p", [-16.0, -2000.0])
def test_p_values_of_one_do_not_cancel_a_significant_test_in_acat(min_log_p):
    null_log_p = np.log(np.r_[np.random.default_rng(0).random(1995), np.ones(5)])
    assert min_log_p + np.log(1000) < acat(np.append(null_log_p, min_log_p)) < min_log_p + np.log(4000)
