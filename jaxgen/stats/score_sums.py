"""The test of S = Σ g_d s_d in one dimension, for independent scores s_d of unknown and unequal variances.

The sandwich variance Σ g² s² holds whatever those variances are. With skewed scores and a rare allele it is too small
just when S is large: carriers without a count all have small scores of one sign. So where the sandwich variance V
is below the variance P that the scores' information predicts, (P − V)² / P is added. That is negligible if the two
differ by chance, and approaches P as V approaches 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxgen.stats.flips import Families
from jaxgen.stats.linalg import compute_reciprocal
from jaxgen.stats.log_tails import compute_folded_normal_logsf
from jaxgen.stats.power_sums import PowerSum

_MAX_CONCENTRATION = 0.9


class ScoreSums(NamedTuple):
    """Sums over the donors, for each variant and test. Those of independent sets of scores add.

    Attributes:
        total: S.
        information: The derivative of its mean in the slope.
        variance: V.
        family_variance: The sandwich variance with each family as one term.
        predicted_variance: P.
        fourth_powers: Σ g⁴ s⁴.
    """

    total: Float[Array, "variants tests"]
    information: Float[Array, "variants tests"]
    variance: Float[Array, "variants tests"]
    family_variance: Float[Array, "variants tests"]
    predicted_variance: Float[Array, "variants tests"]
    fourth_powers: Float[Array, "variants tests"]

    def estimate_slopes(self) -> tuple[Array, Array]:
        """Return the one-step slope on the dosage, and its log p-value. Both are NaN without information."""
        predicted = self.predicted_variance
        excess = jnp.maximum(predicted - self.variance, 0) ** 2 * compute_reciprocal(predicted)
        concentration = self.fourth_powers * compute_reciprocal((self.variance + excess) ** 2)
        is_informative = (self.information > 0) & (self.family_variance > 0)
        slopes = self.total * compute_reciprocal(self.information)
        statistic = jnp.abs(self.total) / jnp.sqrt((self.family_variance + excess).clip(1e-300))
        log_p = compute_flip_sum_log_p(statistic, concentration)
        return jnp.where(is_informative, slopes, jnp.nan), jnp.where(is_informative, log_p, jnp.nan)


def declare_score_sums(
    dosages: Float[Array, "variants donors"],
    scores: Float[Array, "donors tests"],
    information: Float[Array, "donors tests"],
    families: Families | None,
    leverage: Float[Array, " donors"],
) -> PyTree:
    """Return the `ScoreSums` that regress each column of `scores` on each variant, for `compute_power_sums`.

    Args:
        dosages: The centred dosages.
        scores: Each donor's score for a parameter of its own.
        information: The derivative of a score's mean in that parameter, which is about proportional to its variance.
        families: The groups of donors whose terms are dependent, or None.
        leverage: If `dosages` and `scores` are residuals of a regression, each family's leverage in it.
    """
    rescaled = scores / jnp.sqrt(1 - (leverage if families is None else leverage[families.labels]))[:, None]
    squared_scores = rescaled**2
    variance = PowerSum(2, squared_scores)
    predicted = PowerSum(2, information, squared_scores.sum(0) * compute_reciprocal(information.sum(0)))
    family_variance: PowerSum | Array = variance
    if families is not None:
        _, first, second = map(jnp.asarray, families)
        products = jnp.where(first == second, 1.0, 2.0)[:, None] * rescaled[first] * rescaled[second]
        family_variance = (dosages[:, first] * dosages[:, second]) @ products
    sums = PowerSum(1, scores), PowerSum(2, information), variance, family_variance, predicted
    return ScoreSums._make([*sums, PowerSum(4, squared_scores**2)])


def compute_flip_sum_log_p(statistic: Array, concentration: Array) -> Array:
    """Return log P(|Σ ±a_d| ≥ `statistic`) over random signs, for Σ a² = 1 and Σ a⁴ = `concentration`.

    It is the tail of one term of that concentration plus a normal remainder. That has the right fourth cumulant, and
    further out it is heavier than the tail of several smaller terms.
    """
    fraction = jnp.sqrt(concentration.clip(1e-300, _MAX_CONCENTRATION))
    deviation = jnp.sqrt(1 - fraction)
    return compute_folded_normal_logsf(statistic / deviation, jnp.sqrt(fraction) / deviation)
