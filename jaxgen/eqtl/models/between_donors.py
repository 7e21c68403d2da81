"""The robust test of an interaction with contexts that are constant within donors, such as disease or sex.

The donors' levels are regressed on dosage × context, beside both main effects. Each donor has a variance of its own,
so groups may differ in their spread.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.eqtl.models.contrast_tests import ContrastNull, ContrastSums, ContrastTest
from jaxgen.eqtl.models.donor_counts import compute_log_fold_change
from jaxgen.eqtl.models.pair_test import Dosages, Results
from jaxgen.stats.linalg import compute_reciprocal
from jaxgen.stats.score_sums import ScoreSums

# A linear fit of positive means may be negative for a donor with extreme covariates.
_MIN_MEAN = 0.1


class MainEffectFit(NamedTuple):
    """The fit of one variant's main effect.

    Attributes:
        dosage: The dosages given the covariates.
        scores: Each donor's weighted residual.
        information: The derivative of a score's mean in the donor's linear predictor.
    """

    dosage: Float[Array, " donors"]
    scores: Float[Array, " donors"]
    information: Float[Array, " donors"]

    def centre_contexts(self, contexts: Float[Array | np.ndarray, "donors contexts"]) -> Array:
        """Return `contexts` centred so that their products with the dosage are orthogonal to the main effect."""
        weights = self.dosage**2 * self.information
        return contexts - weights @ contexts * compute_reciprocal(weights.sum())


class BetweenDonorTest(ContrastTest):
    """The test of each contrast that is constant within donors. Its null model is that of the donors' levels.

    It also gives "log_p_persistent".

    Attributes:
        contexts: Each donor's context, which the covariates span.
        has_log_link: Whether the levels are ratios, on which a variant acts multiplicatively.
    """

    contexts: Float[Array | np.ndarray, "donors contexts"]
    has_log_link: bool = eqx.field(static=True)

    def count_values_per_variant(self, donor_count: int) -> int:
        return 2 * super().count_values_per_variant(donor_count) * len(self.contrasts.labels)

    def sum_terms(self, null: ContrastNull, dosages: Dosages) -> ContrastSums:
        def sum_variant(fit: MainEffectFit) -> ScoreSums:
            centred = fit.centre_contexts(self.contexts @ self.contrasts.matrix)
            products = null._replace(
                scores=fit.scores[:, None] * centred, information=fit.information[:, None] * centred**2
            )
            return self.sum_scores(products, fit.dosage[None])

        fits = self.fit_main_effects(null, dosages)
        sums = jax.vmap(sum_variant)(fits), self.sum_scores(null, fits.dosage)
        return ContrastSums(
            jax.tree.map(lambda contrasts, levels: jnp.hstack([contrasts[:, 0], levels]), *sums)
        )

    def test_sums(self, sums: ContrastSums) -> Results:
        return self.summarise_interactions(sums.scores)

    def fit_main_effects(self, null: ContrastNull, dosages: Dosages) -> MainEffectFit:
        """Fit each variant's main effect. The result has a first axis of variants."""
        weights = null.weights
        scores = null.scores[:, 0]

        def predict_values(values: Array) -> Array:
            return (values @ null.projection) @ self.covariates.T

        adjusted = self.adjust_dosages(null, dosages)
        means = jnp.ones_like(adjusted)
        if self.has_log_link:
            # A linear effect would differ between groups that differ in their allele frequencies.
            information = adjusted**2 @ weights
            slopes = compute_log_fold_change(adjusted @ scores / information, information, dosages, weights)
            means = jnp.exp(jnp.nan_to_num(slopes)[:, None] * adjusted)
            means /= jnp.maximum(
                predict_values(means), _MIN_MEAN * (means @ weights / weights.sum())[:, None]
            )
            scores -= weights * (means - predict_values(means))
        information = weights * means
        steps = (adjusted * scores).sum(1) * compute_reciprocal((adjusted**2 * information).sum(1))
        return MainEffectFit(adjusted, scores - steps[:, None] * adjusted * information, information)
