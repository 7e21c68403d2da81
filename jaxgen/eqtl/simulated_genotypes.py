"""The genotypes of a simulated cohort, random or real, with each gene's position and causal variant."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgen import io, sim
from jaxgen.eqtl.inputs import Table
from jaxgen.eqtl.pairs import pair_cis_variants
from jaxgen.errors import InputError
from jaxgen.io.genes import locate_genes

# Genes lie this far apart, and their variants within this distance, so that no default cis window has another gene's.
_GENE_SPACING = 2_000_000
MAX_DISTANCE = 900_000
_GENES_PER_CHROMOSOME = 1000
_MIN_CAUSAL_MAF = 0.1
# The variants that are drawn for each gene, of which the first common one is causal.
_DRAW_COUNT = 32


class Loci(NamedTuple):
    """The `genotypes` and the `annotation`; and each gene's causal variant, with its `dosages` as genes by donors.

    A gene without a common variant has a missing value in `variant_ids`.
    """

    genotypes: pd.DataFrame | io.Genotypes
    annotation: pd.DataFrame
    variant_ids: np.ndarray
    dosages: np.ndarray


def draw_loci(
    genes: pd.Index,
    donors: pd.Index,
    variant_count: int,
    linkage: float,
    is_phased: bool,
    rng: np.random.Generator,
) -> Loci:
    """Draw `variant_count` variants in `linkage` near each of the `genes`. The middle one is causal."""
    annotation, variant_ids = _assign_positions(genes, variant_count)
    haplotypes = sim.draw_haplotypes(len(donors), len(variant_ids), rng, linkage=linkage)
    dosages = haplotypes.sum(1, np.int8)
    causal = np.arange(len(genes)) * variant_count + variant_count // 2
    genotypes = (
        io.wrap_haplotypes(haplotypes, variant_ids, donors)
        if is_phased
        else pd.DataFrame(dosages.T, donors, variant_ids)
    )
    return Loci(genotypes, annotation, variant_ids[causal].to_numpy(), dosages[causal])


def choose_loci(
    genes: pd.Index,
    donors: pd.Index,
    genotypes: io.Genotypes,
    annotation: Table | None,
    rng: np.random.Generator,
) -> Loci:
    """Choose a common cis variant of real `genotypes` for each gene. Without an `annotation`, genes lie at variants."""
    variants = genotypes.variants
    if annotation is None:
        located = variants.dropna(subset="pos")
        if located.empty:
            raise InputError(
                "the variants have no positions. Name them like chr1:12345:A:G.", genotypes.source
            )
        sites = located.iloc[(2 * np.arange(len(genes)) + 1) * len(located) // (2 * len(genes))]
        annotation = pd.DataFrame({"gene_id": genes, "chrom": sites.chrom.array, "tss": sites.pos.array})
    positions = locate_genes(genes, io.read_annotation(annotation))
    pairs = pair_cis_variants(positions, genotypes, MAX_DISTANCE)
    donor_indices = genotypes.donors.get_indexer(donors)
    variant_ids = np.full(len(genes), None)
    dosages = np.zeros((len(genes), len(donors)))
    for gene, window in enumerate(map(slice, pairs.genes.start, pairs.genes.stop)):
        rows = rng.permutation(pairs.order[window])[:_DRAW_COUNT]
        drawn = np.ma.masked_invalid(genotypes.read(rows, donor_indices))
        is_common = (np.abs(drawn.mean(1) / 2 - 0.5) <= 0.5 - _MIN_CAUSAL_MAF).filled(False)
        for index in np.flatnonzero(is_common & (variants.status.iloc[rows] == "ok").to_numpy())[:1]:
            variant_ids[gene] = variants.variant_id.iloc[rows[index]]
            dosages[gene] = drawn[index].filled(drawn[index].mean())
    table = positions.assign(gene_id=genes)[["gene_id", "chrom", "tss"]].dropna().astype({"tss": int})
    return Loci(genotypes, table, variant_ids, dosages)


def _assign_positions(genes: pd.Index, variants_per_gene: int) -> tuple[pd.DataFrame, pd.Index]:
    """Return the annotation of `genes`, and the ids of their evenly spaced variants."""
    chromosomes, ranks = np.divmod(np.arange(len(genes)), _GENES_PER_CHROMOSOME)
    annotation = pd.DataFrame(
        {"gene_id": genes, "chrom": 1 + chromosomes, "tss": (1 + ranks) * _GENE_SPACING}
    )
    spacing = 2 * MAX_DISTANCE // variants_per_gene
    offsets = ((np.arange(variants_per_gene) - variants_per_gene // 2) * spacing).tolist()
    loci = annotation[["chrom", "tss"]].to_numpy().tolist()
    return annotation, pd.Index([f"{chrom}:{tss + offset}:A:G" for chrom, tss in loci for offset in offsets])
