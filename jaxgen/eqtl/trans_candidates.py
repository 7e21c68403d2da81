"""The main scan of a trans screen: each variant is read once, and compared with the scores of all genes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxgen import engine
from jaxgen.devices import Device, get_task_device
from jaxgen.engine.compilation import launch_kernel
from jaxgen.engine.device_loops import map_row_blocks, pad_rows
from jaxgen.engine.statuses import OK
from jaxgen.eqtl.columns import STATUS_TABLE
from jaxgen.eqtl.kernels import VariantFilters, Variants, filter_variants
from jaxgen.eqtl.models.association import standardise_dosages
from jaxgen.eqtl.models.trans import find_candidates
from jaxgen.eqtl.scan import ScanInputs, encode_file_statuses, join_parts
from jaxgen.eqtl.tasks import MAX_WIDTH, TASK_DOSAGES
from jaxgen.runs.checkpoint import Arrays
from jaxgen.stats.alleles import impute_dosages

_TASK_PAIRS = 2**24


class GeneDirections(NamedTuple):
    """The arguments of `find_candidates` that all tasks share, and the donors' `covariates`."""

    scores: np.ndarray
    min_correlations: np.ndarray
    covariates: np.ndarray


class CandidateScan:
    """An `engine.Scan` that gives each variant's "status", and the "gene" and "variant" of each candidate pair.

    Args:
        inputs: What is to be tested.
        directions: The genes that have a null model. The results index them.
        config: The memory that tasks are sized to.
    """

    def __init__(
        self, inputs: ScanInputs, directions: GeneDirections, config: engine.ExecutionConfig
    ) -> None:
        # A worker needs the number of variants, but not their names.
        self._genotypes = replace(inputs.genotypes, variants=inputs.genotypes.variants[[]])
        self._donors = inputs.study.genotyped
        self._file_statuses = encode_file_statuses(inputs.genotypes.variants)
        self._filters = inputs.filters
        self._directions = directions
        self._placed: dict[Device, GeneDirections] = {}
        size = min(
            _TASK_PAIRS // max(len(directions.min_correlations), 1), TASK_DOSAGES // 4 // len(self._donors)
        )
        size = min(config.memory.scale_task(size), len(self._file_statuses))
        self._task_size = size + -size % MAX_WIDTH

    def plan_tasks(self) -> list[engine.Task]:
        variant_count = len(self._file_statuses)
        starts = range(0, variant_count, self._task_size)
        return [engine.Task(i, x, min(x + self._task_size, variant_count)) for i, x in enumerate(starts)]

    def load_batch(self, task: engine.Task) -> tuple[engine.Task, Variants]:
        rows = np.arange(task.start, task.stop)
        arrays = self._genotypes.read_compact(rows, self._donors), self._file_statuses[rows]
        dosages, statuses = (pad_rows(array, self._task_size) for array in arrays)
        return task, Variants(dosages, statuses, len(rows))

    def compute_batch(self, batch: tuple[engine.Task, Variants]) -> Arrays:
        task, variants = batch
        device = get_task_device(task.number)
        if device not in self._placed:
            self._placed[device] = jax.device_put(self._directions, device)
        with jax.default_device(device):
            results = launch_kernel(
                _screen_variants, *jax.device_put((variants, self._filters)), self._placed[device]
            )
        statuses, is_candidate = (array[: variants.size] for array in jax.device_get(results))
        rows, genes = np.divmod(np.flatnonzero(is_candidate), max(is_candidate.shape[1], 1))
        return {
            "status": statuses,
            "gene": genes.astype(np.int32),
            "variant": (task.start + rows).astype(np.int32),
        }

    def collect_results(self, parts: Iterator[Arrays], session: engine.RunSession) -> Arrays:
        return join_parts(list(parts))


def _screen_variants(
    variants: Variants, filters: VariantFilters, directions: GeneDirections
) -> tuple[Array, Array]:
    def prepare_block(dosages: Array, file_statuses: Array) -> tuple[Array, Array]:
        counts, statuses = filter_variants(dosages, file_statuses, filters)
        standardised = standardise_dosages(impute_dosages(dosages, counts.af), directions.covariates)
        is_spanned = (statuses == OK) & jnp.isnan(standardised[:, 0])
        return jnp.where(is_spanned, STATUS_TABLE.codes["no_information"], statuses), standardised

    statuses, standardised = map_row_blocks(prepare_block, variants[:2], variants.size, MAX_WIDTH)
    is_candidate = find_candidates(standardised, directions.scores, directions.min_correlations)
    return statuses, is_candidate & (statuses == OK)[:, None]
