"""Dividing cells x features matrices into chunks of features, without copying the matrices."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxgen.matrix.disk import DiskSparseMatrix
from jaxgen.matrix.operations import Matrix, take_rows, to_canonical
from jaxgen.memory import MemoryConfig

# The stored entries, the features and the result values of one task. With the workers, they bound the memory.
TASK_ENTRIES = 2**21
TASK_FEATURES = 2**13
TASK_VALUES = 2**22


class Task(NamedTuple):
    """One part of a scan.

    Attributes:
        number: Its position in the plan, from 0.
        start: The index of its first feature.
        stop: The index after its last feature.
    """

    number: int
    start: int
    stop: int


class ColumnChunkReader:
    """Matrices of one shape, divided into tasks that hold about equal numbers of the first one's entries.

    Args:
        matrices: Cells by features.
        cells: The indices of the rows to read.
        memory: The budget that tasks are sized to.
        values_per_feature: The size of one feature's results. Tasks have fewer features if it is large.

    Attributes:
        tasks: The plan.
        entry_counts: An upper bound on each feature's number of non-zero cells.
    """

    def __init__(
        self, matrices: Sequence[Matrix], cells: np.ndarray, memory: MemoryConfig, values_per_feature: int = 1
    ) -> None:
        self.cells = cells
        matrices = [to_canonical(m, "csc") if isinstance(m, DiskSparseMatrix) else m for m in matrices]
        self.entry_counts = _count_entries_by_feature(matrices[0])
        feature_cost = min(max(1 / TASK_FEATURES, values_per_feature / memory.scale_task(TASK_VALUES)), 1)
        cost = np.cumsum(self.entry_counts / memory.scale_task(TASK_ENTRIES) + feature_cost)
        bounds = np.r_[0, np.flatnonzero(np.diff(cost.astype(int))) + 1, len(cost)]
        self.tasks = [Task(i, int(start), int(stop)) for i, (start, stop) in enumerate(pairwise(bounds))]
        self._readers = [
            _RowMajorReader(m, bounds) if _has_long_row_segments(m, bounds) else _ColumnMajorReader(m)
            for m in matrices
        ]

    def read_chunks(self, task: Task) -> list[Matrix]:
        """Return, for each matrix, the sparse matrix of `cells` by the features of `task`."""
        return [reader.read_chunk(task, self.cells) for reader in self._readers]


class _RowMajorReader:
    """A CSR matrix, viewed as having one row for each cell and task. A chunk is then a selection of rows."""

    def __init__(self, matrix: sparse.csr_array, bounds: np.ndarray) -> None:
        self.task_count = len(bounds) - 1
        first_columns = bounds[:-1].astype(matrix.indices.dtype)
        starts = [a + matrix.indices[a:b].searchsorted(first_columns) for a, b in pairwise(matrix.indptr)]
        indptr = np.concatenate([*starts, matrix.indptr[-1:]]).astype(matrix.indptr.dtype)
        shape = (len(indptr) - 1, matrix.shape[1])
        self.segments = sparse.csr_array((matrix.data, matrix.indices, indptr), shape=shape)

    def read_chunk(self, task: Task, cells: np.ndarray) -> sparse.csr_array:
        chunk = self.segments[cells * self.task_count + task.number]
        chunk.indices -= task.start
        return sparse.csr_array(
            (chunk.data, chunk.indices, chunk.indptr), (len(cells), task.stop - task.start)
        )


class _ColumnMajorReader:
    """A dense matrix, or a sparse one stored by feature."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = sparse.csc_array(matrix) if sparse.issparse(matrix) else matrix

    def read_chunk(self, task: Task, cells: np.ndarray) -> sparse.csc_array:
        return to_canonical(take_rows(self.matrix[:, task.start : task.stop], cells), "csc")


def _has_long_row_segments(matrix: Matrix, bounds: np.ndarray) -> bool:
    """Return whether `matrix` is sorted CSR, with over 4 entries for each row and task, which repays an index."""
    if not (sparse.issparse(matrix) and matrix.format == "csr"):
        return False
    return matrix.shape[0] * len(bounds) * 4 < matrix.nnz and matrix.has_canonical_format


def _count_entries_by_feature(matrix: Matrix) -> np.ndarray:
    # Both sums are chunked, because NumPy makes a copy with a wider dtype of what it counts.
    cell_count, feature_count = matrix.shape
    if isinstance(matrix, DiskSparseMatrix):
        return np.diff(matrix.indptr)
    zeros = np.zeros(feature_count, int)
    if not sparse.issparse(matrix):
        step = 1 + TASK_ENTRIES // feature_count
        return sum(
            (np.count_nonzero(matrix[i : i + step], axis=0) for i in range(0, cell_count, step)), zeros
        )
    if matrix.format != "csr":
        return np.diff(matrix.tocsc().indptr)
    chunks = np.array_split(matrix.indices[: matrix.nnz], 1 + matrix.nnz // max(2**18, 4 * feature_count))
    return sum((np.bincount(chunk, minlength=feature_count) for chunk in chunks), zeros)
