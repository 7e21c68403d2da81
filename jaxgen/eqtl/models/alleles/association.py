"""The tests of a persistent effect on both kinds of evidence, in all cells or in each group."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxgen.eqtl.models.alleles.cells import summarise_alleles
from jaxgen.eqtl.models.alleles.evidence import (
    EVIDENCE_COLUMNS,
    StackedNull,
    StackedTest,
    combine_slopes,
    create_allelic_test,
    split_genotypes,
)
from jaxgen.eqtl.models.alleles.imbalance import ImbalanceTest, fit_imbalances
from jaxgen.eqtl.models.association import SLOPE_COLUMNS, AssociationNull, AssociationTest
from jaxgen.eqtl.models.composite import CompositeNull, CompositeTest
from jaxgen.eqtl.models.groups import GroupedAssociationTest, correlate_scores
from jaxgen.eqtl.models.pair_test import Dosages, Expression, Results, VariantTest, Window
from jaxgen.eqtl.models.study_arrays import StudyArrays
from jaxgen.stats.linalg import compute_reciprocal
from jaxgen.stats.solve import Status

_COLUMNS = (
    SLOPE_COLUMNS
    | {
        "slope": "The effect of one ALT allele on the natural log of expression: half the log allelic fold change."
    }
    | EVIDENCE_COLUMNS
)
# The floor of a homozygote's predicted expression, relative to the mean.
_MIN_RATIO = 0.02


class TotalCountTest(AssociationTest):
    """The association test on the scale of the allelic one. It also gives "precision", as `ImbalanceTest` does."""

    def test_variants(
        self, null: AssociationNull, dosages: Dosages, residual_squares: Array | None = None
    ) -> Results:
        information = self._compute_information(null, dosages, residual_squares)[2]
        precision = information * null.fit.profile.degrees_of_freedom / null.fit.profile.residual
        return super().test_variants(null, dosages, residual_squares) | {"precision": precision}

    def _convert_slopes(self, slopes: Array, information: Array, dosages: Dosages, weights: Array) -> Array:
        """A donor's expression is the sum of its haplotypes', so it is linear in the dosage."""
        mean = dosages @ weights / weights.sum()
        alt, ref = (jnp.log1p(jnp.maximum(slopes * (x - mean), _MIN_RATIO - 1)) for x in (2, 0))
        return (alt - ref) / 2


class DosageTest(VariantTest):
    """Runs a `test` of total counts on the dosages, and ignores the phases beside them."""

    test: VariantTest

    refine_block_size = AssociationTest.refine_block_size

    def count_values_per_variant(self, donor_count: int) -> int:
        return self.test.count_values_per_variant(donor_count)

    def summarise_variants(self, dosages: Dosages) -> Results:
        return self.test.summarise_variants(split_genotypes(dosages)[0])

    def test_variants(self, null: PyTree, dosages: Dosages, **summaries: Array) -> Results:
        return self.test.test_variants(null, split_genotypes(dosages)[0], **summaries)

    def refine_pair(self, null: PyTree, dosage: Float[Array, " donors"], result: Results) -> Results:
        return self.test.refine_pair(null, split_genotypes(dosage)[0], result)


class AllelicAssociationTest(CompositeTest):
    """The robust model of `association` with reads by haplotype.

    Its expression is the vector of `summarise_alleles`, and its dosages are those of `split_genotypes`.
    """

    total: TotalCountTest

    columns = _COLUMNS
    expects_counts = True

    @classmethod
    def from_study(cls, study: StudyArrays) -> Self:
        return cls(TotalCountTest.from_study(study))

    def fit_null(self, expression: Expression) -> CompositeNull:
        totals, alleles = summarise_alleles(self.total.cohort, expression)
        total = self.total.fit_null(totals)
        return CompositeNull({"total": total, "allelic": alleles.fit_imbalances()}, total.status)

    def _get_parts(self) -> dict[str, VariantTest]:
        return {"total": DosageTest(self.total), "allelic": ImbalanceTest()}

    def _combine_results(self, parts: dict[str, Results]) -> Results:
        return combine_slopes(parts["total"], parts["allelic"])


class AllelicGroupedTest(GroupedAssociationTest):
    """The same with `by`."""

    columns = _COLUMNS

    @classmethod
    def from_study(cls, study: StudyArrays) -> Self:
        test = super().from_study(study)
        association = TotalCountTest(**vars(test.groups.association))
        return replace(test, groups=replace(test.groups, association=association))

    def fit_null(self, expression: Expression) -> CompositeNull:
        cohort = self.groups.association.cohort
        totals, (donors, bias) = summarise_alleles(cohort, expression)
        null = super().fit_null(totals)
        is_tested = (null.parts["groups"].status[:-1] == Status.OK)[:, None]
        imbalances = donors.levels.reshape(cohort.tiles.group_count, -1)
        depths = is_tested * donors.precisions.reshape(imbalances.shape)
        pooled_depths = depths.sum(0)
        differences = (depths * imbalances).sum(0)
        pooled = differences * compute_reciprocal(pooled_depths)
        parts = null.parts | {
            "allelic": jax.vmap(fit_imbalances, (0, 0, None))(
                jnp.vstack([imbalances, pooled]), jnp.vstack([depths, pooled_depths]), bias
            )
        }
        if self.heterogeneity is not None:
            sensitivities = 1 - (differences / (pooled_depths + 1)) ** 2
            allelic = create_allelic_test(self.heterogeneity).fit_noisy_deviations(
                imbalances / sensitivities, depths * sensitivities
            )
            parts["heterogeneity"] = StackedNull.from_halves(parts["heterogeneity"], allelic)
        return CompositeNull(parts, null.status)

    def _get_parts(self) -> dict[str, VariantTest]:
        parts = {"groups": DosageTest(self.groups), "allelic": ImbalanceTest()}
        return (
            parts
            if self.heterogeneity is None
            else parts | {"heterogeneity": StackedTest(self.heterogeneity)}
        )

    def _combine_results(self, parts: dict[str, Results]) -> Results:
        combined = {"groups": combine_slopes(parts["groups"], parts["allelic"])}
        if "heterogeneity" in parts:
            combined["heterogeneity"] = {"log_p": parts["heterogeneity"]["log_p"][:, 0]}
        return super()._combine_results(combined)

    def _summarise_gene(self, null: CompositeNull, window: Window) -> Results:
        """A dosage and a phase have the same variance, so the scores of both halves count alike."""
        halves = null.parts["groups"], null.parts["allelic"]
        scores = [
            jnp.where(
                (half.status == Status.OK)[:, None],
                half.scores * (half.fit.profile.degrees_of_freedom / half.fit.profile.residual)[:, None],
                0.0,
            )
            for half in halves
        ]
        return super()._summarise_gene(null, window) | {
            "correlation": correlate_scores(jnp.hstack(scores)[:-1])[0]
        }
