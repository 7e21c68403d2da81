"""The effect of a variant in each context, from both kinds of evidence."""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxgen.eqtl.models.alleles.association import TotalCountTest
from jaxgen.eqtl.models.alleles.cells import summarise_alleles
from jaxgen.eqtl.models.alleles.evidence import combine_slopes, split_genotypes
from jaxgen.eqtl.models.alleles.imbalance import ImbalanceTest
from jaxgen.eqtl.models.alleles.interaction import create_allelic_interaction, fit_allelic_parts
from jaxgen.eqtl.models.effects import EffectsNull, RobustEffects, estimate_effects, score_slopes
from jaxgen.eqtl.models.pair_test import Dosages, Expression, PairTest, Results, mask_failed_fit
from jaxgen.eqtl.models.study_arrays import StudyArrays
from jaxgen.stats.solve import Status


class _BothNulls(NamedTuple):
    total: EffectsNull
    allelic: EffectsNull
    status: Int[Array, ""]


class AllelicEffects(PairTest):
    """`RobustEffects` with reads by haplotype. Its inputs are those of `AllelicAssociationTest`."""

    total: RobustEffects

    expects_counts = True

    @classmethod
    def from_study(cls, study: StudyArrays) -> Self:
        total = RobustEffects.from_study(study)
        return cls(replace(total, association=TotalCountTest(**vars(total.association))))

    def count_values_per_variant(self, donor_count: int) -> int:
        return self.total.count_values_per_variant(donor_count)

    def fit_null(self, expression: Expression) -> _BothNulls:
        totals, alleles = summarise_alleles(self.total.association.cohort, expression)
        total = self.total.fit_null(totals)
        levels = alleles.fit_imbalances()
        parts = fit_allelic_parts(
            create_allelic_interaction(self.total.interaction), alleles.donors, levels
        ).parts
        return _BothNulls(total, EffectsNull(alleles.donors, levels, parts, levels.status), total.status)

    def test_variants(self, null: _BothNulls, dosages: Dosages) -> Results:
        counts, phases = split_genotypes(dosages)
        interaction = self.total.interaction
        scores, centres = score_slopes(interaction, null.total, counts)
        # Few donors may have reads, and a sandwich variance from those could be far too small.
        allelic_scores, _ = score_slopes(
            create_allelic_interaction(interaction), null.allelic, phases, has_equal_spreads=True
        )
        is_fitted = null.allelic.status == Status.OK
        scores = jax.tree.map(lambda x, y: x + jnp.where(is_fitted, y, 0.0), scores, allelic_scores)
        allelic_effects = mask_failed_fit(
            null.allelic, ImbalanceTest().test_variants(null.allelic.levels, dosages)
        )
        main_effects = combine_slopes(self.total._test_levels(null.total, counts), allelic_effects)
        return estimate_effects(scores, centres, main_effects)
