"""Selecting the genes whose expression varies most between cells."""

import numpy as np
import pandas as pd

from jaxgen.matrix.operations import Matrix, iter_chunks
from jaxgen.messages import logger
from jaxgen.prep.states import log_normalise

DEFAULT_GENE_COUNT = 5000
_BLOCK_VALUES = 2**19
_MIN_NONZERO_CELLS = 3
# The running median of the dispersion spans one in this many genes.
_TREND_WINDOWS = 20


def compute_gene_moments(values: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the non-zero count, mean and variance of each column of CSR `values`. A rounding error's variance is 0."""
    cell_count, gene_count = values.shape
    sums = np.zeros((3, gene_count))
    for chunk, *_ in iter_chunks(values):
        for start in range(0, chunk.nnz, _BLOCK_VALUES):
            columns = chunk.indices[start : start + _BLOCK_VALUES]
            entries = chunk.data[start : start + _BLOCK_VALUES].astype(float)
            sums += [np.bincount(columns, terms, gene_count) for terms in (entries != 0, entries, entries**2)]
    mean, mean_square = sums[1:] / cell_count
    variance = mean_square - mean**2
    return sums[0], mean, variance * (variance > 1e-10 * mean_square)


def select_variable_genes(log_values: Matrix, max_gene_count: int) -> np.ndarray:
    """Return the indices of the genes whose dispersion most exceeds that of genes with a similar mean."""
    nonzero_count, mean, variance = compute_gene_moments(log_values)
    candidates = np.flatnonzero((nonzero_count >= _MIN_NONZERO_CELLS) & (variance > 0))
    table = pd.DataFrame({"mean": mean, "variance": variance}).iloc[candidates]
    table = table.sort_values("mean", kind="stable")
    log_dispersion = np.log(table["variance"] / np.maximum(table["mean"].abs(), 1e-12))
    trend = log_dispersion.rolling(1 + len(table) // _TREND_WINDOWS, min_periods=1, center=True).median()
    return np.sort((log_dispersion - trend).nlargest(max_gene_count).index)


def choose_model_genes(counts: Matrix, requested_count: int | None, selects_by_default: bool) -> np.ndarray:
    """Return the columns of CSR `counts` that an autoencoder is fitted to.

    Args:
        counts: Cells by genes.
        requested_count: The user's `genes`: the maximum number of variable genes, or 0 for all genes.
        selects_by_default: Whether None stands for `DEFAULT_GENE_COUNT`, and not for all genes.
    """
    gene_count = counts.shape[1]
    limit = DEFAULT_GENE_COUNT * selects_by_default if requested_count is None else requested_count
    if not 0 < limit < gene_count:
        return np.arange(gene_count)
    sizes = counts.sum(1, dtype=float)
    indices = select_variable_genes(log_normalise(counts, sizes), limit) if sizes.any() else np.zeros(0, int)
    if not len(indices):
        return np.arange(gene_count)
    logger.info(f"Using the {len(indices):,} most variable of {gene_count:,} features. `genes=0` keeps all.")
    return indices
