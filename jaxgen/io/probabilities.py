"""From genotype probabilities, as VCF's GP and BGEN store them, to dosages."""

from functools import cache
from itertools import combinations_with_replacement

import numpy as np

_SUM_TOLERANCE = 0.05


def compute_expected_dosages(probabilities: np.ndarray, ploidy: np.ndarray, allele_count: int) -> np.ndarray:
    """Compute the expected dosage of each allele.

    Args:
        probabilities: Donors by unphased genotypes. A row is padded at its end if the donor's ploidy is lower.
        ploidy: The ploidy of each donor.
        allele_count: The number of alleles, REF included.

    Returns:
        Alleles by donors, from 0 to 2 whatever the ploidy. NaN for a donor whose values do not sum to 1:
        those are missing, or Phred-scaled.
    """
    dosages = np.full((allele_count, len(ploidy)), np.nan)
    for copies in np.unique(ploidy[ploidy > 0]).tolist():
        counts = _count_alleles_by_genotype(copies, allele_count)
        if len(counts) > probabilities.shape[1]:
            continue
        donors = np.flatnonzero(ploidy == copies)
        values = probabilities[donors, : len(counts)]
        totals = values.sum(1)
        totals[np.abs(totals - 1) > _SUM_TOLERANCE] = np.nan
        dosages[:, donors] = (values @ counts).T / totals * 2 / copies
    return dosages


@cache
def _count_alleles_by_genotype(ploidy: int, allele_count: int) -> np.ndarray:
    """Return allele counts, genotypes by alleles, in the order of VCF and BGEN: 0/0, 0/1, 1/1, 0/2, ..."""
    genotypes = sorted(
        combinations_with_replacement(range(allele_count), ploidy), key=lambda call: call[::-1]
    )
    return np.array([np.bincount(genotype, minlength=allele_count) for genotype in genotypes])
