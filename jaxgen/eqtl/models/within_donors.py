"""The robust test of an interaction with contexts that vary within donors.

The first stage leaves each donor a score for context slopes of its own. A variant interacts with the context if
those scores follow its dosage. Under the null a donor's score is equally likely to have either sign, whatever the
true distribution of the counts.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxgen.devices import get_device_profile
from jaxgen.eqtl.models.cells import TOLERANCE, DonorSummary
from jaxgen.eqtl.models.contrast_tests import ContrastNull, ContrastSums, ContrastTest
from jaxgen.eqtl.models.pair_test import NEEDS_REFINEMENT, Dosages, Results
from jaxgen.stats.flips import (
    REFINEMENT_THRESHOLD,
    compute_tail_correction,
    declare_flip_sums,
    list_flip_terms,
)
from jaxgen.stats.linalg import compute_reciprocal, invert_matrix, invert_stacked
from jaxgen.stats.multiple import combine_log_p
from jaxgen.stats.power_sums import compute_power_sums
from jaxgen.stats.solve import find_root

# The weight of the statistic of all directions, beside those of single contrasts: if the contrasts are only the
# contexts themselves, and if they include clades of cell types.
_ISOTROPIC_WEIGHTS = 0.75, 0.3
# With fewer donors, signs in one dimension have too few patterns for a small p-value, so the contrasts lose weight.
_HALF_WEIGHT_DONORS = 100
# With more contexts, the donors' matrices of a block of genes exceed a CPU's cache.
_MAX_BATCHED_CONTEXTS = 2


class RandomSlopes(NamedTuple):
    """The donors' scores, given random context slopes N(0, τI) about fitted ones.

    Attributes:
        residuals: Each donor's weighted residual.
        weights: The trace of each residual's covariance.
        covariances: Those covariances, with the donors as the last axis.
        score: The score for the fitted slopes: a set for each column of the design.
        information: The covariance of `score`.
    """

    residuals: Float[Array, "donors contexts"]
    weights: Float[Array, " donors"]
    covariances: Float[Array, "contexts contexts donors"]
    score: Float[Array, " fitted"]
    information: Float[Array, "fitted fitted"]


def fit_random_slopes(
    scores: Float[Array, "donors contexts"],
    information: Float[Array, "donors contexts contexts"],
    design: Float[ArrayLike, "donors columns"],
) -> RandomSlopes:
    """Fit τ, for slopes with the mean `design` · B. A full covariance in place of τI would absorb the signal."""
    # The donors are the last axis, along which every operation vectorises.
    data = information.transpose(1, 2, 0), scores.T, jnp.asarray(design).T
    # Not a JAX array: `find_root` cannot be differentiated if its step function captures a traced value.
    identity = np.eye(scores.shape[1])[..., None]

    def evaluate_variance(
        tau: Array, information: Array, scores: Array, design: Array
    ) -> tuple[RandomSlopes, Array]:
        shrinkage = invert_stacked(tau * information + identity)
        precisions = jnp.where(tau > 0, (identity - shrinkage) * compute_reciprocal(tau), information)
        residuals = (shrinkage * scores).sum(1)
        score = (design @ residuals.T).ravel()
        slope_information = jnp.einsum("abd,kld->akbl", design[:, None] * design, precisions)
        slope_information = slope_information.reshape(len(score), -1)
        fitted = (invert_matrix(slope_information) @ score).reshape(len(design), -1).T @ design
        residuals -= (precisions * fitted).sum(1)
        weights = jnp.maximum(precisions.diagonal().sum(1), 0.0)
        return RandomSlopes(residuals.T, weights, precisions, score, slope_information), (precisions**2).sum()

    def propose_step(tau: Array, data: tuple[Array, ...]) -> tuple[Array, Array]:
        slopes, squared_precisions = evaluate_variance(tau[0], *data)
        score = ((slopes.residuals**2).sum() - slopes.weights.sum())[None] / 2
        return score, jnp.maximum(2 * score * compute_reciprocal(squared_precisions), -tau)

    # The test is valid at any τ, so the fit need not have converged.
    is_sequential = scores.shape[1] > _MAX_BATCHED_CONTEXTS and not get_device_profile().is_accelerator
    solution = find_root(propose_step, jnp.zeros(1), data, TOLERANCE, 30, is_sequential)
    return evaluate_variance(solution.value[0], *data)[0]


class WithinDonorNull(NamedTuple):
    """The donors' `residuals` for each context, and their scores for the `contrasts` and then for their levels."""

    residuals: Float[Array, "donors contexts"]
    contrasts: ContrastNull
    status: Int[Array, ""]


class WithinDonorTest(ContrastTest):
    """The test of each contrast that varies within donors, and a sign-flip test of all directions of the context.

    It also gives "log_p_persistent", which costs one more column of its matrix products.
    """

    refine_block_size = 4

    def count_values_per_variant(self, donor_count: int) -> int:
        return max(super().count_values_per_variant(donor_count), len(self.contrasts.matrix) ** 2)

    def fit_summary(self, summary: DonorSummary, levels: ContrastNull) -> WithinDonorNull:
        """Fit the donors' context scores in `summary` without a variant. `levels` is the null model of their levels."""
        slopes = fit_random_slopes(summary.scores, summary.information, self.covariates[:, :1])
        matrix = self.contrasts.matrix
        information = jnp.einsum("kld,klj->dj", slopes.covariances, matrix[:, None] * matrix)
        null = self.regress_scores(slopes.residuals, information, slopes.weights, summary.status)
        contrasts = null._replace(
            scores=jnp.hstack([null.scores @ matrix, levels.scores]),
            information=jnp.hstack([null.information, levels.information]),
        )
        return WithinDonorNull(null.scores, contrasts, null.status)

    def sum_terms(self, null: WithinDonorNull, dosages: Dosages) -> ContrastSums:
        adjusted = self.adjust_dosages(null.contrasts, dosages)
        flips = declare_flip_sums(adjusted, null.residuals, self.families, null.contrasts.leverage)
        return compute_power_sums(
            adjusted, ContrastSums(self.declare_scores(null.contrasts, adjusted), flips)
        )

    def test_sums(self, sums: ContrastSums) -> Results:
        assert sums.flips is not None
        log_p, statistic = sums.flips.approximate_tail()
        return self.summarise_interactions(sums.scores) | {
            "log_p_isotropic": log_p,
            "statistic": statistic,
            NEEDS_REFINEMENT: log_p < np.log(REFINEMENT_THRESHOLD),
        }

    def refine_pair(self, null: WithinDonorNull, dosage: Float[Array, " donors"], result: Results) -> Results:
        return self.refine_tail(self.list_terms(null, dosage), result)

    def list_terms(self, null: WithinDonorNull, dosage: Float[Array, " donors"]) -> Array:
        """Return the terms of one variant whose signs flip."""
        adjusted = self.adjust_dosages(null.contrasts, dosage[None])[0]
        return list_flip_terms(adjusted, null.residuals, self.families, null.contrasts.leverage)

    def refine_tail(self, terms: Float[Array, "terms contexts"], result: Results) -> Results:
        """Return what `refine_pair` does, from the `terms` whose sums gave the pair's `result`."""
        log_p = result["log_p_isotropic"]
        return {"log_p_isotropic": log_p + compute_tail_correction(log_p, result["statistic"], terms)}

    def combine_tests(self, results: Results) -> Float[Array, " variants"]:
        """Return the log p-value of the adaptive test, from the refined `results` of `test_variants`."""
        if len(self.contrasts.labels) == 1:
            return results["log_p_isotropic"]
        weight = jnp.array(_ISOTROPIC_WEIGHTS)[(self.contrasts.labels < 0).any().astype(int)]
        divisor = 1 + (_HALF_WEIGHT_DONORS / len(self.covariates)) ** 2
        log_p = jnp.stack([results["log_p_isotropic"], results["log_p"]], -1)
        return combine_log_p(log_p, jnp.array([weight, (1 - weight) / divisor]))
