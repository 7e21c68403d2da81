"""Size factors that are robust to a few highly expressed genes."""

import numpy as np

from jaxgen.matrix.operations import Matrix, iter_chunks

MIN_GENES = 50
"""With fewer genes, a cell's total follows the very effects that are being tested."""
MAX_FRACTION = 0.005
"""The largest fraction of all size factors that one gene contributes, if there are 600 genes or more."""


def find_varying_genes(matrix: Matrix) -> np.ndarray:
    """Return whether each column of a CSC matrix has more than one value."""
    return np.concatenate([(part.max(0) > part.min(0)).toarray().ravel() for part, *_ in iter_chunks(matrix)])


def compute_gene_weights(totals: np.ndarray) -> np.ndarray:
    """Return the weight of each gene's counts in a size factor.

    An eQTL in a gene with a large fraction of the reads would move every cell's total, and so appear to act on
    all other genes. Such genes are weighted down to `MAX_FRACTION` of the weighted total; among few genes,
    to three times the average fraction.

    Args:
        totals: Each gene's count over all cells; 0 for a gene to leave out.

    Returns:
        Weights from 0 to 1.
    """
    ordered = np.sort(totals[totals > 0])
    if not len(ordered):
        return np.zeros(len(totals))
    fraction = max(MAX_FRACTION, 3 / len(ordered))
    # The weighted total if the cap were each gene's total in turn. It is linear in the cap between those.
    capped_totals = ordered.cumsum() + ordered * np.arange(len(ordered))[::-1]
    last = np.flatnonzero(ordered <= fraction * capped_totals)[-1]
    capped_count = len(ordered) - 1 - last
    cap = fraction * ordered[: last + 1].sum() / (1 - fraction * capped_count)
    return (totals > 0) * cap / np.maximum(totals, cap)
