"""Sparse minibatches of cells, padded to a few shapes so that compilations are reused."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxgen.concurrency import prefetch_map
from jaxgen.devices import shard_rows
from jaxgen.stats.families import Family

# The maximum number of non-zero counts in one transfer to the device.
_MAX_BLOCK_ENTRIES = 2**21
_MAX_BLOCK_STEPS = 64
# XLA vectorises a CPU loop only if its length is a multiple of the thread count.
_CAPACITY_MULTIPLE = 256

Entries = tuple[ArrayLike, ArrayLike, ArrayLike]
"""The `rows`, `columns` and `values` of a block."""


class Minibatch(eqx.Module):
    """The counts of some cells in coordinate format, padded with zeros. `len` gives the number of cells.

    A block is a `Minibatch` whose arrays have a further leading axis, with one minibatch for each step.

    Attributes:
        rows: The cell index of each entry.
        columns: The feature index of each entry.
        values: The count of each entry.
        labels: Arrays with a row for each cell. "real" is false for a cell that is padding.
        feature_count: The number of features.
    """

    rows: Int[Array, " entries"]
    columns: Int[Array, " entries"]
    values: Float[Array, " entries"]
    labels: dict[str, Array]
    feature_count: int = eqx.field(static=True)

    def __len__(self) -> int:
        return len(self.labels["real"])

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the dense counts. numpyro reads it from an observed value."""
        return (*self.labels["real"].shape, self.feature_count)

    @property
    def ndim(self) -> int:
        """The length of `shape`."""
        return len(self.shape)

    def to_dense(
        self, values: Array | None = None, extra_columns: Array | None = None
    ) -> Float[Array, "cells columns"]:
        """Scatter the entries into a dense matrix.

        Args:
            values: A value for each entry, which must be 0 where the count is 0. By default, the counts.
            extra_columns: Columns to append, with a row for each cell.

        Returns:
            Cells by features, followed by `extra_columns`.
        """
        values = self.values if values is None else values
        extra_columns = jnp.zeros((len(self), 0)) if extra_columns is None else extra_columns
        width = self.feature_count + extra_columns.shape[1]
        entries = jnp.zeros(len(self) * width, values.dtype).at[self.rows * width + self.columns]
        matrix = entries.add(values, mode="promise_in_bounds", wrap_negative_indices=False)
        return shard_rows(matrix.reshape(-1, width).at[:, self.feature_count :].set(extra_columns))

    def sum_by_cell(self, values: Float[Array, " entries"]) -> Float[Array, " cells"]:
        """Sum the entries of each cell.

        Args:
            values: A value for each entry, which must be 0 where the count is 0.

        Returns:
            The sum for each cell.
        """
        return jax.ops.segment_sum(values, self.rows, len(self), mode="promise_in_bounds")

    def compute_log_likelihood(
        self, family: Family, mean: Array, dispersion: ArrayLike = 0.0
    ) -> Float[Array, " cells"]:
        """Compute the exact log-likelihood as that of all zeros, which is cheap, plus a correction at each entry.

        Args:
            family: The likelihood. Its arrays must broadcast to cells by features.
            mean: The family's mean, cells by features.
            dispersion: The family's dispersion, which must broadcast to cells by features.

        Returns:
            The log-likelihood of each cell.
        """

        def gather_entries(array: Array) -> Array:
            array = jnp.atleast_2d(array)
            row_offsets = self.rows * array.shape[1] if len(array) > 1 else 0
            indices = row_offsets + (self.columns if array.shape[1] > 1 else 0)
            return array.ravel().at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)

        zero = jnp.zeros((), self.values.dtype)
        dispersion = jnp.asarray(dispersion)
        entry_family, *parameters = jax.tree.map(gather_entries, (family, mean, dispersion))
        corrections = entry_family.log_prob(self.values, *parameters) - entry_family.log_prob(
            zero, *parameters
        )
        return family.log_prob(zero, mean, dispersion).sum(1) + self.sum_by_cell(corrections)


class SparseRows(Protocol):
    """A CSR matrix in memory or on disk. Indexing by rows must return a CSR matrix in memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def indptr(self) -> np.ndarray: ...

    def __getitem__(self, rows: np.ndarray, /) -> "_LoadedRows": ...


class _LoadedRows(Protocol):
    indices: np.ndarray
    data: np.ndarray


class MinibatchLoader:
    """Builds minibatches, and blocks of them, from a count matrix and per-cell labels.

    Attributes:
        counts: A CSR matrix of cells by features.
        labels: Arrays with a row for each cell.
        batch_size: The number of cells in a minibatch.
        entry_counts: The number of non-zero counts of each cell.
        capacity: The padded number of entries in a minibatch. It is doubled for a block that needs more.
        max_block_steps: The maximum number of minibatches in a block.
    """

    def __init__(self, counts: SparseRows, labels: Mapping[str, np.ndarray], batch_size: int) -> None:
        self.counts = counts
        self.labels = labels
        self.batch_size = batch_size
        self.entry_counts = np.diff(counts.indptr)
        # Five standard deviations above the mean of a random minibatch.
        max_entries = batch_size * self.entry_counts.mean() + 5 * batch_size**0.5 * self.entry_counts.std()
        self.capacity = _CAPACITY_MULTIPLE * (int(max_entries) // _CAPACITY_MULTIPLE + 1)
        self.max_block_steps = int(np.clip(_MAX_BLOCK_ENTRIES // self.capacity, 1, _MAX_BLOCK_STEPS))

    @property
    def cell_count(self) -> int:
        """The number of cells."""
        return len(self.entry_counts)

    def load_minibatch(self, cell_indices: ArrayLike) -> Minibatch:
        """Load one minibatch.

        Args:
            cell_indices: The row indices of any number of cells. −1 is a padding cell.

        Returns:
            The cells, in that order.
        """
        return get_first_minibatch(self.load_block(np.asarray(cell_indices)[None]))

    def load_block(self, cell_indices: np.ndarray) -> Minibatch:
        """Load several minibatches, stacked for `jax.lax.scan`.

        Args:
            cell_indices: Row indices, steps by cells. −1 is a padding cell.

        Returns:
            The block, with NumPy arrays.
        """
        is_real = cell_indices >= 0
        entry_counts = self.entry_counts[cell_indices] * is_real
        capacity = self.capacity
        while capacity < entry_counts.sum(1).max():
            capacity *= 2
        entries = self._gather_entries(cell_indices, entry_counts, capacity)
        labels = {name: array[cell_indices] for name, array in self.labels.items()} | {"real": is_real}
        return Minibatch(*entries, labels, self.counts.shape[1])  # type: ignore[arg-type]

    def _gather_entries(self, cell_indices: np.ndarray, entry_counts: np.ndarray, capacity: int) -> Entries:
        step_count, batch_size = cell_indices.shape
        counts = self.counts[cell_indices[cell_indices >= 0]]
        rows = np.zeros((step_count, capacity), np.int32)
        columns = np.zeros((step_count, capacity), np.int32)
        values = np.zeros((step_count, capacity), np.float32)
        for step, (start, stop) in enumerate(pairwise(np.cumsum([0, *entry_counts.sum(1)]))):
            rows[step, : stop - start] = np.arange(batch_size, dtype=np.int32).repeat(entry_counts[step])
            columns[step, : stop - start] = counts.indices[start:stop]
            values[step, : stop - start] = counts.data[start:stop]
        return rows, columns, values

    def iter_shuffled_indices(
        self, cell_indices: np.ndarray, step_count: int, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Iterate without end over shuffled epochs. They are concatenated, so that every minibatch is full.

        Args:
            cell_indices: The row indices of the cells to draw.
            step_count: The number of minibatches in a block.
            rng: The generator of the permutations.

        Yields:
            The argument of `load_block`, steps by cells.
        """
        queue = cell_indices[:0]
        block_size = step_count * self.batch_size
        while True:
            while len(queue) < block_size:
                queue = np.append(queue, rng.permutation(cell_indices))
            yield queue[:block_size].reshape(step_count, self.batch_size)
            queue = queue[block_size:]

    def iter_blocks(self, cell_indices: np.ndarray, step_count: int) -> Iterator[Minibatch]:
        """Iterate once over some cells, in order.

        Args:
            cell_indices: The row indices of the cells.
            step_count: The maximum number of minibatches in a block.

        Returns:
            An iterator of blocks, the last of which is padded.
        """
        step_count = min(step_count, -(-len(cell_indices) // self.batch_size))
        padding = -len(cell_indices) % (step_count * self.batch_size)
        padded_indices = np.pad(cell_indices, (0, padding), constant_values=-1)
        return prefetch_map(self.load_block, padded_indices.reshape(-1, step_count, self.batch_size))


def get_first_minibatch(block: Minibatch) -> Minibatch:
    """Return the minibatch of the first step of `block`."""
    return jax.tree.map(lambda array: array[0], block)
