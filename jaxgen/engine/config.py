"""How a call is executed, and the `with` blocks that set it. A call reads it once, when it opens its run."""

import os
import pathlib
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

from jaxgen.context_variables import set_variable
from jaxgen.devices import DeviceProfile, get_device_profile
from jaxgen.engine.clusters import Cluster, assign_gpus, connect_client, start_local_cluster
from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.memory import DEFAULT_MEMORY, MemoryConfig
from jaxgen.runs.checkpoint import read_checkpoint_state

if TYPE_CHECKING:
    from distributed import Client


class Shard(NamedTuple):
    """One of `total` jobs that share a screen's tasks, with a `number` from 1."""

    number: int
    total: int


class ShardFinished(Exception):
    """Ends a call once its shard's tasks are stored, because all later steps need every shard."""


@dataclass(frozen=True)
class ExecutionConfig:
    """The settings that affect how a call runs, and not its result.

    Attributes:
        memory: The host memory budget and the scratch directory.
        cluster: The Dask cluster that computes tasks, or None for this process's threads.
        shard: The part of the tasks that this call computes, or None for all.
        merged_shards: The directories of all shards, in order, from which this call reads its tasks' results.
    """

    memory: MemoryConfig = DEFAULT_MEMORY
    cluster: Cluster | None = None
    shard: Shard | None = None
    merged_shards: tuple[pathlib.Path, ...] = ()

    @property
    def device(self) -> DeviceProfile:
        """The devices of this process."""
        return get_device_profile()


_config = ContextVar("execution_config", default=ExecutionConfig())  # noqa: B039


def get_config() -> ExecutionConfig:
    """Read the settings of the enclosing `memory`, `cluster`, `shard` and `merging` blocks.

    Returns:
        The current thread's configuration.
    """
    return _config.get()


def memory(gigabytes: float) -> AbstractContextManager[None]:
    """Size the blocks of the calls in a `with` block to a budget, and leave larger matrices on disk.

    Args:
        gigabytes: The budget of each process. The default is 8.

    Returns:
        The context manager.
    """
    if not (isinstance(gigabytes, Real) and 0 < float(gigabytes) < 1e6):
        raise InputError(f"`memory` must be a number of gigabytes, such as 16, not {gigabytes!r}.")
    return _update_memory(gigabytes=float(gigabytes))


@contextmanager
def cluster(workers: "int | str | Client", *, timeout: float = 1800) -> Iterator["Client"]:
    """Run the screens of a `with` block on Dask.

    Args:
        workers: A number of local workers to start, a scheduler's address, or a `distributed.Client`.
        timeout: The seconds to wait while the cluster has no worker, at the start or after all have expired.

    Yields:
        The client.
    """
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "a cluster needs Dask. Install jaxgen with its extra: pip install '.[cluster]'."
        ) from None
    # JAX reads this when it first uses a GPU. By default this process would take 75% of it from the workers.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    with ExitStack() as stack:
        if isinstance(workers, Client):
            client = workers
        elif isinstance(workers, str):
            client = stack.enter_context(connect_client(workers))
        else:
            local_cluster = stack.enter_context(start_local_cluster(workers, get_config().memory))
            client = stack.enter_context(connect_client(local_cluster))
            if (device := get_device_profile()).platform == "gpu":
                assign_gpus(client, device.device_count)
        stack.enter_context(set_variable(_config, replace(get_config(), cluster=Cluster(client, timeout))))
        stack.enter_context(_update_memory(use_disk=True))
        yield client


@contextmanager
def shard(number: int, of: int) -> Iterator[None]:
    """Compute one part of the tasks of the screen in a `with` block, store them in its `out`, and end the block.

    Args:
        number: The shard, from 1.
        of: The number of shards.

    Raises:
        InputError: If the block ends without having run a screen.
    """
    if not 1 <= number <= of:
        raise InputError(f"`shard` must be i/n with i from 1 to n, not {number}/{of}.")
    config = replace(get_config(), shard=Shard(number, of), merged_shards=())
    with set_variable(_config, config), suppress(ShardFinished):
        yield
        raise InputError(
            f"no call in this block ran as shard {number}/{of}, so every shard would repeat the same work. Call a "
            "screen inside `engine.shard`, and anything else outside it."
        )


@contextmanager
def merging(shards: Iterable[Path]) -> Iterator[None]:
    """Give the screen in a `with` block the stored results of its shards, in place of computing them.

    Args:
        shards: The directory of every shard, in any order.
    """
    directories = [pathlib.Path(directory).absolute() for directory in shards]
    numbered = sorted((_read_shard(directory), directory) for directory in directories)
    found = [shard for shard, _ in numbered]
    if not found or found != [Shard(index + 1, found[0].total) for index in range(found[0].total)]:
        names = format_names(f"{number}/{total}" for number, total in found)
        raise InputError(f"give each shard of one run once. These are {names}.")
    config = replace(get_config(), shard=None, merged_shards=tuple(directory for _, directory in numbered))
    with set_variable(_config, config):
        yield


@contextmanager
def _update_memory(*, gigabytes: float | None = None, use_disk: bool = False) -> Iterator[None]:
    config = get_config()
    updated = MemoryConfig(gigabytes or config.memory.gigabytes, use_disk or config.memory.use_disk)
    with set_variable(_config, replace(config, memory=updated)):
        yield


def _read_shard(directory: pathlib.Path) -> Shard:
    numbers = read_checkpoint_state(directory)["shard"]
    if numbers is None:
        raise InputError("this run is not a shard. Repeat its command to finish it.", directory)
    return Shard(*numbers)
