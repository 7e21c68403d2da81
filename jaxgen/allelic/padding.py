"""The shapes of a scan's blocks: a trade-off between time spent on padding and time spent compiling."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import PyTree

from jaxgen.allelic.entries import Coverage, Entries, EntryReader
from jaxgen.devices import get_device_profile
from jaxgen.engine import Ragged, RaggedShapes, Task, plan_widths
from jaxgen.stats.design import Design

# The number of padded entries that can be fitted, or scored, in the time that it takes to compile one more shape.
_SHAPE_COST = 3e7
# With covariates, and in a mixed model, fewer entries take that long by these factors.
_COVARIATE_FACTOR = 1.5
_MIXED_MODEL_FACTOR = 4
# A histogram is much shorter than the data only for shallow counts and a design with few distinct rows.
_MIN_HISTOGRAM_ENTRIES = 10**7
_MAX_DEPTH = 20
_MAX_PATTERNS = 64
_HISTOGRAM_WIDTHS = (64, 512)


class Batch(NamedTuple):
    """One task's data.

    Attributes:
        number: The task's number.
        coverage: Each feature's cells and reads.
        cells: The covered cells.
        histogram: Their distinct values, if the null models are fitted to those.
    """

    number: int
    coverage: Coverage
    cells: Ragged
    histogram: Ragged | None

    def upload_rows(self) -> tuple[Ragged, Ragged]:
        """Return `cells`, and the rows that the null models are fitted to, on the device."""
        cells, histogram = jax.device_put((self.cells, self.histogram))
        return cells, histogram or cells

    def download_results(self, results: PyTree) -> PyTree:
        """Return `results`, which have a row for each feature, on the host and without their padding."""
        return jax.tree.map(lambda array: array[: len(self.coverage.n_cells)], jax.device_get(results))


@dataclass(frozen=True)
class PaddingPlan:
    """The shapes that tasks are padded to, and whether their null models are fitted to histograms."""

    shapes: RaggedShapes
    patterns: np.ndarray | None = None
    """For each cell, the index of its row among the design's distinct rows; None if histograms save no time."""

    @classmethod
    def from_design(cls, design: Design, cell_count: int, reader: EntryReader, min_width: int = 1) -> Self:
        """Plan for the tasks of `reader`, whose `cell_count` cells are the rows of `design`."""
        # The sums of each group take as much memory as one cell.
        lengths = np.maximum(reader.entry_counts, max(design.n_groups, min_width))
        columns = jax.tree.leaves(design)
        shape_cost = _SHAPE_COST / (_COVARIATE_FACTOR if columns else 1)
        shapes = reader.plan_shapes(plan_widths(lengths, shape_cost))
        # An accelerator fits the cells in less time than the host takes to count them.
        if lengths.sum() <= _MIN_HISTOGRAM_ENTRIES or get_device_profile().is_accelerator:
            return cls(shapes)
        rows = pd.DataFrame(np.column_stack([np.zeros(cell_count), *columns]))
        patterns = rows.groupby(list(rows)).ngroup().to_numpy()
        return cls(shapes, patterns if patterns.max() < _MAX_PATTERNS else None)

    @classmethod
    def from_mixed_model(cls, memory_factor: float, reader: EntryReader) -> Self:
        """Plan for a mixed model, whose entries take `memory_factor` times the memory of a GLM's."""
        shape_cost = _SHAPE_COST / _MIXED_MODEL_FACTOR / memory_factor
        return cls(reader.plan_shapes(plan_widths(np.maximum(reader.entry_counts, 1), shape_cost)))

    def build_batch(self, task: Task, entries: Entries) -> Batch:
        """Pad the `entries` of `task`."""
        coverage = entries.compute_coverage()
        is_covered = coverage.n_cells > 0
        depths = coverage.n_reads[is_covered] / coverage.n_cells[is_covered]
        histogram = None
        if self.patterns is not None and not (len(depths) and np.median(depths) > _MAX_DEPTH):
            max_width = self.shapes.widths[-1]
            widths = (*(width for width in _HISTOGRAM_WIDTHS if width < max_width), max_width)
            histogram = entries.to_histogram(self.patterns, self.shapes._replace(widths=widths))
        return Batch(task.number, coverage, entries.to_ragged(self.shapes), histogram)
