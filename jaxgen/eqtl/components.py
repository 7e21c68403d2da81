"""Principal components of the expression: of the cells for the default context, and of the donors as covariates."""

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from jaxgen.eqtl.cell_sample import CellSample, multiply_genes, scale_rows, sum_cells_by_label
from jaxgen.errors import InputError
from jaxgen.matrix.operations import Matrix, sum_columns
from jaxgen.prep.states import build_state_table, compute_leading_components

CONTEXT_COUNT = 10
_MAX_GENES = 2000


def compute_default_context(
    expression: Matrix, sample: CellSample, varies: np.ndarray, has_counts: bool
) -> pd.DataFrame:
    """Return the leading principal components of the variation within donors, in the most variable genes.

    Differences between donors, eQTL among them, would take up components that no interaction can act along.

    Args:
        expression: Cells by genes, as CSC without missing values.
        sample: The cells that the loadings are fitted to.
        varies: Which genes are not constant.
        has_counts: Whether to log-normalise the values, with each cell scaled to the median total.
    """
    totals = sum_columns(expression, varies)

    def normalise_values(
        values: sparse.csc_array, rows: np.ndarray | slice = slice(None)
    ) -> sparse.csc_array:
        return scale_rows(values, np.median(totals) / totals[rows].clip(1)).log1p() if has_counts else values

    values = normalise_values(sample.values, sample.rows)
    variances = values.power(2).mean(0) - values.mean(0) ** 2
    genes = np.sort(np.argsort(-variances * varies, kind="stable")[: min(_MAX_GENES, varies.sum())])
    centred = sample.centre_columns(values[:, genes].toarray())
    leading = len(genes) - CONTEXT_COUNT, len(genes) - 1
    loadings = linalg.eigh(centred.T @ centred, subset_by_index=leading)[1][:, ::-1]
    # An eigenvector's sign is arbitrary, so each component is made to skew upwards.
    loadings = loadings * np.where(((centred @ loadings) ** 3).sum(0) < 0, -1, 1)
    components = pd.DataFrame(multiply_genes(expression, genes, loadings, normalise_values))
    return build_state_table(components.rename(columns=lambda index: f"PC{index + 1}"), "context")


class DonorComponents:
    """Computes the principal components of the donors' mean expression, with any set of genes left out."""

    def __init__(self, expression: Matrix, donors: np.ndarray, count: int, seed: int) -> None:
        if expression.shape[1] < 10 * count:
            raise InputError(
                f"{count} expression PCs of {expression.shape[1]} genes would absorb the effects. Ask for fewer."
            )
        self._sums = sum_cells_by_label(expression, donors)
        self._donors = donors
        self._count = count
        self._seed = seed

    def compute_components(self, excluded: np.ndarray, sizes: np.ndarray | None) -> np.ndarray:
        """Return donors by components. `sizes` are the cells' size factors, or None for normalised values."""
        sums = np.delete(self._sums, excluded, axis=1)
        totals = np.bincount(self._donors, sizes)[:, None]
        values = sums / totals if sizes is None else np.log1p(sums * np.median(totals) / totals)
        return compute_leading_components(values, self._count, self._seed)
