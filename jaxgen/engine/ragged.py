"""Applying functions of one feature to features with different numbers of entries, entirely on the device.

A task's entries are uploaded once. Results stay on the device, as the arguments of the next function. All arrays are
padded to the capacities of the run, and loops end at the task's actual size, so each kernel is compiled once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxgen.devices import get_device_profile
from jaxgen.engine.batching import choose_block_size
from jaxgen.engine.compilation import launch_kernel
from jaxgen.engine.device_loops import get_row, map_indices, pad_rows, slice_rows

# The entries of one block. On a CPU their columns stay in the L2 cache, and a wide feature needs no `vmap`.
_CPU_BLOCK_ENTRIES = 2**12
_ACCELERATOR_BLOCK_ENTRIES = 2**15
MAX_WIDTHS = 6


class RaggedShapes(NamedTuple):
    """The padded shapes that all tasks of a run share.

    Attributes:
        widths: The result of `plan_widths`.
        feature_capacity: An upper bound on the features of a task.
        entry_capacity: An upper bound on its entries, plus the last width.
    """

    widths: tuple[int, ...]
    feature_capacity: int
    entry_capacity: int


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    value: int


class _Group(NamedTuple):
    width: _Static
    start: int
    stop: int


class Ragged(NamedTuple):
    """One task's features, as `pack_ragged` returns them. Upload it with `jax.device_put`.

    Attributes:
        arrays: Vectors with a value for each entry.
        offsets: Feature i has the entries from `offsets[i]` to `offsets[i + 1]`.
        order: The features in ascending order of their numbers of entries.
        ranks: The position of each feature in `order`.
        size: The number of features.
        groups: The positions in `order` that are padded to each width, for the widths that this task needs.
    """

    arrays: tuple[np.ndarray, ...]
    offsets: np.ndarray
    order: np.ndarray
    ranks: np.ndarray
    size: int
    groups: tuple[_Group, ...]


def plan_widths(lengths: np.ndarray, shape_cost: float) -> tuple[int, ...]:
    """Choose the widths to which `map_ragged` pads features.

    Args:
        lengths: The number of entries of each feature, or an upper bound.
        shape_cost: The number of padded entries that take as long to compute as one more shape takes to compile.

    Returns:
        Up to `MAX_WIDTHS` ascending widths, of which the last holds the longest feature.
    """
    # Four sizes to an octave, so that similar data sets share their shapes.
    sizes = np.outer(2 ** np.arange(3, 29), [4, 5, 6, 7]).ravel()
    candidates, feature_counts = np.unique(sizes[sizes.searchsorted(lengths)], return_counts=True)

    def count_padded_entries(widths: list[int]) -> int:
        return feature_counts @ np.take(widths, np.searchsorted(widths, candidates))

    widths = [int(candidates[-1])]
    while len(widths) < MAX_WIDTHS:
        best = min((sorted({*widths, int(width)}) for width in candidates), key=count_padded_entries)
        if count_padded_entries(widths) - count_padded_entries(best) <= shape_cost:
            break
        widths = best
    return tuple(widths)


def pack_ragged(offsets: np.ndarray, arrays: Sequence[np.ndarray], shapes: RaggedShapes) -> Ragged:
    """Pad a task's entries, and group its features by width.

    Args:
        offsets: Feature i has the entries from `offsets[i]` to `offsets[i + 1]`.
        arrays: Vectors with a value for each entry.
        shapes: Those of the run.

    Returns:
        The task, on the host.
    """
    lengths = np.diff(offsets)
    order = np.argsort(lengths, kind="stable")
    stops = np.searchsorted(lengths[order], shapes.widths, side="right").tolist()
    groups = map(_Group, map(_Static, shapes.widths), [0, *stops], stops)
    return Ragged(
        arrays=tuple(pad_rows(array, shapes.entry_capacity) for array in arrays),
        offsets=pad_rows(offsets.astype(np.int32), shapes.feature_capacity + 1),
        order=pad_rows(order, shapes.feature_capacity),
        ranks=pad_rows(np.argsort(order), shapes.feature_capacity),
        size=len(lengths),
        groups=tuple(group for group in groups if group.start < group.stop),
    )


def map_ragged(
    function: Callable[..., PyTree], ragged: Ragged, *arguments: PyTree, memory_factor: float = 1
) -> PyTree:
    """Call `function(*entries, *arguments)` for each feature, with its entries padded by zeros.

    Args:
        function: Pure JAX for one feature, as a callable pytree such as `jax.tree_util.Partial`.
        ragged: The features' entries.
        arguments: Pytrees of arrays with a row for each feature, padded to the capacity.
        memory_factor: The function's memory for an entry, relative to a GLM's. Blocks shrink in proportion.

    Returns:
        A pytree of such arrays, on the device.
    """
    results = None
    entry_count = _ACCELERATOR_BLOCK_ENTRIES if get_device_profile().is_accelerator else _CPU_BLOCK_ENTRIES
    for group in ragged.groups:
        block_size = choose_block_size(entry_count / group.width.value / memory_factor, len(ragged.order))
        part = ragged._replace(groups=(group,))
        results = launch_kernel(_map_width, function, part, arguments, results, _Static(block_size))
    return results


def map_rows(function: Callable[..., PyTree], ragged: Ragged, *arguments: PyTree, block: float) -> PyTree:
    """Call `function(*arguments)` for each feature of a task, without its entries.

    Args:
        function: As for `map_ragged`.
        ragged: The task.
        arguments: As for `map_ragged`.
        block: The features to compute at a time on a CPU. An accelerator takes more.

    Returns:
        A pytree of arrays with a row for each feature, padded to the capacity, on the device.
    """
    block_size = choose_block_size(block, len(ragged.order))
    return launch_kernel(_map_rows, function, ragged.size, arguments, _Static(block_size))


def _map_width(
    function: Callable[..., PyTree], ragged: Ragged, arguments: PyTree, previous: PyTree, block_size: _Static
) -> PyTree:
    """Compute the features of the one group of `ragged`, and keep the `previous` results of the narrower ones."""
    (group,) = ragged.groups
    width = group.width.value

    def compute_feature(position: Array) -> PyTree:
        feature = ragged.order[group.start + position]
        offset = ragged.offsets[feature]
        # A window extends into the next feature's entries.
        is_entry = jnp.arange(width) < ragged.offsets[feature + 1] - offset
        entries = (jnp.where(is_entry, window, 0) for window in slice_rows(ragged.arrays, offset, width))
        return function(*entries, *get_row(arguments, feature))

    results = map_indices(compute_feature, group.stop - group.start, len(ragged.order), block_size.value)
    results = get_row(results, ragged.ranks - group.start)
    if previous is None:
        return results
    select_rows = jax.vmap(jnp.where)
    return jax.tree.map(
        lambda new, old: select_rows(ragged.ranks >= group.start, new, old), results, previous
    )


def _map_rows(function: Callable[..., PyTree], size: Array, arguments: PyTree, block_size: _Static) -> PyTree:
    capacity = len(jax.tree.leaves(arguments)[0])
    results = map_indices(lambda row: function(*get_row(arguments, row)), size, capacity, block_size.value)
    return jax.tree.map(lambda array: array[:capacity], results)
