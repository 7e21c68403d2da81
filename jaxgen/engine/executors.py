"""Where tasks run: in this process's threads, or on the workers of a Dask cluster."""

import os
import pathlib
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, Protocol

import jax
import numpy as np

from jaxgen.engine.clusters import Cluster, count_threads
from jaxgen.engine.config import ExecutionConfig
from jaxgen.errors import InputError
from jaxgen.matrix.column_chunks import Task
from jaxgen.matrix.scratch import ScratchFile
from jaxgen.runs.checkpoint import Arrays

if TYPE_CHECKING:
    import distributed

Job = Callable[[Task], Arrays]

_POLL_SECONDS = 30


class PendingResult(Protocol):
    """The part of a future's interface that `run_scan` uses."""

    def result(self) -> Arrays: ...


class Executor(NamedTuple):
    """Runs one job on many tasks."""

    submit_task: Callable[[Task], PendingResult]
    get_capacity: Callable[[], int]
    """Returns how many tasks can run at once, which in a cluster changes as workers join and leave."""


@contextmanager
def create_executor(job: Job, config: ExecutionConfig) -> Iterator[Executor]:
    """Yield an executor of `job(task)`, on the cluster of `config` if it has one."""
    if config.cluster is not None:
        with _create_cluster_executor(job, config.cluster, config.memory.scratch_directory) as executor:
            yield executor
        return
    thread_count = count_threads(1, config.memory)
    pool = ThreadPoolExecutor(thread_count)
    try:
        yield Executor(lambda task: pool.submit(job, task), lambda: thread_count)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _create_cluster_executor(
    job: Job, cluster: Cluster, scratch_directory: pathlib.Path | None
) -> Iterator[Executor]:
    from distributed import KilledWorker

    from jaxgen.engine.pickling import serialize_job

    # Through a file, a worker that joins or restarts gets the job even if all others have died.
    file = ScratchFile(np.uint8, scratch_directory)
    file.append(np.frombuffer(serialize_job(job), np.uint8))

    def submit_task(task: Task) -> PendingResult:
        return _ClusterFuture(cluster.client.submit(_run_job, str(file.path), task, pure=False), cluster)

    try:
        yield Executor(submit_task, lambda: sum(cluster.client.nthreads().values()))
    except KilledWorker:
        raise InputError(
            "Dask workers died repeatedly on one task. Lower `memory`, or give the workers more memory."
        ) from None


class _ClusterFuture(NamedTuple):
    """A Dask future that times out on a cluster without workers."""

    future: "distributed.Future[Arrays]"
    cluster: Cluster

    def result(self) -> Arrays:
        while True:
            if not self.future.done():
                self.cluster.wait_for_worker()
            try:
                return self.future.result(_POLL_SECONDS)
            except TimeoutError:
                if self.future.status == "error":  # the task itself raised it
                    raise


def _run_job(path: str, task: Task) -> Arrays:
    return _read_job(path)(task)


@lru_cache(maxsize=1)
def _read_job(path: str) -> Job:
    if not os.access(path, os.R_OK):
        raise InputError("a worker cannot read this file. Give an `out` that all machines share.", path)
    with pathlib.Path(path).open("rb") as file, jax.enable_x64(True):
        return pickle.load(file)
