"""The χ² and Student tails, against SciPy and mpmath."""

import jax
import mpmath
import numpy as np
import pytest
from scipy import stats

from jaxgen.stats import chi2_1_logsf, chi2_logsf, student_logsf

pytestmark = pytest.mark.usefixtures("x64")


def test_chi2_tail_with_one_degree_of_freedom_matches_scipy():
    statistics = np.array([0, 0.1, 4, 900])
    np.testing.assert_allclose(chi2_1_logsf(statistics), stats.chi2.logsf(statistics, 1), rtol=1e-9)


def test_chi2_tail_matches_mpmath():
    degrees_of_freedom, multiples = np.meshgrid(
        [0.1, 1, 2.5, 10, 59, 61, 300, 1e4], [0.01, 0.69, 0.71, 0.99, 1, 1.1, 1.29, 1.31, 4, 900]
    )
    statistics = degrees_of_freedom * multiples
    compute_exact_logsf = np.vectorize(
        lambda x, k: float(mpmath.log(mpmath.gammainc(k / 2, x / 2, regularized=True)))
    )
    expected = compute_exact_logsf(statistics, degrees_of_freedom)
    np.testing.assert_allclose(jax.jit(chi2_logsf)(statistics, degrees_of_freedom), expected, 1e-6, 1e-6)


def test_student_tail_matches_scipy():
    degrees_of_freedom, t = np.meshgrid([1, 2, 5, 38, 1000, 20_000.0], [0, 0.01, 1, 1.7, 1.75, 3, 10, 30])
    expected = np.log(2 * stats.t.sf(t, degrees_of_freedom))
    np.testing.assert_allclose(jax.jit(student_logsf)(t**2, degrees_of_freedom), expected, 1e-6, 1e-6)


def test_student_tail_matches_mpmath_where_p_underflows():
    expected = mpmath.log(mpmath.betainc(500, 0.5, 0, 1000 / (1000 + 1e4), regularized=True))
    assert jax.jit(student_logsf)(1e4, 1000.0) == pytest.approx(float(expected), rel=1e-6)
