"""The scaled log rising factorial R(x, n) = Σ_{j<n} log(1 + jx), through which dispersion enters count likelihoods.

R is a difference of log-gamma functions at 1/x, which suffers catastrophic cancellation as x → 0. These forms are
valid at x = 0, and their cost does not depend on n.
"""

import math
from functools import reduce

import jax.numpy as jnp
from jax import Array

from jaxgen.stats.precision import compute_fast_log

# Below this argument a short power series is more accurate than the closed form.
_SERIES_THRESHOLD = 1e-3
# The number of terms of the derivatives that are summed directly. Euler-Maclaurin gives the remainder to about 1e-7.
_DIRECT_TERM_COUNT = 4
_STIRLING_COEFFICIENTS = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


def compute_log_rising(x: Array, n: Array) -> Array:
    """Compute R(x, n) by Stirling's series, after shifting the log-gamma arguments upwards by their recurrence."""
    is_small = n * x < _SERIES_THRESHOLD
    safe_x = jnp.where(is_small, 1.0, x)
    is_float64 = safe_x.dtype == jnp.float64
    shift = 8 if is_float64 else 4
    coefficients = _STIRLING_COEFFICIENTS if is_float64 else _STIRLING_COEFFICIENTS[-2:]
    argument = 1 / safe_x + shift
    recurrence_factor = math.prod(1 + n * (safe_x / (1 + j * safe_x)) for j in range(shift))
    closed_form = (
        (argument + n - 0.5) * jnp.log1p(n / argument)
        + n * (jnp.log1p(shift * safe_x) - 1)
        - jnp.log(recurrence_factor)
    )
    for sign, reciprocal in (1, 1 / (argument + n)), (-1, 1 / argument):
        closed_form += sign * _evaluate_stirling_series(reciprocal, coefficients)
    pair_count = n * (n - 1.0) / 2
    series = x * pair_count * (1 - x * (2 * n - 1) / 6 + x**2 * pair_count / 3)
    return jnp.where(is_small, series, closed_form)


def compute_log_rising_derivatives(x: Array, n: Array) -> tuple[Array, Array]:
    """Return the slope ∂R/∂x = Σ f(j) and the curvature −∂²R/∂x² = Σ f(j)², for f(j) = j / (1 + jx).

    The curvature only scales Newton steps, and is accurate to 1%.
    """
    # The remainder of the sum is the integral of f from `start` to `start + length`, with a correction at each end.
    start = _DIRECT_TERM_COUNT - 0.5
    length = jnp.maximum(n - _DIRECT_TERM_COUNT, 0.0)
    a, *reciprocals = *_invert_pair(1 + start * x, 1 + x), *_invert_pair(1 + 2 * x, 1 + 3 * x)
    u = length * x * a
    is_small = u < _SERIES_THRESHOLD
    b, inverse_u = _invert_pair(1 + u, jnp.where(is_small, 1.0, u))
    # g = ∫ s / (1 + us) ds and h = ∫ s² / (1 + us)² ds, over [0, 1].
    g = jnp.where(
        is_small, 1 / 2 - u * (1 / 3 - u / 4), (1 - compute_fast_log(1 + u) * inverse_u) * inverse_u
    )
    h = jnp.where(is_small, 1 / 3, (2 * g - b) * inverse_u)
    start_value = start * a
    increment = length * a * a

    def compute_end_correction(reciprocal: Array) -> Array:
        v = (x * reciprocal) ** 2
        return reciprocal**2 * (1 / 24 - v * (7 / 960 - v * (31 / 8064)))

    slope = length * (start_value + increment * g) + compute_end_correction(a) - compute_end_correction(a * b)
    curvature = length * (start_value * (start_value + 2 * increment * g) + increment * increment * h)
    for j, reciprocal in enumerate(reciprocals, 1):
        term = jnp.where(n > j, j * reciprocal, 0.0)
        slope += term
        curvature += term * term
    return slope, curvature


def _invert_pair(first: Array, second: Array) -> tuple[Array, Array]:
    """Return both reciprocals from one division, which takes most of the time of the derivatives."""
    reciprocal = 1 / (first * second)
    return reciprocal * second, reciprocal * first


def _evaluate_stirling_series(reciprocal: Array, coefficients: tuple[float, ...]) -> Array:
    return reciprocal * reduce(
        lambda total, coefficient: total * reciprocal**2 + coefficient, coefficients, 0 * reciprocal
    )
