"""The negative binomial model of each donor's total count of one gene.

A donor's rate R is its total over the total that its cells predict. It has the mean exp(xᵀα + βg), and relative
to that mean the variance φ + 1 / (expected count). Nothing takes the log of a count, so β is unbiased for sparse genes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.stats.linalg import compute_reciprocal, invert_matrix
from jaxgen.stats.permutation_tail import compute_genotype_frequencies
from jaxgen.stats.solve import find_root

Donors = Float[Array, " donors"]

# √R is capped this many standard deviations above its mean, so that one outlying donor cannot hide an effect.
_OUTLIER_SDS = 4.0
_DISPERSION_STEPS = 8
# Counts with no genetic effect that are added to the data, which keep β finite when one genotype has no count.
_PRIOR_COUNTS = 0.5


def fit_donor_counts(
    rates: Donors, precisions: Donors, covariates: Float[Array, "donors covariates"]
) -> tuple[Donors, Donors]:
    """Fit α and φ without a variant.

    Args:
        rates: Each donor's total over its expected total.
        precisions: The expected totals, divided by the dispersion between cells; 0 for a donor without data.
        covariates: An intercept and the donors' covariates.

    Returns:
        Each donor's rate over its fitted mean, and the precision of that ratio.
    """
    capped, dispersion = _fit_dispersion(rates, precisions, 1)

    def propose_step(coefficients: Array, data: tuple[Array, ...]) -> tuple[Array, Array]:
        rates, precisions, dispersion, covariates = data
        means = jnp.exp(covariates @ coefficients)
        weights = precisions * means / (1 + dispersion * precisions * means)
        # A weak normal prior keeps α finite where a covariate separates the donors without a count.
        score = (weights * (rates / means - 1)) @ covariates - coefficients
        return score, invert_matrix((weights * covariates.T) @ covariates + np.eye(len(coefficients))) @ score

    data = capped, precisions, dispersion, covariates
    means = jnp.exp(
        covariates @ find_root(propose_step, jnp.zeros(covariates.shape[1]), data, 0.02, 30).value
    )
    levels, dispersion = _fit_dispersion(rates / means, precisions * means, covariates.shape[1])
    weights = precisions * means / (1 + dispersion * precisions * means)
    return levels * compute_reciprocal(weights @ levels) * weights.sum(), weights


def _fit_dispersion(rates: Donors, precisions: Donors, parameter_count: int) -> tuple[Donors, Array]:
    """Return the rates with outliers capped, and the pseudo-likelihood estimate of φ from them."""
    variances = compute_reciprocal(precisions)
    donor_count = (precisions > 0).sum()
    inflation = donor_count / jnp.maximum(donor_count - parameter_count, 1)

    def cap_rates(dispersion: Array) -> Array:
        return jnp.minimum(rates, (1 + _OUTLIER_SDS / 2 * jnp.sqrt(dispersion + variances)) ** 2)

    def update_dispersion(_: int, dispersion: Array) -> Array:
        weights = (precisions / (1 + dispersion * precisions)) ** 2
        capped = cap_rates(dispersion)
        mean = jnp.sqrt(weights) @ capped * compute_reciprocal(jnp.sqrt(weights).sum())
        excess = inflation * (capped * compute_reciprocal(mean) - 1) ** 2 - variances
        return jnp.maximum(weights @ excess * compute_reciprocal(weights.sum()), 0.0)

    dispersion = jax.lax.fori_loop(0, _DISPERSION_STEPS, update_dispersion, jnp.ones(()))
    return cap_rates(dispersion), dispersion


def compute_log_fold_change(
    linear_slope: Float[Array, " variants"],
    information: Float[Array, " variants"],
    dosages: Float[Array, "variants donors"],
    weights: Donors,
) -> Float[Array, " variants"]:
    """Solve the weighted Poisson regression of the levels on each variant, in closed form.

    The estimate β tilts the genotype frequencies by exp(βg) until their mean is that of the observed counts.
    For three genotypes that is a quadratic equation in exp(β). Covariates and fractional dosages leave less
    variance than the three genotypes have, and enter as a smaller spacing between them.

    Args:
        linear_slope: The slope of the weighted linear regression of the levels, which have a mean of 1.
        information: The weighted sum of squares of the dosages, given the covariates.
        dosages: The variants' dosages.
        weights: The precision of each donor's level.

    Returns:
        The effect of one allele on the natural log of expression.
    """
    none, one, two = compute_genotype_frequencies(dosages, weights).T
    mean = one + 2 * two
    variance = one + 4 * two - mean**2
    spacing = jnp.sqrt(information / (weights.sum() * variance))
    shift = linear_slope * spacing * variance
    # The mean cannot move beyond the genotypes that occur.
    lowest = jnp.where(none > 1e-9, 0.0, 1.0)
    highest = jnp.where(two > 1e-9, 2.0, 1.0)
    target = mean + jnp.clip(shift, lowest - mean, highest - mean) / (1 + _PRIOR_COUNTS / weights.sum())
    linear = one * (1 - target)
    root = jnp.sqrt(linear**2 + 4 * none * two * target * (2 - target))
    fold_change = jnp.where(
        linear > 0, 2 * none * target / (linear + root), (root - linear) / (2 * two * (2 - target))
    )
    # Rounding would leave a slope of about 0 without the right sign.
    return jnp.where(jnp.abs(linear_slope) < 1e-6, linear_slope, jnp.log(fold_change) / spacing)
