"""The scan of a screen's loci. A locus is one gene's window, in one of any groups."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Real

from jaxgen import engine
from jaxgen.devices import get_device_profile, get_task_device
from jaxgen.engine.compilation import launch_kernel
from jaxgen.engine.device_loops import (
    get_row,
    map_indices,
    map_row_blocks,
    pad_rows,
    round_up_to_power_of_two,
)
from jaxgen.engine.statuses import OK
from jaxgen.eqtl.batches import Batch
from jaxgen.eqtl.columns import STATUS_TABLE
from jaxgen.eqtl.fine_mapping.results import FineMapping, collect_loci
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.fold_models import FoldModels
from jaxgen.eqtl.kernels import (
    GeneShapes,
    Pooling,
    VariantFilters,
    Variants,
    densify_expression,
    filter_variants,
    map_genes,
)
from jaxgen.eqtl.models.fine_mapping import (
    GeneSummary,
    MappingSettings,
    RobustTest,
    map_locus,
    summarise_cells,
)
from jaxgen.eqtl.models.pair_test import Results
from jaxgen.eqtl.scan import GENE_PREFIX, ScanInputs, create_loader, encode_fit_statuses, join_parts
from jaxgen.eqtl.shapes import choose_gene_shapes
from jaxgen.eqtl.tasks import MAX_WIDTH, choose_max_pairs, plan_pair_tasks
from jaxgen.errors import InputError
from jaxgen.runs.checkpoint import Arrays
from jaxgen.stats.alleles import impute_dosages

MAX_LOCUS_VARIANTS = 200_000
MAX_LD_VARIANTS = 30_000
_VARIANT_RESULTS = ("z", "pip", "nearest_set", "r", "log_bf", "members")
# The maximum dosages and loci of one launch. A CPU maps its loci in turn, and so reuses their memory.
_BLOCK_DOSAGES = 2**26
_BLOCK_LOCI = 32


class LocusBatch(NamedTuple):
    """A task's `batch`, each variant's ALT frequency, and for each gene the rows of its testable variants."""

    batch: Batch
    af: np.ndarray
    windows: list[np.ndarray]


class _Block(NamedTuple):
    """The first `size` loci have windows that are padded to one width. `genes` are rows of the donor summaries."""

    genes: Int[np.ndarray, " loci"]
    groups: Int[np.ndarray, " loci"]
    dosages: Real[np.ndarray, "loci variants donors"]
    af: Float[np.ndarray, "loci variants"]
    size: int


class FineMappingScan:
    """An `engine.Scan` whose tasks give arrays with a row for each variant of a locus, and with one for each locus.

    Windows are padded to a power of two, so a run compiles few shapes.

    Args:
        inputs: The genes and their windows, with a robust test.
        designs: The size factors, contexts and covariates of each fold.
        config: The memory and devices that tasks are sized to.
        settings: Those of the model.
    """

    def __init__(
        self,
        inputs: ScanInputs,
        designs: FoldDesigns,
        config: engine.ExecutionConfig,
        settings: MappingSettings,
    ) -> None:
        genes = inputs.pairs.genes
        widths = genes.stop - genes.start
        if widths.max() > (limit := MAX_LD_VARIANTS if settings.has_ld else MAX_LOCUS_VARIANTS):
            raise InputError(
                f"the window of {genes.phenotype_id[widths.idxmax()]!r} has {widths.max():,} variants, and the limit "
                f"is {limit:,}{' with `write_ld`' * settings.has_ld}. Run the screen with a smaller window."
            )
        max_pairs = max(widths.max(), 0 if settings.has_ld else choose_max_pairs(inputs.study, config.memory))
        self._plan = plan_pair_tasks(
            inputs.study, inputs.pairs, designs.folds.labels, config.memory, max_pairs
        )
        self._loader = create_loader(inputs, self._plan)
        self._designs = designs
        self._models = FoldModels(designs, inputs.test_type)
        self._models.get_model(int(self._plan.folds[0]), get_task_device(0), log_messages=True)
        self._gene_shapes = choose_gene_shapes(self._plan, inputs.study, designs.column_count, config)
        self._filters = inputs.filters
        self._settings = settings

    def plan_tasks(self) -> list[engine.Task]:
        return self._plan.tasks

    def load_batch(self, task: engine.Task) -> LocusBatch:
        """Read a task, and filter its variants, since the width that a window is padded to depends on that."""
        batch = self._loader.load_batch(task)
        af, statuses = jax.device_get(
            launch_kernel(_filter_batch, batch.device_batch.variants, self._filters)
        )
        ranges = zip(batch.starts, batch.stops, strict=True)
        return LocusBatch(
            batch, af, [start + np.flatnonzero(statuses[start:stop] == OK) for start, stop in ranges]
        )

    def compute_batch(self, loci: LocusBatch) -> Arrays:
        batch = loci.batch
        device = get_task_device(batch.task.number)
        test, pooling = self._models.get_model(batch.fold, device)
        group_count = self._designs.study.group_count
        indices = [(gene, group) for gene in range(len(batch.genes)) for group in range(group_count)]
        with jax.default_device(device):
            expression = batch.device_batch.expression
            values = launch_kernel(densify_expression, expression, self._gene_shapes)
            summaries = launch_kernel(
                _summarise_genes, test, pooling, values, expression.gene_count, self._gene_shapes
            )
            results: dict[tuple[int, int], Arrays] = {}
            for members, block in self._create_blocks(loci, indices):
                mapped = jax.device_get(launch_kernel(_map_block, test, summaries, block, self._settings))
                results |= {index: get_row(mapped, row) for row, index in enumerate(members)}
        return join_parts([_expand_locus(loci, *index, results[index]) for index in indices])

    def collect_results(self, parts: Iterator[Arrays], session: engine.RunSession) -> FineMapping:
        return collect_loci(parts, self._loader.pairs, self._designs, session)

    def _create_blocks(
        self, loci: LocusBatch, indices: list[tuple[int, int]]
    ) -> Iterator[tuple[list[tuple[int, int]], _Block]]:
        """Yield the `indices` of gene and group in blocks. A gene that failed the filters has an empty window."""
        dosages = loci.batch.device_batch.variants.dosages
        is_fitted = loci.batch.gene_statuses == OK
        summary_rows = np.maximum(np.cumsum(is_fitted) - 1, 0)
        widths = [round_up_to_power_of_two(len(window), MAX_WIDTH) for window in loci.windows]
        for width in sorted({*widths}):
            size = int(np.clip(_BLOCK_DOSAGES // (width * dosages.shape[1]), 1, _BLOCK_LOCI))
            size = 1 if self._settings.has_ld else size
            selected = [index for index in indices if widths[index[0]] == width]
            for start in range(0, len(selected), size):
                members = selected[start : start + size]
                genes, groups = pad_rows(np.array(members), size).T
                block = _Block(
                    summary_rows[genes],
                    groups,
                    pad_rows(np.zeros((0, width, dosages.shape[1]), dosages.dtype), size),
                    np.zeros((size, width)),
                    len(members),
                )
                for row, (gene, _) in enumerate(members):
                    window = loci.windows[gene][: width * is_fitted[gene]]
                    block.dosages[row, : len(window)] = dosages[window]
                    block.af[row, : len(window)] = loci.af[window]
                yield members, block


def _filter_batch(variants: Variants, filters: VariantFilters) -> tuple[Array, Array]:
    counts, statuses = map_row_blocks(
        partial(filter_variants, filters=filters), variants[:2], variants.size, MAX_WIDTH
    )
    return counts.af, statuses


def _summarise_genes(
    test: RobustTest, pooling: Pooling | None, values: Array, gene_count: Array, shapes: GeneShapes
) -> GeneSummary:
    return map_genes(partial(summarise_cells, test, shapes.has_alleles), pooling, values, gene_count, shapes)


def _map_block(test: RobustTest, summaries: GeneSummary, block: _Block, settings: MappingSettings) -> Results:
    def map_row(row: Array) -> Results:
        gene, group, dosages, af = get_row(block[:-1], row)
        imputed = impute_dosages(dosages, af).astype(jnp.float32)
        return map_locus(test, get_row(summaries, (gene, group)), group, imputed, settings)

    capacity = len(block.genes)
    return map_indices(map_row, block.size, capacity, capacity if get_device_profile().is_accelerator else 1)


def _expand_locus(loci: LocusBatch, gene: int, group: int, results: Arrays) -> Arrays:
    """Return the rows of one locus's variants, of which it has none unless its status is OK, and its own row."""
    window = loci.windows[gene]
    status = loci.batch.gene_statuses[gene]
    if status == OK:
        status = encode_fit_statuses(results["status"]) if len(window) else STATUS_TABLE.codes["no_variants"]
    rows = window[: len(window) * (status == OK)]
    key = {"gene": loci.batch.genes[gene], "group": group}
    locus = key | {name: x for name, x in results.items() if name not in (*_VARIANT_RESULTS, "ld")}
    locus |= {"status": status, "num_var": len(window), "is_found": results["is_found"] & (status == OK)}
    return {
        **{name: np.full(len(rows), index) for name, index in key.items()},
        "variant": loci.batch.variants[rows],
        "af": loci.af[rows],
        **{name: results[name][: len(rows)] for name in _VARIANT_RESULTS},
        **({"ld": results["ld"][: len(rows), : len(rows)].ravel()} if "ld" in results else {}),
        **{GENE_PREFIX + name: np.asarray(value)[None] for name, value in locus.items()},
    }
