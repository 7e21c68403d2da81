"""The estimation of a linear mixed model's variance ratios from its sufficient statistics."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal, invert_semidefinite
from jaxgen.stats.solve import Solution, find_root
from jaxgen.stats.spectrum import Spectrum

# Both are logs of the ratio times the kernel's mean positive eigenvalue.
_INITIAL_LOG_RATIOS = np.log(np.geomspace(1e-2, 1e2, 5))
_MAX_LOG_RATIO = np.log(1e6)
_MAX_STEPS = 60


class ProfileFit(NamedTuple):
    """The estimates of a linear mixed model at fixed variance ratios.

    Attributes:
        coefficients: The coefficients of any random columns, then of the covariates.
        inverse: The covariance of `coefficients`, divided by the noise variance σ².
        residual: The generalised residual sum of squares.
        degrees_of_freedom: The degrees of freedom, such that the estimate of σ² is `residual` divided by them.
        log_likelihood: The profile log-likelihood, or its restricted form.
    """

    coefficients: Float[Array, " columns"]
    inverse: Float[Array, "columns columns"]
    residual: Float[Array, ""]
    degrees_of_freedom: Float[Array, ""]
    log_likelihood: Float[Array, ""]


class RotatedData(eqx.Module):
    """The sufficient statistics of y ~ N(Xβ, σ² (I + δ₀ UΛUᵀ + δ₁ BBᵀ)), as products of the columns A = [B X y].

    This is FaST-LMM's rotation. U has orthonormal columns, and may have low rank.

    Attributes:
        gram: AᵀA.
        projections: UᵀA.
        eigenvalues: The diagonal of Λ.
        row_count: The number of observations.
        random_column_count: The number of columns of B. If it is 0, the model has no δ₁.
        coupling: The `coupling` of the kernel's `Spectrum`.
    """

    gram: Float[Array, "columns+1 columns+1"]
    projections: Float[Array, "rank columns+1"]
    eigenvalues: Float[Array, " rank"]
    row_count: ArrayLike
    random_column_count: int = eqx.field(static=True, default=0)
    coupling: Float[Array, "rank rank"] | None = None

    def compute_shrinkage(self, ratios: Array) -> Float[Array, " rank"]:
        """Return the s for which (I + δ₀ UΛUᵀ)⁻¹ = I − U diag(s) Uᵀ, with δ₀ = `ratios[0]`."""
        return ratios[0] * self.eigenvalues / (1 + ratios[0] * self.eigenvalues)

    def fit_profile(self, ratios: Float[Array, " ratios"], restricted: bool) -> ProfileFit:
        """Maximise the likelihood, or the `restricted` likelihood, over β and σ² at δ = `ratios`."""
        spectrum = Spectrum(self.eigenvalues, coupling=self.coupling)
        products = self.gram - spectrum.apply_shrinkage(ratios[0], self.projections).T @ self.projections
        is_random = np.arange(len(products) - 1) < self.random_column_count
        matrix = products[:-1, :-1] + jnp.diag(jnp.where(is_random, compute_reciprocal(ratios[-1]), 0.0))
        inverse, pivots = invert_semidefinite(matrix, RANK_TOLERANCE * matrix.diagonal())
        coefficients = inverse @ products[:-1, -1]
        residual = products[-1, -1] - coefficients @ products[:-1, -1]

        is_integrated_out = restricted & ~is_random & (pivots > 0)
        factors = jnp.where(is_random, ratios[-1] * pivots, jnp.where(is_integrated_out, pivots, 1.0))
        log_determinant = jnp.log(1 + ratios[0] * self.eigenvalues).sum() + jnp.log(factors).sum()
        degrees_of_freedom = self.row_count - is_integrated_out.sum(dtype=residual.dtype)
        deviance = log_determinant + degrees_of_freedom * (
            1 + jnp.log(2 * jnp.pi * residual / degrees_of_freedom)
        )
        return ProfileFit(coefficients, inverse, residual, degrees_of_freedom, -deviance / 2)


def fit_ratios(data: RotatedData, restricted: bool) -> Solution:
    """Estimate the ratios δ by ML or, if `restricted`, by REML: Newton's method in log δ after a coarse grid search."""
    values = jax.lax.stop_gradient(data.eigenvalues)
    kernel_scale = jnp.where(values.any(), (values > 0).sum() * compute_reciprocal(values.sum()), 1.0)
    scales = jnp.ones(1 + bool(data.random_column_count), values.dtype).at[0].set(kernel_scale)

    def compute_log_likelihood(point: Array, problem: tuple[RotatedData, Array]) -> Array:
        data, scales = problem
        return data.fit_profile(
            scales * jnp.exp(jnp.minimum(point, _MAX_LOG_RATIO)), restricted
        ).log_likelihood

    def propose_step(point: Array, problem: tuple[RotatedData, Array]) -> tuple[Array, Array]:
        def compute_derivatives(axis: Array) -> tuple[Array, Array]:
            def compute_slope(point: Array) -> Array:
                return jax.jvp(lambda point: compute_log_likelihood(point, problem), (point,), (axis,))[1]

            return jax.jvp(compute_slope, (point,), (axis,))

        # The ratios are nearly orthogonal, so the Hessian is taken as diagonal. Each step is an ascent direction,
        # and changes its ratio by a factor of at most e².
        score, curvature = jax.vmap(compute_derivatives)(jnp.eye(len(point), dtype=point.dtype))
        return score, score * compute_reciprocal(jnp.maximum(jnp.abs(curvature), jnp.abs(score) / 2))

    problem = (data, scales)
    grid = jnp.outer(jnp.asarray(_INITIAL_LOG_RATIOS), jnp.arange(len(scales)) == 0).astype(values.dtype)
    log_likelihoods = jax.vmap(compute_log_likelihood, (0, None))(grid, jax.lax.stop_gradient(problem))
    start = grid[log_likelihoods.argmax()]
    tolerance = float(jnp.finfo(values.dtype).eps) ** 0.2
    point, status, iterations = find_root(propose_step, start, problem, tolerance, _MAX_STEPS)
    return Solution(scales * jnp.exp(jnp.minimum(point, _MAX_LOG_RATIO)), status, iterations)
