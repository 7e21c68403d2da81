"""The loop of every screen. It alone implements resuming, shards, clusters and progress."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from itertools import islice
from typing import Generic, Protocol, TypeVar

import jax

from jaxgen.engine.compilation import enable_precompilation
from jaxgen.engine.config import ShardFinished
from jaxgen.engine.executors import PendingResult, create_executor
from jaxgen.engine.session import RunSession
from jaxgen.errors import InputError
from jaxgen.matrix.column_chunks import Task
from jaxgen.messages import logger
from jaxgen.runs.checkpoint import Arrays, Checkpoint, read_checkpoint_arrays

Batch = TypeVar("Batch")
Result_co = TypeVar("Result_co", covariant=True)
Result = TypeVar("Result")


class Scan(Protocol[Batch, Result_co]):
    """A screen as independent tasks. It is pickled for the workers of a cluster, which load and compute."""

    def plan_tasks(self) -> Sequence[Task]:
        """Divide the work. The same inputs and memory budget must give the same plan.

        Returns:
            The tasks, numbered from 0.
        """

    def load_batch(self, task: Task) -> Batch:
        """Read the data of a task, on the host.

        Args:
            task: One of the planned tasks.

        Returns:
            The data in compact form, such as sparse counts and each variant once.
        """

    def compute_batch(self, batch: Batch) -> Arrays:
        """Compute the results of a task, in float64. It must be pure: precompiling runs the first batch twice.

        Args:
            batch: The result of `load_batch`.

        Returns:
            Arrays of numbers or strings by name. They may be on the device.
        """

    def collect_results(self, parts: Iterator[Arrays], session: RunSession) -> Result_co:
        """Combine the results of all tasks, in the calling process. A shard skips this step.

        Args:
            parts: The results of `compute_batch` as NumPy arrays, in the order of the tasks.
            session: The run, for a result that streams to its output directory.

        Returns:
            The result of the screen.
        """


def run_scan(
    scan: Scan[Batch, Result], session: RunSession, label: str = "Testing", *, resumable: bool = True
) -> Result:
    """Run the tasks of a scan, several at a time, so that loading overlaps computing.

    Args:
        scan: The work.
        session: The open run.
        label: The text beside the progress bar.
        resumable: Whether this is the run's main scan, which is checkpointed, sharded and merged. Every shard
            computes all tasks of any other scan.

    Returns:
        The result of `scan.collect_results`.

    Raises:
        ShardFinished: In a shard, once its tasks are stored. It ends the `engine.shard` block.
    """
    tasks = scan.plan_tasks()
    config = session.config
    if resumable and config.merged_shards:
        return scan.collect_results((_read_shard_result(session, task) for task in tasks), session)
    shard = config.shard if resumable else None
    checkpoint = session.checkpoint if resumable and (shard or len(tasks) > 1) else None
    if shard is not None:
        tasks = tasks[shard.number - 1 :: shard.total]
    with closing(_compute_tasks(scan, tasks, session, label, checkpoint)) as parts:
        if shard is None:
            return scan.collect_results(parts, session)
        deque(parts, maxlen=0)
    logger.info(
        f"Shard {shard.number}/{shard.total} is done. Once all are, give their directories to `jaxgen merge`."
    )
    raise ShardFinished


def _compute_tasks(
    scan: Scan[Batch, object],
    tasks: Sequence[Task],
    session: RunSession,
    label: str,
    checkpoint: Checkpoint | None,
) -> Generator[Arrays, None, None]:
    """Yield the result of each task in order: from `checkpoint` if it is stored there, else computed and stored."""
    if checkpoint is not None:
        checkpoint.write_state()
        if stored_count := sum(checkpoint.has_arrays(_get_task_key(task)) for task in tasks):
            logger.info(f"Resuming after {stored_count:,} finished tasks.")
    with (
        create_executor(_Job(scan.load_batch, scan.compute_batch), session.config) as executor,
        session.track_progress(label, tasks[-1].stop if tasks else 0) as set_progress,
    ):

        def start_task(task: Task) -> tuple[PendingResult, bool]:
            """Return the future of its result, and whether that is new."""
            stored = None if checkpoint is None else checkpoint.read_arrays(_get_task_key(task))
            if stored is None:
                return executor.submit_task(task), True
            future = Future[Arrays]()
            future.set_result(stored)
            return future, False

        unstarted = map(start_task, tasks)
        pending = deque[tuple[PendingResult, bool]]()
        for task in tasks:
            queue_length = 2 * max(executor.get_capacity(), 1) + 1
            pending.extend(islice(unstarted, max(0, queue_length - len(pending))))
            future, is_new = pending.popleft()
            result = future.result()
            if checkpoint is not None and is_new:
                checkpoint.write_arrays(_get_task_key(task), result)
            yield result
            set_progress(task.stop)


def _read_shard_result(session: RunSession, task: Task) -> Arrays:
    shards = session.config.merged_shards
    directory = shards[task.number % len(shards)]
    result = read_checkpoint_arrays(directory, _get_task_key(task))
    if result is None:
        raise InputError("this shard is unfinished or damaged. Repeat its command.", directory)
    return result


def _get_task_key(task: Task) -> str:
    return f"{task.start}-{task.stop}"


class _Job(Generic[Batch]):
    """All that a worker needs to compute any task."""

    def __init__(self, load_batch: Callable[[Task], Batch], compute_batch: Callable[[Batch], Arrays]) -> None:
        self._load_batch = load_batch
        self._compute_batch = compute_batch
        self._is_precompiled = False

    def __call__(self, task: Task) -> Arrays:
        with jax.enable_x64(True):
            batch = self._load_batch(task)
            if not self._is_precompiled:
                self._is_precompiled = True
                with enable_precompilation():
                    self._compute_batch(batch)
            result = self._compute_batch(batch)
            # `device_get` would sort the keys of a dict.
            return dict(zip(result, jax.device_get([*result.values()]), strict=True))
