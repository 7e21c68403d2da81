"""Preparing a trained network for inference, and applying it to all cells."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from jaxgen.concurrency import prefetch_map
from jaxgen.nn.compilation import compile_function
from jaxgen.nn.layers import Activations, BatchNorm, set_inference_mode
from jaxgen.nn.minibatch import Minibatch, MinibatchLoader
from jaxgen.nn.parameters import ParameterisedNetwork
from jaxgen.nn.sites import VariationalNetwork, trace_network

Network = TypeVar("Network", bound=VariationalNetwork)
Operand = TypeVar("Operand")


def calibrate_network(network: Network, block: Minibatch, key: Array) -> Network:
    """Estimate the moments of each `BatchNorm`, and switch to inference mode. `train` does this itself.

    Args:
        network: A network in training mode.
        block: A few minibatches without padding cells, from `MinibatchLoader.load_block`.
        key: The random key of the guide and of dropout.

    Returns:
        The network in inference mode, with the moments averaged over the minibatches.
    """
    return compile_function(_calibrate_network)(network, block, key)


def map_blocks(
    function: Callable[[Operand, Minibatch], PyTree],
    network: Operand,
    loader: MinibatchLoader,
    max_block_steps: int = 64,
) -> Iterator[tuple[np.ndarray, PyTree]]:
    """Apply a function to all cells, a block at a time, in a fixed random order.

    Args:
        function: Maps `network` and a minibatch to a pytree of arrays with a row for each cell. It is compiled.
        network: Any pytree.
        loader: The cells.
        max_block_steps: The maximum number of minibatches in a block.

    Yields:
        The row indices of a block's cells, and their results as NumPy arrays.
    """
    blocks = compute_blocks(_map_minibatches, (function, network), loader, max_block_steps)
    for cell_indices, results in blocks:
        yield cell_indices, jax.tree.map(partial(concatenate_rows, len(cell_indices)), results)


def compute_blocks(
    function: Callable[[Operand, Minibatch], PyTree],
    operands: Operand,
    loader: MinibatchLoader,
    max_block_steps: int,
) -> Iterator[tuple[np.ndarray, PyTree]]:
    """Yield the row indices of each block of `loader`, and the compiled `function(operands, block)` as NumPy arrays."""
    # Shuffling spreads the cells with the most entries over the minibatches, so that all have one shape.
    order = np.random.default_rng(0).permutation(loader.cell_count)
    step_count = min(max_block_steps, loader.max_block_steps)
    block_size = step_count * loader.batch_size
    arrays, static_leaves = eqx.partition(operands, eqx.is_array)
    device_operands = eqx.combine(jax.device_put(arrays), static_leaves)

    def prepare_launch(block: Minibatch) -> Callable[[], PyTree]:
        # Tracing stays in this thread: numpyro's handlers are global, and JAX's settings are thread-local.
        arguments = device_operands, jax.device_put(block)
        return partial(compile_function(function).lower(*arguments).compile(), *arguments)  # type: ignore[attr-defined]

    # One block keeps little more than one core busy, and the launches of one thread do not overlap.
    launches = map(prepare_launch, loader.iter_blocks(order, step_count))
    for index, results in enumerate(prefetch_map(lambda launch: jax.device_get(launch()), launches)):
        yield order[index * block_size :][:block_size], results


def map_cells(
    function: Callable[[Operand, Minibatch], PyTree],
    network: Operand,
    loader: MinibatchLoader,
    max_block_steps: int = 64,
) -> PyTree:
    """Apply a function to all cells.

    Args:
        function: Maps `network` and a minibatch to a pytree of arrays with a row for each cell. It is compiled.
        network: Any pytree.
        loader: The cells.
        max_block_steps: The maximum number of minibatches in a block. A few blocks are on the device at a time.

    Returns:
        A pytree of NumPy arrays, with the cells in the loader's order.
    """
    results = None
    for cell_indices, block_results in map_blocks(function, network, loader, max_block_steps):
        if results is None:
            results = jax.tree.map(
                lambda array: np.empty((loader.cell_count, *array.shape[1:]), array.dtype), block_results
            )
        for array, block_array in zip(jax.tree.leaves(results), jax.tree.leaves(block_results), strict=True):
            array[cell_indices] = block_array
    return results


class _MomentRecorder:
    """Replaces a `BatchNorm` for one forward pass, and records the moments of its input."""

    def __init__(self, layer: BatchNorm) -> None:
        self.layer = layer
        self.moments: Array | None = None

    def __call__(self, inputs: Activations) -> Activations:
        if not self.layer.inference:
            self.moments = jnp.stack([inputs.mean(0), inputs.var(0)])
        return self.layer(inputs)


def _calibrate_network(network: Network, block: Minibatch, key: Array) -> Network:
    nodes, structure = jax.tree.flatten(network, is_leaf=lambda node: isinstance(node, BatchNorm))

    def measure_moments(cells: Minibatch) -> dict[int, Array]:
        recorders = {
            index: _MomentRecorder(node) for index, node in enumerate(nodes) if isinstance(node, BatchNorm)
        }
        recording_nodes = [recorders.get(index, node) for index, node in enumerate(nodes)]
        trace_network(jax.tree.unflatten(structure, recording_nodes), cells, key)
        return {
            index: recorder.moments for index, recorder in recorders.items() if recorder.moments is not None
        }

    for index, moments in jax.lax.map(measure_moments, block).items():
        nodes[index] = eqx.tree_at(lambda layer: layer.moments, nodes[index], moments.mean(0))
    return set_inference_mode(jax.tree.unflatten(structure, nodes))


def _map_minibatches(
    operands: tuple[Callable[[Operand, Minibatch], PyTree], Operand], block: Minibatch
) -> PyTree:
    function, network = operands
    if isinstance(network, ParameterisedNetwork):
        function = network.bind_params(function)
    return jax.lax.map(partial(function, network), block)


def concatenate_rows(row_count: int, stacked: np.ndarray) -> np.ndarray:
    """Merge the axes of steps and cells, and drop the padding after `row_count` rows."""
    return np.concatenate(stacked)[:row_count]
