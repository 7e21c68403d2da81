"""Loading a task on the host: its genes are filtered, and its data are padded for the device."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from jaxgen.engine.device_loops import pad_rows
from jaxgen.engine.scan import Task
from jaxgen.engine.statuses import OK
from jaxgen.eqtl.columns import STATUS_TABLE
from jaxgen.eqtl.kernels import DeviceBatch, SparseExpression, Variants
from jaxgen.eqtl.pairs import Pairs
from jaxgen.eqtl.study import Study
from jaxgen.eqtl.tasks import TaskPlan
from jaxgen.io.genotypes import Genotypes
from jaxgen.io.phases import UNPHASED


class Batch(NamedTuple):
    """One task's data.

    Attributes:
        task: The task.
        fold: The fold of its genes.
        genes: The row of each of its genes in `Pairs.genes`.
        gene_statuses: Their statuses from the filters. The device gets those that are OK.
        variants: The row of each of its variants in `Pairs.variants`.
        starts: The first of each gene's variants, among `variants`.
        stops: The end of each gene's variants.
        device_batch: What goes to the device.
    """

    task: Task
    fold: int
    genes: np.ndarray
    gene_statuses: np.ndarray
    variants: np.ndarray
    starts: np.ndarray
    stops: np.ndarray
    device_batch: DeviceBatch


@dataclass
class BatchLoader:
    """Loads the tasks of `plan`. `file_statuses` are the codes that the genotype files give the variants of `pairs`."""

    study: Study
    genotypes: Genotypes
    pairs: Pairs
    plan: TaskPlan
    min_detected: float
    file_statuses: np.ndarray

    def __getstate__(self) -> dict[str, object]:
        """A worker needs the number of variants, but not their names."""
        genotypes = replace(self.genotypes, variants=self.genotypes.variants[[]])
        return vars(self) | {
            "genotypes": genotypes,
            "pairs": replace(self.pairs, variants=self.pairs.variants[[]]),
        }

    def load_batch(self, task: Task) -> Batch:
        """Read the expression of the genes of `task`, and each of their variants once."""
        segments = self.plan.get_segments(task)
        columns = self.pairs.genes.column.to_numpy()[segments.genes]
        expression = self.study.expression[:, np.maximum(columns, 0)]
        gene_statuses = self._filter_genes(expression, is_unknown=columns < 0)
        positions = segments.list_positions()
        variants = self.pairs.order[positions]
        starts = positions.searchsorted(segments.starts)
        stops = starts + segments.stops - segments.starts

        genes = np.flatnonzero(gene_statuses == OK)
        ranges = pad_rows(np.column_stack([starts, stops])[genes], self.plan.gene_capacity)
        blocks = [expression[:, genes], *(matrix[:, columns[genes]] for matrix in self.study.alleles)]
        device_batch = DeviceBatch(self._pack_expression(blocks), self._read_variants(variants), ranges)
        fold = int(self.plan.folds[task.start])
        return Batch(task, fold, segments.genes, gene_statuses, variants, starts, stops, device_batch)

    def _filter_genes(self, expression: sparse.csc_array, is_unknown: np.ndarray) -> np.ndarray:
        """Return the status of each column of `expression`."""
        is_constant = np.zeros(len(is_unknown), bool)
        donor_counts = np.zeros(len(is_unknown), int)
        for gene, entries in enumerate(map(slice, expression.indptr[:-1], expression.indptr[1:])):
            values = expression.data[entries]
            distinct = (
                values if len(values) == expression.shape[0] else np.append(values, values.dtype.type(0))
            )
            is_constant[gene] = not np.fmax.reduce(distinct) > np.fmin.reduce(distinct)
            detected_cells = expression.indices[entries][(values > 0) | (values < 0)]
            donor_counts[gene] = np.count_nonzero(np.bincount(self.study.donors[detected_cells]))
        is_rare = donor_counts / len(self.study.genotyped) < self.min_detected
        return STATUS_TABLE.select_first(
            unknown_gene=is_unknown, constant=is_constant, low_expression=is_rare
        )

    def _read_variants(self, variants: np.ndarray) -> Variants:
        """Read the rows `variants` of `Pairs.variants`, of which the last ones may be absent from the genotypes."""
        is_unknown = variants >= len(self.genotypes.variants)
        indices = np.where(is_unknown, 0, variants), self.study.genotyped
        dosages = self.genotypes.read_compact(*indices)
        dosages[is_unknown] = -1
        if self.study.alleles:
            phases = self.genotypes.to_phases().read_compact(*indices)
            dosages = np.hstack([dosages, phases * (phases != UNPHASED) + 1])
        capacity = self.plan.variant_capacity
        return Variants(
            pad_rows(dosages, capacity), pad_rows(self.file_statuses[variants], capacity), len(variants)
        )

    def _pack_expression(self, blocks: list[sparse.csc_array]) -> SparseExpression:
        """Pack the `blocks` of the same genes, so that each gene has the values of all of them end to end."""
        gene_count = blocks[0].shape[1]
        indices = pad_rows(np.zeros(0, np.int32), self.plan.entry_capacity)
        values = pad_rows(np.zeros(0, np.float32 if self.study.has_counts else float), len(indices))
        starts = self.study.value_count * np.arange(gene_count)
        entry_count = 0
        for block in blocks:
            entries = slice(entry_count, entry_count + block.nnz)
            indices[entries] = block.indices + np.repeat(starts, np.diff(block.indptr))
            values[entries] = block.data
            starts += block.shape[0]
            entry_count += block.nnz
        return SparseExpression(indices, values, entry_count, gene_count)
