"""The covered cells of each feature of a task, validated and aligned between the two matrices."""

import math
from typing import NamedTuple

import numpy as np
from anndata import AnnData
from scipy import sparse

from jaxgen.allelic.counts import AlleleCounts
from jaxgen.engine import Ragged, RaggedShapes, Task, pack_ragged
from jaxgen.engine.device_loops import round_up_to_power_of_two
from jaxgen.matrix.column_chunks import ColumnChunkReader
from jaxgen.memory import MemoryConfig
from jaxgen.prep.alleles import require_allele_counts, require_within_total

_ENTRY_CAPACITY_STEP = 2**20
# Small tasks are padded to results of this size. A feature's score and null model take about this many values.
_MIN_RESULT_VALUES = 2**16
_VALUES_PER_SCORE = 128


class Coverage(NamedTuple):
    """Each feature's number of covered cells, of reads, and of reads of allele 1."""

    n_cells: np.ndarray
    n_reads: np.ndarray
    n_allele1: np.ndarray


class Entries(NamedTuple):
    """A task's covered cells: feature i has those from `offsets[i]` to `offsets[i + 1]`."""

    offsets: np.ndarray
    cells: np.ndarray
    allele1: np.ndarray
    total: np.ndarray

    def to_ragged(self, shapes: RaggedShapes) -> Ragged:
        return pack_ragged(self.offsets, (self.cells, self.allele1, self.total), shapes)

    def to_histogram(self, patterns: np.ndarray, shapes: RaggedShapes) -> Ragged:
        """Return each feature's distinct (cell, allele 1, total), and the frequency of each.

        Cells with the same value in `patterns` are interchangeable, and the first of them represents all.
        """
        representatives = np.unique(patterns, return_index=True)[1].astype(np.int32)
        span = int(self.total.max(initial=0)) + 1
        shape = (len(self.offsets), len(representatives), span, span)
        if math.prod(shape) >= 2**63:
            return self.to_ragged(shapes)
        dtype = np.dtype(np.int32 if math.prod(shape) < 2**31 else np.int64)
        first_keys = np.arange(shape[0], dtype=dtype) * math.prod(shape[1:])
        keys = np.repeat(first_keys[:-1], np.diff(self.offsets))
        keys += self.allele1.astype(dtype, copy=False) * span + self.total
        if len(representatives) > 1:
            keys += (patterns.astype(dtype) * span**2)[self.cells]
        keys, frequencies = np.unique(keys, return_counts=True)
        _, pattern, allele1, total = (axis.astype(np.int32) for axis in np.unravel_index(keys, shape))
        arrays = representatives[pattern], allele1, total, frequencies
        return pack_ragged(keys.searchsorted(first_keys), arrays, shapes)

    def compute_coverage(self) -> Coverage:
        cell_counts = np.diff(self.offsets).astype(int)
        is_covered = cell_counts > 0
        sums = np.zeros((2, len(cell_counts)), int)
        for row, counts in zip(sums, (self.total, self.allele1), strict=True):
            row[is_covered] = np.add.reduceat(counts, self.offsets[:-1][is_covered], dtype=int)
        return Coverage(cell_counts, *sums)


class EntryReader:
    """Divides the features into tasks, and reads the entries of each.

    Args:
        counts: The two matrices.
        adata: It names the cells.
        rows: The indices of the cells to read.
        memory: The budget that tasks are sized to.
        values_per_feature: The size of one feature's results.

    Attributes:
        tasks: The plan.
        entry_counts: An upper bound on each feature's number of covered cells.
    """

    def __init__(
        self,
        counts: AlleleCounts,
        adata: AnnData,
        rows: np.ndarray,
        memory: MemoryConfig,
        values_per_feature: int,
    ) -> None:
        self._cell_names = adata.obs_names[rows]
        self._feature_names = counts.features.set_index("feature").index
        # Without features, a placeholder that has no reads still gives the results their shapes.
        matrices = counts.matrices if len(counts.features) else [sparse.csc_array((adata.n_obs, 1))] * 2
        self._chunks = ColumnChunkReader(matrices, rows, memory, values_per_feature)
        self._min_feature_capacity = _MIN_RESULT_VALUES // max(values_per_feature, _VALUES_PER_SCORE)
        self.tasks = self._chunks.tasks
        self.entry_counts = self._chunks.entry_counts

    def plan_shapes(self, widths: tuple[int, ...]) -> RaggedShapes:
        """Return shapes with `widths` that hold every task. They are rounded up, so that similar runs share them."""
        feature_count = max(task.stop - task.start for task in self.tasks)
        entry_count = (
            int(np.add.reduceat(self.entry_counts, [task.start for task in self.tasks]).max()) + widths[-1]
        )
        return RaggedShapes(
            widths,
            feature_capacity=round_up_to_power_of_two(feature_count, self._min_feature_capacity),
            entry_capacity=entry_count + -entry_count % _ENTRY_CAPACITY_STEP,
        )

    def read_entries(self, task: Task) -> Entries:
        """Read the features of `task`. Raise InputError at a value that is not a valid count."""
        total, allele1 = self._chunks.read_chunks(task)
        feature_names = self._feature_names[task.start : task.stop]
        require_allele_counts(total, allele1, self._cell_names, feature_names)
        # With both counts packed into one integer, one sparse sum aligns them and one transposition serves both.
        bits = int(max(x.data.max(initial=0) for x in (total, allele1))).bit_length()
        for matrix in total, allele1:
            matrix.data = matrix.data.astype(np.int32 if 2 * bits < 32 else np.int64, copy=False)
        total.data = total.data << bits
        packed = (total + allele1).tocsc()
        arrays = (packed.indices, packed.data & (1 << bits) - 1, packed.data >> bits)
        entries = Entries(packed.indptr, *(array.astype(np.int32, copy=False) for array in arrays))
        if (entries.allele1 > entries.total).any():
            total.data = total.data >> bits
            require_within_total(total, allele1, self._cell_names, feature_names)
        return entries
