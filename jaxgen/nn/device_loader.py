"""Minibatches that are gathered on an accelerator, from counts that stay there."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxgen.devices import get_device_profile
from jaxgen.nn.minibatch import Entries, MinibatchLoader

# An entry takes 8 bytes, and twice that while it is uploaded. The rest of the memory is for the network.
_ENTRIES_PER_GIGABYTE = 3e7
_MAX_ENTRIES = np.iinfo(np.int32).max
_UPLOAD_ENTRIES = 2**24


def move_to_device(loader: MinibatchLoader) -> MinibatchLoader:
    """Return a loader of the same minibatches, whose counts are on the accelerator if there is one and they fit."""
    device = get_device_profile()
    max_entries = min(_ENTRIES_PER_GIGABYTE * device.gigabytes, _MAX_ENTRIES)
    if (
        type(loader) is MinibatchLoader
        and device.is_accelerator
        and 0 < loader.entry_counts.sum() < max_entries
    ):
        return _DeviceLoader(loader)
    return loader


class _DeviceLoader(MinibatchLoader):
    """Sends only the cells' offsets and labels for each block."""

    def __init__(self, loader: MinibatchLoader) -> None:
        super().__init__(loader.counts, loader.labels, loader.batch_size)
        chunk_count = min(1 + self.entry_counts.sum() // _UPLOAD_ENTRIES, self.cell_count)
        columns = []
        values = []
        for rows in np.array_split(np.arange(self.cell_count), chunk_count):
            chunk = self.counts[rows]
            columns.append(jnp.asarray(chunk.indices, jnp.int32))
            values.append(jnp.asarray(chunk.data, jnp.float32))
        self._columns = jnp.concatenate(columns)
        self._values = jnp.concatenate(values)

    def _gather_entries(self, cell_indices: np.ndarray, entry_counts: np.ndarray, capacity: int) -> Entries:
        starts = self.counts.indptr[cell_indices].astype(np.int32)
        return _gather_block(self._columns, self._values, starts, entry_counts.astype(np.int32), capacity)


@partial(jax.jit, static_argnames="capacity")
def _gather_block(columns: Array, values: Array, starts: Array, lengths: Array, capacity: int) -> Entries:
    positions = jnp.arange(capacity, dtype=jnp.int32)

    def gather_minibatch(starts: Array, lengths: Array) -> Entries:
        stops = jnp.cumsum(lengths)
        is_entry = positions < stops[-1]
        rows = is_entry * stops.searchsorted(positions, "right", method="scan_unrolled")
        sources = is_entry * (positions + (starts + lengths - stops)[rows])
        return rows, is_entry * columns[sources], jnp.where(is_entry, values[sources], 0)

    return jax.vmap(gather_minibatch)(starts, lengths)
