"""Dividing the pairs into tasks of bounded size, and the padded shapes that all tasks of a run share."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxgen.engine.device_loops import round_up_to_power_of_two
from jaxgen.engine.scan import Task
from jaxgen.eqtl.pairs import Pairs
from jaxgen.eqtl.study import Study
from jaxgen.memory import MemoryConfig

# The maximum pairs, dosages, expression values and genes of one task. With the workers, they bound the memory.
TASK_PAIRS = 2**17
TASK_DOSAGES = 2**25
TASK_VALUES = 2**22
TASK_GENES = 2**9
_TASK_GROUP_PAIRS = 2**20
_MIN_TASK_PAIRS = 64
GENE_BLOCK = 16
"""The genes that a CPU fits at a time, if their largest array then has at most `FIT_VALUES` values."""
FIT_VALUES = 2**25
MAX_WIDTH = 256
"""The maximum variants of a chunk, by which the last one may overrun a task's variants."""


class Segments(NamedTuple):
    """Runs of one gene's pairs: the rows `Pairs.order[start:stop]`. A gene with very many pairs has several."""

    genes: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def list_positions(self) -> np.ndarray:
        """Return the positions in `Pairs.order` that any segment has, in ascending order."""
        order = np.argsort(self.starts)
        stops = np.maximum.accumulate(self.stops[order])
        starts = np.maximum(self.starts[order], np.r_[0, stops[:-1]])
        return concatenate_ranges(starts, stops)


@dataclass(frozen=True)
class TaskPlan:
    """The tasks of a run, each of which is a range of segments within one fold.

    Attributes:
        tasks: The tasks, fold by fold.
        segments: All segments, in the order of the tasks.
        folds: The fold of each segment.
        gene_capacity: An upper bound on the genes of a task.
        entry_capacity: An upper bound on its non-zero expression values.
        variant_capacity: An upper bound on its distinct variants, plus `MAX_WIDTH`.
    """

    tasks: list[Task]
    segments: Segments
    folds: np.ndarray
    gene_capacity: int
    entry_capacity: int
    variant_capacity: int

    @property
    def keeps_gene_order(self) -> bool:
        """Whether the tasks give the genes in the order of `Pairs.genes`."""
        return bool((np.diff(self.segments.genes) >= 0).all())

    def get_segments(self, task: Task) -> Segments:
        return Segments(*(column[task.start : task.stop] for column in self.segments))

    def find_fold_to_prefetch(self, task: Task) -> int | None:
        """Return the next fold, if `task` is the first of several tasks of its own fold."""
        start, stop = (self.folds.searchsorted(self.folds[task.start], side) for side in ("left", "right"))
        return int(self.folds[stop]) if start == task.start and task.stop < stop < len(self.folds) else None

    def count_max_chunks(self, width: int) -> int:
        """Return an upper bound on the chunks of `width` pairs that the segments of a task are padded to."""
        chunk_counts = -(-(self.segments.stops - self.segments.starts) // width)
        return round_up_to_power_of_two(_sum_by_task(chunk_counts, self.tasks).max(), 64)


def choose_max_pairs(study: Study, memory: MemoryConfig) -> int:
    """Return the number of pairs that one task of `study` can hold within `memory`."""
    pair_limit = min(TASK_PAIRS, TASK_DOSAGES // len(study.genotyped), _TASK_GROUP_PAIRS // study.group_count)
    return max(memory.scale_task(pair_limit), _MIN_TASK_PAIRS)


def plan_pair_tasks(
    study: Study, pairs: Pairs, gene_folds: np.ndarray, memory: MemoryConfig, max_pairs: int
) -> TaskPlan:
    """Plan tasks of up to `max_pairs` of the `pairs`. `gene_folds` has the fold of each column of the expression."""
    value_count = study.value_count
    min_genes = min(memory.scale_size(FIT_VALUES / value_count), GENE_BLOCK)
    max_genes = int(
        np.clip(memory.scale_task(TASK_VALUES) // value_count, min_genes, TASK_GENES * memory.task_factor)
    )

    columns = pairs.genes.column.to_numpy()
    segments = _split_genes(pairs, np.argsort(gene_folds[columns], kind="stable"), max_pairs)
    folds = gene_folds[columns[segments.genes]]
    pair_offsets = np.cumsum(np.r_[0, segments.stops - segments.starts])
    tasks: list[Task] = []
    start = 0
    while start < len(folds):
        fold_remainder = folds.searchsorted(folds[start], "right") - start
        within_pair_limit = pair_offsets.searchsorted(pair_offsets[start] + max_pairs, "right") - 1 - start
        count = int(min(max_genes, fold_remainder, within_pair_limit))
        if GENE_BLOCK < count < fold_remainder:
            count -= count % GENE_BLOCK
        tasks.append(Task(len(tasks), start, start + count))
        start += count

    offsets = np.sum([matrix.indptr for matrix in (study.expression, *study.alleles)], 0)
    entry_counts = np.diff(offsets)[columns[segments.genes]]
    variant_counts = [
        len(Segments(*(x[task.start : task.stop] for x in segments)).list_positions()) for task in tasks
    ]
    return TaskPlan(
        tasks,
        segments,
        folds,
        gene_capacity=min(
            round_up_to_power_of_two(max(task.stop - task.start for task in tasks), 64), max_genes
        ),
        entry_capacity=round_up_to_power_of_two(_sum_by_task(entry_counts, tasks).max(), 2**16),
        variant_capacity=_round_up_variant_count(max(variant_counts) + MAX_WIDTH),
    )


def concatenate_ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the integers from each of the `starts` up to the corresponding one of the `stops`, end to end."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)


def _round_up_variant_count(count: int) -> int:
    """Round up to one of eight sizes in an octave, so that a device gets little padding."""
    step = round_up_to_power_of_two(count // 16, MAX_WIDTH)
    return count + -count % step


def _split_genes(pairs: Pairs, gene_order: np.ndarray, max_pairs: int) -> Segments:
    starts = pairs.genes.start.to_numpy()
    stops = pairs.genes.stop.to_numpy()
    rows = [
        (gene, start, min(start + max_pairs, stops[gene]))
        for gene in gene_order
        for start in range(starts[gene], stops[gene], max_pairs)
    ]
    return Segments(*np.array(rows, int).reshape(-1, 3).T)


def _sum_by_task(values: np.ndarray, tasks: list[Task]) -> np.ndarray:
    return np.add.reduceat(values, [task.start for task in tasks])
