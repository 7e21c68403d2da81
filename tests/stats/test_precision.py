import jax
import numpy as np
import pytest

from jaxgen.stats.precision import compute_fast_exp, compute_fast_log

pytestmark = pytest.mark.usefixtures("x64")


def test_fast_exp_and_its_derivative_match_numpy():
    x = np.linspace(-700, 700, 10_001)
    values, derivatives = jax.jit(jax.vmap(jax.value_and_grad(compute_fast_exp)))(x)
    np.testing.assert_allclose(values, np.exp(x), rtol=1e-13)
    np.testing.assert_array_equal(derivatives, values)


def test_fast_exp_saturates_and_keeps_nan():
    values = compute_fast_exp(np.array([-np.inf, np.inf, np.nan]))
    np.testing.assert_allclose(values, [np.exp(-708), np.exp(709), np.nan], rtol=1e-13)


def test_fast_log_matches_numpy():
    x = np.geomspace(1e-37, 1e38, 10_001)
    np.testing.assert_allclose(jax.jit(compute_fast_log)(x), np.log(x), rtol=1e-15, atol=1e-15)
