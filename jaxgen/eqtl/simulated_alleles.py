"""The reads by haplotype of a simulated cohort: each gene's counted sites, and the split of its counts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from jaxgen.eqtl.simulated_genotypes import MAX_DISTANCE, Loci
from jaxgen.errors import InputError
from jaxgen.io.chromosomes import find_sites_in_regions
from jaxgen.io.genotypes import Genotypes
from jaxgen.io.phases import UNPHASED
from jaxgen.sim.counts import BASELINE_RETENTION

_MARKER_COUNT = 3
_MIN_MARKER_HETEROZYGOSITY = 0.15
_MAX_CANDIDATES = 200
# The sd of a donor's imbalance without an eQTL, and the imbalance of an imprinted gene, in logits.
_DONOR_SD = 0.2
_IMPRINTING = 3.5
# At least this fraction of a gene's haplotypes gets the whole planted effect.
_UNCAPPED_FRACTION = 0.97


class AllelicNoise(NamedTuple):
    """The options of `simulate` that describe the reads by haplotype."""

    allelic: float
    allelic_dispersion: float
    reference_bias: float
    phase_errors: float
    imprinted: float


class Markers(NamedTuple):
    """For each gene: the donors' phases at its `causal` variant and at its counted `sites`, and where it `ends`."""

    causal: np.ndarray
    sites: np.ndarray
    ends: pd.Series


def choose_markers(loci: Loci, genes: pd.Index, donors: pd.Index) -> Markers:
    """Count each of the `genes` at the first common variants after its TSS, among these `donors`."""
    assert isinstance(loci.genotypes, Genotypes)
    phases = loci.genotypes.to_phases()
    donor_indices = phases.donors.get_indexer(donors)
    positions = loci.annotation.set_index("gene_id").reindex(genes)
    regions = positions.assign(start=positions.tss + 1, end=positions.tss + MAX_DISTANCE)
    order, starts, stops = find_sites_in_regions(phases.variants, regions)
    rows = pd.Index(phases.variants.variant_id).get_indexer(loci.variant_ids)
    causal = phases.read_compact(rows.clip(0), donor_indices) * (rows >= 0)[:, None]
    sites = np.zeros((len(genes), _MARKER_COUNT, len(donors)), np.int8)
    ends = positions.tss.to_numpy(float, copy=True)
    for gene, window in enumerate(map(slice, starts, stops)):
        candidates = order[window][:_MAX_CANDIDATES]
        codes = phases.read_compact(candidates, donor_indices)
        selected = np.flatnonzero((codes != 0).mean(1) >= _MIN_MARKER_HETEROZYGOSITY)[:_MARKER_COUNT]
        sites[gene, : len(selected)] = codes[selected]
        ends[gene] = max([ends[gene], *phases.variants.pos.iloc[candidates[selected]]])
    if (causal == UNPHASED).any() or (sites == UNPHASED).any():
        raise InputError("`allelic` needs phased `genotypes` (0|1, not 0/1).", phases.source)
    return Markers(causal, sites, pd.Series(ends, genes))


def draw_allelic_reads(
    counts: np.ndarray,
    effects: tuple[np.ndarray, np.ndarray],
    phases: tuple[np.ndarray, np.ndarray],
    donors: np.ndarray,
    noise: AllelicNoise,
    plant_effects: Callable[..., np.ndarray],
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Split counts between the haplotypes, plant an effect in each, and count the reads at heterozygous sites.

    Args:
        counts: Genes by cells.
        effects: The effect of one ALT allele in each entry, and the centred dosage there.
        phases: These genes' `Markers.causal` and `Markers.sites`.
        donors: The donor of each cell.
        noise: The options.
        plant_effects: A function such as `sim.thin_counts`.
        rng: The random generator.

    Returns:
        The new counts, and the reads that are assigned to haplotype 1 and to haplotype 2.
    """
    slopes, dosages = effects
    causal, sites = phases
    is_imprinted = rng.random((len(counts), 1)) < noise.imprinted
    logits = _DONOR_SD * rng.normal(size=causal.shape) + is_imprinted * _IMPRINTING * rng.choice(
        [-1, 1], causal.shape
    )
    rates = expit(logits)[:, donors]
    if noise.allelic_dispersion:
        is_positive = counts > 0
        rates[is_positive] = rng.beta(
            *np.array([rates[is_positive], 1 - rates[is_positive]]) / noise.allelic_dispersion
        )
    first = rng.binomial(counts.astype(int), rates)
    # After a switch error between the causal variant and the gene, its ALT raises the other haplotype.
    signs = (causal * np.where(rng.random(causal.shape) < noise.phase_errors, -1, 1))[:, donors]
    exponents = slopes * np.stack([dosages + signs, dosages - signs])
    # Thinning cannot raise a count, so a large effect lowers the gene's expression instead.
    upper_exponents = np.quantile(exponents, _UNCAPPED_FRACTION, (0, 2), keepdims=True)
    exponents -= np.maximum(upper_exponents + np.log(BASELINE_RETENTION), 0)
    first, second = plant_effects(np.stack([first, counts - first]), exponents, rng)

    site_counts = np.count_nonzero(sites, 1)
    # A read of ALT is lost with the probability that leaves REF its expected fraction.
    odds = (1 - noise.reference_bias) / noise.reference_bias
    site_rates = noise.allelic / np.maximum(site_counts.mean(1, keepdims=True), 1e-9) * 2 / (1 + odds)
    assigned = []
    for reads, sign in (first, 1), (second, -1):
        alt_counts = (sites == sign).sum(1)
        fractions = site_rates * (site_counts + (odds - 1) * alt_counts)
        fractions /= np.maximum(site_rates * site_counts * max(odds, 1), 1)
        assigned.append(rng.binomial(reads.astype(int), fractions.clip(0, 1)[:, donors]))
    return [first + second, *assigned]
