"""The final steps of a saddlepoint approximation, shared by the tails of the randomisation tests."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr


def compute_saddlepoint_logsf(rate: Array, standardised_tilt: Array) -> Array:
    """Return Barndorff-Nielsen's approximation of a log tail probability, capped at the Chernoff bound.

    The cap applies near the maximum of a discrete statistic, where the bound is exact.

    Args:
        rate: tilt · statistic − K(tilt) at the saddlepoint, for the cumulant generating function K.
        standardised_tilt: tilt · √K''(tilt), which is positive in the upper tail.
    """
    root = jnp.sqrt(2 * jnp.maximum(rate, 1e-12))
    adjusted_root = root + jnp.log(jnp.maximum(standardised_tilt, 1e-12) / root) / root
    return jnp.minimum(log_ndtr(-adjusted_root), -jnp.maximum(rate, 0.0))


def interpolate_tails(approximate: Array, refined: Array, threshold: float) -> Array:
    """Interpolate two log p-values, from `approximate` at p = `threshold` to `refined` at p = `threshold` / 3."""
    fraction = jnp.clip((jnp.log(threshold) - approximate) / jnp.log(3.0), 0.0, 1.0)
    return approximate + fraction * (refined - approximate)
