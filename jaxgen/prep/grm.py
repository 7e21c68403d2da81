"""The genetic relationship matrix (GRM), weighted so that a locus counts once however many variants it has."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from jaxgen.io.chromosomes import CHROMOSOME_STRIDE, is_autosome
from jaxgen.io.genotypes import Genotypes

_MAX_VARIANTS = 20_000
_MAX_CANDIDATES_PER_VARIANT = 10
_MIN_MAF = 0.05
# A variant's LD score is summed over a block of this many neighbours, where r² is above the threshold.
_LD_BLOCK = 512
_LD_R_SQUARED = 0.1


class WeightedVariants(NamedTuple):
    """Common autosomal variants, in genomic order."""

    factors: np.ndarray
    """Variants by donors: standardised dosages times the square roots of their weights."""
    weights: np.ndarray
    """The reciprocals of the variants' LD scores."""

    @property
    def effective_count(self) -> float:
        """The effective number of independent variants."""
        return float(self.weights.sum())

    def compute_grm(self) -> np.ndarray:
        """Return donors by donors, with a mean diagonal of 1."""
        return (self.factors.T @ self.factors).astype(float) / self.effective_count

    def split_genome(self, count: int) -> list["WeightedVariants"]:
        """Return `count` consecutive segments of the genome with equal effective numbers of variants."""
        edges = self.weights.cumsum().searchsorted(np.arange(1, count) / count * self.effective_count)
        return [*map(WeightedVariants, np.split(self.factors, edges), np.split(self.weights, edges))]


def sample_variants(genotypes: Genotypes, donors: np.ndarray) -> WeightedVariants:
    """Read evenly spaced variants of the `donors`, which are indices into the genotypes' donors."""
    variants = genotypes.variants
    codes, chromosomes = variants.chrom.factorize(sort=True, use_na_sentinel=False)
    rows = np.flatnonzero(
        (variants.status == "ok").to_numpy() & is_autosome(pd.Series(chromosomes)).to_numpy()[codes]
    )
    coordinates = codes * CHROMOSOME_STRIDE + variants.pos.fillna(CHROMOSOME_STRIDE - 1).to_numpy(int)
    autosomal = rows[np.argsort(coordinates[rows], kind="stable")]
    standardised = _read_common_variants(genotypes, _select_equidistant(autosomal, _MAX_VARIANTS), donors)
    # In sequencing data most variants are rare, so more candidates are needed.
    if 2 * len(standardised) < _MAX_VARIANTS < len(autosomal):
        factor = min(_MAX_VARIANTS / max(len(standardised), 1), _MAX_CANDIDATES_PER_VARIANT)
        candidates = _select_equidistant(autosomal, int(factor * _MAX_VARIANTS))
        standardised = _read_common_variants(genotypes, candidates, donors)
    blocks = np.array_split(standardised, 1 + len(standardised) // _LD_BLOCK)
    weights = np.concatenate([_compute_ld_weights(block) for block in blocks])
    standardised *= np.sqrt(weights)[:, None]
    return WeightedVariants(standardised, weights)


def compute_components(grm: np.ndarray, count: int) -> np.ndarray:
    """Return the `count` leading eigenvectors of `grm`, donors by components."""
    return linalg.eigh(grm, subset_by_index=(len(grm) - count, len(grm) - 1))[1][:, ::-1]


def _select_equidistant(variants: np.ndarray, count: int) -> np.ndarray:
    return variants if len(variants) <= count else variants[np.arange(count) * len(variants) // count]


def _read_common_variants(genotypes: Genotypes, variants: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """Return the dosages of those `variants` that are common, with a mean of 0 and a variance of 1 each."""
    blocks = []
    for block in np.array_split(variants, 1 + len(variants) * len(donors) // 2**17):
        dosages = genotypes.read(block, donors)
        means = np.nansum(dosages, 1) / np.maximum(np.isfinite(dosages).sum(1, dtype=np.float32), 1)
        centred = np.nan_to_num(dosages - means[:, None])
        sds = np.sqrt((centred**2).mean(1))
        is_common = (np.abs(means - 1) <= 1 - 2 * _MIN_MAF + 1e-6) & (sds > 0.1)
        blocks.append(centred[is_common] / sds[is_common, None])
    return np.vstack(blocks)


def _compute_ld_weights(block: np.ndarray) -> np.ndarray:
    """Return the reciprocal of each variant's LD score within `block`."""
    donor_count = block.shape[1]
    r_squared = (block @ block.T / donor_count) ** 2
    # Among few donors, unlinked variants reach a larger r² through sampling noise.
    return 1 / (r_squared * (r_squared > min(_LD_R_SQUARED + 12 / donor_count, 0.9))).sum(1)
