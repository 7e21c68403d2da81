"""Choosing the blocks in which a device computes the tasks of a plan."""

import numpy as np

from jaxgen import engine
from jaxgen.eqtl.kernels import GeneShapes, PairShapes
from jaxgen.eqtl.models.composite import get_separable_parts
from jaxgen.eqtl.models.pair_test import PairTest, VariantTest
from jaxgen.eqtl.pairs import Pairs
from jaxgen.eqtl.study import Study
from jaxgen.eqtl.tasks import FIT_VALUES, GENE_BLOCK, MAX_WIDTH, TaskPlan
from jaxgen.memory import round_down_to_power_of_two
from jaxgen.stats.families import Poisson

# On a CPU: the maximum values in the largest array of one step over chunks, and its maximum pairs and chunks.
_STEP_VALUES = 2**18
_STEP_PAIRS = 256
_STEP_CHUNKS = 64
# An accelerator's steps are larger by this factor for each GB of its memory, of which a task then uses about 5%.
_FACTOR_PER_GIGABYTE = 4
_MAX_FACTOR = 512
# The memory of a refined pair is proportional to the donors, so with more than these its factor is lower.
_REFINE_DONORS = 250


def choose_gene_shapes(
    plan: TaskPlan, study: Study, column_count: int, config: engine.ExecutionConfig
) -> GeneShapes:
    """Return the shapes in which the genes of `plan` are fitted, with `column_count` columns for each cell."""
    # Each donor, and each tile of up to 256 cells, has a matrix of products of the columns.
    cell_count = len(study.donors)
    # With groups so has each donor in each group, unless Poisson slopes are fitted to entire groups.
    group_count = 1 if study.has_counts and study.likelihood == Poisson() else study.group_count
    values_per_gene = max(
        cell_count, (len(study.genotyped) * group_count + cell_count // 256) * column_count**2
    )
    factor = GENE_BLOCK if config.device.is_accelerator else 1
    block_size = min(config.memory.scale_task(FIT_VALUES / values_per_gene), factor * GENE_BLOCK)
    return GeneShapes(
        plan.gene_capacity, min(block_size, plan.gene_capacity), study.value_count, bool(study.alleles)
    )


def choose_pair_shapes(
    plan: TaskPlan,
    study: Study,
    pairs: Pairs,
    test: PairTest,
    gene_shapes: GeneShapes,
    config: engine.ExecutionConfig,
) -> tuple[PairShapes, dict[str, PairShapes]]:
    """Return the shapes of `test`, and of each of its separable parts."""
    factor = 1
    if config.device.is_accelerator:
        factor = round_down_to_power_of_two(min(_FACTOR_PER_GIGABYTE * config.device.gigabytes, _MAX_FACTOR))
    donor_count = len(study.genotyped)
    parts = get_separable_parts(test)
    max_values = max(part.count_values_per_variant(donor_count) for part in (test, *parts.values()))
    pair_counts = (pairs.genes.stop - pairs.genes.start).to_numpy()
    max_width = min(np.median(pair_counts[pair_counts > 0]), factor * _STEP_VALUES / max_values)
    width = round_down_to_power_of_two(min(max_width, MAX_WIDTH))
    capacity = plan.count_max_chunks(width)

    def choose_blocks(part: VariantTest) -> PairShapes:
        step_pairs = min(
            _STEP_VALUES // part.count_values_per_variant(donor_count), _STEP_PAIRS, _STEP_CHUNKS * width
        )
        refine_block_size = gene_shapes.block_size
        if part.refine_block_size:
            refine_block_size = part.refine_block_size * int(
                np.clip(factor * _REFINE_DONORS / donor_count, 1, factor)
            )
        return PairShapes(
            width,
            capacity,
            variant_block_size=plan.variant_capacity if config.device.is_accelerator else MAX_WIDTH,
            chunk_block_size=int(np.clip(factor * step_pairs // width, 1, capacity)),
            refine_block_size=min(refine_block_size, capacity * width),
        )

    return choose_blocks(test), {name: choose_blocks(part) for name, part in parts.items()}
