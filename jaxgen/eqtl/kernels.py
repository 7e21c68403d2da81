"""The device's part of a task: the batch goes up once, the null fits stay there, and the results come back once.

Every array is padded to the capacities of the run, and every loop ends at the task's actual size. So each
kernel is compiled once, and padding costs no time.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree, Real

from jaxgen.engine.compilation import launch_kernel
from jaxgen.engine.device_loops import get_row, map_indices, map_row_blocks, slice_rows
from jaxgen.engine.statuses import OK
from jaxgen.eqtl.columns import STATUS_TABLE
from jaxgen.eqtl.models.composite import CompositeTest, get_separable_parts
from jaxgen.eqtl.models.pair_test import (
    NEEDS_REFINEMENT,
    PairTest,
    Results,
    VariantTest,
    Window,
    get_null_status,
    mask_failed_fit,
)
from jaxgen.memory import round_down_to_power_of_two
from jaxgen.stats.alleles import AlleleCounts, count_alleles, impute_dosages
from jaxgen.stats.solve import Status

# The non-zero values that are scattered at a time. It divides every capacity.
_SCATTER_SIZE = 2**16


class SparseExpression(NamedTuple):
    """The non-zero `values` of genes by cells at their flat `indices`. Entries from `entry_count` on are padding."""

    indices: Int[np.ndarray, " entries"]
    values: Float[np.ndarray, " entries"]
    entry_count: int
    gene_count: int


class Variants(NamedTuple):
    """The `dosages` as they were read, and each variant's status in its file. Rows from `size` on are padding.

    With reads by haplotype, each row goes on with the donors' phases plus 1.
    """

    dosages: Real[np.ndarray, "variants donors"]
    file_statuses: Int[np.ndarray, " variants"]
    size: int


class DeviceBatch(NamedTuple):
    """All that a task sends to the device. Gene i is paired with the variants from `ranges[i, 0]` to `ranges[i, 1]`."""

    expression: SparseExpression
    variants: Variants
    ranges: Int[np.ndarray, "genes 2"]


class DeviceResults(NamedTuple):
    """All that comes back.

    Attributes:
        fit_statuses: Each gene's `stats.Status`.
        allele_counts: Those of each variant.
        variant_statuses: Each variant's code in `STATUS_TABLE`.
        gene_slots: With `variant_slots`: the results of a tested pair are in the row that is the sum of the two.
        variant_slots: The number of testable variants before each variant.
        results: The test's results.
        gene_results: Its results for each gene, if it has any.
    """

    fit_statuses: np.ndarray
    allele_counts: AlleleCounts
    variant_statuses: np.ndarray
    gene_slots: np.ndarray
    variant_slots: np.ndarray
    results: dict[str, np.ndarray]
    gene_results: dict[str, np.ndarray]


class VariantFilters(eqx.Module):
    """The minimum minor allele frequency, and the minimum carriers of the minor allele, among `donor_count` donors."""

    maf: float
    min_carriers: int
    donor_count: int = eqx.field(static=True)


class _Chunks(NamedTuple):
    """Chunk i pairs gene `genes[i]` with the variants `order[starts[i]:][:lengths[i]]`. It has `size` real chunks."""

    order: Int[Array, " variants"]
    variant_count: Int[Array, ""]
    af: Float[Array, " variants"]
    genes: Int[Array, " chunks"]
    starts: Int[Array, " chunks"]
    lengths: Int[Array, " chunks"]
    size: Int[Array, ""]


class Pooling(NamedTuple):
    """Pseudocell `groups[i]` gets `weights[i]` times the value of cell i. `sizes` are their numbers of cells."""

    groups: Int[np.ndarray, " cells"]
    weights: Float[np.ndarray, " cells"]
    sizes: Int[np.ndarray, " pseudocells"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class GeneShapes:
    """The padded shapes of a run's genes.

    Attributes:
        capacity: The maximum genes of a task.
        block_size: The genes that are fitted at a time.
        value_count: The values of each gene.
        has_alleles: Whether those of `Study.alleles` follow those of the cells.
    """

    capacity: int
    block_size: int
    value_count: int
    has_alleles: bool


@jax.tree_util.register_static
@dataclass(frozen=True)
class PairShapes:
    """The padded shapes of a run's pairs.

    Attributes:
        width: The variants of a chunk.
        chunk_capacity: The maximum chunks of a task.
        variant_block_size: The variants that are counted at a time. It divides their capacity.
        chunk_block_size: The chunks that are tested at a time.
        refine_block_size: The pairs that are refined at a time.
    """

    width: int
    chunk_capacity: int
    variant_block_size: int
    chunk_block_size: int
    refine_block_size: int


def run_kernels(
    test: PairTest,
    pooling: Pooling | None,
    batch: DeviceBatch,
    filters: VariantFilters,
    gene_shapes: GeneShapes,
    pair_shapes: PairShapes,
    part_shapes: Mapping[str, PairShapes],
) -> DeviceResults:
    """Count, fit, test and refine a `batch`, with one transfer in each direction.

    `part_shapes` are those of any separable parts of `test`. They differ from `pair_shapes` only in their blocks.
    """
    (expression, variants, ranges), filters = jax.device_put((batch, filters))
    values = launch_kernel(densify_expression, expression, gene_shapes)
    nulls, fit_statuses = launch_kernel(_fit_genes, test, pooling, values, expression.gene_count, gene_shapes)
    chunks, variant_results = launch_kernel(
        _plan_chunks, variants, ranges, fit_statuses, filters, pair_shapes
    )

    def run_test(part: VariantTest, nulls: PyTree, shapes: PairShapes) -> Results:
        results = launch_kernel(_test_chunks, part, nulls, variants.dosages, chunks, shapes)
        if NEEDS_REFINEMENT not in results:
            return results
        return launch_kernel(_refine_pairs, part, nulls, variants.dosages, chunks, results, shapes)

    if parts := get_separable_parts(test):
        by_part = {name: run_test(part, nulls.parts[name], part_shapes[name]) for name, part in parts.items()}
        results = launch_kernel(_combine_parts, test, by_part, chunks.size, pair_shapes)
    else:
        results = run_test(test, nulls, pair_shapes)
    gene_results = {}
    if test._has_gene_results:
        gene_results = launch_kernel(
            _summarise_genes,
            test,
            nulls,
            variants.dosages,
            chunks,
            expression.gene_count,
            gene_shapes,
            pair_shapes,
        )
    return DeviceResults(*jax.device_get((fit_statuses, *variant_results, results, gene_results)))


def filter_variants(
    dosages: Array, file_statuses: Array, filters: VariantFilters
) -> tuple[AlleleCounts, Array]:
    """Return the allele counts of a block of `dosages`, and each variant's code in `STATUS_TABLE`."""
    counts, conditions = count_alleles(dosages[:, : filters.donor_count], filters.maf)
    statuses = STATUS_TABLE.select_first(
        **conditions, too_few_carriers=counts.ma_samples < filters.min_carriers
    )
    return counts, jnp.where(file_statuses == OK, statuses, file_statuses)


def densify_expression(expression: SparseExpression, shapes: GeneShapes) -> Float[Array, "genes cells"]:
    """Return the `expression` as a matrix with a row for each gene of a task's capacity."""

    def scatter_entries(step: Array, dense: Array) -> Array:
        indices, values = slice_rows(expression[:2], step * _SCATTER_SIZE, _SCATTER_SIZE)
        return dense.at[indices].add(values, mode="promise_in_bounds", wrap_negative_indices=False)

    zeros = jnp.zeros(shapes.capacity * shapes.value_count, expression.values.dtype)
    dense = jax.lax.fori_loop(0, -(-expression.entry_count // _SCATTER_SIZE), scatter_entries, zeros)
    return dense.reshape(shapes.capacity, shapes.value_count)


def map_genes(
    function: Callable[[Array], PyTree],
    pooling: Pooling | None,
    values: Float[Array, "genes cells"],
    gene_count: Array,
    shapes: GeneShapes,
) -> PyTree:
    """Return `function(expression)` for each of the first `gene_count` rows of `values`, after any `pooling`."""

    def compute_gene(gene: Array) -> PyTree:
        expression = values[gene].astype(float)
        if pooling is not None:
            expression = jax.ops.segment_sum(expression * pooling.weights, pooling.groups, len(pooling.sizes))
        return function(expression)

    return map_indices(compute_gene, gene_count, shapes.capacity, shapes.block_size)


def _fit_genes(
    test: PairTest, pooling: Pooling | None, values: Array, gene_count: Array, shapes: GeneShapes
) -> tuple[PyTree, Int[Array, " genes"]]:
    def fit_gene(expression: Array) -> tuple[PyTree, Array]:
        null = test.fit_null(expression)
        return null, get_null_status(null)

    nulls, statuses = map_genes(fit_gene, pooling, values, gene_count, shapes)
    return nulls, statuses[: shapes.capacity]


def _plan_chunks(
    variants: Variants, ranges: Array, fit_statuses: Array, filters: VariantFilters, shapes: PairShapes
) -> tuple[_Chunks, tuple[AlleleCounts, Array, Array, Array]]:
    """Filter the variants, and divide those of each fitted gene into chunks. Also return their part of the results."""
    counts, statuses = map_row_blocks(
        partial(filter_variants, filters=filters), variants[:2], variants.size, shapes.variant_block_size
    )
    indices = jnp.arange(len(statuses))
    is_testable = (statuses == OK) & (indices < variants.size)
    offsets = jnp.append(0, jnp.cumsum(is_testable))
    order = (
        jnp.zeros_like(indices)
        .at[jnp.where(is_testable, offsets[:-1], len(indices))]
        .set(indices, mode="drop")
    )

    # A gene's variants are a range of those that were read, and so also of the testable ones.
    first_variants, stops = offsets[ranges].T
    chunk_counts = jnp.where(fit_statuses == Status.OK, -((first_variants - stops) // shapes.width), 0)
    chunk_stops = jnp.cumsum(chunk_counts)
    gene_slots = shapes.width * (chunk_stops - chunk_counts) - first_variants
    chunk_indices = jnp.arange(shapes.chunk_capacity)
    genes = chunk_stops.searchsorted(chunk_indices, "right").clip(max=len(ranges) - 1)
    starts = shapes.width * chunk_indices - gene_slots[genes]
    lengths = jnp.where(chunk_indices < chunk_stops[-1], stops[genes] - starts, 0)
    chunks = _Chunks(order, offsets[-1], counts.af, genes, starts, lengths, chunk_stops[-1])
    return chunks, (counts, statuses, gene_slots, offsets)


def _test_chunks(
    test: VariantTest, nulls: PyTree, dosages: Array, chunks: _Chunks, shapes: PairShapes
) -> Results:
    def gather_variants(rows: Array) -> tuple[Array, Array, Results]:
        return (
            dosages[rows],
            chunks.af[rows],
            test.summarise_variants(impute_dosages(dosages[rows], chunks.af[rows])),
        )

    testable = map_row_blocks(
        gather_variants, [chunks.order], chunks.variant_count, shapes.variant_block_size
    )

    def test_chunk(chunk: Array) -> Results:
        block, af, summaries = slice_rows(testable, chunks.starts[chunk], shapes.width)
        null = get_row(nulls, chunks.genes[chunk])
        results = mask_failed_fit(null, test.test_variants(null, impute_dosages(block, af), **summaries))
        if NEEDS_REFINEMENT in results:
            is_real = np.arange(shapes.width) < chunks.lengths[chunk]
            results[NEEDS_REFINEMENT] = (results[NEEDS_REFINEMENT].T & is_real).T
        return results

    results = map_indices(test_chunk, chunks.size, shapes.chunk_capacity, shapes.chunk_block_size)
    return {name: x[: shapes.chunk_capacity].reshape(-1, *x.shape[2:]) for name, x in results.items()}


def _refine_pairs(
    test: VariantTest, nulls: PyTree, dosages: Array, chunks: _Chunks, results: Results, shapes: PairShapes
) -> Results:
    results = dict(results)
    is_flagged = results.pop(NEEDS_REFINEMENT)
    ranks = jnp.cumsum(is_flagged)

    def refine_pair(rank: Array) -> Results:
        slot, *group = jnp.unravel_index(ranks.searchsorted(rank + 1), is_flagged.shape)
        chunk, offset = jnp.divmod(slot, shapes.width)
        variant = chunks.order[chunks.starts[chunk] + offset]
        dosage = impute_dosages(dosages[variant], chunks.af[variant])
        null = get_row(nulls, (chunks.genes[chunk], *group))
        return test.refine_pair(null, dosage, get_row(results, (slot, *group)))

    refined = map_indices(refine_pair, ranks[-1], len(ranks), shapes.refine_block_size)
    rows = ranks.reshape(is_flagged.shape) - 1
    return results | {name: jnp.where(is_flagged, x[rows], results[name]) for name, x in refined.items()}


def _combine_parts(
    test: CompositeTest, parts: dict[str, Results], chunk_count: Array, shapes: PairShapes
) -> Results:
    # The capacity is a power of two.
    block_size = shapes.width * round_down_to_power_of_two(shapes.chunk_block_size)
    return map_row_blocks(test._combine_results, [parts], chunk_count * shapes.width, block_size)


def _summarise_genes(
    test: PairTest,
    nulls: PyTree,
    dosages: Array,
    chunks: _Chunks,
    gene_count: Array,
    gene_shapes: GeneShapes,
    shapes: PairShapes,
) -> Results:
    def summarise_gene(gene: Array) -> Results:
        is_gene_chunk = (chunks.genes == gene) & (chunks.lengths > 0)
        first_chunk = is_gene_chunk.argmax()

        def read_block(index: Array) -> Array:
            offsets = jnp.minimum(np.arange(shapes.width), chunks.lengths[first_chunk + index] - 1)
            rows = chunks.order[chunks.starts[first_chunk + index] + offsets]
            return impute_dosages(dosages[rows], chunks.af[rows])

        return test._summarise_gene(get_row(nulls, gene), Window(is_gene_chunk.sum(), read_block))

    return map_indices(summarise_gene, gene_count, gene_shapes.capacity, 1)
