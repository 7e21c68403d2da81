"""The stages of one feature's tests, bound to the arrays that all features share: arrays in, arrays out.

The stages are compiled separately, because their inputs differ in length: the fit takes a histogram, the score
takes the covered cells, and the tail probabilities take neither. `cells` holds the indices of a feature's covered
cells, and `allele1` and `total` hold their counts.
"""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgen.allelic import model, unphased
from jaxgen.allelic.model import AllelicNull
from jaxgen.stats.design import Design, gather_rows
from jaxgen.stats.families import BetaBinomial
from jaxgen.stats.score import Score, score_test


class PhasedStages(eqx.Module):
    """The tests in which allele 1 is the same haplotype in every cell."""

    state: Array | np.ndarray | None
    """Cells by dimensions. With None, each feature's totals are its state."""
    design: Design
    categories: Array | np.ndarray | None
    family: type[BetaBinomial] = eqx.field(static=True)

    compute_het = staticmethod(score_test)
    compute_hom = staticmethod(model.compute_hom)
    compute_joint = staticmethod(model.compute_joint)

    def get_null_stages(self, *, has_free_rate: bool) -> "PhasedStages":
        """Return the stages whose `fit_null` fits the null model with a free rate, or with the base rate."""
        return self

    def fit_null(
        self, base_rate: float, cells: Array, allele1: Array, total: Array, frequencies: Array | float = 1.0
    ) -> AllelicNull:
        """Fit the null model, with a free rate if `base_rate` is NaN. A histogram's rows have `frequencies`."""
        data = self._gather_data(cells, allele1, total)
        return model.fit_null(*data, base_rate, counts=frequencies, categories=self.categories)

    def score_state(
        self, cells: Array, allele1: Array, total: Array, null: AllelicNull
    ) -> tuple[Score, Array]:
        """Return the score under `null`, and the residual degrees of freedom."""
        return model.score_state(
            *self._gather_data(cells, allele1, total), null, self._gather_state(cells, total)
        )

    def sum_groups(self, cells: Array, allele1: Array, total: Array) -> Array:
        """Return, for each group of the design, its covered cells, reads, effective trials and successes."""
        family, allele1, design = self._gather_data(cells, allele1, total)
        dispersion = self.fit_null(np.nan, cells, allele1, total).dispersion
        trials = family.observed() * family.compute_effective_trials(dispersion)
        successes = trials * family.response(allele1)
        return design.sum_by_group(jnp.column_stack([family.observed(), total, trials, successes]))

    def _gather_data(self, cells: Array, allele1: Array, total: Array) -> tuple[BetaBinomial, Array, Design]:
        return self.family(total.astype(float)), allele1.astype(float), self.design.select_rows(cells)

    def _gather_state(self, cells: Array, total: Array) -> Array:
        return total.astype(float)[:, None] if self.state is None else gather_rows(self.state, cells)


class UnphasedStages(PhasedStages):
    """The tests in which allele 1 may be either haplotype in each donor. The design's groups are the donors."""

    compute_het = staticmethod(unphased.compute_het)
    compute_hom = staticmethod(unphased.compute_hom)
    compute_joint = staticmethod(unphased.compute_joint)

    def get_null_stages(self, *, has_free_rate: bool) -> PhasedStages:
        design = Design(None, self.design.groups, self.design.n_groups) if has_free_rate else Design()
        return PhasedStages(None, design, None, self.family)

    def score_state(
        self, cells: Array, allele1: Array, total: Array, null: AllelicNull
    ) -> tuple[Score, Array]:
        data = self._gather_data(cells, allele1, total)
        return unphased.score_donors(*data, null, self._gather_state(cells, total))
