"""Weighted least squares on a `Design`, with the group intercepts absorbed by group sums."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgen.stats.design import Design
from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal, invert_semidefinite


class Regression(NamedTuple):
    """The regression of the targets Y on the design X, with weights W.

    The targets are any extra columns, followed by the response. P is W with the design projected out.

    Attributes:
        coefficients: The estimates, of shape (coefficients, targets).
        moments: XᵀWY, of shape (coefficients, targets).
        residual_products: The extra columns' rows of YᵀPY, of shape (columns, targets).
        constant_products: 1ᵀP1, followed by 1ᵀPY. Zeros, unless a constraint excludes the constant from the design.
        squares: The weighted sum of squares of each extra column.
        group_weights: The sum of the weights in each group.
        group_means: The weighted means of the covariates, of shape (groups, slopes).
        slope_covariance: The slopes' block of (XᵀWX)⁻¹, ignoring any constraint.
        rank: The number of identifiable slopes.
    """

    coefficients: Float[Array, "coefficients targets"]
    moments: Float[Array, "coefficients targets"]
    residual_products: Float[Array, "columns targets"]
    constant_products: Float[Array, " targets+1"]
    squares: Float[Array, " columns"]
    group_weights: Float[Array, " groups"]
    group_means: Float[Array, "groups slopes"]
    slope_covariance: Float[Array, "slopes slopes"]
    rank: Int[Array, ""]


def fit_least_squares(
    design: Design,
    response: Float[Array, " rows"],
    weights: Float[Array, " rows"],
    columns: Float[Array, "rows columns"] | None = None,
) -> Regression:
    """Regress `response`, and any extra `columns`, on `design` with `weights`.

    A covariate that is collinear with the groups and the earlier covariates gets a slope of 0.
    """
    p = design.n_slopes
    blocks = [block for block in (design.covariates, columns) if block is not None]
    matrix = jnp.hstack(blocks) if blocks else jnp.zeros((len(weights), 0), weights.dtype)
    # The response is not appended to `matrix`: that copy would cost as much as the matrix product.
    weighted = weights[:, None] * matrix
    products = jnp.column_stack([weighted.T @ matrix, response @ weighted])
    group_weights = design.sum_by_group(weights)
    sums = jnp.column_stack([design.sum_by_group(weighted), design.sum_by_group(weights * response)])

    inverse_weights = compute_reciprocal(group_weights)
    means = inverse_weights[:, None] * sums
    within_products = products - sums[:, :-1].T @ means
    squares = jnp.diagonal(products)
    slope_covariance, _ = invert_semidefinite(within_products[:p, :p], RANK_TOLERANCE * squares[:p])

    def solve_normal_equations(moments: Array) -> Array:
        slopes = slope_covariance @ (moments[:p] - means[:, :p].T @ moments[p:])
        return jnp.concatenate([slopes, inverse_weights[:, None] * moments[p:] - means[:, :p] @ slopes])

    moments = jnp.concatenate([products[:p, p:], sums[:, p:]])
    coefficients = solve_normal_equations(moments)
    residual_products = within_products[p:, p:] - within_products[p:, :p] @ coefficients[:p]
    constant_products = jnp.zeros(moments.shape[1] + 1, weights.dtype)
    if design.constraint is not None:
        direction = solve_normal_equations(design.constraint[:, None])[:, 0]
        violation = design.constraint @ coefficients
        constant_violation = design.constraint[p:].sum()
        precision = compute_reciprocal(design.constraint @ direction)
        coefficients -= jnp.outer(direction, precision * violation)
        residual_products += jnp.outer(violation[:-1], precision * violation)
        constant_products = constant_violation * precision * jnp.append(constant_violation, violation)
    rank = (slope_covariance.diagonal() > 0).sum()
    return Regression(
        coefficients,
        moments,
        residual_products,
        constant_products,
        squares[p:],
        group_weights,
        means[:, :p],
        slope_covariance,
        rank,
    )
