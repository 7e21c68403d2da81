"""How reference bias would show in each donor's reads by haplotype.

Reads with REF map better, so a haplotype that carries ALT at the counted sites, the markers, seems less expressed.
That imitates an effect of every variant in LD with them. A donor's ALT share of a gene runs from +1, if haplotype 1
has ALT at the markers of all its reads, to −1. The tests give each gene a random slope on that share.
"""

import numpy as np
import pandas as pd
import scipy  # it imports `optimize`, which takes long, on first use
from scipy import sparse
from scipy.special import logit

from jaxgen.eqtl.pairs import Pairs
from jaxgen.eqtl.study import Study
from jaxgen.errors import InputError
from jaxgen.io.chromosomes import find_sites_in_regions
from jaxgen.io.genotypes import Genotypes
from jaxgen.io.phases import UNPHASED
from jaxgen.matrix.operations import Matrix
from jaxgen.messages import logger
from jaxgen.prep.base_rate import estimate_base_rate

# A gene of which only the TSS is known has its markers within this many bases.
_TSS_FLANK = 100_000
_MAX_CANDIDATES = 10**5
_MAX_MARKERS = 8
# The bias is estimated from this many of the best covered genes, whichever genes are tested.
_REFERENCE_GENES = 300
# A typical variance of donors' true imbalances, which limits the weight of a deeply covered one.
_IMBALANCE_VARIANCE = 0.05


class ReferenceBias:
    """The donors' reads of each gene, from which their ALT shares and the size of the bias follow.

    Args:
        study: The matched inputs.
        first: The cells' reads of haplotype 1.
        second: Those of haplotype 2.
    """

    def __init__(self, study: Study, first: Matrix, second: Matrix) -> None:
        self._study = study
        by_donor = study.sum_by_donor(first), study.sum_by_donor(second)
        self._depths = by_donor[0] + by_donor[1]
        self._differences = by_donor[0] - by_donor[1]
        self._totals = study.sum_by_donor(study.expression)
        self._donor_counts = np.diff(self._depths.indptr)
        self._reference_genes = np.argsort(-self._donor_counts, kind="stable")[:_REFERENCE_GENES]

    def log_coverage(self) -> None:
        """Log how many reads have a haplotype. Raise InputError if none has."""
        if not self._depths.nnz:
            raise InputError("no cell that is used has a read of either haplotype. Check the allelic counts.")
        logger.info(
            f"Reads by haplotype: {self._depths.sum() / self._totals.sum():.1%} of the total counts, in "
            f"{np.count_nonzero(self._donor_counts):,} genes."
        )

    def infer_alt_shares(
        self, phases: Genotypes, candidates: dict[int, np.ndarray], pairs: Pairs
    ) -> sparse.csc_array:
        """Return donors by genes, for the genes of `pairs` and the reference genes.

        `candidates` are the rows of `phases` that may be the markers of each column of the expression.
        """
        shares = np.zeros(self._depths.shape[::-1], np.float32)
        for gene in candidates.keys() & {*pairs.genes.column, *self._reference_genes}:
            if self._donor_counts[gene] and len(candidates[gene]):
                codes = phases.read_compact(candidates[gene], self._study.genotyped)
                shares[gene] = infer_alt_share(
                    codes, *(_get_column(x, gene) for x in (self._depths, self._totals))
                )
        return sparse.csc_array(shares.T)

    def scale_shares(self, shares: sparse.csc_array) -> sparse.csc_array:
        """Return the imbalances that `shares` give at the study's reference bias, which is the prior sd of a gene's."""
        share, depths, differences = (
            x[:, self._reference_genes].toarray() for x in (shares, self._depths, self._differences)
        )
        weights = share / (1 + _IMBALANCE_VARIANCE * depths)
        information = (weights * share * depths).sum(0)
        slopes = (weights * differences).sum(0) / np.where(information > 0, information, 1)
        coverage = {
            "n_cells": np.count_nonzero(share * depths, 0),
            "n_reads": 1,
            "n_allele1": (1 - slopes.clip(-1, 1)) / 2,
        }
        estimate = estimate_base_rate(pd.DataFrame(coverage))
        deviation = np.hypot(logit(estimate.rate), estimate.standard_error)
        logger.info(
            f"Reference bias: REF has {estimate.rate:.3f} of the reads, by {estimate.feature_count:,} genes. The tests "
            f"allow each gene a bias with an sd of {deviation:.3f} logits."
        )
        return shares * (deviation / 2)


def locate_marker_candidates(
    bodies: pd.DataFrame | None, pairs: Pairs, phases: Genotypes
) -> dict[int, np.ndarray]:
    """Return for each column of the expression the variants in its gene; without `bodies`, its tested variants."""
    if bodies is not None:
        flanks = _TSS_FLANK * (bodies.start == bodies.end)
        regions = bodies.assign(start=bodies.start - flanks, end=bodies.end + flanks)
        order, starts, stops = find_sites_in_regions(phases.variants, regions)
        return {gene: order[rows] for gene, rows in enumerate(map(slice, starts, stops))}
    if (pairs.genes.stop - pairs.genes.start).max() > _MAX_CANDIDATES:
        raise InputError(
            f"a gene has over {_MAX_CANDIDATES:,} variants, among which its counted sites cannot be found. "
            "Reads by haplotype show only effects in cis: give an `annotation`."
        )
    windows = (pairs.order[rows] for rows in map(slice, pairs.genes.start, pairs.genes.stop))
    return {gene: x[x < len(phases.variants)] for gene, x in zip(pairs.genes.column, windows, strict=True)}


def infer_alt_share(codes: np.ndarray, depths: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Find a gene's markers from which donors have reads by haplotype, and return each donor's ALT share.

    A read is assigned only where its donor is heterozygous. So the fraction `depths` / `totals` is a sum over the
    donor's heterozygous markers, which are selected stepwise.

    Args:
        codes: The phases of the candidate variants, by donors.
        depths: Each donor's reads of either haplotype.
        totals: Its total count.
    """
    weights = np.maximum(totals, depths).astype(np.float32)
    fractions = depths / np.maximum(weights, 1)
    is_heterozygous = (codes != 0).astype(np.float32)
    means = is_heterozygous @ weights / weights.sum()
    spreads = weights.sum() * means * (1 - means) + 1e-3
    markers: list[int] = []
    rates = np.zeros(0)
    residuals = fractions
    while len(markers) < _MAX_MARKERS:
        centred = residuals - weights @ residuals / weights.sum()
        scores = is_heterozygous @ (weights * centred).astype(np.float32) / np.sqrt(spreads)
        best = int(scores.argmax())
        threshold = np.sqrt(2 * np.log(2 * len(codes)) * (weights @ centred**2) / len(weights))
        if markers and (best in markers or scores[best] <= threshold):
            break
        markers.append(best)
        rates = scipy.optimize.nnls(
            (is_heterozygous[markers] * np.sqrt(weights)).T, fractions * np.sqrt(weights)
        )[0]
        residuals = fractions - rates @ is_heterozygous[markers]
    expected = rates @ is_heterozygous[markers]
    return (
        rates @ np.where(codes[markers] == UNPHASED, 0, codes[markers]) / np.where(expected > 0, expected, 1)
    )


def _get_column(matrix: sparse.csc_array, column: int) -> np.ndarray:
    """Return one dense column, several times as fast as SciPy's indexing."""
    entries = slice(*matrix.indptr[column : column + 2])
    return np.bincount(matrix.indices[entries], matrix.data[entries], matrix.shape[0])
