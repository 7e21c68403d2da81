"""The far tail of Q = |Σ ε_d t_d|² over random signs ε_d, by a saddlepoint approximation.

The moment generating function of Q is exactly a Gaussian integral over as many dimensions as t has:

    E exp(θQ / 2) = E Π cosh(u · t_d),    u ~ N(0, θI).

Expectation propagation fits a normal distribution to the integrand. The integral is then taken along a fixed set
of rays from that distribution, so the result is deterministic.
"""

from functools import cache
from math import lgamma
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.stats.linalg import decompose_symmetric
from jaxgen.stats.precision import compute_fast_exp
from jaxgen.stats.saddlepoint import compute_saddlepoint_logsf

_RAY_COUNT = 256
_RADIUS_COUNT = 32
_KNOT_COUNT = 4
_PROPAGATION_STEP_COUNT = 6
_TILT_STEP_COUNT = 6
# So many factors of at least 1/2 cannot underflow.
_MAX_PRODUCT_LENGTH = 1000


class _RadialRule(NamedTuple):
    """The quadrature rule along a ray: its nodes, and the log of the volume element at each."""

    radii: np.ndarray
    log_volumes: np.ndarray
    knots: np.ndarray
    """The radii at which Π cosh is evaluated."""
    interpolation: np.ndarray
    """The matrix that interpolates values from the knots to all radii, by a polynomial in the log radius."""


def compute_flip_logsf(statistic: Float[Array, ""], terms: Float[Array, "terms dims"]) -> Float[Array, ""]:
    """Return log P(Q ≥ `statistic`) over all sign flips of `terms`, for a statistic far above its mean."""
    dimension_count = terms.shape[1]
    scale = (terms**2).sum()
    statistic = statistic / scale
    projections, variances, tilt = _fit_proposal(terms / jnp.sqrt(scale), statistic)
    directions = _draw_unit_directions(dimension_count) * jnp.sqrt(variances)
    rule = _build_radial_rule(dimension_count)
    log_weights = (_sum_log_cosh(directions @ projections.T, rule) + rule.log_volumes).ravel()
    half_squares = ((directions**2).sum(1, keepdims=True) * rule.radii**2 / 2).ravel()

    def compute_cumulants(tilt: Array) -> tuple[Array, Array, Array]:
        """Return K(θ), θ K'(θ) and θ² K''(θ), for the cumulant generating function K of Q / 2."""
        energies = half_squares / tilt
        exponents = log_weights - energies
        weights = compute_fast_exp(exponents - exponents.max())
        log_sum = exponents.max() + jnp.log(weights.sum())
        weights /= weights.sum()
        mean = weights @ energies
        value = log_sum - np.log(len(directions)) + jnp.log(variances / tilt).sum() / 2
        return (
            value,
            mean - dimension_count / 2,
            weights @ (energies - mean) ** 2 - 2 * mean + dimension_count / 2,
        )

    def update_tilt(_step: int, tilt: Array) -> Array:
        _, slope, curvature = compute_cumulants(tilt)
        change = slope * jnp.log(tilt * statistic / 2 / jnp.maximum(slope, 1e-3))
        return tilt * (1 + jnp.clip(change / jnp.maximum(curvature, 1.0), -0.3, 0.3))

    tilt = jax.lax.fori_loop(0, _TILT_STEP_COUNT, update_tilt, tilt)
    value, _, curvature = compute_cumulants(tilt)
    log_p = compute_saddlepoint_logsf(tilt * statistic / 2 - value, jnp.sqrt(jnp.maximum(curvature, 0.0)))
    # The observed signs and their negation both attain the statistic, which bounds p from below.
    return jnp.maximum(log_p, (1 - terms.any(1).sum()) * np.log(2))


def _fit_proposal(terms: Array, statistic: Array) -> tuple[Array, Array, Array]:
    """Fit a normal distribution to the integrand, by replacing each cosh(u · t) with exp(c (u · t)² / 2).

    Returns:
        The terms on the distribution's principal axes, its variance along each axis, and the tilt θ.
    """

    def update_sites(factors: Array, _: None) -> tuple[Array, tuple[Array, Array, Array]]:
        eigenvalues, axes = decompose_symmetric((factors * terms.T) @ terms)
        tilt = _solve_gaussian_tilt(eigenvalues, statistic)
        variances = tilt / (1 - tilt * eigenvalues)
        matched = 2 / (1 + jnp.sqrt(1 + 4 * (terms @ axes) ** 2 @ variances))
        return jnp.sqrt(factors * matched), (axes, variances, tilt)

    _, history = jax.lax.scan(update_sites, jnp.ones(len(terms)), length=_PROPAGATION_STEP_COUNT)
    axes, variances, tilt = jax.tree.map(lambda values: values[-1], history)
    projections = terms @ axes
    # An eigenvector's sign is arbitrary. Fixing it makes the result independent of the order of the terms.
    return projections * jnp.where(projections.sum(0) < 0, -1.0, 1.0), variances, tilt


def _solve_gaussian_tilt(eigenvalues: Array, statistic: Array) -> Array:
    """Return the θ at which the tilted mean of Σ eigenvalue · χ²₁ equals `statistic`."""

    def take_newton_step(_: int, tilt: Array) -> Array:
        means = eigenvalues / (1 - tilt * eigenvalues)
        return tilt + (1 - means.sum() / statistic) * means.sum() / (means**2).sum()

    return jax.lax.fori_loop(0, 6, take_newton_step, 1 / eigenvalues[-1] - 1 / statistic)


def _sum_log_cosh(arguments: Float[Array, "rays terms"], rule: _RadialRule) -> Float[Array, "rays radii"]:
    """Return Σ log cosh(radius · argument) over the terms, for each ray and each radius of `rule`."""
    magnitudes = jnp.abs(arguments)
    group_count = -(-arguments.shape[1] // _MAX_PRODUCT_LENGTH)
    padded = jnp.pad(magnitudes, [(0, 0), (0, -arguments.shape[1] % group_count)])
    scaled = padded.reshape(len(padded), 1, group_count, -1) * rule.knots[:, None, None]
    # cosh x = exp(x) · (1 + exp(−2x)) / 2. A product of the last factors takes one logarithm instead of one each.
    products = (0.5 + 0.5 * compute_fast_exp(-2 * scaled)).prod(3)
    sums = magnitudes.sum(1, keepdims=True) * rule.knots + jnp.log(products).sum(2)
    return rule.radii**2 * jnp.exp(jnp.log(jnp.maximum(sums, 1e-30) / rule.knots**2) @ rule.interpolation)


@cache
def _build_radial_rule(dimension_count: int) -> _RadialRule:
    """Return the midpoint rule for the length of a standard normal vector in `dimension_count` dimensions."""
    edges = np.linspace(
        max(np.sqrt(dimension_count) - 3.5, 0), np.sqrt(dimension_count) + 3, _RADIUS_COUNT + 1
    )
    radii = (edges[1:] + edges[:-1]) / 2
    log_constant = (1 - dimension_count / 2) * np.log(2) - lgamma(dimension_count / 2)
    log_volumes = log_constant + (dimension_count - 1) * np.log(radii) + np.log(np.diff(edges))
    knots = np.sqrt(dimension_count) * np.exp(
        np.linspace(-1.5, 1, _KNOT_COUNT) / np.sqrt(dimension_count + 1)
    )
    clipped = radii.clip(0.8 * knots[0], 1.5 * knots[-1])
    interpolation = np.linalg.solve(np.vander(np.log(knots)).T, np.vander(np.log(clipped), _KNOT_COUNT).T)
    return _RadialRule(radii, log_volumes, knots, interpolation)


@cache
def _draw_unit_directions(dimension_count: int) -> np.ndarray:
    """Return the rows of random orthogonal matrices, over which the mean of any quadratic form is exact."""
    matrix_count = 1 if dimension_count == 1 else -(-_RAY_COUNT // dimension_count)
    matrices = np.random.default_rng(0).normal(size=(matrix_count, dimension_count, dimension_count))
    return np.linalg.qr(matrices)[0].reshape(-1, dimension_count)
