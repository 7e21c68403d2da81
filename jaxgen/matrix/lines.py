"""The storage of a sparse matrix on disk. A line is a row of a CSR matrix, or a column of a CSC matrix."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Protocol

import numpy as np
from scipy import sparse

from jaxgen.matrix.scratch import ScratchFile
from jaxgen.memory import MemoryConfig

CHUNK_ENTRIES = 2**23
"""The number of entries that are read into memory together, before scaling to the memory budget."""


class Lines(Protocol):
    """A sequence of lines. Indexing reads some of them, as the rows of a CSR array."""

    @property
    def shape(self) -> tuple[int, int]:
        """The number of lines, and their length."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""

    @property
    def indptr(self) -> np.ndarray:
        """The offset of each line's first stored entry, and then the number of stored entries."""

    def __getitem__(self, lines: slice | np.ndarray) -> sparse.csr_array: ...


class ScratchLines:
    """Lines in temporary files, which any thread or worker can read in any order."""

    def __init__(self, line_length: int, dtype: np.dtype, memory: MemoryConfig) -> None:
        self._line_length = line_length
        self._data = ScratchFile(dtype, memory.scratch_directory)
        self._indices = ScratchFile(np.int32, memory.scratch_directory)
        self._indptr = ScratchFile(np.int64, memory.scratch_directory)
        self._indptr.append(np.zeros(1))

    @classmethod
    def from_chunks(cls, chunks: Iterable[sparse.csr_array], memory: MemoryConfig) -> "ScratchLines":
        """Write the rows of one or more `chunks`, with sorted indices and duplicates summed."""
        lines = None
        for chunk in chunks:
            if lines is None:
                lines = cls(chunk.shape[1], chunk.dtype, memory)
            chunk.sum_duplicates()
            lines.append_rows(chunk, slice(0, chunk.shape[0]))
        if lines is None:
            raise ValueError("`chunks` is empty, so the matrix has no shape.")
        return lines

    @property
    def shape(self) -> tuple[int, int]:
        return self._indptr.size - 1, self._line_length

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    @property
    def indptr(self) -> np.ndarray:
        return self._indptr.map_array()

    def append_rows(self, chunk: sparse.csr_array, rows: slice) -> None:
        """Write the consecutive `rows` of `chunk` as new lines, without copying them in memory."""
        indptr = chunk.indptr[rows.start : rows.stop + 1].astype(int)
        self._indptr.append(indptr[1:] - indptr[0] + self._data.size)
        self._indices.append(chunk.indices[indptr[0] : indptr[-1]])
        self._data.append(chunk.data[indptr[0] : indptr[-1]])

    def __getitem__(self, lines: slice | np.ndarray) -> sparse.csr_array:
        indptr = self.indptr
        starts = indptr[:-1][lines]
        stops = indptr[1:][lines]
        is_contiguous = isinstance(lines, slice) and lines.step in (None, 1)
        ranges = (starts[:1], stops[-1:]) if is_contiguous else (starts, stops)
        offsets = to_indptr(stops - starts)
        offsets = offsets.astype(sparse.get_index_dtype(maxval=offsets[-1]))
        arrays = (self._data.read(*ranges), self._indices.read(*ranges), offsets)
        return sparse.csr_array(arrays, (len(starts), self._line_length))


def to_indptr(entry_counts: np.ndarray) -> np.ndarray:
    """Return the `indptr` of lines with these `entry_counts`."""
    return np.cumsum(np.r_[0, entry_counts])


def split_lines(indptr: np.ndarray, memory: MemoryConfig) -> list[slice]:
    """Divide the lines of `indptr` into consecutive chunks that fit in `memory`."""
    return split_by_entry_count(indptr, memory.scale_size(CHUNK_ENTRIES))


def split_by_entry_count(indptr: np.ndarray, entry_count: int) -> list[slice]:
    """Divide the lines of `indptr` into slices that have under `entry_count` entries before their last line."""
    line_count = len(indptr) - 1
    starts = np.unique(indptr.searchsorted(np.arange(entry_count, indptr[-1] + 1, entry_count)))
    return [slice(*bounds) for bounds in pairwise([0, *starts[starts < line_count].tolist(), line_count])]
