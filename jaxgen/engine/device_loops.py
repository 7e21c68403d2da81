"""Loops inside compiled code whose length is data, so that one executable serves tasks of any size."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

# XLA's CPU backend copies any array whose address is no multiple of this.
_ALIGNMENT = 64


def map_indices(
    function: Callable[[Array], PyTree], count: ArrayLike, capacity: int, block_size: int
) -> PyTree:
    """Call `function(index)` for each index below `count`, under `vmap` in blocks. Time is proportional to `count`.

    Args:
        function: Pure JAX.
        count: The number of indices, which may be traced.
        capacity: An upper bound on `count`.
        block_size: The indices that are computed at a time. The last block is filled with the last index.

    Returns:
        A pytree of arrays with `capacity` rows or more. Those from `count` on are meaningless.
    """

    @jax.jit  # so that it is traced once, and not again by `eval_shape`
    def compute_block(indices: Array) -> PyTree:
        if block_size == 1:  # without `vmap`, slices stay slices, which XLA fuses with their consumers
            return jax.tree.map(lambda result: result[None], function(indices[0]))
        return jax.vmap(function)(indices)

    offsets = jnp.arange(block_size)
    row_count = capacity + -capacity % block_size
    buffers = jax.tree.map(
        lambda block: jnp.zeros((row_count, *block.shape[1:]), block.dtype),
        jax.eval_shape(compute_block, offsets),
    )

    def write_block(block_index: Array, buffers: PyTree) -> PyTree:
        start = block_index * block_size
        block = compute_block(jnp.minimum(start + offsets, count - 1))
        return jax.tree.map(
            lambda x, rows: jax.lax.dynamic_update_slice_in_dim(x, rows, start, 0), buffers, block
        )

    return jax.lax.fori_loop(0, -(-jnp.asarray(count) // block_size), write_block, buffers)


def map_row_blocks(
    function: Callable[..., PyTree], arrays: Sequence[PyTree], count: ArrayLike, block_size: int
) -> PyTree:
    """Call `function(*blocks)` on consecutive blocks of the first `count` rows of some arrays.

    Args:
        function: Pure JAX. Its results have a row for each row of its arguments.
        arrays: Pytrees whose arrays have one number of rows, a multiple of `block_size` unless that is larger.
        count: The rows that are not padding. It may be traced.
        block_size: The rows of a block.

    Returns:
        A pytree of arrays with a row for each row of `arrays`. Those from `count` on are meaningless.
    """
    capacity = len(jax.tree.leaves(arrays)[0])
    block_size = min(block_size, capacity)

    def compute_block(index: Array) -> PyTree:
        return function(*(slice_rows(array, index * block_size, block_size) for array in arrays))

    results = map_indices(compute_block, -(-jnp.asarray(count) // block_size), capacity // block_size, 1)
    return jax.tree.map(lambda blocks: blocks.reshape(capacity, *blocks.shape[2:]), results)


def slice_rows(tree: PyTree, start: ArrayLike, row_count: int) -> PyTree:
    """Return `row_count` rows from `start` of every array of `tree`. `start` is lowered if they would not fit."""
    return jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, start, row_count), tree)


def get_row(tree: PyTree, index: ArrayLike | slice | tuple[ArrayLike, ...]) -> PyTree:
    """Return the row or rows `index` of every array of `tree`."""
    return jax.tree.map(lambda array: array[index], tree)


def pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    """Pad with zeros, which are never written and so take no memory. A CPU device uses the result without a copy."""
    shape = row_count, *array.shape[1:]
    byte_count = math.prod(shape) * array.itemsize
    buffer = np.zeros(byte_count + _ALIGNMENT, np.uint8)
    padded = buffer[-buffer.ctypes.data % _ALIGNMENT :][:byte_count].view(array.dtype).reshape(shape)
    padded[: len(array)] = array
    return padded


def round_up_to_power_of_two(size: int, minimum: int = 1) -> int:
    """Return the smallest power of two that is at least `size` and `minimum`, so that similar runs share shapes."""
    return 2 ** (int(max(size, minimum)) - 1).bit_length()
