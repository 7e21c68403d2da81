"""Compiling once for each shape, in the background, with XLA options that suit many small fits."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import lru_cache
from typing import TypeVar

import jax
import numpy as np
from jax.core import ShapedArray
from jax.stages import Compiled
from jax.tree_util import PyTreeDef
from jaxtyping import PyTree

from jaxgen.context_variables import set_variable
from jaxgen.devices import CompilerOptions, build_cpu_options, shard_over_devices
from jaxgen.engine.trace_cache import load_trace

Result = TypeVar("Result")

_CPU_OPTIONS: CompilerOptions = {
    # YNNPACK's matrix products are faster than XLA's, but it runs sums at less than half the speed.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # Without the first pass, a sum shares one loop with its arithmetic, which also leaves fewer kernels to compile.
    # The second would remove each `optimization_barrier` before loops are fused.
    "xla_disable_hlo_passes": "tree_reduction_rewriter,cse_barrier_expander",
    "xla_cpu_prefer_vector_width": 512,
    # The older code generator compiles twice as fast, and compiling is most of the time of a small screen.
    "xla_cpu_use_fusion_emitters": False,
}
_is_precompiling = ContextVar("is_precompiling", default=False)
_tracing_lock = threading.Lock()


def enable_precompilation() -> AbstractContextManager[None]:
    """Make the results of `compile_function` return zeros at once, so that a task's kernels compile concurrently."""
    return set_variable(_is_precompiling, True)


def is_precompiling() -> bool:
    """Return whether this thread is within `enable_precompilation`."""
    return _is_precompiling.get()


def compile_function(
    function: Callable[..., Result], *examples: PyTree, by_rows: bool = False
) -> Callable[..., Result]:
    """Compile a function, or reuse its executable for the same shapes.

    Args:
        function: Pure and hashable.
        examples: Arguments of the shapes and dtypes to compile for.
        by_rows: Shard the rows of the second argument over the local devices.

    Returns:
        The executable.
    """
    leaves, tree = jax.tree.flatten(examples)
    types = tuple(map(jax.typeof, leaves))
    with _tracing_lock:
        outputs, executable = _start_compilation(
            function, tree, types, by_rows, jax.config.values["jax_default_device"]
        )
    if is_precompiling():
        zeros = jax.tree.map(lambda output: np.zeros(output.shape, output.dtype), outputs)
        return lambda *_: zeros
    return executable.result()


def launch_kernel(kernel: Callable[..., Result], *arguments: PyTree) -> Result:
    """Return `kernel(*arguments)` through `compile_function`, without waiting for the device."""
    return compile_function(kernel, *arguments)(*arguments)


# An executable takes hundreds of memory maps, of which Linux allows a process 65,530 by default.
@lru_cache(maxsize=64)
def _start_compilation(
    function: Callable[..., object],
    tree: PyTreeDef,
    types: tuple[ShapedArray, ...],
    by_rows: bool,
    device: object,
) -> tuple[PyTree, Future[Compiled]]:
    """Return the shapes of the outputs, and the future of the executable. `device` only keys the cache."""
    shapes = tree.unflatten(jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in types)
    function = load_trace(function, *shapes)
    lowered = jax.jit(shard_over_devices(function) if by_rows else function).lower(*shapes)
    pool = ThreadPoolExecutor(1)
    executable = pool.submit(lowered.compile, build_cpu_options(**_CPU_OPTIONS))
    pool.shutdown(wait=False)
    return lowered.out_info, executable
