"""Testing single contrasts of an effect, such as one cell type against the others, and combining those tests."""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxgen.eqtl.models.cohort import compute_projection
from jaxgen.eqtl.models.pair_test import Dosages, Results, VariantTest
from jaxgen.eqtl.models.study_arrays import Contrasts
from jaxgen.stats.flips import Families, FlipSums
from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal
from jaxgen.stats.log_tails import convert_log_p_to_z
from jaxgen.stats.multiple import combine_log_p
from jaxgen.stats.power_sums import compute_power_sums
from jaxgen.stats.score_sums import ScoreSums, declare_score_sums
from jaxgen.stats.solve import Status

Covariates = Float[Array | np.ndarray, "donors covariates"]

MIN_DONORS = 5
"""The minimum number of donors with information about the contrasts."""
_MAX_LEVERAGE = 0.99


class ContrastNull(NamedTuple):
    """The donors' `scores` and `information` for each contrast, after a regression on the covariates.

    That regression has the `weights`, the `projection` of `compute_projection`, and each family's `leverage`.
    """

    scores: Float[Array, "donors contrasts"]
    information: Float[Array, "donors contrasts"]
    weights: Float[Array, " donors"]
    projection: Float[Array, "donors covariates"]
    leverage: Float[Array, " families"]
    status: Int[Array, ""]


class ContrastSums(NamedTuple):
    """A block of variants' sums over the donors: the `scores` of each contrast, and any `flips` of all directions."""

    scores: ScoreSums
    flips: FlipSums | None = None


class ContrastTest(VariantTest):
    """The base of the tests of whether the donors' scores for any contrast follow a variant.

    Attributes:
        covariates: An intercept and the donors' covariates.
        contrasts: The contrasts.
        families: The groups of related donors, or None if all are unrelated.
    """

    covariates: Covariates
    contrasts: Contrasts
    families: Families | None

    @abc.abstractmethod
    def sum_terms(self, null: PyTree, dosages: Dosages) -> ContrastSums:
        """Return the sums over the donors that `test_sums` needs. Those of independent evidence add."""

    @abc.abstractmethod
    def test_sums(self, sums: ContrastSums) -> Results:
        """Return the results of `test_variants`."""

    def test_variants(self, null: PyTree, dosages: Dosages) -> Results:
        return self.test_sums(self.sum_terms(null, dosages))

    def count_values_per_variant(self, donor_count: int) -> int:
        return donor_count if self.families is None else len(self.families.first)

    def regress_scores(
        self, scores: Array, information: Array, weights: Array, status: Array
    ) -> ContrastNull:
        """Regress the covariates out of `scores`, with each donor's `weights`. `status` is that of their fit."""
        # Sex or ancestry may have effects in these contrasts too, and must not count as noise.
        projection = compute_projection(self.covariates, weights)
        terms = projection, weights[:, None] * self.covariates, weights
        if (families := self.families) is not None:
            terms = jax.tree.map(lambda x: jax.ops.segment_sum(x, families.labels, len(weights)), terms)
        projected, weighted, totals = terms
        leverage = jnp.minimum((projected * weighted).sum(1) * compute_reciprocal(totals), _MAX_LEVERAGE)
        has_min_donors = (weights > RANK_TOLERANCE * weights.sum()).sum() >= MIN_DONORS
        status = jnp.where(has_min_donors | (status != Status.OK), status, Status.NO_INFORMATION)
        residuals = scores - projection @ (self.covariates.T @ scores)
        information *= information.sum(0) > RANK_TOLERANCE * information.sum()
        return ContrastNull(residuals, information, weights, projection, leverage, status)

    def adjust_dosages(self, null: ContrastNull, dosages: Dosages) -> Dosages:
        """Return the residuals of `dosages` given the covariates; zeros for a variant that those span."""
        adjusted = dosages - (dosages @ null.projection) @ self.covariates.T
        return adjusted * ((adjusted**2 * null.weights).sum(1) > RANK_TOLERANCE * null.weights.sum())[:, None]

    def sum_scores(self, null: ContrastNull, adjusted: Dosages) -> ScoreSums:
        """Return the sums of the scores of `null` with each of the `adjusted` dosages."""
        return compute_power_sums(adjusted, self.declare_scores(null, adjusted))

    def declare_scores(self, null: ContrastNull, adjusted: Dosages) -> PyTree:
        """Return the result of `sum_scores`, as the argument of `compute_power_sums`."""
        return declare_score_sums(adjusted, null.scores, null.information, self.families, null.leverage)

    def summarise_interactions(self, sums: ScoreSums) -> Results:
        """Return `summarise_contrasts`, and "log_p_persistent" from a last column of `sums` for the donors' levels."""
        slopes, log_p = sums.estimate_slopes()
        return self.summarise_contrasts(slopes[:, :-1], log_p[:, :-1]) | {"log_p_persistent": log_p[:, -1]}

    def summarise_contrasts(
        self, slopes: Float[Array, "variants contrasts"], log_p: Float[Array, "variants contrasts"]
    ) -> Results:
        """Return each variant's combined "log_p", and the most significant of the labelled contrasts."""
        _, weights, labels = self.contrasts
        top = jnp.where((labels >= 0) & (log_p <= 0), log_p, 1.0).argmin(1)
        slope, top_log_p = (jnp.take_along_axis(x, top[:, None], 1)[:, 0] for x in (slopes, log_p))
        return {
            "log_p": combine_log_p(log_p, jnp.asarray(weights)) if len(labels) > 1 else log_p[:, 0],
            "top_context": jnp.asarray(labels, float)[top],
            "context_slope": slope,
            "context_slope_se": jnp.abs(slope) / convert_log_p_to_z(top_log_p),
        }
