"""The effect of a variant in each context: the posterior of a persistent effect and of context slopes N(0, σ²I).

The estimators have the interface of a test. They return each pair's posterior "mean" and "covariance".
"""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PyTree

from jaxgen.eqtl.models.association import AssociationTest
from jaxgen.eqtl.models.between_donors import BetweenDonorTest, MainEffectFit
from jaxgen.eqtl.models.cells import DonorSummary
from jaxgen.eqtl.models.contrast_tests import ContrastNull
from jaxgen.eqtl.models.interaction import InteractionTest
from jaxgen.eqtl.models.mixed_model import MixedModelNull
from jaxgen.eqtl.models.pair_test import Dosages, Expression, PairTest, Results
from jaxgen.eqtl.models.published import PublishedTest
from jaxgen.eqtl.models.study_arrays import StudyArrays
from jaxgen.eqtl.models.within_donors import WithinDonorTest, fit_random_slopes
from jaxgen.stats.evidence import RandomEffectEvidence
from jaxgen.stats.linalg import compute_reciprocal, invert_matrix
from jaxgen.stats.score import Score

# σ² over the sampling variance of the best-determined slope. Equal prior weight on each is flat in log σ.
_SIGNAL_TO_NOISE_RATIOS = np.geomspace(0.3, 1e6, 40)


def compute_posterior(score: Score) -> Results:
    """Return the mean and covariance of the effect where the context is 0 and of the slopes, given their `score`."""
    value, information = score
    main_variance = jnp.where(information[0, 0] > 0, 1 / information[0, 0], jnp.nan)
    regression_coefficients = main_variance * information[0, 1:]
    evidence = RandomEffectEvidence.from_score(
        value[1:] - regression_coefficients * value[0],
        information[1:, 1:] - jnp.outer(regression_coefficients, information[0, 1:]),
    )
    mean, covariance = evidence.compute_posterior(_SIGNAL_TO_NOISE_RATIOS / evidence.precisions[-1])
    axes = jnp.vstack([-regression_coefficients, jnp.eye(len(regression_coefficients))])
    return {
        "mean": (axes @ mean).at[0].add(main_variance * value[0]),
        "covariance": (axes @ covariance @ axes.T).at[0, 0].add(main_variance),
    }


class EffectsNull(NamedTuple):
    """A gene's `summary`, the null model of its `levels`, and those of the interaction test's `parts`."""

    summary: DonorSummary
    levels: PyTree
    parts: dict[str, PyTree]
    status: Int[Array, ""]


class RobustEffects(PairTest):
    """The slopes come from differences within donors. The effect's level, and its slopes on donor-level contexts,
    come from those between them."""

    association: AssociationTest
    interaction: InteractionTest

    expects_counts = True

    @classmethod
    def from_study(cls, study: StudyArrays) -> Self:
        # The slopes' uncertainty treats donors as unrelated, so no number of families is required.
        return cls(
            AssociationTest.from_study(study), InteractionTest.from_study(replace(study, kinship=None))
        )

    def count_values_per_variant(self, donor_count: int) -> int:
        return 4 * donor_count * self.association.cohort.context_count**2

    def fit_null(self, expression: Expression) -> EffectsNull:
        summary = self.association.cohort.summarise_donors(expression)
        levels = self.association.fit_levels(summary)
        return EffectsNull(summary, levels, self.interaction._fit_summary(summary).parts, levels.status)

    def test_variants(self, null: EffectsNull, dosages: Dosages) -> Results:
        return estimate_effects(
            *score_slopes(self.interaction, null, dosages), self._test_levels(null, dosages)
        )

    def _test_levels(self, null: EffectsNull, dosages: Dosages) -> Results:
        return self.association.test_variants(
            null.levels, dosages, **self.association.summarise_variants(dosages)
        )


def estimate_effects(scores: Score, centres: Array, main_effects: Results) -> Results:
    """Return each variant's posterior, from the results of `score_slopes` and of a test of the persistent effect."""

    def estimate_variant(score: Score, centre: Array, slope: Array, slope_se: Array) -> Results:
        # The main effect is that at the weighted centre of the contexts, not where they are 0.
        centre = jnp.append(1.0, centre)
        value = jnp.pad(score.value, (1, 0)) + centre * slope / slope_se**2
        information = jnp.pad(score.information, (1, 0)) + jnp.outer(centre, centre) / slope_se**2
        return compute_posterior(Score(value, information))

    return jax.vmap(estimate_variant)(scores, centres, main_effects["slope"], main_effects["slope_se"])


def score_slopes(
    test: InteractionTest, null: EffectsNull, dosages: Dosages, *, has_equal_spreads: bool = False
) -> tuple[Score, Array]:
    """Return each variant's score for its context slopes, and the centre of the contexts.

    With `has_equal_spreads`, the donors' weights are taken as the precisions of their levels in every context.
    """
    evidence = []
    if test.within is not None:
        evidence.append(_score_within_donors(test.within, null, dosages))
    if test.between is not None:
        evidence.append(
            _score_between_donors(test.between, null.parts["between"], dosages, has_equal_spreads)
        )
    return jax.tree.map(lambda *terms: sum(terms), *evidence)


def _score_within_donors(test: WithinDonorTest, null: EffectsNull, dosages: Dosages) -> tuple[Score, Array]:
    """Return each variant's score for its slopes on the contexts that vary within donors, and their centre."""
    summary = null.summary
    regression = null.parts["within"].contrasts
    centre = regression.weights @ summary.centres * compute_reciprocal(regression.weights.sum())

    def score_variant(dosage: Array) -> tuple[Score, Array]:
        design = jnp.column_stack([jnp.ones_like(dosage), dosage])
        *_, score, information = fit_random_slopes(summary.scores, summary.information, design)
        # Eliminate the k mean slopes, which leaves those of the dosage.
        k = len(centre)
        coefficients = information[k:, :k] @ invert_matrix(information[:k, :k])
        value = score[k:] - coefficients @ score[:k]
        return Score(value, information[k:, k:] - coefficients @ information[:k, k:]), centre

    return jax.vmap(score_variant)(test.adjust_dosages(regression, dosages))


def _score_between_donors(
    test: BetweenDonorTest, null: ContrastNull, dosages: Dosages, has_equal_spreads: bool
) -> tuple[Score, Array]:
    """Return each variant's score for its slopes on the donor-level contexts, and their centre."""
    contexts = test.contexts * test.contrasts.matrix.any(1)

    def score_variant(fit: MainEffectFit) -> tuple[Score, Array]:
        centred = fit.centre_contexts(contexts)
        terms = fit.dosage[:, None] * centred
        sensitivity = (fit.information * terms.T) @ terms
        # The sandwich form allows for groups of unequal spread.
        variances = fit.information if has_equal_spreads else fit.scores**2
        factor = sensitivity @ invert_matrix((variances * terms.T) @ terms)
        return Score(factor @ (fit.scores @ terms), factor @ sensitivity), contexts[0] - centred[0]

    return jax.vmap(score_variant)(test.fit_main_effects(null, dosages))


class CellRegMapEffects(PublishedTest):
    """CellRegMap's model, with variance ratios that the variant's effects have not inflated."""

    is_restricted = True

    def test_variants(self, null: MixedModelNull, dosages: Dosages) -> Results:
        model = self.model

        def estimate_variant(dosage: Array) -> Results:
            refitted, profile = model.refit_with_variant(
                null, dosage, len(model.tested_columns), restricted=True
            )
            score, _ = model.score_variants(refitted, dosage[None], restricted=True)
            return compute_posterior(
                Score(*(part[0] * profile.degrees_of_freedom / profile.residual for part in score))
            )

        return jax.vmap(estimate_variant)(dosages)
