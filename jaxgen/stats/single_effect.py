"""The single effect regression of SuSiE: exactly one variant has an effect, which is a vector with a normal prior."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal, decompose_symmetric
from jaxgen.stats.precision import compute_fast_exp, compute_fast_log

Vectors = Float[Array, "dims variants"]

_MAX_STEPS = 40
# The fit of the prior variance ends at this change in its log, or below this fraction of a sampling variance.
_STEP_TOLERANCE = 1e-3
_MIN_PRIOR_VARIANCE = 1e-6
_MAX_STEP = 2.0


class VariantAxes(NamedTuple):
    """The eigendecomposition of each variant's information matrix, after it is scaled to a trace of 1.

    That scaling is SuSiE's standardisation of the genotypes.

    Attributes:
        values: The eigenvalues; 0 for a variant without information.
        vectors: The eigenvectors along the second axis, divided by the square root of the trace.
    """

    values: Vectors
    vectors: Float[Array, "dims dims variants"]

    @classmethod
    def from_information(cls, information: Float[Array, "dims dims variants"]) -> Self:
        """Decompose `information`, which is 0 or NaN for a variant that is to be left out."""
        information = jnp.nan_to_num(information)
        inverse_traces = compute_reciprocal(jnp.trace(information))
        values = information[0] * inverse_traces
        vectors = jnp.ones_like(information)
        if len(information) > 1:
            values, vectors = jax.vmap(decompose_symmetric, -1, -1)(information * inverse_traces)
        return cls(jnp.where(values > RANK_TOLERANCE, values, 0.0), vectors * jnp.sqrt(inverse_traces))

    @property
    def is_included(self) -> Bool[Array, " variants"]:
        return self.values.any(0)

    def rotate_scores(self, scores: Vectors) -> Vectors:
        """Return the standardised `scores` along each variant's axes."""
        return jnp.where(self.values > 0, (self.vectors * scores[:, None]).sum(0), 0.0)

    def restore_effects(self, effects: Vectors) -> Vectors:
        """Convert standardised `effects` along each variant's axes to effects of one unit of dosage."""
        return (self.vectors * effects).sum(1)


class SingleEffect(NamedTuple):
    """The posterior of one effect.

    Attributes:
        log_bayes_factors: For each variant being the causal one, against no effect; −∞ for one that is left out.
        log_bayes_factor: That of the model, under a uniform prior over the variants.
        prior_variance: The variance of the effect's prior, over a variant's sampling variance. 0 is no effect.
        mean: The posterior mean of each variant's effect.
        second_moment: The posterior mean of the sum of squares that the effect predicts.
        divergence: The Kullback-Leibler divergence of the posterior from the prior.
    """

    log_bayes_factors: Float[Array, " variants"]
    log_bayes_factor: Float[Array, ""]
    prior_variance: Float[Array, ""]
    mean: Vectors
    second_moment: Float[Array, ""]
    divergence: Float[Array, ""]

    @classmethod
    def create_null(cls, axes: VariantAxes) -> Self:
        """Return the posterior of an effect whose prior variance is 0."""
        zero = jnp.zeros(())
        log_bayes_factors = jnp.where(axes.is_included, zero, -jnp.inf)
        return cls(log_bayes_factors, zero, zero, jnp.zeros_like(axes.values), zero, zero)


def fit_single_effect(
    scores: Vectors, axes: VariantAxes, residual_variance: Array, start: Array
) -> SingleEffect:
    """Fit one effect to `scores`, with the prior variance that maximises the marginal likelihood.

    The search begins at the prior variance `start`; if that is 0, at the one that suits the strongest variant.
    """
    z = axes.rotate_scores(scores) / jnp.sqrt(residual_variance)
    start = jnp.where(start > 0, start, jnp.maximum((z**2).sum(0).max(), 1.0))
    prior_variance = _fit_prior_variance(z, axes, start)
    log_bayes_factors = _compute_log_bayes_factors(z, axes, prior_variance)
    probabilities, log_total = _normalise_weights(log_bayes_factors)
    log_bayes_factor = log_total - jnp.log(axes.is_included.sum())

    variances = prior_variance / (1 + prior_variance * axes.values)
    means = variances * z
    second_moment = (probabilities * axes.values * (variances + means**2)).sum()
    effect = SingleEffect(
        log_bayes_factors,
        log_bayes_factor,
        prior_variance,
        axes.restore_effects(probabilities * means) * jnp.sqrt(residual_variance),
        second_moment * residual_variance,
        (probabilities * means * z).sum() - second_moment / 2 - log_bayes_factor,
    )
    has_effect = (log_bayes_factor > 0) & (prior_variance > _MIN_PRIOR_VARIANCE)
    return jax.tree.map(
        lambda x, null: jnp.where(has_effect, x, null), effect, SingleEffect.create_null(axes)
    )


def _compute_log_bayes_factors(z: Vectors, axes: VariantAxes, prior_variance: Array) -> Array:
    inflation = 1 + prior_variance * axes.values
    terms = z**2 * prior_variance / inflation - compute_fast_log(inflation)
    return jnp.where(axes.is_included, terms.sum(0) / 2, -jnp.inf)


def _normalise_weights(log_weights: Array) -> tuple[Array, Array]:
    """Return the weights divided by their sum, and the log of that sum."""
    maximum = log_weights.max()
    weights = compute_fast_exp(log_weights - maximum)
    total = weights.sum()
    return weights / total, maximum + jnp.log(total)


def _fit_prior_variance(z: Vectors, axes: VariantAxes, start: Array) -> Array:
    """Maximise the model's Bayes factor, by Newton steps in the log of the prior variance."""

    def take_step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        variance, _, step_count = state
        probabilities, _ = _normalise_weights(_compute_log_bayes_factors(z, axes, variance))
        inverse = 1 / (1 + variance * axes.values)
        shrinkage = 1 - inverse
        signal = z**2 * variance * inverse**2
        slopes = (signal - shrinkage).sum(0) / 2
        curvatures = (signal * (inverse - shrinkage) - shrinkage * inverse).sum(0) / 2
        slope, mean_curvature = jnp.stack([slopes, curvatures + slopes**2]) @ probabilities
        curvature = mean_curvature - slope**2
        step = jnp.where(curvature < 0, -slope / curvature, jnp.sign(slope) / 2).clip(-_MAX_STEP, _MAX_STEP)
        # Where the likelihood is linear in the variance and falls, its maximum is at 0.
        is_at_zero = (slope < 0) & (curvature < 0.9 * slope) & (variance < 0.01)
        return jnp.where(is_at_zero, 0.0, variance * jnp.exp(step)), step, step_count + 1

    def is_running(state: tuple[Array, Array, Array]) -> Array:
        variance, step, step_count = state
        return (abs(step) > _STEP_TOLERANCE) & (variance > _MIN_PRIOR_VARIANCE) & (step_count < _MAX_STEPS)

    return jax.lax.while_loop(is_running, take_step, (start, jnp.ones(()), jnp.int32(0)))[0]
