"""Phased genotypes in memory, and writing them as VCF."""

import pathlib
from collections.abc import Collection
from functools import partial

import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.io.formats import Path
from jaxgen.io.genotypes import Genotypes
from jaxgen.io.variants import build_variant_table, parse_variant_ids
from jaxgen.validation import require_unique

_VCF_COLUMNS = ("#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT")


def wrap_haplotypes(
    haplotypes: np.ndarray, variant_ids: Collection[str], donors: Collection[str]
) -> Genotypes:
    """Present phased genotypes in memory as opened ones, which every eQTL command accepts.

    Args:
        haplotypes: An array of shape (variants, 2, donors), with 1 for ALT and 0 for REF.
        variant_ids: The id of each variant. An id such as chr1:12345:A:G also gives its position and alleles.
        donors: The id of each donor.

    Returns:
        The genotypes, with their phases.
    """
    haplotypes = np.asarray(haplotypes)
    shape = len(variant_ids), 2, len(donors)
    if haplotypes.shape != shape or not ((haplotypes == 0) | (haplotypes == 1)).all():
        raise InputError(
            f"`haplotypes` must hold only 0 and 1 in the shape {shape}. Its shape is {haplotypes.shape}."
        )
    first, second = haplotypes.astype(np.int8).swapaxes(0, 1)
    return Genotypes(
        require_unique(pd.Index([*map(str, donors)]), "donors", "`donors`"),
        build_variant_table(parse_variant_ids(variant_ids)),
        partial(_select_calls, first + second),
        "`haplotypes`",
        partial(_select_calls, first - second),
    )


def write_phased_vcf(genotypes: Genotypes, path: Path) -> None:
    """Write the complete, biallelic and phased `genotypes` of `wrap_haplotypes` to `path`."""
    variants = genotypes.variants
    header = [
        "##fileformat=VCFv4.2",
        *(f"##contig=<ID={chrom}>" for chrom in variants.chrom.unique()),
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        "\t".join([*_VCF_COLUMNS, *genotypes.donors]),
    ]
    rows = np.arange(len(variants))
    dosages = genotypes.read_compact(rows)
    is_alt_first = genotypes.to_phases().read_compact(rows) == 1
    calls = np.array([b"\t0|0", b"\t0|1", b"\t1|1", b"\t1|0"])
    with pathlib.Path(path).open("wb") as file:
        file.write("\n".join([*header, ""]).encode())
        for site, indices in zip(variants.itertuples(), np.where(is_alt_first, 3, dosages), strict=True):
            fields = f"{site.chrom}\t{site.pos}\t{site.variant_id}\t{site.ref}\t{site.alt}\t.\t.\t.\tGT"
            file.write(fields.encode() + calls[indices].tobytes() + b"\n")


def _select_calls(calls: np.ndarray, variants: np.ndarray, donors: np.ndarray) -> np.ndarray:
    return calls[variants].take(donors, axis=1)
