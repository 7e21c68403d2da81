"""The test that a variant's effect differs between groups of cells.

It compares each donor's levels with each other, so an effect that all groups share cancels, however strong it is.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.eqtl.models.contrast_tests import ContrastNull, ContrastSums, ContrastTest
from jaxgen.eqtl.models.pair_test import Dosages, Results
from jaxgen.stats.linalg import compute_reciprocal
from jaxgen.stats.solve import Status

Levels = Float[Array, "groups donors"]

# The test is valid at any variance, so its fit need not converge.
_VARIANCE_STEPS = 6


class HeterogeneityTest(ContrastTest):
    """The test of each contrast between groups."""

    def fit_ratios(self, levels: Levels, precisions: Levels) -> ContrastNull:
        """Fit `levels` that are observed over expected counts, with the `precisions` that they have at a level of 1."""
        rates = (precisions * levels).sum(0) * compute_reciprocal(precisions.sum(0))
        return self.fit_noisy_deviations(levels * compute_reciprocal(rates) - 1, precisions * rates)

    def fit_noisy_deviations(self, deviations: Levels, precisions: Levels) -> ContrastNull:
        """Fit `deviations` that have these sampling `precisions`, and a further variance that is estimated."""

        def update_variance(_: int, variance: Array) -> Array:
            weights = precisions / (1 + variance * precisions)
            information = weights * (1 - weights * compute_reciprocal(weights.sum(0)))
            score = (_compute_scores(deviations, weights) ** 2).sum() - information.sum()
            return jnp.maximum(variance + score * compute_reciprocal((information**2).sum()), 0.0)

        variance = jax.lax.fori_loop(0, _VARIANCE_STEPS, update_variance, jnp.zeros(()))
        return self.fit_deviations(deviations, precisions / (1 + variance * precisions))

    def fit_deviations(self, deviations: Levels, weights: Levels) -> ContrastNull:
        """Fit `deviations` from each group's mean, whose precisions about their donor's mean are `weights`."""
        matrix = self.contrasts.matrix
        scores = _compute_scores(deviations, weights).T @ matrix
        inverse_totals = compute_reciprocal(weights.sum(0))
        information = weights.T @ matrix**2 - (weights.T @ matrix) ** 2 * inverse_totals[:, None]
        information *= information > 1e-9 * weights.sum(0)[:, None]
        scores -= information * scores.sum(0) * compute_reciprocal(information.sum(0))
        return self.regress_scores(scores, information, information.sum(1), jnp.int32(Status.OK))

    def sum_terms(self, null: ContrastNull, dosages: Dosages) -> ContrastSums:
        return ContrastSums(self.sum_scores(null, self.adjust_dosages(null, dosages)))

    def test_sums(self, sums: ContrastSums) -> Results:
        return {"log_p": self.summarise_contrasts(*sums.scores.estimate_slopes())["log_p"]}


def _compute_scores(deviations: Levels, weights: Levels) -> Levels:
    """Return the weighted differences of `deviations` from their donor's weighted mean."""
    return weights * (deviations - (weights * deviations).sum(0) * compute_reciprocal(weights.sum(0)))
