"""Generalised linear mixed models (GLMMs): link(mean) = design · b + basis · u, with u ~ N(0, σ²I).

Penalised quasi-likelihood (PQL) and variational inference both refit a linear mixed model to a working response.
PQL linearises the likelihood at the posterior mean; variational inference averages over the posterior.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxgen.stats.design import Design
from jaxgen.stats.evidence import RandomEffectEvidence
from jaxgen.stats.families import MAX_DISPERSION, Family
from jaxgen.stats.glm import GLM, WorkingModel, compute_dispersion_step, initialise_parameters
from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal
from jaxgen.stats.regression import Regression
from jaxgen.stats.solve import Status, find_root


class Basis(NamedTuple):
    """The design of the random effects. Their term has the covariance σ² (columns · columnsᵀ + diag(leftover)).

    Attributes:
        columns: The basis vectors, of shape (rows, rank).
        residual_variances: Each row's prior variance outside the span of `columns`. Zeros, unless `columns` is a
            low-rank approximation of a kernel.
    """

    columns: Float[Array | np.ndarray, "rows rank"]
    residual_variances: Float[Array | np.ndarray, " rows"]


class MixedFit(NamedTuple):
    """The result of `fit_glmm` or `fit_gp`.

    Attributes:
        effects: The posterior mean of the random effects u, of shape (rank,).
        covariance: The posterior covariance of u, of shape (rank, rank).
        variance: The prior variance σ² of u, estimated by REML on the working model.
        dispersion: The scalar θ. It is 0 for a family without one, and may be infinite.
        null_coefficients: The fixed effects of the working model at u = 0.
        regression: The regression of the basis and the working residuals on the fixed effects.
        evidence: The score and the information of u.
        status: `Status.OK` or `Status.NOT_CONVERGED`.
        iterations: The number of evaluations of the score.
    """

    effects: Float[Array, " rank"]
    covariance: Float[Array, "rank rank"]
    variance: Float[Array, ""]
    dispersion: Float[Array, ""]
    null_coefficients: Float[Array, " coefficients"]
    regression: Regression
    evidence: RandomEffectEvidence
    status: Int[Array, ""]
    iterations: Int[Array, ""]

    @property
    def coefficients(self) -> Float[Array, " coefficients"]:
        """The fixed effects: the slopes of the covariates, then the intercept of each group."""
        return self.null_coefficients - self.regression.coefficients[:, :-1] @ self.effects

    def average_over_variances(self, variances: ArrayLike, log_prior: ArrayLike = 0.0) -> "MixedFit":
        """Marginalise the posterior of the random effects over a grid of σ².

        Args:
            variances: The values of σ², of shape (grid,).
            log_prior: The unnormalised log prior probability of each value. Defaults to uniform.

        Returns:
            A copy of the fit with the marginal `effects` and `covariance`.
        """
        effects, covariance = self.evidence.compute_posterior(variances, log_prior)
        return self._replace(effects=effects, covariance=covariance)

    def predict(
        self, basis: Basis, design: Design | None = None
    ) -> tuple[Float[Array, " rows"], Float[Array, " rows"]]:
        """Predict the linear predictor of fitted or new rows.

        Args:
            basis: The random-effect design of the rows.
            design: The fixed-effect design of the rows. Defaults to the weighted mean of the fitted rows' design.

        Returns:
            The posterior mean and the posterior variance of each row's linear predictor, without the offset.
        """
        weights = self.regression.group_weights
        means = self.regression.group_means
        coefficients = jnp.column_stack([self.regression.coefficients[:, :-1], self.null_coefficients])
        if design is None:
            variance = compute_reciprocal(weights.sum())
            fitted = variance * jnp.concatenate([weights @ means, weights]) @ coefficients
        else:
            fitted = design.predict(coefficients)
            variance = design.expand_groups(compute_reciprocal(weights))
            if design.covariates is not None:
                centred = design.covariates - design.expand_groups(means)
                variance += ((centred @ self.regression.slope_covariance) * centred).sum(1)
        residualised = basis.columns - fitted[..., :-1]
        variance += ((residualised @ self.covariance) * residualised).sum(
            1
        ) + self.variance * basis.residual_variances
        return fitted[..., -1] + residualised @ self.effects, variance


class LinearisationPoint(NamedTuple):
    """The parameters at which the likelihood is linearised."""

    coefficients: Float[Array, " coefficients"]
    effects: Float[Array, " rank"]
    dispersion: Float[Array, ""]
    predictor_variance: Float[Array, " #rows"]
    """The posterior variance of the linear predictor; empty if the linearisation does not use it."""


Linearisation = Callable[[GLM, LinearisationPoint], WorkingModel]


@partial(jax.jit, static_argnames="max_steps")
def fit_glmm(
    family: Family,
    y: Float[Array, " rows"],
    random: Float[Array, "rows rank"],
    design: Design | None = None,
    *,
    offset: ArrayLike = 0.0,
    counts: Float[Array, " rows"] | None = None,
    tolerance: float = 1e-4,
    max_steps: int = 100,
) -> MixedFit:
    """Fit a GLMM with one variance component by penalised quasi-likelihood.

    Args:
        family: The likelihood, with its link.
        y: The observations, of shape (rows,).
        random: The design matrix of the random effects u ~ N(0, σ²I), of shape (rows, rank).
        design: The fixed effects. Defaults to an intercept.
        offset: A fixed term of the linear predictor; a scalar or one for each row.
        counts: The frequency weight of each row. Defaults to 1.
        tolerance: The maximum length of the last step, in standard errors.
        max_steps: The maximum number of evaluations of the score.

    Returns:
        The posterior of u, the estimates of σ², the dispersion and the fixed effects, and the status.
    """
    model = GLM.from_data(family, y, design, offset, counts)
    basis = Basis(random, jnp.zeros_like(model.y))
    start = initialise_point(model, basis, jnp.zeros(0))
    return refine_fit(_linearise_at_mean, model, basis, start, tolerance, max_steps)[0]


def _linearise_at_mean(model: GLM, point: LinearisationPoint) -> WorkingModel:
    return model.linearise(point.coefficients, point.dispersion)


def initialise_point(model: GLM, basis: Basis, predictor_variance: Array) -> LinearisationPoint:
    """Return the initial parameters of the GLM, with random effects of 0."""
    coefficients, dispersion = initialise_parameters(model)
    dispersion = jnp.minimum(0.0 if dispersion is None else dispersion, MAX_DISPERSION)
    return LinearisationPoint(
        coefficients, jnp.zeros(basis.columns.shape[-1]), dispersion, predictor_variance
    )


def build_working_model(
    linearise: Linearisation, model: GLM, basis: Basis, point: LinearisationPoint
) -> WorkingModel:
    """Return the working model at `point`, with residuals that still contain the random effects."""
    random_term = basis.columns @ point.effects
    working = linearise(model._replace(offset=model.offset + random_term), point)
    return working._replace(residuals=working.residuals + random_term)


def fit_working_model(working: WorkingModel, basis: Basis, point: LinearisationPoint) -> MixedFit:
    """Fit the linear mixed model with the random effects of `basis` to `working`, the linearisation at `point`."""
    regression = working.fit_regression(jnp.asarray(basis.columns))
    products = regression.residual_products
    penalty = working.weights @ basis.residual_variances
    evidence = RandomEffectEvidence.from_score(
        products[:, -1], products[:, :-1], penalty, RANK_TOLERANCE * regression.squares.sum()
    )
    variance = evidence.estimate_variance()
    null_coefficients = point.coefficients + regression.coefficients[:, -1]
    effects, covariance = evidence.compute_posterior(variance[None])
    return MixedFit(
        effects,
        covariance,
        variance,
        point.dispersion,
        null_coefficients,
        regression,
        evidence,
        status=jnp.int32(Status.OK),
        iterations=jnp.int32(0),
    )


def refine_fit(
    linearise: Linearisation,
    model: GLM,
    basis: Basis,
    start: LinearisationPoint,
    tolerance: float,
    max_steps: int,
) -> tuple[MixedFit, LinearisationPoint]:
    """Alternate `linearise` and `fit_working_model` from `start`, and return the last fit and point.

    The iteration ends when a step changes the linear predictor and the dispersion by under `tolerance` standard errors.
    """
    split_indices = np.cumsum([jnp.size(parameter) for parameter in start[:-1]])
    has_dispersion = initialise_parameters(model)[1] is not None

    def unpack_point(vector: Array) -> LinearisationPoint:
        coefficients, effects, dispersion, predictor_variance = jnp.split(vector, split_indices)
        if not has_dispersion:
            # Otherwise the implicit derivative would treat the fixed dispersion as a free parameter.
            dispersion = jax.lax.stop_gradient(dispersion)
        return LinearisationPoint(coefficients, effects, dispersion[0], predictor_variance)

    def propose_step(vector: Array, data: tuple[GLM, Basis]) -> tuple[Array, Array]:
        model, basis = data
        point = unpack_point(vector)
        working = build_working_model(linearise, model, basis, point)
        fit = fit_working_model(working, basis, point)
        mean, variance = fit.predict(basis, model.design)
        dispersion_score = jnp.zeros(())
        dispersion_step = jnp.zeros(())
        if has_dispersion:
            # Averaging over the posterior adjusts for the fitted effects, as REML does.
            nodes, weights = compute_quadrature_nodes(mean + model.offset, variance, 3)
            weighted_model = model._replace(counts=weights * model.counts)
            dispersion_score, dispersion_step = compute_dispersion_step(
                weighted_model, model.compute_mean(nodes), point.dispersion, 0.0
            )
            dispersion_step = jnp.where(point.dispersion < MAX_DISPERSION, dispersion_step, 0.0)

        # The score is the step times the information of the data alone: the prior's is infinite at σ² = 0.
        coefficient_step = fit.coefficients - point.coefficients
        effect_step = fit.effects - point.effects
        row_scores = working.weights * (model.design.predict(coefficient_step) + basis.columns @ effect_step)
        coefficient_score = model.design.apply_transpose(row_scores)
        score = jnp.hstack(
            [coefficient_score, row_scores @ basis.columns, dispersion_score, 0 * point.predictor_variance]
        )
        variance_step = variance[: len(point.predictor_variance)] - point.predictor_variance
        return score, jnp.hstack([coefficient_step, effect_step, dispersion_step, variance_step])

    vector, status, iterations = find_root(
        propose_step, jnp.hstack(start), (model, basis), tolerance, max_steps
    )
    point = unpack_point(vector)
    fit = fit_working_model(build_working_model(linearise, model, basis, point), basis, point)
    dispersion = jnp.where(point.dispersion < MAX_DISPERSION, point.dispersion, jnp.inf)
    return fit._replace(dispersion=dispersion, status=status, iterations=iterations), point


def compute_quadrature_nodes(
    mean: Array, variance: Array, node_count: int
) -> tuple[Float[Array, "nodes rows"], Float[np.ndarray, "nodes 1"]]:
    """Return the Gauss-Hermite nodes of each N(`mean`, `variance`), and their weights, which sum to 1."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(node_count)
    return mean + nodes[:, None] * jnp.sqrt(variance), (weights / weights.sum())[:, None]
