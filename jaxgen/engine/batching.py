"""Applying a function of one feature to many features on the host, in padded blocks of one shape.

Functions are `jax.tree_util.Partial` or other callable pytrees. Their arrays are shared by all features,
and a function is compiled once for each shape, whatever values those arrays hold.
"""

from collections.abc import Callable

import jax
import numpy as np
from jaxtyping import PyTree

from jaxgen.devices import get_device_profile, round_up_to_device_count
from jaxgen.engine.compilation import compile_function
from jaxgen.engine.device_loops import get_row
from jaxgen.memory import MemoryConfig

# On a CPU a block stays in cache, and on an accelerator it occupies all cores.
_ACCELERATOR_FACTOR = 64


def map_features(function: Callable[..., PyTree], *arguments: PyTree, block: float) -> PyTree:
    """Call `function(*arguments)` for each feature.

    Args:
        function: Pure JAX, for one feature.
        arguments: Pytrees of arrays with a row for each feature.
        block: The features to compute at a time on a CPU. An accelerator takes more.

    Returns:
        A pytree of NumPy arrays with a row for each feature.
    """
    feature_count = len(jax.tree.leaves(arguments)[0])
    block_size = round_up_to_device_count(choose_block_size(block, feature_count))
    function = jax.device_put(function)
    arguments = jax.tree.map(np.asarray, arguments)
    kernel = None
    results = []
    for start in range(0, feature_count, block_size):
        inputs = get_row(arguments, np.arange(start, start + block_size).clip(max=feature_count - 1))
        kernel = kernel or compile_function(_apply_to_block, function, inputs, by_rows=True)
        results.append(kernel(function, inputs))
    return jax.tree.map(lambda *blocks: np.concatenate(blocks)[:feature_count], *results)


def choose_block_size(cpu_size: float, feature_count: int) -> int:
    """Return how many of `feature_count` features to compute at a time, if a CPU would take `cpu_size`."""
    device = get_device_profile()
    if not device.is_accelerator:
        return max(1, int(cpu_size))
    capacity = MemoryConfig(device.gigabytes).scale_size(cpu_size * _ACCELERATOR_FACTOR)
    # A task may be far smaller than that. Powers of four keep the shapes few.
    return min(capacity, 4 ** -(-(feature_count - 1).bit_length() // 2))


def _apply_to_block(function: Callable[..., PyTree], arguments: PyTree) -> PyTree:
    return jax.vmap(lambda row: function(*row))(arguments)
