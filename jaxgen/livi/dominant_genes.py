"""Excluding the genes that have a large fraction of all reads from a fit."""

import numpy as np
import pandas as pd

from jaxgen.errors import format_names
from jaxgen.matrix.operations import Matrix
from jaxgen.messages import logger
from jaxgen.prep.features import select_features
from jaxgen.prep.size_factors import compute_gene_weights

# A gene below this weight has over ten times the reads that it may add to the size factors.
_DOMINANT_WEIGHT = 0.1


def find_dominant_genes(totals: np.ndarray, names: pd.Index) -> list[int]:
    """Find the genes whose counts the model ignores.

    Downweighting such a gene in the size factor is insufficient. Its counts are so precise that its cis-eQTL
    moves many factors, including those with almost no loading on it.

    Args:
        totals: Each gene's count over all cells.
        names: The genes' names.

    Returns:
        Their indices.
    """
    is_dominant = (totals > 0) & (compute_gene_weights(totals) < _DOMINANT_WEIGHT)
    if is_dominant.any():
        fraction = totals[is_dominant].sum() / totals.sum()
        logger.info(
            f"Dominant genes left out: {is_dominant.sum():,}, with {fraction:.0%} of the reads "
            f"({format_names(names[is_dominant], 40)})."
        )
    return [*map(int, np.flatnonzero(is_dominant))]


def mask_genes(counts: Matrix, gene_indices: list[int]) -> Matrix:
    """Return the CSR matrix `counts` with 0 in the columns `gene_indices`."""
    columns = np.arange(counts.shape[1])
    columns[gene_indices] = -1
    return select_features(counts, columns) if gene_indices else counts
