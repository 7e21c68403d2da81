"""The likelihood that fine-mapping uses for both kinds of evidence."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from jaxgen.eqtl.models.alleles.cells import AllelicSummary
from jaxgen.eqtl.models.alleles.evidence import split_genotypes
from jaxgen.eqtl.models.association import AssociationTest
from jaxgen.eqtl.models.cells import DonorSummary
from jaxgen.eqtl.models.donor_models import DonorModel, LevelModel, Predictor, expand_levels
from jaxgen.eqtl.models.pair_test import Dosages
from jaxgen.stats.solve import Status


class StackedModel(NamedTuple):
    """A `DonorModel` whose predictor has the donors twice: first for their totals, and then for their alleles.

    The weights of both are precisions, so they share one residual variance. Alleles without a fit are left out.
    """

    total: DonorModel
    allelic: DonorModel

    @property
    def scores(self) -> Predictor:
        return jnp.hstack([self.total.scores, self._mask_allelic(self.allelic.scores)])

    @property
    def sum_of_squares(self) -> Array | None:
        total, allelic = self.total.sum_of_squares, self.allelic.sum_of_squares
        return None if total is None or allelic is None else total + self._mask_allelic(allelic)

    @property
    def sample_size(self) -> Array:
        return self.total.sample_size + self._mask_allelic(jnp.asarray(self.allelic.sample_size))

    @property
    def status(self) -> Array:
        return self.total.status

    def apply_information(self, predictor: Predictor) -> Predictor:
        total, allelic = split_genotypes(predictor)
        products = (
            self.total.apply_information(total),
            self._mask_allelic(self.allelic.apply_information(allelic)),
        )
        return jnp.hstack(products)

    def compute_information(self, dosages: Dosages) -> Array:
        counts, phases = split_genotypes(dosages)
        allelic = self._mask_allelic(jnp.nan_to_num(self.allelic.compute_information(phases)))
        return self.total.compute_information(counts) + allelic

    def update_predictor(self, fitted: Predictor) -> Predictor:
        total, allelic = split_genotypes(fitted)
        return jnp.hstack([self.total.update_predictor(total), self.allelic.update_predictor(allelic)])

    def _mask_allelic(self, values: Array) -> Array:
        return jnp.where(self.allelic.status == Status.OK, values, 0)


def expand_both_levels(
    test: AssociationTest, totals: DonorSummary, alleles: AllelicSummary, offset: Predictor
) -> StackedModel:
    """Approximate the likelihood of the donors' levels and imbalances about the predictor `offset`."""
    total_offset, allelic_offset = split_genotypes(offset)
    # The sum of two unequal haplotypes exceeds twice their geometric mean by this factor.
    factors = jnp.cosh(allelic_offset[0])
    totals = totals._replace(levels=totals.levels / factors, precisions=totals.precisions * factors)
    null = alleles.fit_imbalances(allelic_offset[0])
    return StackedModel(
        expand_levels(test, totals, total_offset), LevelModel(null.fit, allelic_offset, False, null.status)
    )
