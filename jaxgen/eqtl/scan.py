"""The scan of a study's pairs, fold by fold."""

from collections.abc import Iterator
from dataclasses import dataclass

import jax
import numpy as np
import pandas as pd

from jaxgen import engine, io
from jaxgen.devices import get_task_device
from jaxgen.engine.statuses import OK
from jaxgen.eqtl.batches import Batch, BatchLoader
from jaxgen.eqtl.columns import STATUS_TABLE
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.fold_models import FoldModel, FoldModels
from jaxgen.eqtl.inputs import Inputs
from jaxgen.eqtl.kernels import DeviceResults, VariantFilters, run_kernels
from jaxgen.eqtl.models.groups import LOW_EXPRESSION
from jaxgen.eqtl.models.interaction import InteractionTest
from jaxgen.eqtl.models.pair_test import PairTest
from jaxgen.eqtl.pairs import Pairs
from jaxgen.eqtl.shapes import choose_gene_shapes, choose_pair_shapes
from jaxgen.eqtl.study import Study
from jaxgen.eqtl.tasks import (
    TaskPlan,
    choose_max_pairs,
    concatenate_ranges,
    plan_pair_tasks,
)
from jaxgen.runs.checkpoint import Arrays
from jaxgen.stats.solve import Status

GENE_PREFIX = "genes."
"""Marks the arrays of a task that have a row for each gene."""


@dataclass(frozen=True)
class ScanInputs:
    """What is to be tested.

    Attributes:
        study: The expression and the annotations.
        genes: The phenotype_id, chrom and tss of each column of the expression.
        genotypes: The opened genotypes.
        pairs: The pairs to test.
        test_type: The test.
        options: The command's options.
    """

    study: Study
    genes: pd.DataFrame
    genotypes: io.Genotypes
    pairs: Pairs
    test_type: type[PairTest]
    options: Inputs

    @property
    def filters(self) -> VariantFilters:
        return VariantFilters(float(self.options.maf), self.test_type.min_carriers, len(self.study.genotyped))


class PairScan:
    """An `engine.Scan` whose tasks give arrays with a row for each pair. Subclasses collect them.

    Constructing it builds the test of the first fold, which refuses an untestable design before any work.

    Args:
        inputs: What is to be tested.
        designs: The size factors, contexts and covariates of each fold.
        config: The memory and devices that tasks are sized to.
    """

    def __init__(self, inputs: ScanInputs, designs: FoldDesigns, config: engine.ExecutionConfig) -> None:
        max_pairs = choose_max_pairs(inputs.study, config.memory)
        self.plan = plan_pair_tasks(
            inputs.study, inputs.pairs, designs.folds.labels, config.memory, max_pairs
        )
        self.test_type = inputs.test_type
        self.labels = {}
        """The text of each index in the results "group" and "top_context", if the test has them."""
        if inputs.study.groups is not None:
            self.labels["group"] = [*inputs.study.groups.categories]
        if issubclass(inputs.test_type, InteractionTest):
            self.labels["top_context"] = [*designs.context.columns]
        self._models = FoldModels(designs, inputs.test_type)
        first_model = self._models.get_model(int(self.plan.folds[0]), get_task_device(0), log_messages=True)
        self._gene_shapes = choose_gene_shapes(self.plan, inputs.study, designs.column_count, config)
        self._pair_shapes, self._part_shapes = choose_pair_shapes(
            self.plan, inputs.study, inputs.pairs, first_model.test, self._gene_shapes, config
        )
        self._filters = inputs.filters
        self._loader = create_loader(inputs, self.plan)

    @property
    def first_model(self) -> FoldModel:
        return self._models.get_model(int(self.plan.folds[0]), get_task_device(0))

    @property
    def pairs(self) -> Pairs:
        return self._loader.pairs

    def plan_tasks(self) -> list[engine.Task]:
        return self.plan.tasks

    def load_batch(self, task: engine.Task) -> Batch:
        return self._loader.load_batch(task)

    def compute_batch(self, batch: Batch) -> Arrays:
        device = get_task_device(batch.task.number)
        test, pooling = self._models.get_model(batch.fold, device)
        if (next_fold := self.plan.find_fold_to_prefetch(batch.task)) is not None:
            self._models.prefetch_model(next_fold, device)
        with jax.default_device(device):
            results = run_kernels(
                test,
                pooling,
                batch.device_batch,
                self._filters,
                self._gene_shapes,
                self._pair_shapes,
                self._part_shapes,
            )
        return _expand_results(batch, results)


class JoinedScan(PairScan):
    """Collects the arrays of all pairs in memory: in the order of a list of pairs, or else fold by fold."""

    def collect_results(self, parts: Iterator[Arrays], session: engine.RunSession) -> Arrays:
        return join_parts([split_part(part)[0] for part in parts], self.pairs.listed)


class GeneScan(PairScan):
    """Collects the test's results for entire genes, with "gene" and "gene_status". A gene must have one pair."""

    def collect_results(self, parts: Iterator[Arrays], session: engine.RunSession) -> Arrays:
        return join_parts([genes | {"gene": pairs["gene"]} for pairs, genes in map(split_part, parts)])


def create_loader(inputs: ScanInputs, plan: TaskPlan) -> BatchLoader:
    """Create the loader of a scan's tasks.

    Args:
        inputs: What is to be tested.
        plan: The tasks.

    Returns:
        The loader, with the gene filter of `inputs.options`.
    """
    study = inputs.study
    # A gene may be expressed in just the group with the fewest donors. The test applies the filter to each group.
    min_detected = inputs.options.min_detected
    if study.groups is not None:
        min_detected *= pd.Series(study.donors).groupby(study.groups.codes).nunique().min() / len(
            study.genotyped
        )
    file_statuses = encode_file_statuses(inputs.pairs.variants)
    return BatchLoader(study, inputs.genotypes, inputs.pairs, plan, min_detected, file_statuses)


def encode_file_statuses(variants: pd.DataFrame) -> np.ndarray:
    """Return the code of each variant's status in its file. One without a status is unknown."""
    codes = variants.status.map(STATUS_TABLE.codes).astype(float)
    return codes.fillna(STATUS_TABLE.codes["unknown_variant"]).to_numpy(np.int8)


def split_part(part: Arrays) -> tuple[Arrays, Arrays]:
    """Return the arrays of a task that have a row for each pair, and those with one for each gene."""
    pairs = {name: x for name, x in part.items() if not name.startswith(GENE_PREFIX)}
    return pairs, {name.removeprefix(GENE_PREFIX): x for name, x in part.items() if name not in pairs}


def join_parts(parts: list[Arrays], listed: np.ndarray | None = None) -> Arrays:
    """Concatenate the tasks' `parts`. With `Pairs.listed`, the rows are put in the order of that list."""
    joined = (
        parts[0] if len(parts) == 1 else {name: np.concatenate([x[name] for x in parts]) for name in parts[0]}
    )
    if listed is None:
        return joined
    rows = np.argsort(joined["gene"], kind="stable")[listed]
    return {name: column[rows] for name, column in joined.items()}


def _expand_results(batch: Batch, results: DeviceResults) -> Arrays:
    """Return arrays with a row for each pair of `batch`, tested or not, and with one for each of its genes."""
    is_fitted = batch.gene_statuses == OK
    fit_rows = np.maximum(np.cumsum(is_fitted) - 1, 0)
    gene_statuses = np.where(
        is_fitted, encode_fit_statuses(results.fit_statuses[fit_rows]), batch.gene_statuses
    )
    gene_results = {name: values[fit_rows] for name, values in results.gene_results.items()}

    pair_counts = batch.stops - batch.starts
    rows = concatenate_ranges(batch.starts, batch.stops)
    statuses = gene_statuses.repeat(pair_counts)
    statuses = np.where(statuses == OK, results.variant_statuses[rows], statuses)
    slots = results.gene_slots[fit_rows].repeat(pair_counts) + results.variant_slots[rows]
    columns = {
        name: values.take(slots, 0, mode="clip").astype(float, copy=False)
        for name, values in results.results.items()
    }
    untested = np.flatnonzero(statuses)
    for values in columns.values():
        values[untested] = np.nan
    if "group_status" in gene_results:
        group_statuses = encode_fit_statuses(gene_results.pop("group_status")).repeat(pair_counts, 0)
        statuses = np.where(statuses[:, None] == OK, group_statuses, statuses[:, None])
    if "log_p" in columns:
        is_undefined = np.isnan(columns["log_p"])
    else:
        is_undefined = np.isnan(np.hstack([x.reshape(len(x), -1) for x in columns.values()])).any(1)
    statuses[is_undefined & (statuses == OK)] = STATUS_TABLE.codes["no_information"]
    return {
        "gene": batch.genes.astype(np.int32).repeat(pair_counts),
        "variant": batch.variants.astype(np.int32)[rows],
        "status": statuses,
        **{name: counts[rows] for name, counts in results.allele_counts._asdict().items()},
        **columns,
        **{GENE_PREFIX + name: x for name, x in (gene_results | {"gene_status": gene_statuses}).items()},
    }


def encode_fit_statuses(statuses: np.ndarray) -> np.ndarray:
    """Convert each `stats.Status` of a fit to its code in `STATUS_TABLE`."""
    return STATUS_TABLE.select_first(
        low_expression=statuses == LOW_EXPRESSION,
        too_few_donors=statuses == Status.NO_INFORMATION,
        not_converged=statuses != Status.OK,
    )
