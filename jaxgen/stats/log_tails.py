"""Tail probabilities of the χ² and Student distributions with any degrees of freedom, in log space.

JAX's incomplete gamma and beta functions underflow, and iterate until their slowest element has converged.
These functions use a fixed number of terms, and have a relative error below 1e-6. Their series and continued fractions
keep numerators and denominators apart, because a chain of divisions is several times slower.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy import special, stats
from jax.typing import ArrayLike
from jaxtyping import PyTree

from jaxgen.stats.precision import require_float64

Ratio = tuple[Array, Array]

_TERM_COUNT = 48
_SQRT_HALF_PI = (jnp.pi / 2) ** 0.5

# erfc underflows soon after this |z|, and the asymptotic series is exact to rounding from here on.
_ASYMPTOTIC_Z = 36.0
_ASYMPTOTIC_LOG_P = -700.0
# Above this log p, z is proportional to 1 − p, which `ndtri` would compute by cancellation.
_LINEAR_LOG_P = -1e-5


def chi2_1_logsf(statistic: ArrayLike) -> Array:
    """Compute the log survival function of the χ² distribution with one degree of freedom. Requires float64.

    Args:
        statistic: An array of any shape.

    Returns:
        log P(χ²₁ > `statistic`), elementwise.
    """
    require_float64(statistic)
    is_positive = jnp.greater(statistic, 0)
    z = jnp.sqrt(jnp.where(is_positive, statistic, 1.0))
    return jnp.where(is_positive, _compute_normal_log_p(z), 0.0 * statistic)


def convert_log_p_to_z(log_p: Array) -> Array:
    """Return the |z| of a standard normal whose two-sided p-value has the natural log `log_p`."""
    near = -special.ndtri(jnp.exp(log_p.clip(_ASYMPTOTIC_LOG_P, _LINEAR_LOG_P)) / 2)
    # Where p underflows, z² is a fixed point of the asymptotic series, and each step gains three digits.
    deviance = -2 * jnp.minimum(log_p, _ASYMPTOTIC_LOG_P)
    squared = deviance
    for _ in range(2):
        squared = deviance - jnp.log(squared * np.pi / 2) - 2 / squared + 5 / squared**2
    z = jnp.where(log_p < _ASYMPTOTIC_LOG_P, jnp.sqrt(squared), near)
    return jnp.where(log_p > _LINEAR_LOG_P, -_SQRT_HALF_PI * log_p * (1 + log_p / 2), z)


def chi2_logsf(statistic: ArrayLike, degrees_of_freedom: ArrayLike) -> Array:
    """Compute the log survival function of the χ² distribution. Requires float64.

    Args:
        statistic: An array of any shape.
        degrees_of_freedom: Positive numbers, not necessarily integers. Broadcasts against `statistic`.

    Returns:
        log P(χ² > `statistic`), elementwise.
    """
    require_float64(statistic, degrees_of_freedom)
    # The tail is the regularised upper incomplete gamma function Q(a, x).
    a = jnp.divide(degrees_of_freedom, 2)
    x = jnp.maximum(statistic, 1e-300) / 2
    # The power series converges below the mean, and Legendre's continued fraction above it.
    series_x = jnp.minimum(x, a + 1)
    fraction_x = jnp.maximum(x, a + 1)
    series = _sum_gamma_series(a, series_x)
    fraction = _evaluate_gamma_fraction(a, fraction_x)
    log_prefactor = a * jnp.log(x) - x - special.gammaln(a)
    lower_tail = jnp.where(x < a + 1, jnp.exp(log_prefactor) * series / a, 0.0)
    log_p = jnp.where(
        x < a + 1, jnp.log1p(-lower_tail), log_prefactor - jnp.log(fraction_x + 1 - a - fraction)
    )

    # Near a large mean both converge slowly, and Temme's uniform expansion, with coefficients c₀ and c₁, is accurate.
    excess = jnp.clip(x / a - 1, -0.3, 0.3)
    eta = jnp.sign(excess) * jnp.sqrt(jnp.maximum(2 * (excess - jnp.log1p(excess)), 1e-300))
    c0 = jnp.polyval(jnp.array([-139 / 777600, 1 / 2835, 1 / 864, -2 / 135, 1 / 12, -1 / 3]), eta)
    c1 = jnp.polyval(jnp.array([1 / 378, -1 / 288, -1 / 540]), eta)
    z = eta * jnp.sqrt(a)
    log_normal_tail = _compute_normal_log_p(z) - np.log(2)
    correction = jnp.exp(stats.norm.logpdf(z) - log_normal_tail) * (c0 + c1 / a) / jnp.sqrt(a)
    temme_log_p = log_normal_tail + jnp.log1p(correction)
    return jnp.where((a > 30) & (jnp.abs(excess) < 0.3), temme_log_p, log_p)


def student_logsf(squared_statistic: ArrayLike, degrees_of_freedom: ArrayLike) -> Array:
    """Compute the log of the two-sided tail probability of Student's t distribution. Requires float64.

    Args:
        squared_statistic: The square of the t statistic, an array of any shape.
        degrees_of_freedom: Positive numbers, not necessarily integers. Broadcasts against `squared_statistic`.

    Returns:
        log P(T² > `squared_statistic`), elementwise.
    """
    require_float64(squared_statistic, degrees_of_freedom)
    odds = jnp.maximum(squared_statistic, 1e-300) / degrees_of_freedom
    shape = jnp.divide(degrees_of_freedom, 2)
    log_beta = special.gammaln(shape) + special.gammaln(0.5) - special.gammaln(shape + 0.5)
    log_prefactor = jnp.log(odds) / 2 - (shape + 0.5) * jnp.log1p(odds) - log_beta
    # The continued fraction of the incomplete beta function I_x(a, b), for the smaller of the two tails.
    is_upper_tail = odds * (shape + 1) > 1.5
    x = jnp.where(is_upper_tail, 1.0, odds) / (1 + odds)

    def add_term(ratio: Ratio, coefficients: tuple[Array, Array]) -> tuple[Ratio, None]:
        numerator, denominator = ratio
        return (numerator + jnp.where(is_upper_tail, *coefficients) * x * denominator, numerator), None

    coefficients = _compute_beta_coefficients(shape, 0.5), _compute_beta_coefficients(0.5, shape)
    fraction = _evaluate_recurrence(add_term, (jnp.ones_like(x), jnp.ones_like(x)), coefficients)
    log_tail = log_prefactor - jnp.log(jnp.where(is_upper_tail, shape, 0.5) * fraction)
    return jnp.where(is_upper_tail, log_tail, jnp.log1p(-jnp.exp(log_tail)))


def compute_cumulant_logsf(
    statistic: ArrayLike, mean: Array, variance: Array, third_cumulant: Array
) -> Array:
    """Return the log tail at `statistic` of the shifted, scaled χ² distribution with these three cumulants.

    If `third_cumulant` is not clearly positive, only `mean` and `variance` are matched.
    """
    is_skewed = third_cumulant > 1e-4 * variance**1.5
    degrees_of_freedom = jnp.where(
        is_skewed, 8 * variance**3 / jnp.where(is_skewed, third_cumulant, 1.0) ** 2, 2 * mean**2 / variance
    )
    rescaled = degrees_of_freedom + (statistic - mean) * jnp.sqrt(2 * degrees_of_freedom / variance)
    return chi2_logsf(rescaled, degrees_of_freedom)


def compute_folded_normal_logsf(statistic: Array, mean: Array) -> Array:
    """Return log P(|X| > `statistic`) for X ~ N(`mean`, 1). Neither argument is negative."""
    z = statistic - mean
    # The ratio of the lower tail to the upper one is negligible, or nearly constant, where they underflow.
    lower, upper = (special.erfc((jnp.minimum(z, _ASYMPTOTIC_Z) + x) / np.sqrt(2)) for x in (2 * mean, 0.0))
    return jnp.minimum(_compute_normal_log_p(z) + jnp.log((1 + lower / upper) / 2), 0.0)


def _compute_normal_log_p(z: Array) -> Array:
    """Return the log of twice the normal tail above `z`. Unlike `log_ndtr`, XLA vectorises it."""
    near = jnp.log(special.erfc(jnp.minimum(z, _ASYMPTOTIC_Z) / np.sqrt(2)))
    far_z = jnp.maximum(z, _ASYMPTOTIC_Z)
    series = jnp.polyval(np.array([-945.0, 105, -15, 3, -1, 1]), far_z**-2)
    return jnp.where(z < _ASYMPTOTIC_Z, near, jnp.log(series / (far_z * _SQRT_HALF_PI)) - far_z**2 / 2)


def _sum_gamma_series(a: Array, x: Array) -> Array:
    """Return 1 + x / (a + 1) · (1 + x / (a + 2) · (…))."""
    scale = 1 / (a + _TERM_COUNT)  # it keeps the products within the range of a float

    def add_term(ratio: Ratio, n: Array) -> tuple[Ratio, None]:
        numerator, denominator = ratio
        denominator *= (a + n) * scale
        return (denominator + numerator * (x * scale), denominator), None

    return _evaluate_recurrence(
        add_term, (jnp.ones_like(x), jnp.ones_like(x)), np.arange(1.0, _TERM_COUNT + 1)
    )


def _evaluate_gamma_fraction(a: Array, x: Array) -> Array:
    """Return the tail of Legendre's continued fraction, f₁ in fₙ = n (n − a) / (x + 2n + 1 − a − fₙ₊₁)."""
    scale = 1 / (x - a + _TERM_COUNT)

    def add_term(ratio: Ratio, n: Array) -> tuple[Ratio, None]:
        numerator, denominator = ratio
        return (
            n * (n - a) * scale * denominator,
            ((x - a + (2 * n + 1)) * denominator - numerator) * scale,
        ), None

    return _evaluate_recurrence(
        add_term, (jnp.zeros_like(x), jnp.ones_like(x)), np.arange(1.0, _TERM_COUNT + 1)
    )


def _compute_beta_coefficients(a: ArrayLike, b: ArrayLike) -> Array:
    """Return the dₙ of the incomplete beta function's fraction 1 + d₁x / (1 + d₂x / (…)), along a new first axis."""
    n = np.arange(1, _TERM_COUNT + 1).reshape(-1, *[1] * jnp.ndim(jnp.add(a, b)))
    m = n // 2
    return jnp.where(n % 2, -(a + m) * (a + m + b), m * (b - m)) / ((a + n - 1) * (a + n))


def _evaluate_recurrence(add_term: Callable[..., tuple[Ratio, None]], last: Ratio, terms: PyTree) -> Array:
    """Apply `add_term` to a ratio for each of the `terms`, from the last one back, in one fused loop."""
    (numerator, denominator), _ = jax.lax.scan(add_term, last, terms, reverse=True, unroll=True)
    # The barrier keeps XLA from merging the loop with logarithms, which it cannot vectorise.
    return jax.lax.optimization_barrier(numerator / denominator)
