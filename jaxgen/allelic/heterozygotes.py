"""Calling each donor's heterozygous sites from counts at variants, where there are no genotypes."""

import numpy as np
from scipy import sparse
from scipy.special import betainc

from jaxgen.matrix.operations import Matrix, iter_chunks

# A homozygous donor may show this fraction of the other allele, from sequencing errors, ambient RNA and doublets.
_ERROR_RATE = 0.05
_MAX_P_VALUE = 1e-3
# With many cells, a contamination just above the error rate would be significant.
_MIN_MINOR_FRACTION = 0.15


def call_heterozygotes(total: Matrix, allele1: Matrix, donors: np.ndarray) -> np.ndarray:
    """Test whether each donor's minor allele at each variant is more frequent than errors explain.

    Each cell counts once, split by its fraction of each allele, because one cell's reads are not independent.
    The calls use neither the cell state nor which allele is the minor one, so they favour no alternative of the tests.

    Args:
        total: The total counts, cells by variants, as CSR.
        allele1: The counts of allele 1.
        donors: Each cell's donor index, or −1.

    Returns:
        Booleans, variants by donors.
    """
    labelled = np.flatnonzero(donors >= 0)
    membership = sparse.csc_array(
        (np.ones(len(labelled)), (donors[labelled], labelled)), (donors.max() + 1, len(donors))
    )
    cell_counts = sparse.csr_array((membership.shape[0], total.shape[1]))
    allele1_counts = cell_counts.copy()
    for chunk, rows, _ in iter_chunks(total):
        covered = chunk > 0
        inverse_total = chunk.multiply(covered).astype(float)
        inverse_total.eliminate_zeros()
        inverse_total.data = 1 / inverse_total.data
        cell_counts += membership[:, rows] @ covered
        allele1_counts += membership[:, rows] @ inverse_total.multiply(allele1[rows])

    entries = allele1_counts.tocoo()
    donor_indices, variant_indices = entries.coords
    calls = np.zeros(cell_counts.shape[::-1], bool)
    if entries.nnz:
        n = cell_counts[donor_indices, variant_indices]
        minor = np.minimum(entries.data, n - entries.data)
        # The binomial tail P(X ≥ minor), continued to fractional counts.
        p_values = betainc(minor, n - minor + 1, _ERROR_RATE)
        calls[variant_indices, donor_indices] = (p_values < _MAX_P_VALUE) & (minor >= _MIN_MINOR_FRACTION * n)
    return calls
