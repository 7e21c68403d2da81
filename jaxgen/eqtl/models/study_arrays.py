"""The arrays that a gene-variant test is built from."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxgen.stats.families import Family, Gaussian, Poisson


class Contrasts(NamedTuple):
    """Directions in which an effect may vary, each of which is tested separately.

    Attributes:
        matrix: The slope of the effect on each context, for one unit of each contrast.
        weights: Each contrast's prior weight.
        labels: The index by which each contrast is reported; −1 for one that is not, such as a clade of cell types.
    """

    matrix: Float[np.ndarray, "contexts contrasts"]
    weights: Float[np.ndarray, " contrasts"]
    labels: Int[np.ndarray, " contrasts"]

    @classmethod
    def from_identity(cls, context_count: int) -> "Contrasts":
        """Return one contrast for each context, in its own units."""
        return cls(np.eye(context_count), np.ones(context_count), np.arange(context_count))

    def select_contrasts(self, is_selected: np.ndarray) -> "Contrasts":
        """Return the contrasts for which `is_selected` is true."""
        return Contrasts(*(array[..., is_selected] for array in self))


class Groups(NamedTuple):
    """Cell types or other groups of cells, in each of which an effect is estimated.

    Attributes:
        labels: The group of each cell, as an index from 0.
        contrasts: The directions in which the groups' effects are compared.
        min_detected: A gene is tested in a group if it is not 0 in this fraction of the group's donors.
    """

    labels: Int[np.ndarray, " cells"]
    contrasts: Contrasts
    min_detected: float


class StudyArrays(eqx.Module):
    """What the tests of all genes share. A screen builds one for each fold of genes, without that fold's counts.

    Attributes:
        donors: The donor of each cell, as an index from 0 into the columns of the dosages.
        context: The contexts to test; in a screen, centred and of total variance 1.
        background: The contexts whose main effects the null model has.
        cell_covariates: The covariates that vary within donors.
        donor_covariates: The covariates that are constant within donors, without an intercept.
        size_factors: Each cell's library size, or None for normalised values.
        kinship: The donors' relatedness, or None if they are unrelated.
        likelihood: The distribution of the expression.
        has_normal_values: Whether the expression is bulk data that are normally distributed in most genes.
        has_missing_values: Whether any gene's expression may be NaN.
        contrasts: The directions of the context that the robust interaction test adapts to. None is each context.
        groups: The groups of `by`, or None.
        permutations: The orders of the donors that gene-level p-values are computed from, or None.
    """

    donors: Int[np.ndarray, " cells"]
    context: Float[np.ndarray, "cells contexts"]
    background: Float[np.ndarray, "cells background"]
    cell_covariates: Float[np.ndarray, "cells cell_covariates"]
    donor_covariates: Float[np.ndarray, "donors donor_covariates"]
    size_factors: Float[np.ndarray, " cells"] | None
    kinship: Float[np.ndarray, "donors donors"] | None
    likelihood: Family
    has_normal_values: bool = eqx.field(static=True, default=False)
    has_missing_values: bool = eqx.field(static=True, default=True)
    contrasts: Contrasts | None = None
    groups: Groups | None = None
    permutations: Int[np.ndarray, "permutations donors"] | None = None

    @classmethod
    def from_cells(
        cls,
        donors: np.ndarray,
        context: np.ndarray | None = None,
        *,
        size_factors: np.ndarray | None = None,
        cell_covariates: np.ndarray | None = None,
        donor_covariates: np.ndarray | None = None,
        kinship: np.ndarray | None = None,
        likelihood: Family | None = None,
    ) -> Self:
        """Assemble a study from NumPy arrays, outside `jit`. The context is also the background.

        Args:
            donors: The donor of each cell. Every index from 0 to the largest must occur.
            context: Cells by contexts.
            size_factors: Each cell's library size, for raw counts.
            cell_covariates: Cells by covariates.
            donor_covariates: Donors by covariates, without an intercept.
            kinship: Donors by donors.
            likelihood: By default Poisson with `size_factors`, and Gaussian without.

        Returns:
            The study.
        """
        donors = np.asarray(donors)
        context = _to_matrix(context, len(donors))
        if likelihood is None:
            likelihood = Gaussian() if size_factors is None else Poisson()
        return cls(
            donors=donors,
            context=context,
            background=context,
            cell_covariates=_to_matrix(cell_covariates, len(donors)),
            donor_covariates=_to_matrix(donor_covariates, donors.max() + 1),
            size_factors=None if size_factors is None else np.asarray(size_factors, float),
            kinship=kinship,
            likelihood=likelihood,
        )

    @property
    def donor_count(self) -> int:
        """The number of donors."""
        return len(self.donor_covariates)

    def sum_by_donor(self, values: ArrayLike) -> Float[Array, "donors *shape"]:
        """Sum values over each donor's cells.

        Args:
            values: An array with a row for each cell.

        Returns:
            An array with a row for each donor.
        """
        return jax.ops.segment_sum(jnp.asarray(values), self.donors, self.donor_count)


def _to_matrix(values: np.ndarray | None, row_count: int) -> np.ndarray:
    return np.zeros((row_count, 0)) if values is None else np.asarray(values, float).reshape(row_count, -1)
