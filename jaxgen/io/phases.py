"""The codes of phased genotypes: +1 if ALT is on the first haplotype alone, −1 if on the second, and otherwise 0."""

import numpy as np

UNPHASED = 2
"""The code of a heterozygous call without a phase."""


def encode_phases(
    first: np.ndarray, second: np.ndarray, is_phased: np.ndarray, alt: np.ndarray
) -> np.ndarray:
    """Return int8 codes for the allele indices of the `first` and `second` haplotypes, and that of `alt`.

    REF has the index 0. A call with another ALT allele or a missing one gets the code 0. The arguments broadcast.
    """
    is_first = (first == alt) & (second == 0)
    is_second = (second == alt) & (first == 0)
    codes = is_first.view(np.int8) - is_second.view(np.int8)
    np.copyto(codes, UNPHASED, where=(is_first | is_second) & ~is_phased)
    return codes
