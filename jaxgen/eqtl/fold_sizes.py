"""The cells' size factors, with any set of genes left out."""

import numpy as np

from jaxgen.eqtl.cell_sample import multiply_genes
from jaxgen.eqtl.inputs import AS_GIVEN_ADVICE
from jaxgen.matrix.operations import Matrix, sum_columns
from jaxgen.messages import logger
from jaxgen.prep.size_factors import MIN_GENES, compute_gene_weights

# A supplied size factor whose log correlates this well with that of the cells' totals is taken to be those totals.
_TOTALS_CORRELATION = 0.98


class WeightedTotals:
    """Each cell's weighted total count, from which a fold's genes are subtracted on demand."""

    def __init__(self, counts: Matrix, varies: np.ndarray) -> None:
        self._counts = counts
        self.gene_weights = compute_gene_weights(varies * counts.sum(0, dtype=float))
        self._totals = sum_columns(counts, self.gene_weights)

    def compute_sizes(self, excluded: np.ndarray) -> np.ndarray:
        """Return size factors with a median of 1, without the genes `excluded`."""
        # The added count keeps the size factor positive in a cell whose only counts are of excluded genes.
        sizes = 1 + self._totals - multiply_genes(self._counts, excluded, self.gene_weights[excluded])
        return sizes / np.median(sizes)


def choose_size_factors(
    counts: Matrix, varies: np.ndarray, supplied: np.ndarray | None, as_given: bool
) -> WeightedTotals | np.ndarray:
    """Return the totals that each fold's size factors come from; or else the size factors of all folds.

    Args:
        counts: Cells by genes, as CSC without missing values.
        varies: Which genes are not constant.
        supplied: The user's size factors, if any.
        as_given: Whether to keep those even if they are the cells' totals.
    """
    has_few_genes = varies.sum() < MIN_GENES
    if supplied is not None:
        if as_given or has_few_genes or not _is_like_totals(supplied, sum_columns(counts, varies)):
            return supplied
        logger.info(
            f"The given size factors follow the cells' totals, so they are recomputed. {AS_GIVEN_ADVICE}"
        )
    if has_few_genes:
        logger.info(
            f"Size factors: all equal, as fewer than {MIN_GENES} genes vary. `size_factor` would add power."
        )
        return np.ones(counts.shape[0])
    totals = WeightedTotals(counts, varies)
    capped_count = (varies & (totals.gene_weights < 1)).sum()
    logger.info(
        f"Size factors: the totals of {varies.sum():,} genes, {capped_count:,} of them weighted down, without the "
        "tested gene's fold."
    )
    return totals


def _is_like_totals(sizes: np.ndarray, totals: np.ndarray) -> bool:
    if not (np.ptp(sizes) and np.ptp(totals)):
        return False
    return bool(np.corrcoef(np.log(sizes), np.log1p(totals))[0, 1] > _TOTALS_CORRELATION)
