"""A fast first pass over all pairs, which finds those that the association test may call significant.

A pair's r² is the squared correlation of the variant with the gene's scores, given the covariates. So one matrix
product in float32 gives it for a block of variants and all genes.
"""

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float

from jaxgen.eqtl.models.association import AssociationNull, AssociationTest
from jaxgen.eqtl.models.pair_test import Dosages, Results, Window


class GeneScores(AssociationTest):
    """Tests nothing. For each gene, it returns the "scores" whose squared correlation with a variant is its r²."""

    def summarise_variants(self, dosages: Dosages) -> Results:
        return {}

    def test_variants(
        self, null: AssociationNull, dosages: Dosages, residual_squares: Array | None = None
    ) -> Results:
        return {"log_p": jnp.zeros(len(dosages))}

    @property
    def _has_gene_results(self) -> bool:
        return True

    def _summarise_gene(self, null: AssociationNull, window: Window) -> Results:
        degrees_of_freedom = null.fit.profile.degrees_of_freedom
        # With missing values or relatives, a score's variance differs by variant. These factors give its mean.
        variance = null.scores @ null.scores * degrees_of_freedom / np.subtract(*self.cohort.covariates.shape)
        if self.kinship is not None:
            eigenvalues = self.kinship.full.values
            precisions = 1 / (1 + null.fit.ratio * (eigenvalues - 1))
            variance *= eigenvalues @ precisions / precisions.sum()
        return {
            "scores": (null.scores / jnp.sqrt(variance)).astype(jnp.float32),
            "degrees_of_freedom": degrees_of_freedom - 1.0,
        }


def find_candidates(
    standardised: Dosages,
    scores: Float[ArrayLike, "donors genes"],
    min_correlations: Float[ArrayLike, " genes"],
) -> Bool[Array, "variants genes"]:
    """Return whether each of the `standardised` variants has at least the minimum correlation with each gene."""
    return jnp.abs(jnp.matmul(standardised, scores, precision="highest")) >= min_correlations
