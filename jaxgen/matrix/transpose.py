"""Transposing a sparse matrix that does not fit in memory, by an external bucket sort.

The first pass transposes each chunk of the input, and appends its entries to buckets: files that each hold a range
of output lines. The second pass reads each bucket in one piece, sorts it by line and appends it to the output. So
the input and the buckets are each read once, sequentially.

The ranges are estimated from the first chunk, which saves a pass over the input. A bucket that is too large for
memory, because the estimate was poor or the number of buckets is at its maximum, is divided by its exact counts.
"""

from collections import deque
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxgen.concurrency import prefetch_map
from jaxgen.matrix.lines import (
    CHUNK_ENTRIES,
    Lines,
    ScratchLines,
    split_by_entry_count,
    split_lines,
    to_indptr,
)
from jaxgen.matrix.scratch import ScratchFile
from jaxgen.memory import MemoryConfig

# Each chunk writes to every bucket, so without a maximum the number of writes would be quadratic. At the full
# chunk size, two passes suffice for 6e9 entries, and three for 3e12.
_MAX_BUCKET_COUNT = 512
# Smaller chunks have a proportionally lower maximum, which keeps the size of a write, but no lower than this.
_SMALL_CHUNK_BUCKET_COUNT = 64
# A bucket is planned to hold one chunk, and is sorted in memory unless it exceeds that by more than this factor.
_MAX_BUCKET_CHUNKS = 1.5


class _Segments(NamedTuple):
    """Segments of output lines. A segment is the entries that one chunk of the input has for one line.

    Attributes:
        lines: The output line of each segment, in ascending order.
        entries: A non-empty row for each segment. Those of one line are in the order of the input.
    """

    lines: np.ndarray
    entries: sparse.csr_array


class _Bucket:
    """The segments of a range of output `lines`, in temporary files."""

    def __init__(self, lines: range, line_length: int, dtype: np.dtype, memory: MemoryConfig) -> None:
        self.lines = lines
        self.entries = ScratchLines(line_length, dtype, memory)
        self.entry_counts = np.zeros(len(lines), int)
        self._segment_lines = ScratchFile(np.int32, memory.scratch_directory)

    def append_segments(self, segments: _Segments) -> None:
        """Write those of the `segments` that are in the bucket's range."""
        bounds = np.array([self.lines.start, self.lines.stop], segments.lines.dtype)
        start, stop = segments.lines.searchsorted(bounds)
        if start == stop:
            return
        self._segment_lines.append(segments.lines[start:stop])
        self.entries.append_rows(segments.entries, slice(start, stop))
        lengths = np.diff(segments.entries.indptr[start : stop + 1]).astype(int)
        np.add.at(self.entry_counts, segments.lines[start:stop] - self.lines.start, lengths)

    def read_segments(self, rows: slice) -> _Segments:
        """Read the segments that are the `rows` of `self.entries`, and sort them by line."""
        lines = self._segment_lines.read(np.array([rows.start]), np.array([rows.stop]))
        order = np.argsort(lines, kind="stable")
        return _Segments(lines[order], self.entries[rows][order])

    def read_lines(self) -> sparse.csr_array:
        """Return the bucket's output lines, each joined from its segments."""
        segment_count, line_length = self.entries.shape
        entries = self.read_segments(slice(0, segment_count)).entries
        indptr = to_indptr(self.entry_counts).astype(entries.indptr.dtype)
        return sparse.csr_array((entries.data, entries.indices, indptr), (len(self.lines), line_length))


def transpose_lines(source: Lines, memory: MemoryConfig) -> ScratchLines:
    """Write the transpose of `source` to temporary files, with sorted indices and duplicates summed."""
    chunk_slices = split_lines(source.indptr, memory)
    if len(chunk_slices) == 1:
        return ScratchLines.from_chunks([source[chunk_slices[0]].T.tocsr()], memory)

    buckets: deque[_Bucket] = deque()
    for segments in prefetch_map(partial(_transpose_chunk, source), chunk_slices):
        if not buckets:
            estimated_counts = np.zeros(source.shape[1], int)
            estimated_counts[segments.lines] = np.diff(segments.entries.indptr)
            estimated_counts *= len(chunk_slices)
            buckets += _create_buckets(0, estimated_counts, source.shape[0], source.dtype, memory)
        for bucket in buckets:
            bucket.append_segments(segments)
    del segments, bucket

    buckets = _split_oversized_buckets(buckets, memory)
    # Each bucket's files are deleted once it has been read.
    consumed_buckets = (buckets.popleft() for _ in range(len(buckets)))
    return ScratchLines.from_chunks(prefetch_map(_Bucket.read_lines, consumed_buckets), memory)


def _transpose_chunk(source: Lines, input_lines: slice) -> _Segments:
    chunk = source[input_lines].T.tocsr()
    chunk.sum_duplicates()
    chunk.indices += input_lines.start
    lines = np.flatnonzero(np.diff(chunk.indptr))
    indptr = np.concatenate([chunk.indptr[lines], chunk.indptr[-1:]])
    entries = sparse.csr_array((chunk.data, chunk.indices, indptr), (len(lines), source.shape[0]))
    return _Segments(lines, entries)


def _create_buckets(
    first_line: int, entry_counts: np.ndarray, line_length: int, dtype: np.dtype, memory: MemoryConfig
) -> list[_Bucket]:
    """Create empty buckets of about equal size, for the output lines from `first_line` with these `entry_counts`."""
    max_count = max(memory.scale_size(_MAX_BUCKET_COUNT), _SMALL_CHUNK_BUCKET_COUNT)
    min_size = 1 + _count_divisible_entries(entry_counts) // max_count
    slices = split_by_entry_count(to_indptr(entry_counts), max(memory.scale_size(CHUNK_ENTRIES), min_size))
    return [
        _Bucket(range(first_line + lines.start, first_line + lines.stop), line_length, dtype, memory)
        for lines in slices
    ]


def _count_divisible_entries(entry_counts: np.ndarray) -> int:
    """Count the entries outside the longest line. A line is never divided, however long it is."""
    return int(entry_counts.sum() - entry_counts.max(initial=0))


def _split_oversized_buckets(buckets: deque[_Bucket], memory: MemoryConfig) -> deque[_Bucket]:
    """Consume `buckets`, and return buckets of the same lines that each fit in `memory`."""
    max_size = _MAX_BUCKET_CHUNKS * memory.scale_size(CHUNK_ENTRIES)
    result: deque[_Bucket] = deque()
    while buckets:
        if _count_divisible_entries(buckets[0].entry_counts) <= max_size:
            result.append(buckets.popleft())
        else:
            buckets.extendleft(reversed(_split_bucket(buckets.popleft(), memory)))
    return result


def _split_bucket(parent: _Bucket, memory: MemoryConfig) -> list[_Bucket]:
    entries = parent.entries
    children = _create_buckets(
        parent.lines.start, parent.entry_counts, entries.shape[1], entries.dtype, memory
    )
    for segments in prefetch_map(parent.read_segments, split_lines(entries.indptr, memory)):
        for child in children:
            child.append_segments(segments)
    return children
