"""Expression as a matrix stored by gene, and its normalisation."""

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from jaxgen.errors import InputError
from jaxgen.matrix.operations import Matrix, has_any_value, map_chunks, to_canonical
from jaxgen.prep.counts import find_first_entry


def to_gene_major(matrix: Matrix, cells: pd.Index, genes: pd.Index) -> Matrix:
    """Convert `matrix` to canonical CSC. NaN marks a missing value, and infinity raises InputError."""
    matrix = to_canonical(matrix, "csc")
    if has_any_value(matrix, np.isinf):
        raise InputError(
            f"the value for {find_first_entry(matrix, np.isinf, cells, genes)[1]} is infinite. Use NaN instead."
        )
    return matrix


def fill_missing(matrix: Matrix) -> Matrix:
    """Return the CSC `matrix` with 0 in place of NaN."""
    if not has_any_value(matrix, np.isnan):
        return matrix
    return map_chunks(
        lambda x, _: sparse.csc_array((np.nan_to_num(x.data), x.indices, x.indptr), x.shape), matrix
    )


def normalise_quantiles(values: np.ndarray) -> np.ndarray:
    """Apply the rank-based inverse normal transform to each row. Ties get their mean rank, and NaN stays NaN."""
    ranks = stats.rankdata(values, axis=1, nan_policy="omit" if np.isnan(values).any() else "propagate")
    return special.ndtri(ranks / ((~np.isnan(values)).sum(1, keepdims=True) + 1))
