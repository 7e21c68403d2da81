"""The tests of the CellRegMap paper: CellRegMap itself, StructLMM and two fixed-effect baselines."""

import abc
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from jaxgen.eqtl.models.association import SLOPE_COLUMNS
from jaxgen.eqtl.models.cohort import scale_columns, whiten_columns
from jaxgen.eqtl.models.mixed_model import Columns, MixedModel, MixedModelNull
from jaxgen.eqtl.models.pair_test import NEEDS_REFINEMENT, Dosages, Expression, PairTest, Results
from jaxgen.eqtl.models.study_arrays import StudyArrays
from jaxgen.eqtl.models.tiles import Tiles
from jaxgen.errors import InputError
from jaxgen.messages import logger
from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal, invert_semidefinite
from jaxgen.stats.log_tails import chi2_1_logsf, chi2_logsf
from jaxgen.stats.score import Score, score_test

MAX_KINSHIP_RANK = 10_000
"""The maximum of donors times background contexts for which R ⊙ ZZᵀ is decomposed."""
# A pair's variance ratios are refitted if that might move its log p by this much.
_MAX_LOG_P_ERROR = 0.1


class PublishedTest(PairTest):
    """A test in the Gaussian `model`. Counts are divided by their `size_factors` and quantile-normalised.

    `test_variants` holds the gene's variance ratios, and `refine_pair` refits them.
    """

    model: MixedModel
    size_factors: Float[np.ndarray, " cells"] | None

    is_restricted: ClassVar[bool] = False
    tests_contexts: ClassVar[bool] = True

    @staticmethod
    def select_random_columns(background: Columns) -> Columns:
        """Return Z, the columns on which each donor has random effects."""
        return background

    @classmethod
    def from_study(cls, study: StudyArrays) -> Self:
        covariates = np.hstack([study.cell_covariates, study.donor_covariates[study.donors]])
        blocks = [study.background, whiten_columns(scale_columns(covariates))]
        if cls.tests_contexts and not np.array_equal(study.background, study.context):
            blocks.append(study.context)
        ends = np.cumsum([1, *(block.shape[1] for block in blocks)])
        background, fixed, *separate_context = (
            tuple(range(ends[i], ends[i + 1])) for i in range(len(blocks))
        )
        contexts = [background, *separate_context][-1] if cls.tests_contexts else ()
        random = cls.select_random_columns(background)
        if study.kinship is not None and not random:
            logger.info("StructLMM has no term for relatedness, so the kinship only selects donors.")
        if study.kinship is not None and study.donor_count * len(random) > MAX_KINSHIP_RANK:
            raise InputError(
                f"with a kinship, donors times background contexts may be {MAX_KINSHIP_RANK:,} at most, not "
                f'{study.donor_count:,} x {len(random)}. Use `model="robust"`, or a `background` of fewer contexts.'
            )
        if study.size_factors is not None:
            logger.info("Expression: counts over size factors, quantile-normalised gene by gene.")
        tiles = Tiles.from_cells(np.hstack(blocks), study.donors)
        model = MixedModel.from_columns(tiles, background, (0, *fixed), random, (0, *contexts), study.kinship)
        return cls(model, study.size_factors)

    def count_values_per_variant(self, donor_count: int) -> int:
        model = self.model
        rank = 0 if model.spectrum.vectors is None else len(model.spectrum.values)
        return max(donor_count, len(model.tested_columns) * max(len(model.null_columns), rank))

    def fit_null(self, expression: Expression) -> MixedModelNull:
        if self.size_factors is not None:
            expression = _compute_normal_scores(expression / self.size_factors)
        return self.model.fit_null(expression, self.is_restricted)


class _PublishedInteractionTest(PublishedTest):
    def test_variants(self, null: MixedModelNull, dosages: Dosages) -> Results:
        scores, profile = self.model.score_variants(null, dosages, self.is_restricted)

        def test_variant(score: Score) -> Results:
            value, information = score
            slopes = information[0] * compute_reciprocal(information[0, 0])
            residual = profile.residual - value[0] ** 2 * compute_reciprocal(information[0, 0])
            conditional = Score(value - slopes * value[0], information - jnp.outer(slopes, information[0]))
            log_p = self.compute_log_p(conditional, residual, profile.degrees_of_freedom)
            log_p_error = 2 * (1 - log_p) * (profile.residual / residual - 1)
            return {"log_p": log_p, NEEDS_REFINEMENT: log_p_error > _MAX_LOG_P_ERROR}

        return jax.vmap(test_variant)(scores)

    def refine_pair(self, null: MixedModelNull, dosage: Float[Array, " donors"], result: Results) -> Results:
        null, _ = self.model.refit_with_variant(null, dosage, 1, self.is_restricted)
        return {"log_p": self.test_variants(null, dosage[None])["log_p"][0]}

    @abc.abstractmethod
    def compute_log_p(self, score: Score, residual: Array, degrees_of_freedom: Array) -> Array:
        """Test the contexts' columns, given their `score` and the `residual` sum of squares after the main effect."""


class CellRegMapTest(_PublishedInteractionTest):
    """The score test of random interaction effects, with random context slopes for each donor."""

    is_restricted = True

    def compute_log_p(self, score: Score, residual: Array, degrees_of_freedom: Array) -> Array:
        variance = residual / (degrees_of_freedom - 1)
        return score_test(Score(score.value / variance, score.information / variance)).log_p


class StructLMMTest(CellRegMapTest):
    """CellRegMap's score test without a term for the donors."""

    @staticmethod
    def select_random_columns(background: Columns) -> Columns:
        return ()


class SingleEnvTest(_PublishedInteractionTest):
    """The smallest likelihood-ratio p of a fixed interaction with one context, times the number of contexts."""

    def compute_log_p(self, score: Score, residual: Array, degrees_of_freedom: Array) -> Array:
        information = score.information.diagonal()[1:]
        explained = (score.value[1:] ** 2 * compute_reciprocal(information)).max()
        min_log_p = chi2_1_logsf(-degrees_of_freedom * jnp.log1p(-explained / residual))
        log_p = min_log_p + jnp.log((information > 0).sum() * 1.0)
        return jnp.where(information.max() > 0, jnp.minimum(log_p, 0.0), jnp.nan)


class MultiEnvTest(_PublishedInteractionTest):
    """The likelihood-ratio test of fixed interactions with all contexts."""

    def compute_log_p(self, score: Score, residual: Array, degrees_of_freedom: Array) -> Array:
        value = score.value[1:]
        information = score.information[1:, 1:]
        inverse, pivots = invert_semidefinite(information, RANK_TOLERANCE * information.diagonal())
        statistic = -degrees_of_freedom * jnp.log1p(-value @ inverse @ value / residual)
        return jnp.where(pivots.any(), chi2_logsf(statistic, (pivots > 0).sum()), jnp.nan)


class CellRegMapAssociationTest(PublishedTest):
    """The likelihood-ratio test of a persistent effect, with a random intercept for each donor."""

    columns = SLOPE_COLUMNS
    tests_contexts = False

    @staticmethod
    def select_random_columns(background: Columns) -> Columns:
        return (0,)

    def test_variants(self, null: MixedModelNull, dosages: Dosages) -> Results:
        (value, information), profile = self.model.score_variants(null, dosages, self.is_restricted)
        information = jnp.where(information[:, 0, 0] > 0, information[:, 0, 0], jnp.nan)
        residual = profile.residual - value[:, 0] ** 2 / information
        statistic = profile.degrees_of_freedom * jnp.log(profile.residual / residual)
        return {
            "log_p": chi2_1_logsf(statistic),
            "slope": value[:, 0] / information,
            "slope_se": jnp.sqrt(residual / profile.degrees_of_freedom / information),
            NEEDS_REFINEMENT: statistic**2 / (4 * dosages.shape[1]) > _MAX_LOG_P_ERROR,
        }

    def refine_pair(self, null: MixedModelNull, dosage: Float[Array, " donors"], result: Results) -> Results:
        _, null_profile = self.model.score_variants(null, dosage[None], self.is_restricted)
        _, profile = self.model.refit_with_variant(null, dosage, 1, self.is_restricted)
        return {
            "log_p": chi2_1_logsf(2 * (profile.log_likelihood - null_profile.log_likelihood)),
            "slope": profile.coefficients[-1],
            "slope_se": jnp.sqrt(profile.inverse[-1, -1] * profile.residual / profile.degrees_of_freedom),
        }


def _compute_normal_scores(values: Expression) -> Expression:
    """Return the ranks of `values` as normal quantiles. Ties share their mean rank, and NaN stays NaN."""
    ordered = jnp.sort(values)
    ranks = (ordered.searchsorted(values, side="left") + ordered.searchsorted(values, side="right") + 1) / 2
    is_missing = jnp.isnan(values)
    return jnp.where(is_missing, jnp.nan, ndtri(ranks.astype(values.dtype) / ((~is_missing).sum() + 1)))
