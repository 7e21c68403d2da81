"""The allelic test of a persistent effect: a weighted regression of each donor's imbalance on its phase.

Homozygous donors show how far imbalances vary without the variant. An intercept absorbs any preference for
haplotype 1, and a random effect the reference bias.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxgen.eqtl.models.alleles.evidence import split_genotypes
from jaxgen.eqtl.models.contrast_tests import MIN_DONORS
from jaxgen.eqtl.models.pair_test import Dosages, Results, VariantTest
from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal
from jaxgen.stats.lmm import LMMFit, fit_lmm
from jaxgen.stats.log_tails import convert_log_p_to_z, student_logsf
from jaxgen.stats.solve import Status
from jaxgen.stats.spectrum import Spectrum

Donors = Float[Array, " donors"]

# A genotyping error or a rare variant makes one donor monoallelic. Capping keeps Student's tail valid.
_OUTLIER_SDS = 2.5
_VARIANCE_STEPS = 10
MIN_SENSITIVITY = 0.05
"""The floor of 1 − imbalance², which is the derivative of an imbalance in the effect."""
_MAX_IMBALANCE = 0.99


class ImbalanceNull(NamedTuple):
    """A gene's model of the donors' imbalances, without a variant.

    Attributes:
        fit: The mixed model, whose one random effect is the reference bias.
        scores: A variant's score is the product of its phases with these.
        mean: The intercept.
        variance: The variance of the donors' true imbalances about it.
        status: A `stats.Status`.
    """

    fit: LMMFit
    scores: Donors
    mean: Float[Array, ""]
    variance: Float[Array, ""]
    status: Int[Array, ""]


def fit_imbalances(
    imbalances: Donors, depths: Donors, bias: Donors, offset: ArrayLike = 0.0
) -> ImbalanceNull:
    """Fit one gene's null model.

    Args:
        imbalances: Each donor's (k₁ − k₂) / (k₁ + k₂).
        depths: Its effective number of reads, which may be 0.
        bias: As in `AllelicSummary`.
        offset: Each donor's effect times its phase, about which the model is linearised.

    Returns:
        The fit.
    """
    sensitivities = jnp.maximum(1 - jnp.tanh(offset) ** 2, MIN_SENSITIVITY)
    deviations = (imbalances - jnp.tanh(offset)) / sensitivities
    noise = compute_reciprocal(depths * sensitivities)
    donor_count = (depths > 0).sum()

    def weigh_donors(mean: Array, variance: Array) -> tuple[Donors, Donors]:
        """Return the deviations with outliers capped, and their precisions."""
        variances = variance + jnp.maximum(1 - mean**2 - variance, MIN_SENSITIVITY) * noise
        limits = _OUTLIER_SDS * jnp.sqrt(variances)
        return deviations.clip(mean - limits, mean + limits), (depths > 0) * compute_reciprocal(variances)

    def update_moments(_: int, moments: tuple[Array, Array]) -> tuple[Array, Array]:
        capped, weights = weigh_donors(*moments)
        mean = weights @ capped * compute_reciprocal(weights.sum())
        squares = (capped - mean) ** 2 * donor_count / jnp.maximum(donor_count - 1, 1)
        # A single read has the variance 1 whatever the donor's true imbalance is.
        derivatives = weights * jnp.maximum(1 - noise, 0)
        step = derivatives @ (weights * squares - 1) * compute_reciprocal(derivatives @ derivatives)
        return mean, (moments[1] + step).clip(0, 1)

    mean, variance = jax.lax.fori_loop(0, _VARIANCE_STEPS, update_moments, (jnp.zeros(()), jnp.full((), 0.2)))
    capped, weights = weigh_donors(mean, variance)
    direction = jnp.sqrt(weights) * bias
    size = direction @ direction
    spectrum = Spectrum(size[None], direction[:, None] * jnp.sqrt(compute_reciprocal(size)))
    fit = fit_lmm(capped, None, spectrum, ratio=1.0, weights=weights)
    is_informative = (donor_count >= MIN_DONORS) & (fit.profile.residual > RANK_TOLERANCE)
    status = jnp.where(is_informative, Status.OK, Status.NO_INFORMATION).astype(jnp.int32)
    return ImbalanceNull(fit, fit.compute_scores(), mean, variance, status)


class ImbalanceTest(VariantTest):
    """Student's t test of the phases. Beside the slope it gives "precision", that of the slope under the null."""

    def test_variants(self, null: ImbalanceNull, dosages: Dosages) -> Results:
        phases = split_genotypes(dosages)[1]
        if null.status.ndim:
            return jax.vmap(_test_phases, (0, None), 1)(null, phases)
        return _test_phases(null, phases)


def _test_phases(null: ImbalanceNull, phases: Dosages) -> Results:
    profile = null.fit.profile
    information = null.fit.compute_information(phases)
    linear_slope = (phases * null.scores).sum(1) / information
    r_squared = jnp.clip(linear_slope**2 * information / profile.residual, RANK_TOLERANCE**2, 1 - 1e-15)
    degrees_of_freedom = jnp.maximum(profile.degrees_of_freedom - 1, 1)
    log_p = student_logsf(degrees_of_freedom * r_squared / (1 - r_squared), degrees_of_freedom)

    # The donors' mean of 1 − imbalance², without the variant. In an imprinted gene an effect hardly changes it.
    explained = linear_slope**2 * information / (null.fit.sqrt_weights**2).sum()
    sensitivity = jnp.maximum(1 - null.mean**2 - jnp.maximum(null.variance - explained, 0), MIN_SENSITIVITY)
    slope = jnp.arctanh((linear_slope / sensitivity).clip(-_MAX_IMBALANCE, _MAX_IMBALANCE))
    return {
        "log_p": log_p,
        "slope": slope,
        "slope_se": jnp.abs(slope) / convert_log_p_to_z(log_p),
        "precision": sensitivity**2 * information * profile.degrees_of_freedom / profile.residual,
    }
