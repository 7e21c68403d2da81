"""A minimal scan, and a run around it."""

from collections.abc import Callable
from dataclasses import dataclass

from jaxgen import engine
from jaxgen.runs.options import Options


@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    data: object = 1


@dataclass(frozen=True)
class RangeScan:
    """Tasks of one feature each. The batch is the task itself."""

    compute_batch: Callable
    task_count: int = 30

    def plan_tasks(self):
        return [engine.Task(index, index, index + 1) for index in range(self.task_count)]

    def load_batch(self, task):
        return task

    def collect_results(self, parts, session):
        return list(parts)


def run_in_memory(scan):
    with engine.open_run("range", None, DataOptions(), quiet=False) as session:
        return engine.run_scan(scan, session)
