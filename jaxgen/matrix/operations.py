"""Operations that accept a matrix in memory or a `DiskSparseMatrix`."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from jaxgen.concurrency import prefetch_map
from jaxgen.matrix.disk import BACKED_TYPES, DiskSparseMatrix, InputMatrix
from jaxgen.matrix.lines import split_by_entry_count, split_lines, to_indptr
from jaxgen.memory import MemoryConfig

# Not a union: SciPy has no type annotations, so a type checker cannot narrow one by `sparse.issparse`.
Matrix: TypeAlias = Any
"""A NumPy array, a SciPy sparse array or a `DiskSparseMatrix`."""

_ALL = slice(None)
_INDEX_BYTES = 4
_PRODUCT_ENTRIES = 2**20


def load_within_budget(matrix: InputMatrix, memory: MemoryConfig) -> Matrix:
    """Return an AnnData's `matrix` in memory if `memory` allows that, and otherwise as a `DiskSparseMatrix`."""
    if not isinstance(matrix, BACKED_TYPES):
        return DiskSparseMatrix.from_matrix(matrix, memory) if memory.use_disk else matrix
    view = DiskSparseMatrix.from_matrix(matrix, memory)
    byte_count = view.nnz * (_INDEX_BYTES + view.dtype.itemsize)
    return load_into_memory(view) if memory.is_within_budget(byte_count) else view


def load_into_memory(matrix: Matrix) -> Matrix:
    """Read a `DiskSparseMatrix` into a SciPy array of the same format. Return any other `matrix` unchanged."""
    if not isinstance(matrix, DiskSparseMatrix):
        return matrix
    if matrix.nnz < matrix.shape[0] * matrix.shape[1]:
        return matrix[:, :]
    # Converting dense values in one piece would take several times their memory.
    stack = sparse.vstack if matrix.format == "csr" else sparse.hstack
    return stack([chunk for chunk, *_ in iter_chunks(matrix)], matrix.format)


def to_canonical(matrix: Matrix, format: str) -> Matrix:
    """Convert `matrix` to "csr" or "csc", with sorted indices and duplicates summed. The input is not changed."""
    if isinstance(matrix, DiskSparseMatrix):
        return matrix.asformat(format)
    if not sparse.issparse(matrix):
        # In chunks, because SciPy's conversion takes several times the matrix's memory.
        return load_into_memory(DiskSparseMatrix.from_matrix(np.asarray(matrix))).asformat(format)
    matrix = (sparse.csr_array if format == "csr" else sparse.csc_array)(matrix)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def iter_chunks(matrix: Matrix) -> Iterator[tuple[Matrix, slice, slice]]:
    """Yield chunks of `matrix` in memory, each with its rows and its columns. A matrix in memory is one chunk."""
    if isinstance(matrix, DiskSparseMatrix):
        return ((matrix[index], *index) for index in matrix.iter_chunk_slices())
    return iter([(matrix, _ALL, _ALL)])


def has_any_value(matrix: Matrix, predicate: Callable[[np.ndarray], ArrayLike] = np.asarray) -> bool:
    """Return whether `predicate` holds for any stored entry of a sparse `matrix`; by default, whether any is not 0."""
    return any(np.any(predicate(chunk.data)) for chunk, *_ in iter_chunks(matrix))


def sum_columns(matrix: Matrix, weights: np.ndarray) -> np.ndarray:
    """Return `matrix @ weights` in float64 for a CSC `matrix`. SciPy alone would first convert all of its values."""
    blocks = split_by_entry_count(matrix.indptr, max(_PRODUCT_ENTRIES, 4 * matrix.shape[0]))
    products = prefetch_map(lambda columns: matrix[:, columns] @ weights[columns].astype(float), blocks)
    return sum(products, np.zeros(matrix.shape[0]))


def map_chunks(function: Callable[..., Matrix], *matrices: Matrix) -> Matrix:
    """Apply a function to corresponding chunks of matrices, and concatenate the results.

    Args:
        function: Called as `function(*chunks, rows)`, where `rows` is the slice that the chunks cover. It must
            treat the rows of CSR matrices independently, and the columns of CSC matrices.
        matrices: Sparse matrices of one shape and format.

    Returns:
        A `DiskSparseMatrix` if any of the `matrices` is one, and otherwise the result of a single call.
    """
    on_disk = next((matrix for matrix in matrices if isinstance(matrix, DiskSparseMatrix)), None)
    if on_disk is None:
        return function(*matrices, _ALL)
    results = (
        function(*(matrix[rows, columns] for matrix in matrices), rows)
        for rows, columns in on_disk.iter_chunk_slices()
    )
    return DiskSparseMatrix.from_chunks(results, on_disk.format, on_disk.memory)


def take_rows(matrix: Matrix, rows: np.ndarray) -> Matrix:
    """Return `matrix[rows]`, on disk if `matrix` is. Selecting every row in order makes no copy."""
    if np.array_equal(rows, np.arange(matrix.shape[0])):
        return matrix
    if not isinstance(matrix, DiskSparseMatrix) or matrix.format == "csc":
        return map_chunks(lambda chunk, _: chunk[rows], matrix)
    matrix = matrix.asformat("csr")
    chunk_slices = split_lines(to_indptr(np.diff(matrix.indptr)[rows]), matrix.memory)
    return DiskSparseMatrix.from_chunks((matrix[rows[index]] for index in chunk_slices), "csr", matrix.memory)


def take_columns(matrix: Matrix, columns: np.ndarray) -> Matrix:
    """Return `matrix[:, columns]`, on disk if `matrix` is. Selecting every column in order makes no copy."""
    return take_rows(matrix.T, columns).T
