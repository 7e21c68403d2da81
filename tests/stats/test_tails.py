"""Tails of χ² mixtures, against closed forms and high-precision reference values."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxgen.stats import chi2_mixture_isf, chi2_mixture_logsf, liu_logsf

compute_log_tails = jax.jit(jax.vmap(chi2_mixture_logsf, (0, None)))


def assert_log_close(actual, expected):
    assert (np.abs(actual - expected) <= 1e-6 * np.maximum(1, np.abs(expected))).all()


def test_tail_matches_the_high_precision_reference(shared, x64):
    table = pd.read_csv(shared / "reference/chi2-mixture-tails.tsv", sep="\t", dtype={"weights": str})
    for weights, rows in table.groupby("weights"):
        assert_log_close(
            compute_log_tails(rows.q.to_numpy(), np.array(weights.split(","), float)), rows.log_p.to_numpy()
        )


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 3, 10, 200])
def test_equal_weights_give_a_chi_squared(x64, degrees_of_freedom):
    q = stats.chi2.isf(np.r_[1 - 1e-9, 0.999, 0.9, 0.5, 0.3, 0.01, 1e-8, 1e-100, 1e-300], degrees_of_freedom)
    assert_log_close(
        compute_log_tails(3 * q, np.full(degrees_of_freedom, 3.0)), stats.chi2.logsf(q, degrees_of_freedom)
    )


def test_paired_weights_give_a_sum_of_exponentials_even_where_p_underflows(x64):
    q = np.geomspace(0.01, 1e6, 30)
    expected = -q / 8 + np.log(4 / 3 - np.exp(-q / 2 + q / 8) / 3)
    assert_log_close(compute_log_tails(q, np.array([4.0, 4, 1, 1])), expected)


def test_shifts_give_a_noncentral_chi_squared(x64):
    q = np.array([0.5, 5, 20, 100])
    actual = jax.vmap(chi2_mixture_logsf, (0, None, None))(q, np.ones(3), np.array([4.0, 1, 0]))
    assert_log_close(actual, stats.ncx2.logsf(q, 3, 5))


@given(st.lists(st.floats(1e-4, 1), min_size=4, max_size=4), st.floats(-300, -0.01), st.integers(-8, 8))
def test_quantile_inverts_the_tail_of_rescaled_zero_padded_weights(weights, log_p, exponent):
    with jax.enable_x64(True):
        q = jax.jit(chi2_mixture_isf)(log_p, np.array(weights))
        assert_log_close(
            compute_log_tails(q[None] * 10.0**exponent, np.r_[0, weights, 0] * 10.0**exponent), log_p
        )


def test_gradients_match_finite_differences(x64):
    point = np.array([9.0, 2, 1, 0.3])
    compute_log_tail = jax.jit(lambda x: chi2_mixture_logsf(x[0], x[1:]))
    expected = [
        (compute_log_tail(point + step) - compute_log_tail(point - step)) / 2e-4 for step in 1e-4 * np.eye(4)
    ]
    np.testing.assert_allclose(jax.grad(compute_log_tail)(point), expected, rtol=1e-5)


def test_liu_approximation_is_exact_for_equal_weights(x64):
    assert liu_logsf(14.0, np.full(5, 2.0)) == pytest.approx(stats.chi2.logsf(7, 5))


def test_liu_approximation_underestimates_only_the_far_tail(x64):
    weights = np.array([1.0, 0.5, 0.5, 0.2, 0.2, 0.1])
    assert liu_logsf(6.0, weights) == pytest.approx(float(chi2_mixture_logsf(6.0, weights)), abs=0.05)
    assert liu_logsf(100.0, weights) < chi2_mixture_logsf(100.0, weights) - np.log(100)


def test_float32_raises_an_error_that_names_enable_x64():
    with pytest.raises(TypeError, match="enable_x64"):
        jax.jit(chi2_mixture_logsf)(1.0, jnp.ones(2))
