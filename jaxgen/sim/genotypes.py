"""Random genotypes."""

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtri


def draw_dosages(
    donors: int, variants: int, rng: np.random.Generator, *, maf: float = 0.1, linkage: float = 0.0
) -> np.ndarray:
    """Draw genotypes in Hardy-Weinberg equilibrium, with linkage disequilibrium between neighbours.

    Args:
        donors: The number of donors.
        variants: The number of variants.
        rng: The random generator.
        maf: Allele frequencies are uniform from `maf` to 1 − `maf`.
        linkage: The autocorrelation of the normal AR(1) series that is thresholded to give a haplotype.

    Returns:
        Variants by donors: 0, 1 or 2, as int8.
    """
    return draw_haplotypes(donors, variants, rng, maf=maf, linkage=linkage).sum(1, np.int8)


def draw_haplotypes(
    donors: int, variants: int, rng: np.random.Generator, *, maf: float = 0.1, linkage: float = 0.0
) -> np.ndarray:
    """Draw the two haplotypes of each donor, whose sums are the genotypes of `draw_dosages`.

    Args:
        donors: The number of donors.
        variants: The number of variants.
        rng: The random generator.
        maf: As for `draw_dosages`.
        linkage: As for `draw_dosages`.

    Returns:
        Booleans of shape (variants, 2, donors), which are true for ALT.
    """
    haplotypes = np.empty((variants, 2, donors), bool)
    chunk_size = 1 + 2**21 // donors
    filter_state = linkage * rng.normal(size=(1, 2, donors))
    for start in range(0, variants, chunk_size):
        row_count = min(chunk_size, variants - start)
        liabilities, filter_state = lfilter(
            [np.sqrt(1 - linkage**2)], [1, -linkage], rng.normal(size=(row_count, 2, donors)), 0, filter_state
        )
        haplotypes[start : start + row_count] = liabilities < ndtri(
            rng.uniform(maf, 1 - maf, (row_count, 1, 1))
        )
    return haplotypes
