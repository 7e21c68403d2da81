"""Generalised linear models (GLMs), fitted by iteratively reweighted least squares."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxgen.stats.design import Design
from jaxgen.stats.families import MAX_DISPERSION, Family
from jaxgen.stats.fused_sums import sum_together
from jaxgen.stats.linalg import compute_reciprocal
from jaxgen.stats.regression import Regression, fit_least_squares
from jaxgen.stats.solve import find_root


class WorkingModel(NamedTuple):
    """The weighted linear model that approximates a GLM near one value of its parameters.

    Attributes:
        design: The fixed effects.
        mean: The mean of each row. Its length is 1 if all rows share one linear predictor.
        residuals: The working residual of each row, on the scale of the linear predictor.
        weights: The working weight of each row: the reciprocal of its residual's variance.
    """

    design: Design
    mean: Float[Array, " #rows"]
    residuals: Float[Array, " rows"]
    weights: Float[Array, " rows"]

    def fit_regression(self, columns: Float[Array, "rows columns"] | None = None) -> Regression:
        """Regress the working residuals on the design.

        Args:
            columns: Extra columns to regress on the design as well.

        Returns:
            The weighted least-squares fit.
        """
        return fit_least_squares(self.design, self.residuals, self.weights, columns)


class GLM(NamedTuple):
    """A likelihood with its data.

    Attributes:
        family: The likelihood, with its link.
        y: The observations, of shape (rows,).
        design: The fixed effects.
        offset: The fixed term of the linear predictor, for each row or for all.
        counts: The frequency weight of each row; 0 for a row that is ignored.
        reach: The limit on |design · coefficients| beyond which the model is extrapolated linearly.
    """

    family: Family
    y: Float[Array, " rows"]
    design: Design
    offset: ArrayLike
    counts: Float[Array, " rows"]
    reach: ArrayLike

    @classmethod
    def from_data(
        cls,
        family: Family,
        y: Array,
        design: Design | None,
        offset: ArrayLike = 0.0,
        counts: Array | None = None,
        reach: ArrayLike = jnp.inf,
    ) -> "GLM":
        """Build the model from the arguments of `fit_glm`, with `y` cast to floating point and defaults filled in."""
        y = jnp.asarray(y)
        y = y.astype(jnp.result_type(y, 0.0))
        counts = jnp.ones_like(y) * family.observed() * (1 if counts is None else counts)
        return cls(family, y, design or Design(), offset, counts, reach)

    def compute_mean(self, linear_predictor: Array) -> Array:
        """Apply the inverse link. The result is clipped inside the family's bounds, where the variance is positive."""
        margin = jnp.finfo(linear_predictor.dtype).eps
        lower, upper = self.family.bounds
        return jnp.clip(self.family.link.inverse(linear_predictor), lower + margin, upper - margin)

    def linearise(self, coefficients: Float[Array, " coefficients"], dispersion: Array) -> WorkingModel:
        """Return the working model at `coefficients` and `dispersion`."""
        effect = self.design.predict(coefficients)
        clipped_effect = jnp.clip(effect, jnp.negative(self.reach), self.reach)
        linear_predictor = clipped_effect + self.offset
        mean = self.compute_mean(linear_predictor)
        _, slope = jax.jvp(self.family.link.inverse, (linear_predictor,), (jnp.ones_like(linear_predictor),))
        slope = jnp.copysign(jnp.maximum(jnp.abs(slope), jnp.finfo(mean.dtype).eps), slope)
        deviations, variances = self.family.linearise(self.y, mean, dispersion)
        weights = self.counts * slope**2 / variances
        residuals = deviations / slope + (clipped_effect - effect)
        return WorkingModel(self.design, mean, residuals, weights)


class GLMFit(NamedTuple):
    """The result of `fit_glm`.

    Attributes:
        model: The likelihood and the data.
        coefficients: The slopes of the covariates, then the intercept of each group.
        dispersion: The scalar θ, estimated or fixed. It is 0 for a family without one, and may be infinite.
        status: `Status.OK` or `Status.NOT_CONVERGED`.
        iterations: The number of evaluations of the score.
    """

    model: GLM
    coefficients: Float[Array, " coefficients"]
    dispersion: Float[Array, ""]
    status: Int[Array, ""]
    iterations: Int[Array, ""]

    def build_working_model(self) -> WorkingModel:
        """Linearise the model at the estimates.

        Returns:
            The fitted means, working residuals and working weights, as `score_columns` takes them.
        """
        return self.model.linearise(self.coefficients, self.dispersion)

    def compute_standard_errors(self) -> Float[Array, " slopes"]:
        """Compute the standard errors of the slopes, for a design without a constraint.

        Returns:
            One value for each covariate; 0 for a covariate that is collinear with the groups and earlier covariates.
        """
        return jnp.sqrt(jnp.diagonal(self.build_working_model().fit_regression().slope_covariance))

    def compute_log_likelihood(self) -> Float[Array, ""]:
        """Evaluate the log-likelihood at the estimates.

        Returns:
            The sum over rows, weighted by the fit's `counts`.
        """
        log_probs = self.model.family.log_prob(self.model.y, self.build_working_model().mean, self.dispersion)
        return (self.model.counts * log_probs).sum()


@partial(jax.jit, static_argnames=("restricted", "max_steps"))
def fit_glm(
    family: Family,
    y: Float[Array, " rows"],
    design: Design | None = None,
    *,
    offset: ArrayLike = 0.0,
    counts: Float[Array, " rows"] | None = None,
    dispersion: ArrayLike | None = None,
    restricted: bool = True,
    reach: ArrayLike = jnp.inf,
    tolerance: float | Array | None = None,
    max_steps: int = 100,
) -> GLMFit:
    """Fit the coefficients of a GLM by quasi-likelihood, jointly with its dispersion.

    Args:
        family: The likelihood, with its link.
        y: The observations, of shape (rows,).
        design: The fixed effects. Defaults to an intercept.
        offset: A fixed term of the linear predictor, such as the log library size; a scalar or one for each row.
        counts: The frequency weight of each row, so that a histogram can replace the data. Defaults to 1.
        dispersion: A fixed value of the dispersion. By default it is estimated.
        restricted: Whether to adjust the dispersion for the fitted coefficients (Cox-Reid), as REML does.
        reach: The limit on |linear predictor − `offset`| beyond which the model is extrapolated linearly.
        tolerance: The maximum length of the last step, in standard errors. Defaults to the cube root of the
            machine epsilon.
        max_steps: The maximum number of evaluations of the score.

    Returns:
        The estimates, the status and the iteration count. A covariate that is collinear with the groups and the
        earlier covariates has a slope of 0.
    """
    model = GLM.from_data(family, y, design, offset, counts, reach)
    coefficients, initial_dispersion = initialise_parameters(model)
    if dispersion is not None:
        initial_dispersion = None
    is_estimated = initial_dispersion is not None
    fixed_dispersion = jnp.asarray(0.0 if dispersion is None else dispersion, model.y.dtype)
    is_infinite = initial_dispersion is not None and jnp.isinf(initial_dispersion)

    def propose_step(point: Array, data: tuple[GLM, Array, ArrayLike]) -> tuple[Array, Array]:
        model, fixed_dispersion, is_infinite = data
        theta = point[-1] if is_estimated else fixed_dispersion
        working = model.linearise(point[:-1], theta)
        regression = working.fit_regression()
        score = jnp.zeros_like(theta)
        step = jnp.zeros_like(theta)
        if is_estimated:
            leverage = _compute_leverage(working, regression) if restricted else 0.0
            score, step = compute_dispersion_step(model, working.mean, theta, leverage)
            step = jnp.where(is_infinite, 0.0, step)
        return jnp.append(regression.moments, score), jnp.append(regression.coefficients, step)

    if initial_dispersion is None:
        start = jnp.append(coefficients, fixed_dispersion)
    else:
        start = jnp.append(coefficients, jnp.where(is_infinite, MAX_DISPERSION, initial_dispersion))
    if tolerance is None:
        tolerance = float(jnp.finfo(fixed_dispersion.dtype).eps) ** (1 / 3)
    data = (model, fixed_dispersion, is_infinite)
    point, status, iterations = find_root(propose_step, start, data, tolerance, max_steps)
    theta = jnp.where(is_infinite, jnp.inf, point[-1]) if is_estimated else fixed_dispersion
    return GLMFit(model, point[:-1], theta, status, iterations)


def initialise_parameters(model: GLM) -> tuple[Array, Array | None]:
    """Return the initial coefficients, and the initial dispersion or None if the family has none.

    The slopes are 0, and each intercept matches its group's mean response. Under a constraint the intercepts are 0.
    """
    family, y, design, offset, counts, _ = model
    sizes = design.sum_by_group(counts)
    totals = design.sum_by_group(counts * family.response(y))
    means = jnp.where(
        sizes > 0, totals * compute_reciprocal(sizes), totals.sum() * compute_reciprocal(sizes.sum())
    )
    lower, upper = family.bounds
    margin = 1 / (2 * sizes + 4)
    means = jnp.select([means <= lower, means >= upper], [lower + margin, upper - margin], means)
    intercepts = family.link.forward(means) - (counts * offset).sum() * compute_reciprocal(sizes.sum())
    if design.constraint is not None:
        intercepts = jnp.where(design.constraint.any(), 0.0, intercepts)
    coefficients = jnp.concatenate([jnp.zeros(design.n_slopes, y.dtype), intercepts])
    row_means = family.link.inverse(design.expand_groups(intercepts) + offset)
    return coefficients, family.guess_dispersion(y, row_means, counts)


def compute_dispersion_step(
    model: GLM, mean: Array, dispersion: Array, leverage: ArrayLike
) -> tuple[Array, Array]:
    """Return the score of `dispersion` and a Newton step that leaves it non-negative.

    The rows' `leverage` gives the Cox-Reid adjustment −½ log det XᵀWX; 0 disables the adjustment.
    """
    score, curvature = model.family.dispersion_score(model.y, mean, dispersion)
    slope = model.family.log_variance_slope(mean, dispersion)
    terms = model.counts * score + leverage * slope / 2, model.counts * curvature + leverage * slope**2 / 2
    score, curvature = (sums.sum() for sums in sum_together([*terms]))
    # Far above its maximum the likelihood is convex. The absolute value keeps the step an ascent direction.
    return score, jnp.maximum(score * compute_reciprocal(jnp.abs(curvature)), -dispersion)


def _compute_leverage(working: WorkingModel, regression: Regression) -> Array:
    """Return each row's leverage. The intercepts' part is exact; the slopes' part is divided among rows by weight."""
    design = working.design
    weights = regression.group_weights
    unit_leverage = compute_reciprocal(weights) + regression.rank * compute_reciprocal(weights.sum())
    if design.constraint is not None:
        unit_leverage *= 1 - design.constraint.any() * compute_reciprocal(
            (weights > 0).sum() + regression.rank
        )
    return working.weights * design.expand_groups(unit_leverage)
