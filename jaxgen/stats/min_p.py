"""The minimum p-value over a grid of kernels (1 − ρ) 11ᵀ + ρ CCᵀ, and its exact null distribution."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.stats.linalg import decompose_symmetric
from jaxgen.stats.log_tails import chi2_1_logsf
from jaxgen.stats.score import Score
from jaxgen.stats.tails import chi2_mixture_isf, chi2_mixture_logsf

_LEGENDRE_NODES, _LEGENDRE_WEIGHTS = np.polynomial.legendre.leggauss(16)
# The Gauss-Legendre quadrature is accurate to about 1%, so the tail probabilities in its integrand need few nodes.
_TAIL_NODE_COUNT = 12


class MinP(NamedTuple):
    """The result of `min_p_test`.

    Attributes:
        log_p: The natural log of the p-value, adjusted for the search over ρ.
        rho: The ρ with the minimum p-value.
        log_min_p: The natural log of the minimum p-value, without adjustment.
    """

    log_p: Float[Array, ""]
    rho: Float[Array, ""]
    log_min_p: Float[Array, ""]


@partial(jax.jit, static_argnames="grid")
def min_p_test(score: Score, grid: int = 10) -> MinP:
    """Combine the tests of Q(ρ) = (1 − ρ) U₀² + ρ |U|² over a grid of ρ by their minimum p-value.

    The minimum exceeds its observed value only if each Q(ρ) is below its quantile at that value. Conditional on U₀,
    this is one upper limit on |U|², a non-central χ² mixture, which leaves an integral over U₀. SKAT-O approximates
    the tail of that mixture; this function computes it.

    Args:
        score: The score, as `score_columns` returns it. U₀ is its first entry, and U the others.
        grid: The number of evenly spaced values of ρ from 0 to 1; at least 2.

    Returns:
        The adjusted p-value, the minimum p-value and its ρ. If U has no information, the χ²₁ test of U₀.
    """
    value, information = score
    rho = np.linspace(0, 1, grid)
    kernels = np.column_stack([1 - rho, np.tile(rho[:, None], len(value) - 1)])
    weights, _ = jax.vmap(decompose_symmetric)(
        information * np.sqrt(kernels[:, :, None] * kernels[:, None, :])
    )
    grid_log_p = jax.vmap(chi2_mixture_logsf)(kernels @ value**2, weights)
    log_min_p = _select_minimum(grid_log_p)
    quantiles = jax.vmap(partial(chi2_mixture_isf, log_min_p, steps=2, nodes=_TAIL_NODE_COUNT))(weights)

    # Conditional on z = U₀ / sd(U₀), U is normal with mean z · slopes.
    variance = information[0, 0]
    slopes = information[1:, 0] / jnp.sqrt(variance)
    eigenvalues, eigenvectors = decompose_symmetric(information[1:, 1:] - jnp.outer(slopes, slopes))
    shifts = (slopes @ eigenvectors) ** 2
    eigenvalues = jnp.maximum(eigenvalues, 1e-6 * shifts.max())

    # Above z_max, Q(0) exceeds its quantile. Below it, the integrand is smooth in asin(z / z_max).
    z_max = jnp.sqrt(quantiles[0] / variance)
    angles = (_LEGENDRE_NODES + 1) * np.pi / 4
    z = z_max * np.sin(angles)
    limits = jax.vmap(_select_minimum)((quantiles[1:] - variance * z[:, None] ** 2 * (1 - rho[1:])) / rho[1:])
    compute_log_tail = partial(chi2_mixture_logsf, nodes=_TAIL_NODE_COUNT)
    log_tails = jax.vmap(compute_log_tail, (0, None, 0))(limits, eigenvalues, jnp.outer(z**2, shifts))
    node_weights = z_max * np.cos(angles) * _LEGENDRE_WEIGHTS * np.sqrt(np.pi / 8)
    log_p = jnp.logaddexp(log_min_p, jax.nn.logsumexp(log_tails - z**2 / 2 + jnp.log(node_weights)))
    log_p = jnp.minimum(log_p, jnp.minimum(log_min_p + np.log(grid), 0.0))

    # If U has no information, every Q(ρ) is the test of U₀.
    is_degenerate = jnp.trace(information[1:, 1:]) == 0
    constant_log_p = chi2_1_logsf(value[0] ** 2 / variance)
    best_rho = jnp.asarray(rho)[grid_log_p.argmin()]
    return MinP(
        jnp.where(is_degenerate, constant_log_p, log_p),
        jnp.where(is_degenerate, 0.0, best_rho),
        jnp.where(is_degenerate, constant_log_p, log_min_p),
    )


def _select_minimum(values: Array) -> Array:
    # The gradient of `min` tests for equality, and is NaN if XLA recomputes `values` with different rounding.
    return values[values.argmin()]
