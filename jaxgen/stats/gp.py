"""Sparse variational Gaussian processes (GPs), for any `Family`.

The inducing variables are the leading principal components of the process at a set of inducing points. Whitened, they
are the random effects of a mixed model, and each natural-gradient step on the ELBO refits that model. Features that
are measured in the same cells can share one basis.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxgen.stats.design import Design
from jaxgen.stats.families import Family
from jaxgen.stats.glm import GLM, WorkingModel
from jaxgen.stats.glmm import (
    Basis,
    LinearisationPoint,
    MixedFit,
    build_working_model,
    compute_quadrature_nodes,
    fit_working_model,
    initialise_point,
    refine_fit,
)
from jaxgen.stats.kernels import Kernel
from jaxgen.stats.linalg import compute_reciprocal, decompose_symmetric

_QUADRATURE_NODE_COUNT = 5

# The current parameters, and the index of the selected basis.
_SelectionState = tuple[LinearisationPoint, Array]


@partial(jax.jit, static_argnames=("kernel", "rank"))
def kernel_basis(
    kernel: Kernel, points: Float[Array, "rows dims"], inducing: Float[Array, "inducing dims"], rank: int
) -> Basis:
    """Build the low-rank (Nyström) basis of a kernel.

    Args:
        kernel: A covariance function of two points, such as `kernels.rbf`.
        points: The inputs, divided by the lengthscale, of shape (rows, dims).
        inducing: The inducing points, on the same scale, of shape (inducing, dims).
        rank: The maximum number of columns.

    Returns:
        A basis with min(`rank`, inducing) columns, in descending order of eigenvalue. It is scaled so that a prior
        draw has an expected sample variance of σ² over `points`.
    """
    compute_cross_covariance = partial(jax.vmap(kernel, (0, None)), inducing)
    values, vectors = decompose_symmetric(jax.vmap(compute_cross_covariance)(inducing))
    inverse_values = compute_reciprocal(values * (values > 1e-9 * values[-1]))
    whitening = (vectors * jnp.sqrt(inverse_values))[:, ::-1][:, :rank]
    columns = jax.lax.map(lambda point: compute_cross_covariance(point) @ whitening, points, batch_size=2048)
    residual_variance = jnp.maximum(jax.vmap(kernel)(points, points) - (columns**2).sum(1), 0.0)
    variance = columns.var(0, ddof=1).sum() + residual_variance.mean()
    return Basis(columns / jnp.sqrt(variance), residual_variance / variance)


@partial(jax.jit, static_argnames="max_steps")
def fit_gp(
    family: Family,
    y: Float[Array, " rows"],
    bases: Basis,
    design: Design | None = None,
    *,
    offset: ArrayLike = 0.0,
    counts: Float[Array, " rows"] | None = None,
    tolerance: float = 1e-4,
    max_steps: int = 100,
) -> tuple[MixedFit, Int[Array, ""]]:
    """Fit a sparse variational GP, and select its basis by the restricted likelihood of the working model.

    Args:
        family: The likelihood, with its link.
        y: The observations, of shape (rows,).
        bases: The candidates, such as `kernel_basis` at several lengthscales, stacked along a leading axis: their
            fields have the shapes (bases, rows, rank) and (bases, rows).
        design: The fixed effects. Defaults to an intercept.
        offset: A fixed term of the linear predictor; a scalar or one for each row.
        counts: The frequency weight of each row. Defaults to 1.
        tolerance: The maximum length of the last step, in standard errors.
        max_steps: The maximum number of evaluations of the score in one fit.

    Returns:
        The fit with the selected basis, and the index of that basis.
    """
    model = GLM.from_data(family, y, design, offset, counts)

    def select_basis(state: _SelectionState, _: None) -> tuple[_SelectionState, MixedFit]:
        point, index = state
        working = build_working_model(_linearise_in_expectation, model, _get_basis(bases, index), point)

        def evaluate_basis(basis: Basis) -> tuple[Array, Array, Array]:
            fit = fit_working_model(working, basis, point)
            return fit.evidence.compute_log_likelihood(fit.variance), fit.coefficients, fit.effects

        log_likelihoods, coefficients, effects = jax.lax.map(evaluate_basis, bases)
        index = log_likelihoods.argmax().astype(jnp.int32)
        point = point._replace(coefficients=coefficients[index], effects=effects[index])
        basis = _get_basis(bases, index)
        fit, point = refine_fit(_linearise_in_expectation, model, basis, point, tolerance, max_steps)
        return (point, index), fit

    # Bases are compared twice: on the working model of the null, then on the working model of the first selection.
    start = initialise_point(model, bases, jnp.full_like(model.y, 0.01))
    (_, index), fits = jax.lax.scan(select_basis, (start, jnp.int32(0)), length=min(len(bases.columns), 2))
    return jax.tree.map(lambda leaf: leaf[-1], fits), index


def _get_basis(bases: Basis, index: Array) -> Basis:
    return Basis(bases.columns[index], bases.residual_variances[index])


def _linearise_in_expectation(model: GLM, point: LinearisationPoint) -> WorkingModel:
    """Return the Gaussian sites that match the expected log-likelihood's gradients in the mean and the variance."""

    def compute_expected_log_likelihood(mean: Array, variance: Array) -> Array:
        nodes, weights = compute_quadrature_nodes(mean, variance, _QUADRATURE_NODE_COUNT)
        return (weights * model.family.log_prob(model.y, model.compute_mean(nodes), point.dispersion)).sum()

    mean = model.design.predict(point.coefficients) + model.offset
    variance = jnp.maximum(point.predictor_variance, 1e-10)
    mean_gradient, variance_gradient = jax.grad(compute_expected_log_likelihood, (0, 1))(mean, variance)
    # An outlier's log-likelihood can be convex. It then contributes its gradient, but almost no precision.
    precision = jnp.maximum(
        -2 * variance_gradient,
        1e-6 * (model.counts @ jnp.abs(variance_gradient)) * compute_reciprocal(model.counts.sum()),
    )
    return WorkingModel(
        model.design,
        model.compute_mean(mean),
        mean_gradient * compute_reciprocal(precision),
        model.counts * precision,
    )
