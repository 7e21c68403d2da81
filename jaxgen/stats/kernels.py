"""Covariance functions with a lengthscale of 1. Any JAX function with the same signature can serve as a kernel."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

Vector = Float[Array, " dims"]
Kernel = Callable[[Vector, Vector], Float[Array, ""]]


def linear(x: Vector, z: Vector) -> Float[Array, ""]:
    """Evaluate the linear kernel.

    Args:
        x: The first point.
        z: The second point.

    Returns:
        The dot product x · z.
    """
    return x @ z


def rbf(x: Vector, z: Vector) -> Float[Array, ""]:
    """Evaluate the radial basis function (squared exponential) kernel.

    Args:
        x: The first point.
        z: The second point.

    Returns:
        exp(−|x − z|² / 2).
    """
    return jnp.exp(-_compute_squared_distance(x, z) / 2)


def matern(x: Vector, z: Vector) -> Float[Array, ""]:
    """Evaluate the Matérn kernel with ν = 3/2, which is less smooth than `rbf` and fits abrupt changes better.

    Args:
        x: The first point.
        z: The second point.

    Returns:
        (1 + d) exp(−d), with d = √3 |x − z|.
    """
    distance = jnp.sqrt(3 * _compute_squared_distance(x, z))
    return (1 + distance) * jnp.exp(-distance)


def _compute_squared_distance(x: Vector, z: Vector) -> Array:
    # Under vmap this form is one matrix product. The lower limit keeps the gradient of its square root finite.
    return jnp.maximum(x @ x + z @ z - 2 * x @ z, 1e-30)
