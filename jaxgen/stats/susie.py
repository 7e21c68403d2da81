"""The sum of single effects model (SuSiE; Wang et al. 2020), fitted by coordinate ascent on its ELBO.

The fit works on the variants' scores Xᵀy, and needs XᵀX only as a linear map, so it never forms an LD matrix.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int

from jaxgen.stats.linalg import compute_reciprocal
from jaxgen.stats.precision import require_float64
from jaxgen.stats.single_effect import SingleEffect, VariantAxes, Vectors, fit_single_effect
from jaxgen.stats.solve import Status

MAX_SWEEPS = 100
TOLERANCE = 1e-3
"""The increase of the ELBO in a sweep, below which a fit has converged."""
# A trait that the variants explain exactly keeps this fraction of its variance.
_MIN_RESIDUAL_FRACTION = 1e-8


class Regression(NamedTuple):
    """The sufficient statistics of a regression on many variants, each of whose effects is a vector.

    Attributes:
        scores: Xᵀy.
        information: Each variant's diagonal block of XᵀX. A variant with 0 or NaN is left out.
        multiply_effects: The linear map from the variants' effects b to XᵀX b.
        sum_of_squares: yᵀy; or None if the residual variance is known to be 1.
        sample_size: The degrees of freedom of `sum_of_squares`.
    """

    scores: Vectors
    information: Float[Array, "dims dims variants"]
    multiply_effects: Callable[[Vectors], Vectors]
    sum_of_squares: Float[Array, ""] | None = None
    sample_size: ArrayLike = 0


class SusieFit(NamedTuple):
    """The posterior of SuSiE.

    Attributes:
        log_bayes_factors: For each effect and variant, the evidence that the variant causes that effect, given the
            other effects; −∞ for a variant that is left out. This is susieR's `lbf_variable`.
        prior_variances: Each effect's estimated prior variance, over a variant's sampling variance. 0 is no effect.
        means: The posterior mean of each variant's effect for one unit of dosage, summed over the effects.
        statistics: Each variant's χ² statistic when it is tested alone, at the initial residual variance.
        ranks: The degrees of freedom of each statistic.
        residual_variance: The variance of the noise.
        status: `Status.OK`; `Status.NOT_CONVERGED`; or `Status.NO_INFORMATION` if no variant or trait varies.
        iterations: The number of sweeps over the effects.
    """

    log_bayes_factors: Float[Array, "effects variants"]
    prior_variances: Float[Array, " effects"]
    means: Vectors
    statistics: Float[Array, " variants"]
    ranks: Int[Array, " variants"]
    residual_variance: Float[Array, ""]
    status: Int[Array, ""]
    iterations: Int[Array, ""]

    @property
    def probabilities(self) -> Float[Array, "effects variants"]:
        """The probability that each variant causes each effect; 0 for an effect whose prior variance is 0."""
        return jnp.where(self.prior_variances[:, None] > 0, jax.nn.softmax(self.log_bayes_factors), 0.0)

    @property
    def pip(self) -> Float[Array, " variants"]:
        """Each variant's posterior inclusion probability: that it causes any effect."""
        return jax.lax.scan(
            lambda pip, x: (pip + x * (1 - pip), None), 0 * self.statistics, self.probabilities
        )[0]


class _State(NamedTuple):
    """`products` are XᵀX times each effect's mean, and `gain` is the last increase of the `elbo`."""

    effects: SingleEffect
    products: Float[Array, "effects dims variants"]
    residual_variance: Array
    elbo: Array
    gain: Array
    sweep_count: Array


def fit_regression(
    regression: Regression,
    max_effects: int = 10,
    tolerance: ArrayLike = TOLERANCE,
    max_sweeps: ArrayLike = MAX_SWEEPS,
) -> SusieFit:
    """Fit SuSiE to sufficient statistics, in float64. It works under `jit` and `vmap`.

    Args:
        regression: The statistics.
        max_effects: The number of single effects. Those that the data do not support get a prior variance of 0.
        tolerance: The increase of the ELBO in a sweep, below which the fit has converged.
        max_sweeps: The maximum number of sweeps over the effects.

    Returns:
        The posterior.
    """
    require_float64(regression.scores)
    axes = VariantAxes.from_information(regression.information)
    regression = regression._replace(scores=jnp.where(axes.is_included, regression.scores, 0.0))
    variance = jnp.ones(())
    if regression.sum_of_squares is not None:
        variance = regression.sum_of_squares / regression.sample_size
    effects = jax.tree.map(lambda x: jnp.stack([x] * max_effects), SingleEffect.create_null(axes))
    infinity = jnp.full((), jnp.inf, float)
    state = jax.lax.while_loop(
        lambda state: (state.gain >= tolerance) & (state.sweep_count < max_sweeps),
        partial(_sweep_effects, regression, axes),
        _State(effects, effects.mean, variance, -infinity, infinity, jnp.int32(0)),
    )
    status = jnp.where(state.gain < tolerance, Status.OK, Status.NOT_CONVERGED)
    return SusieFit(
        state.effects.log_bayes_factors,
        state.effects.prior_variance,
        state.effects.mean.sum(0),
        (axes.rotate_scores(regression.scores) ** 2 * compute_reciprocal(axes.values * variance)).sum(0),
        (axes.values > 0).sum(0),
        state.residual_variance,
        jnp.where(axes.is_included.any() & (variance > 0), status, Status.NO_INFORMATION).astype(jnp.int32),
        state.sweep_count,
    )


@partial(jax.jit, static_argnames="max_effects")
def fit_susie(
    dosages: Float[ArrayLike, "variants donors"],
    trait: Float[ArrayLike, " donors"],
    *,
    max_effects: int = 10,
    tolerance: float = TOLERANCE,
) -> SusieFit:
    """Fit SuSiE to individual data, as susieR's `susie` does by default. Use `jax.vmap` for several genes.

    Args:
        dosages: Variants by donors, without missing values. Constant rows are left out, so they can be padding.
            Products with them are in their own precision, and float32 is about twice as fast.
        trait: Each donor's value in float64, adjusted for any covariates as the dosages are.
        max_effects: The number of single effects.
        tolerance: The increase of the ELBO in a sweep, below which the fit has converged.

    Returns:
        The posterior, with an intercept, and with estimated prior and residual variances.
    """
    centred = centre_rows(jnp.asarray(dosages))
    residuals = jnp.asarray(trait) - jnp.mean(trait)
    regression = Regression(
        (centred * residuals).sum(1)[None],
        (centred.astype(float) ** 2).sum(1)[None, None],
        lambda effects: compute_scores(predict_trait(effects, centred), centred),
        residuals @ residuals,
        len(residuals),
    )
    return fit_regression(regression, max_effects, tolerance)


@partial(jax.jit, static_argnames="max_effects")
def fit_susie_summary(
    z: Float[ArrayLike, " variants"],
    ld: Float[ArrayLike, "variants variants"],
    sample_size: int | None = None,
    *,
    max_effects: int = 10,
    tolerance: float = TOLERANCE,
) -> SusieFit:
    """Fit SuSiE to summary statistics (Zou et al. 2022). Use `jax.vmap` for several loci.

    Args:
        z: Each variant's slope over its standard error, in float64. A variant with NaN is left out.
        ld: The signed correlations of the variants' dosages.
        sample_size: Give it only if `ld` is from the same donors. The residual variance is then estimated, and the
            result is that of `fit_susie`. Without it, the variants are assumed to explain little of the variance.
        max_effects: The number of single effects.
        tolerance: The increase of the ELBO in a sweep, below which the fit has converged.

    Returns:
        The posterior. Its `means` are on the scale of `z`.
    """
    z = jnp.asarray(z)
    information = jnp.where(jnp.isnan(z), 0.0, 1.0)[None, None]
    regression = Regression(z[None], information, lambda effects: compute_scores(effects, jnp.nan_to_num(ld)))
    if sample_size is not None:
        correlations = z / jnp.sqrt(z**2 + sample_size - 2)
        regression = regression._replace(
            scores=jnp.sqrt(sample_size) * correlations[None],
            sum_of_squares=jnp.asarray(sample_size, float),
            sample_size=sample_size,
        )
    return fit_regression(regression, max_effects, tolerance)


def centre_rows(dosages: Float[Array, "variants donors"]) -> Float[Array, "variants donors"]:
    """Subtract the mean of each row of `dosages`. A constant row becomes exactly 0."""
    shifted = dosages - dosages[:, :1]
    return shifted - shifted.mean(1, keepdims=True)


def predict_trait(effects: Vectors, dosages: Float[Array, "variants donors"]) -> Float[Array, "dims donors"]:
    """Return the product of the float64 `effects` and `dosages`, computed in the precision of `dosages`."""
    scaled, scale = _scale_values(effects, dosages.dtype)
    return jnp.matmul(scaled, dosages, precision="highest").astype(float) * scale


def compute_scores(
    residuals: Float[Array, "dims donors"], dosages: Float[Array, "variants donors"]
) -> Vectors:
    """Return the product of the float64 `residuals` and the transposed `dosages`, as `predict_trait` does."""
    scaled, scale = _scale_values(residuals, dosages.dtype)
    # With the transpose as its operand, a CPU's product is several times slower.
    return jnp.matmul(dosages, scaled.T, precision="highest").T.astype(float) * scale


def _scale_values(values: Array, dtype: DTypeLike) -> tuple[Array, Array]:
    """Return `values` over their largest magnitude in `dtype`, without slow subnormal numbers; and that magnitude."""
    scale = jnp.maximum(jnp.abs(values).max(), 1e-300)
    return jnp.where(jnp.abs(values) > 1e-20 * scale, values / scale, 0.0).astype(dtype), scale


def _sweep_effects(regression: Regression, axes: VariantAxes, state: _State) -> _State:
    """Refit each effect given the others, and then the residual variance."""
    variance = state.residual_variance

    def update_effect(
        carry: tuple[Vectors, Array], previous: tuple[SingleEffect, Vectors]
    ) -> tuple[tuple[Vectors, Array], tuple[SingleEffect, Vectors]]:
        residual_scores, is_exhausted = carry
        effect, product = previous
        scores = residual_scores + product
        # Once an effect has found nothing, another one would find nothing in the same scores.
        was_null = effect.prior_variance == 0
        effect = jax.lax.cond(
            is_exhausted & was_null,
            lambda: effect,
            lambda: fit_single_effect(scores, axes, variance, effect.prior_variance),
        )
        is_null = effect.prior_variance == 0
        product = jax.lax.cond(is_null, jnp.zeros_like, regression.multiply_effects, effect.mean)
        return (scores - product, is_null), (effect, product)

    initial = regression.scores - state.products.sum(0), jnp.bool_(False)
    (residual_scores, _), (effects, products) = jax.lax.scan(update_effect, initial, state[:2])
    explained = (
        (effects.mean.sum(0) * (regression.scores + residual_scores)).sum()
        + (effects.mean * products).sum()
        - effects.second_moment.sum()
    )
    elbo = explained / variance / 2 - effects.divergence.sum()
    if (total := regression.sum_of_squares) is not None:
        elbo -= (regression.sample_size * jnp.log(variance) + total / variance) / 2
        variance = jnp.maximum(total - explained, _MIN_RESIDUAL_FRACTION * total) / regression.sample_size
    return _State(effects, products, variance, elbo, elbo - state.elbo, state.sweep_count + 1)
