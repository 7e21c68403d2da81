"""The local devices: their properties, sharding the rows of arrays over them, and the options of their compiler."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Result = TypeVar("Result")
Device: TypeAlias = Any
"""`jax.Device`, which has no type stub."""
CompilerOptions = dict[str, Any]
"""XLA takes strings, booleans and integers, although JAX's annotations list only the first two."""

_ROWS = PartitionSpec("rows")


class DeviceProfile(NamedTuple):
    """The devices of this process.

    Attributes:
        platform: "cpu", "gpu" or "tpu".
        kind: The model of the first device.
        gigabytes: The memory that JAX may use on each, or infinity for a CPU.
        device_count: The number of local devices.
    """

    platform: str
    kind: str
    gigabytes: float
    device_count: int

    @property
    def is_accelerator(self) -> bool:
        return self.platform != "cpu"


def get_device_profile() -> DeviceProfile:
    """Return the profile of JAX's default backend."""
    device = jax.local_devices()[0]
    byte_count = (device.memory_stats() or {}).get("bytes_limit", np.inf)
    return DeviceProfile(
        jax.default_backend(), device.device_kind, byte_count / 1e9, jax.local_device_count()
    )


def shard_over_devices(function: Callable[..., Result]) -> Callable[..., Result]:
    """Wrap `function(shared, rows)` so that each device computes an equal part of the rows, without communication."""
    if jax.local_device_count() == 1:
        return function
    specs = PartitionSpec(), _ROWS
    return jax.shard_map(function, mesh=_create_mesh(), in_specs=specs, out_specs=_ROWS, check_vma=False)


def shard_rows(array: jax.Array) -> jax.Array:
    """Shard the first axis of `array`. Under `jit`, derived arrays follow, and sums over rows still cover all."""
    if jax.local_device_count() == 1:
        return array
    return jax.lax.with_sharding_constraint(array, NamedSharding(_create_mesh(), _ROWS))


def get_task_device(task_number: int) -> Device:
    """Return the local device of a task. Tasks are assigned round-robin."""
    return jax.local_devices()[task_number % jax.local_device_count()]


def round_up_to_device_count(row_count: int) -> int:
    """Return the smallest multiple of the number of local devices that is at least `row_count`."""
    return row_count + -row_count % jax.local_device_count()


def build_cpu_options(**options: Any) -> CompilerOptions:
    """Return `select_cpu_options` of `options`, with LLVM's level 1. Its code is as fast, and it compiles sooner."""
    level = 0 if jax.config.values["jax_disable_most_optimizations"] else 1
    return select_cpu_options(**options, xla_backend_optimization_level=level)


@cache
def select_cpu_options(**options: Any) -> CompilerOptions:
    """Return those XLA `options` that this jaxlib's CPU backend accepts. They affect only speed."""
    accepted = {}
    for name, value in options.items() if jax.default_backend() == "cpu" else ():
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: None).lower().compile({name: value})
            accepted[name] = value
    return accepted


def _create_mesh() -> Mesh:
    return Mesh(np.array(jax.local_devices()), ("rows",))
