"""A sample of the cells for fitting small models, and products of the whole expression with their coefficients."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.concurrency import prefetch_map
from jaxgen.matrix.disk import DiskSparseMatrix
from jaxgen.matrix.lines import split_lines, to_indptr
from jaxgen.matrix.operations import Matrix, iter_chunks, load_into_memory, take_rows
from jaxgen.memory import DEFAULT_MEMORY
from jaxgen.prep.coding import build_membership_matrix

_SAMPLE_CELLS = 20_000
_MIN_CELLS_PER_DONOR = 20


class CellSample(NamedTuple):
    rows: np.ndarray
    donors: np.ndarray
    """Each sampled cell's donor, numbered from 0 within the sample."""
    values: sparse.csc_array

    def centre_columns(self, columns: np.ndarray) -> np.ndarray:
        """Return `columns`, which have a row for each sampled cell, minus their donors' means."""
        membership = build_membership_matrix(self.donors, columns.dtype)
        return columns - (membership @ columns / membership.sum(1)[:, None])[self.donors]


def sample_cells(expression: Matrix, cells: pd.Index, donors: np.ndarray) -> CellSample:
    """Choose cells by the hashes of their names, so that the sample does not depend on the order of the cells."""
    hashes = pd.Series(pd.util.hash_array(cells.to_numpy(object), categorize=False))
    by_donor = hashes.groupby(donors)
    quota = max(_SAMPLE_CELLS // by_donor.ngroups, _MIN_CELLS_PER_DONOR)
    # Donors enter in turn with up to `quota` cells each, and then again.
    rounds = (by_donor.rank(method="first") - 1) // quota
    rows = np.lexsort((hashes, by_donor.transform("min"), rounds))[:_SAMPLE_CELLS]
    values = sparse.csc_array(load_into_memory(take_rows(expression, rows)), dtype=float).sorted_indices()
    return CellSample(rows, pd.factorize(donors[rows])[0], values)


def multiply_genes(
    expression: Matrix,
    genes: np.ndarray,
    coefficients: np.ndarray,
    transform: Callable[[sparse.csc_array], sparse.csc_array] = lambda part: part,
) -> np.ndarray:
    """Return `transform(expression[:, genes]) @ coefficients`, with only a few genes in memory at a time."""

    def multiply_chunk(chunk: slice) -> np.ndarray:
        return transform(expression[:, genes[chunk]]) @ coefficients[chunk]

    product = np.zeros((expression.shape[0], *coefficients.shape[1:]))
    memory = expression.memory if isinstance(expression, DiskSparseMatrix) else DEFAULT_MEMORY
    if len(genes):
        chunks = split_lines(to_indptr(np.diff(expression.indptr)[genes]), memory)
        for part in prefetch_map(multiply_chunk, chunks):
            product += part
    return product


def sum_cells_by_label(expression: Matrix, labels: np.ndarray) -> np.ndarray:
    """Return labels by genes: the sums of the rows of the CSC `expression` with each of the `labels`."""
    membership = build_membership_matrix(labels)
    return np.hstack([(membership @ part).toarray() for part, *_ in iter_chunks(expression)])


def scale_rows(matrix: sparse.csc_array, factors: np.ndarray) -> sparse.csc_array:
    """Return `matrix` with each row multiplied by its entry of `factors`."""
    scaled = matrix.astype(float)
    scaled.data *= factors[scaled.indices]
    return scaled
