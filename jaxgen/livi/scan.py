"""The scan of variants or traits against donor embeddings."""

import pathlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxgen import engine, io
from jaxgen.devices import round_up_to_device_count
from jaxgen.engine.compilation import compile_function
from jaxgen.engine.statuses import OK
from jaxgen.errors import InputError
from jaxgen.io.tables import MAX_ROWS_IN_MEMORY
from jaxgen.livi.cis import find_cis_windows, mark_cis_hits
from jaxgen.livi.columns import PAIRS_FILE, STATUSES
from jaxgen.livi.donor_data import DonorData, Predictors, prepare_donor_data
from jaxgen.livi.donor_embeddings import open_embeddings
from jaxgen.livi.inputs import AssociateOptions
from jaxgen.livi.mixed_model import NullModels, compute_wald_tests, fit_null_models
from jaxgen.livi.results import Associations, PairCollector
from jaxgen.memory import MemoryConfig
from jaxgen.runs.checkpoint import Arrays
from jaxgen.runs.table_writer import open_table_writer
from jaxgen.stats.alleles import count_alleles, impute_dosages

# The maximum number of values in a task's largest array.
_TASK_VALUES = 2**21
_TOP_GENE_COUNT = 4


@dataclass(frozen=True)
class AssociationScan:
    """An `engine.Scan` whose tasks are runs of variants.

    Attributes:
        data: The matched inputs.
        null_models: Their fits, on the device.
        effects: The names of the groups of responses.
        factors: The names of the responses within each group.
        task_size: The number of variants of a task. The last task is padded to it.
        max_p: The largest p-value of a pair that is written.
    """

    data: DonorData
    null_models: NullModels
    effects: list[str]
    factors: pd.Index
    task_size: int
    max_p: float

    def plan_tasks(self) -> list[engine.Task]:
        variant_count = len(self.data.variants)
        return [
            engine.Task(number, start, min(start + self.task_size, variant_count))
            for number, start in enumerate(range(0, variant_count, self.task_size))
        ]

    def load_batch(self, task: engine.Task) -> Predictors:
        return self.data.reader.read_predictors(np.arange(task.start, task.stop))

    def compute_batch(self, batch: Predictors) -> Arrays:
        row_count = len(batch.values)
        block = np.pad(batch.values, [(0, round_up_to_device_count(self.task_size) - row_count), (0, 0)])
        shared = self.null_models, batch.maf
        results = compile_function(_test_predictors, shared, block, by_rows=True)(shared, block)
        columns = {name: array[:row_count] for name, array in jax.device_get(results).items()}
        statuses = np.where(batch.statuses == OK, columns["status"], batch.statuses)
        return columns | {"variant": batch.indices, "status": statuses}

    def collect_results(self, parts: Iterator[Arrays], session: engine.RunSession) -> Associations:
        with (
            open_table_writer(session.output, PAIRS_FILE) as writer,
            tempfile.TemporaryDirectory(dir=session.config.memory.scratch_directory) as directory,
        ):
            collector = PairCollector(
                self.data.variants, self.effects, self.factors, self.max_p, pathlib.Path(directory)
            )
            for part in parts:
                collector.add_part(part)
            hits, quantiles = collector.write_pairs(writer)
            variants = collector.build_variant_table()
        return Associations(writer.to_frame(), variants, hits, quantiles, {}, session.manifest)


def _test_predictors(shared: tuple[NullModels, jax.Array | None], values: jax.Array) -> dict[str, jax.Array]:
    """Test the rows of `values`. `shared` has the null models, and the minimum frequency if the rows are variants."""
    null_models, maf = shared
    if maf is None:
        columns = {"af": jnp.full(len(values), jnp.nan), "status": jnp.full(len(values), OK, jnp.int8)}
        return compute_wald_tests(null_models, values) | columns
    counts, conditions = count_alleles(values, maf)
    columns = {"af": counts.af, "status": jnp.asarray(STATUSES.select_first(**conditions))}
    return compute_wald_tests(null_models, impute_dosages(values, counts.af)) | columns


def run_association(options: AssociateOptions, session: engine.RunSession) -> Associations:
    """Read and match the inputs, test all pairs, and flag the hits in cis.

    Args:
        options: The arguments of `associate`.
        session: The open run.

    Returns:
        The tests of all pairs.
    """
    memory = session.config.memory
    with session.time_stage("prepare"):
        genotypes = None
        if options.genotypes is not None:
            genotypes = io.read_genotypes(options.genotypes, scratch_directory=memory.scratch_directory)
        embeddings = open_embeddings(options.model, pd.Index([]) if genotypes is None else genotypes.donors)
        fractions = None if embeddings.estimates is None else embeddings.estimates.information_fractions
        data = prepare_donor_data(embeddings, genotypes, options)
        cis_windows = None
        if options.annotation is not None:
            if fractions is None:
                raise InputError(
                    "`annotation` needs the loadings of a model, which a table of embeddings lacks."
                )
            cis_windows = find_cis_windows(fractions.index, options.annotation, options.window, data.variants)
        if session.output is None:
            _require_pairs_in_memory(len(data.variants) * data.responses.shape[1], options.max_p)

    with session.time_stage("test"):
        with jax.enable_x64(True):
            arrays = data.responses, data.design, data.kinship
            null_models = compile_function(fit_null_models, *arrays)(*arrays)
        scan = AssociationScan(
            replace(data, kinship=None),  # the workers of a cluster need only its eigendecomposition
            null_models,
            [*embeddings.tables],
            embeddings.factors,
            _choose_task_size(data, memory),
            options.max_p,
        )
        result = engine.run_scan(scan, session)
        if fractions is None:
            return result
        if cis_windows is not None:
            result = replace(result, hits=mark_cis_hits(result.hits, fractions, cis_windows, data.variants))
        genes = {
            str(factor): [*column.nlargest(_TOP_GENE_COUNT).index] for factor, column in fractions.items()
        }
        return replace(result, genes=genes)


def _require_pairs_in_memory(pair_count: int, max_p: float) -> None:
    if pair_count * max_p > MAX_ROWS_IN_MEMORY:
        raise InputError(
            f"about {pair_count * max_p:,.0f} pairs are too many to hold in memory; the limit is "
            f"{MAX_ROWS_IN_MEMORY:,}. Give `out`, or lower `max_p` from {max_p:g}."
        )


def _choose_task_size(data: DonorData, memory: MemoryConfig) -> int:
    """Return a multiple of 64 variants within the budget, or the next power of two if there are fewer."""
    donor_count, response_count = data.responses.shape
    values_per_variant = max(donor_count, response_count * (1 + data.design.shape[1]), 1024)
    capacity = memory.scale_task(_TASK_VALUES) // values_per_variant
    return min(max(capacity // 64 * 64, 64), 2 ** (len(data.variants) - 1).bit_length())
