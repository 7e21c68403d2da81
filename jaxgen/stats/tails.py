"""Tail probabilities of Σ λᵢ χ²₁, in log space.

The tail is the inversion integral (2πi)⁻¹ ∫ M(t) exp(−tx) / t dt of the moment generating function M.
Along a hyperbola through the integrand's saddlepoint it neither oscillates nor cancels, so the trapezoid
rule has a small relative error at a fixed cost, however small the probability is.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxgen.stats.log_tails import compute_cumulant_logsf
from jaxgen.stats.precision import require_float64

# The hyperbola is t(u) = saddle + width · (_ASYMPTOTE_SLOPE (cosh u − 1) + i sinh u), at evenly spaced u.
# This slope and the range of u suit mixtures of 1 to 100 weights: the error is 1e-7 with 40 nodes, and 3e-3 with 12.
_ASYMPTOTE_SLOPE = 0.65
_DEFAULT_NODE_COUNT = 40
_MAX_PRODUCT_LENGTH = 128


def chi2_mixture_logsf(
    q: ArrayLike,
    weights: Float[Array, " terms"],
    shifts: Float[Array, " terms"] | None = None,
    *,
    nodes: int = _DEFAULT_NODE_COUNT,
) -> Float[Array, ""]:
    """Compute the log survival function of a weighted sum of independent χ²₁ variables. Requires float64.

    Args:
        q: The scalar statistic.
        weights: The non-negative weights, of shape (terms,). At least one must be positive.
        shifts: Each term's non-centrality parameter times its weight. Defaults to 0.
        nodes: The number of quadrature nodes. The relative error is about 1e-7 with 40, and 3e-3 with 12.

    Returns:
        log P(Σ (√weightsᵢ Zᵢ + √shiftsᵢ)² > q) for standard normal Z: without `shifts`, log P(Σ weightsᵢ χ²₁ > q).
    """
    return _integrate_contour(q, weights, shifts, nodes)[0]


def chi2_mixture_isf(
    log_p: ArrayLike, weights: Float[Array, " terms"], *, steps: int = 5, nodes: int = _DEFAULT_NODE_COUNT
) -> Float[Array, ""]:
    """Invert `chi2_mixture_logsf`. Requires float64.

    Args:
        log_p: The natural log of the tail probability, a scalar.
        weights: The non-negative weights, of shape (terms,). At least one must be positive.
        steps: The number of Newton steps.
        nodes: The number of quadrature nodes in each step.

    Returns:
        The quantile q with log P(Σ weightsᵢ χ²₁ > q) = `log_p`.
    """
    target = jnp.maximum(jnp.negative(log_p), 1e-12)

    def take_newton_step(_: int, q: Array) -> Array:
        # The step is for log(−log p) as a function of log q, which is nearly linear in both tails.
        log_tail, hazard = _integrate_contour(q, weights, None, nodes)
        return q * (-target / log_tail) ** (-log_tail / (q * hazard))

    deviation = jnp.sqrt((weights**2).sum() * target)
    start = (weights.sum() + deviation) * -jnp.expm1(-jnp.sqrt(target)) + 1.5 * weights.max() * target
    return jax.lax.fori_loop(0, steps, take_newton_step, start)


def liu_logsf(q: ArrayLike, weights: Float[Array, " terms"]) -> Float[Array, ""]:
    """Approximate `chi2_mixture_logsf` by the χ² with the same mean, variance and skewness (Liu, Tang and Zhang).

    Use it only for comparison: in the far tail its p-values are too small by orders of magnitude.

    Args:
        q: The statistic, in float64.
        weights: The non-negative weights, of shape (terms,).

    Returns:
        The approximation of log P(Σ weightsᵢ χ²₁ > q).
    """
    return compute_cumulant_logsf(q, weights.sum(), 2 * (weights**2).sum(), 8 * (weights**3).sum())


@partial(jax.jit, static_argnames="node_count")
def _integrate_contour(
    q: ArrayLike, weights: Array, shifts: Array | None, node_count: int
) -> tuple[Array, Array]:
    """Return the log tail probability at `q`, and the hazard: its negative derivative in `q`."""
    require_float64(q, weights)
    # In units of `scale`, log M(t) = Σ δt / (1 − wt) − ½ log(1 − wt), and its first singularity is at t = 1.
    scale = 2 * jax.lax.stop_gradient(jnp.max(weights))
    x = jnp.maximum(q / scale, 1e-100)
    w = 2 * jnp.maximum(weights, 0.0) / scale
    delta = 0.0 if shifts is None else shifts / scale
    # Every contour gives the same integral, so its position needs no gradient.
    saddle, width = _find_saddlepoint(*jax.lax.stop_gradient((x, w, delta)))

    spacing = (0.25 + 1.42 * np.log(node_count)) / node_count
    u = (np.arange(node_count) + 0.5) * spacing
    path = width * (_ASYMPTOTE_SLOPE * (np.cosh(u) - 1) + 1j * np.sinh(u))
    path_increments = width * (_ASYMPTOTE_SLOPE * np.sinh(u) + 1j * np.cosh(u)) * spacing
    gap = 1 - w * saddle
    factors = _compute_complex_rsqrt(1 - jnp.outer(w / gap, path.real), -jnp.outer(w / gap, path.imag))
    rate = -x if shifts is None else ((delta / gap**2)[:, None] * factors * factors).sum(0) - x
    terms = _compute_scaled_product(factors, rate * path) * path_increments / jnp.pi
    log_peak = (delta * saddle / gap - jnp.log(gap) / 2).sum() - saddle * x

    # A contour to the left of the pole at 0 gives the tail probability minus 1.
    integral = (terms / (saddle + path)).imag.sum()
    is_upper_tail = saddle > 0
    log_upper_tail = log_peak + jnp.log(jnp.where(is_upper_tail, integral, 1.0))
    log_complement = jnp.log1p(jnp.where(is_upper_tail, 0.0, integral * jnp.exp(log_peak)))
    log_p = jnp.where(is_upper_tail, log_upper_tail, log_complement)
    return jnp.minimum(log_p, 0.0), terms.imag.sum() * jnp.exp(log_peak - log_p) / scale


def _find_saddlepoint(x: Array, w: Array, delta: ArrayLike) -> tuple[Array, Array]:
    """Return the minimum of the integrand on the real axis, and the width of its peak in the imaginary direction.

    There is one minimum on each side of 0. The side of the smaller tail is used.
    """
    is_upper_tail = x > (w / 2 + delta).sum()

    def convert_odds(odds: Array) -> Array:
        return jnp.where(is_upper_tail, odds / (1 + odds), -odds / x)

    def shrink_bracket(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        odds, ratio = bracket
        t = convert_odds(odds * ratio)
        inverse = 1 / (1 - w * t)
        slope = (inverse * (w / 2 + delta * inverse)).sum() - x - 1 / t
        return jnp.where(slope * t < 0, odds * ratio, odds), jnp.sqrt(ratio)

    # Bisection in the log odds.
    odds, _ = jax.lax.fori_loop(0, 16, shrink_bracket, (jnp.full_like(x, 1e-6), jnp.asarray(1e10)))
    t = convert_odds(odds)
    inverse = 1 / (1 - w * t)
    curvature = (w * inverse**2 * (w / 2 + 2 * delta * inverse)).sum() + 1 / t**2
    return t, jax.lax.rsqrt(curvature)


def _compute_scaled_product(factors: Array, log_scale: Array) -> Array:
    """Return Π `factors` · exp(`log_scale`). A long product is summed in logs, as it could overflow."""
    if len(factors) <= _MAX_PRODUCT_LENGTH:
        return factors.prod(0) * jnp.exp(log_scale)
    padded = jnp.pad(factors, [(0, -len(factors) % _MAX_PRODUCT_LENGTH), (0, 0)], constant_values=1)
    partial_products = padded.reshape(_MAX_PRODUCT_LENGTH, -1, len(log_scale)).prod(0)
    return jnp.exp(jnp.log(partial_products).sum(0) + log_scale)


def _compute_complex_rsqrt(real: Array, imag: Array) -> Array:
    """Return 1 / √z for z off the negative real axis, in real arithmetic, which XLA vectorises."""
    modulus = jnp.sqrt(real**2 + imag**2)
    scale = 1 / (modulus * jnp.sqrt(2 * (modulus + real)))
    return jax.lax.complex((modulus + real) * scale, -imag * scale)
