"""The scans of the allelic commands. Their models are on the device already, so a task uploads only its counts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import PyTree
from scipy.special import ndtri

from jaxgen.allelic.columns import STATUSES
from jaxgen.allelic.entries import Coverage, Entries, EntryReader
from jaxgen.allelic.model import AllelicNull
from jaxgen.allelic.padding import Batch, PaddingPlan
from jaxgen.allelic.posterior import LENGTHSCALES, RateModel
from jaxgen.allelic.stages import PhasedStages
from jaxgen.devices import get_task_device
from jaxgen.engine import Ragged, RunSession, Task, map_ragged, map_rows
from jaxgen.engine.statuses import OK
from jaxgen.prep.base_rate import BaseRate
from jaxgen.runs.checkpoint import Arrays
from jaxgen.stats.score import Score
from jaxgen.stats.solve import Status

LAYER_PREFIX = "layer_"
_MIN_DEGREES_OF_FREEDOM = 1
# The values of a block on a CPU: score elements for a tail probability, and cells times columns for a prediction.
_TAIL_BLOCK_VALUES = 1024
_PREDICTION_BLOCK_VALUES = 2**19
# Joint's memory for a score element, relative to Het's.
_JOINT_MEMORY_FACTOR = 4
_Z_95 = ndtri(0.975)


@dataclass(frozen=True)
class _EntryScan:
    """A scan whose result is the concatenation of its tasks' columns."""

    reader: EntryReader

    def plan_tasks(self) -> list[Task]:
        return self.reader.tasks

    def collect_results(self, parts: Iterator[Arrays], session: RunSession) -> Arrays:
        results = list(parts)
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}


class CoverageScan(_EntryScan):
    """Counts each feature's cells and reads, for the automatic base rate."""

    def load_batch(self, task: Task) -> Entries:
        return self.reader.read_entries(task)

    def compute_batch(self, batch: Entries) -> Arrays:
        return batch.compute_coverage()._asdict()


@dataclass(frozen=True)
class _ModelScan(_EntryScan, ABC):
    """A scan whose tasks each cross to a device once and come back once."""

    plan: PaddingPlan
    min_cells: int

    def load_batch(self, task: Task) -> Batch:
        return self.plan.build_batch(task, self.reader.read_entries(task))

    def compute_batch(self, batch: Batch) -> Arrays:
        with jax.default_device(get_task_device(batch.number)):
            results = batch.download_results(self.run_kernels(*batch.upload_rows()))
        return self.build_columns(batch.coverage, *results)

    @abstractmethod
    def run_kernels(self, cells: Ragged, null_rows: Ragged) -> tuple[PyTree, ...]:
        """Compute on the device, from the results of `Batch.upload_rows`."""

    @abstractmethod
    def build_columns(self, coverage: Coverage, *results: PyTree) -> Arrays:
        """Return a task's columns, from the `results` of `run_kernels` on the host."""


class _Tests(NamedTuple):
    """The tests that share a `null` model: its residual `degrees_of_freedom`, and their `columns`."""

    null: AllelicNull
    degrees_of_freedom: np.ndarray
    columns: Arrays


class SelectedTests(NamedTuple):
    """Whether each test is run."""

    het: bool
    hom: bool
    joint: bool


@dataclass(frozen=True)
class ImbalanceScan(_ModelScan):
    """Het, Hom and Joint: the columns of `screen`, with a `log_p_T` for each test T."""

    stages: PhasedStages
    free_null_stages: PhasedStages
    base_null_stages: PhasedStages
    check_stages: dict[str, PhasedStages]
    """The stages with each further state that Het is run on."""
    tests: SelectedTests
    base_rate: BaseRate

    def run_kernels(self, cells: Ragged, null_rows: Ragged) -> tuple[PyTree, ...]:
        free_null = map_ragged(Partial(PhasedStages.fit_null, self.free_null_stages, np.nan), null_rows)
        het = self._test_heterogeneity(cells, free_null) if self.tests.het else None
        base = None
        if self.tests.hom or self.tests.joint:
            fit_base_null = Partial(PhasedStages.fit_null, self.base_null_stages, self.base_rate.rate)
            base = self._test_base_rate(cells, map_ragged(fit_base_null, null_rows))
        return free_null.rate, free_null.dispersion, het, base

    def build_columns(self, coverage: Coverage, *results: PyTree) -> Arrays:
        rate, dispersion, het, base = results
        columns = coverage._asdict() | {
            "rate": rate,
            "dispersion": np.where(coverage.n_cells > 0, dispersion, np.nan),
        }
        status = np.full(len(rate), OK, np.int8)
        if het is not None:
            status = self._select_het_status(coverage, het)
            columns |= _mask_columns(het.columns, status)
        if base is not None:
            base_status = STATUSES.select_first(
                no_reads=coverage.n_cells == 0,
                too_few_cells=(coverage.n_cells < self.min_cells)
                | (base.degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM),
                not_converged=base.null.status != Status.OK,
            )
            columns |= _mask_columns(base.columns, base_status)
            status = np.where(status == OK, base_status, status)
        return columns | {"status": status}

    def _test_heterogeneity(self, cells: Ragged, null: AllelicNull) -> _Tests:
        """Run Het and its checks."""
        score, degrees_of_freedom = _score_features(self.stages, cells, null)
        columns = {"log_p_het": _compute_tails(Partial(self.stages.compute_het), cells, score).log_p}
        for name, stages in self.check_stages.items():
            score, _ = _score_features(stages, cells, null)
            columns[f"log_p_{name}"] = _compute_tails(Partial(stages.compute_het), cells, score).log_p
        return _Tests(null, degrees_of_freedom, columns)

    def _test_base_rate(self, cells: Ragged, null: AllelicNull) -> _Tests:
        """Run Hom, Joint or both."""
        score, degrees_of_freedom = _score_features(self.stages, cells, null)

        def bind_base_rate(test: Callable[..., PyTree]) -> Partial:
            return Partial(
                _test_with_base_rate, Partial(test), self.base_rate.rate, self.base_rate.standard_error
            )

        columns = {}
        if self.tests.hom:
            columns["log_p_hom"] = _compute_tails(bind_base_rate(self.stages.compute_hom), cells, score)
        if self.tests.joint:
            columns["log_p_joint"], columns["rho"], _ = _compute_tails(
                bind_base_rate(self.stages.compute_joint), cells, score, _JOINT_MEMORY_FACTOR
            )
        return _Tests(null, degrees_of_freedom, columns)

    def _select_het_status(self, coverage: Coverage, het: _Tests) -> np.ndarray:
        is_monoallelic = (coverage.n_allele1 == 0) | (coverage.n_allele1 == coverage.n_reads)
        # A monoallelic feature has no degrees of freedom either, so the more specific status precedes that one.
        data_status = STATUSES.select_first(
            no_reads=coverage.n_cells == 0,
            too_few_cells=coverage.n_cells < self.min_cells,
            one_allele=is_monoallelic & ~het.null.cells.any(1),
        )
        fit_status = STATUSES.select_first(
            too_few_cells=het.degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM,
            not_converged=het.null.status != Status.OK,
            constant_state=np.isnan(het.columns["log_p_het"]),
        )
        return np.where(data_status == OK, fit_status, data_status)


@dataclass(frozen=True)
class GroupScan(_ModelScan):
    """Each group against the rest: the columns of `groups` up to z, with a row for each feature and group."""

    test_stages: PhasedStages
    """The null of Het, with the groups' indicators as the state."""
    group_stages: PhasedStages
    """The model with one rate for each group."""

    def run_kernels(self, cells: Ragged, null_rows: Ragged) -> tuple[PyTree, ...]:
        null = map_ragged(Partial(PhasedStages.fit_null, self.test_stages, np.nan), null_rows)
        sums = map_ragged(Partial(PhasedStages.sum_groups, self.group_stages), cells)
        return null, *_score_features(self.test_stages, cells, null), sums

    def build_columns(self, coverage: Coverage, *results: PyTree) -> Arrays:
        null, score, degrees_of_freedom, sums = results
        cells, reads, trials, successes = np.vstack(sums).T
        rest_cells, _, rest_trials, rest_successes = np.vstack(sums.sum(1, keepdims=True) - sums).T

        columns = {"n_cells": cells.astype(int), "n_reads": reads.astype(int)}
        columns["rate"], columns["rate_low"], columns["rate_high"] = _estimate_proportions(trials, successes)
        columns["rate_rest"], columns["rest_low"], columns["rest_high"] = _estimate_proportions(
            rest_trials, rest_successes
        )
        variance = score.information.diagonal(0, 1, 2)[:, 1:].ravel()
        group_count = sums.shape[1]
        status = STATUSES.select_first(
            no_reads=cells == 0,
            too_few_cells=np.minimum(cells, rest_cells) < self.min_cells,
            one_allele=np.repeat(~null.cells.any(1), group_count),
            not_converged=np.repeat(null.status != Status.OK, group_count),
            constant_state=(variance <= 0)
            | np.repeat(degrees_of_freedom < _MIN_DEGREES_OF_FREEDOM, group_count),
        )
        z = score.value[:, 1:].ravel() / np.sqrt(np.where(variance > 0, variance, 1))
        return columns | _mask_columns({"z": z}, status) | {"status": status}


@dataclass(frozen=True)
class RateScan(_ModelScan):
    """Each cell's rate: the columns of `rates`, and its layers, features by cells, under `LAYER_PREFIX`."""

    model: RateModel

    def run_kernels(self, cells: Ragged, null_rows: Ragged) -> tuple[PyTree, ...]:
        fits = map_ragged(
            Partial(RateModel.fit_feature, self.model), cells, memory_factor=self.model.memory_factor
        )
        _, cell_count, rank = self.model.bases.columns.shape
        predict_rates = Partial(RateModel.predict_rates, self.model)
        return fits, map_rows(predict_rates, cells, fits, block=_PREDICTION_BLOCK_VALUES / cell_count / rank)

    def build_columns(self, coverage: Coverage, *results: PyTree) -> Arrays:
        fits, layers = results
        adjusted = layers.get("adjusted", layers["rate"])
        low, high = np.quantile(adjusted, [0.1, 0.9], axis=1)
        estimates = {
            "rate": adjusted.mean(1, float),
            "qdiff10": high - low,
            "state_variance": fits.mixed.variance,
            "covariate_variance": layers.pop("covariate_variance"),
            "dispersion": fits.mixed.dispersion,
            "lengthscale": LENGTHSCALES[fits.basis_index] if len(self.model.bases.columns) > 1 else np.nan,
        }
        status = STATUSES.select_first(
            no_reads=coverage.n_cells == 0,
            too_few_cells=coverage.n_cells < self.min_cells,
            not_converged=(fits.mixed.status != Status.OK) | np.isnan(estimates["rate"]),
        )
        columns = coverage._asdict() | _mask_columns(estimates, status) | {"status": status}
        is_fitted = (status == OK)[:, None]
        return columns | {
            LAYER_PREFIX + name: np.where(is_fitted, layer, np.nan) for name, layer in layers.items()
        }

    def collect_results(self, parts: Iterator[Arrays], session: RunSession) -> Arrays:
        # Filled in place, because concatenating would double the memory of the layers.
        tasks = self.plan_tasks()
        results: Arrays = {}
        for task, part in zip(tasks, parts, strict=True):
            for name, values in part.items():
                if name not in results:
                    results[name] = np.empty((tasks[-1].stop, *values.shape[1:]), values.dtype)
                results[name][task.start : task.stop] = values
        return results


def _score_features(stages: PhasedStages, cells: Ragged, null: AllelicNull) -> tuple[Score, np.ndarray]:
    """Return each feature's score under its `null`, and its residual degrees of freedom."""
    return map_ragged(Partial(type(stages).score_state, stages), cells, null)


def _compute_tails(
    test: Callable[[Score], PyTree], cells: Ragged, score: Score, memory_factor: int = 1
) -> PyTree:
    return map_rows(
        test, cells, score, block=_TAIL_BLOCK_VALUES / memory_factor / math.prod(score.value.shape[1:])
    )


def _test_with_base_rate(
    test: Callable[..., PyTree], rate: float, standard_error: float, score: Score
) -> PyTree:
    """Call `test(rate, score)`, with the null covariance widened for the `standard_error` of the rate's logit.

    An error e shifts the score by e times the intercept's column of the information.
    """
    column = score.information[..., :1]
    return test(rate, Score(score.value, score.information + standard_error**2 * column * column.mT))


def _mask_columns(columns: Mapping[str, ArrayLike], status: np.ndarray) -> Arrays:
    """Return the `columns` with NaN in the rows whose `status` is not OK."""
    return {name: np.where(status == OK, values, np.nan) for name, values in columns.items()}


def _estimate_proportions(
    trials: np.ndarray, successes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the proportions of successes, and the lower and upper limits of Wilson's 95% intervals."""
    trials = np.where(trials > 0.5, trials, np.nan)
    rate = np.clip(successes / trials, 0, 1)
    centre = successes + _Z_95**2 / 2
    half_width = _Z_95 * np.sqrt(trials * rate * (1 - rate) + _Z_95**2 / 4)
    low, high = np.clip([centre - half_width, centre + half_width] / (trials + _Z_95**2), 0, 1)
    return rate, low, high
