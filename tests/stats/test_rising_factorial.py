import jax
import mpmath
import numpy as np
import pytest

from jaxgen.stats.rising_factorial import compute_log_rising, compute_log_rising_derivatives

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.parametrize("x", [0, 1e-9, 1e-4, 0.03, 1, 1e4])]

TERM_COUNTS = [0, 1, 2, 5, 40, 3000]


def test_values_match_exact_sums(x):
    expected = [float(mpmath.fsum(mpmath.log1p(j * mpmath.mpf(x)) for j in range(n))) for n in TERM_COUNTS]
    actual = jax.jit(compute_log_rising)(np.float64(x), np.float64(TERM_COUNTS))
    assert actual.tolist() == pytest.approx(expected, rel=1e-7, abs=1e-9)


def test_derivatives_match_exact_sums(x):
    terms = [np.arange(n) / (1 + np.arange(n) * x) for n in TERM_COUNTS]
    slopes, curvatures = jax.jit(compute_log_rising_derivatives)(np.float64(x), np.float64(TERM_COUNTS))
    assert slopes.tolist() == pytest.approx([values.sum() for values in terms], rel=1e-6)
    assert curvatures.tolist() == pytest.approx([(values**2).sum() for values in terms], rel=0.01)
