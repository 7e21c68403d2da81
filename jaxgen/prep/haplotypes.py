"""From counts at variants to reads by haplotype: matching the sites to phased genotypes, orienting and summing them."""

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen.errors import InputError, format_names
from jaxgen.io.chromosomes import find_sites_in_regions, match_chromosome_names
from jaxgen.io.genotypes import Genotypes
from jaxgen.io.phases import UNPHASED
from jaxgen.io.variants import VARIANT_STATUSES
from jaxgen.matrix.operations import map_chunks
from jaxgen.messages import logger
from jaxgen.prep.alleles import AlleleMatrices

# The genotype calls that are read at a time.
_CHUNK_CALLS = 2**22


def extract_sites(var: pd.DataFrame) -> pd.DataFrame | None:
    """Return chrom, pos and any ref and alt of the features in `var`, or None if they have no positions."""
    if not ({"chrom", "pos"} <= {*var} and var.pos.notna().any()):
        return None
    sites = var.filter(["chrom", "pos", "ref", "alt"]).reset_index(drop=True)
    return sites.astype("string").assign(pos=pd.to_numeric(sites.pos).fillna(-1).astype(int))


def match_sites(sites: pd.DataFrame, variants: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Return each site's row in `variants`, and a sign that is −1 where REF and ALT are swapped. Both may be NaN."""
    variants = variants.assign(row=range(len(variants)), sign=1)
    variants["chrom"] = match_chromosome_names(variants.chrom, sites.chrom.dropna().unique()).astype("string")
    keys = ["chrom", "pos"]
    if {"ref", "alt"} <= {*sites} and sites.alt.notna().any():
        keys += ["ref", "alt"]
        variants = pd.concat([variants, variants.assign(ref=variants.alt, alt=variants.ref, sign=-1)])
    matches = sites[keys].merge(variants.drop_duplicates(keys, keep=False), how="left", on=keys)
    logger.info(f"Genotypes: found {matches.row.count():,} of the {len(sites):,} counted variants.")
    return matches.row, matches.sign


def read_orientations(
    phases: Genotypes, rows: pd.Series, signs: pd.Series | None, advice: str = ""
) -> tuple[np.ndarray, pd.Series]:
    """Read whether each donor is heterozygous at each feature's variant, if that is usable.

    Args:
        phases: The result of `io.read_phases`.
        rows: The index of each feature's variant in `phases`, or NaN.
        signs: If not None, calls must be phased, and their codes are multiplied by these.
        advice: An alternative to phasing, for the error message if no call is phased.

    Returns:
        The table that `apply_orientations` takes, and the status of each feature's variant.
    """
    statuses = rows.map(phases.variants.status.astype(object)).fillna("unknown_variant")
    for name in VARIANT_STATUSES:
        if name != "ok" and (variant_count := rows[statuses == name].nunique()):
            logger.info(f"Left out: {variant_count:,} variants with the status {name}.")
    usable = np.flatnonzero(statuses == "ok")
    orientations = np.zeros((len(rows), len(phases.donors) + 1), np.int8)
    for chunk in np.array_split(usable, 1 + len(usable) * len(phases.donors) // _CHUNK_CALLS):
        orientations[chunk, :-1] = phases.read_compact(rows.iloc[chunk].to_numpy(int))
    if signs is None:
        return (orientations != 0).astype(np.int8), statuses
    is_unphased = orientations == UNPHASED
    if is_unphased.sum() == np.count_nonzero(orientations) > 0:
        raise InputError(
            f"the heterozygous calls are not phased (0/1, not 0|1). Phase them{advice}.", phases.source
        )
    if is_unphased.any():
        logger.info(f"Left out: {is_unphased.sum():,} heterozygous calls that are not phased.")
    return orientations * ~is_unphased * signs.fillna(0).to_numpy(np.int8)[:, None], statuses


def apply_orientations(
    matrices: AlleleMatrices, orientations: np.ndarray, donors: np.ndarray
) -> AlleleMatrices:
    """Keep, swap or drop each cell's alleles where `orientations`, features by donors, is 1, −1 or 0.

    The `matrices` are CSR. `donors` holds each cell's column of that table; −1 is the last column, which is all 0.
    """

    def select_entries(chunk: sparse.csr_array, rows: slice, values: list[int]) -> sparse.csr_array:
        entries = chunk.tocoo()
        cells, features = entries.coords
        is_selected = np.isin(orientations[features, donors[rows][cells]], values)
        coordinates = (cells[is_selected], features[is_selected])
        return sparse.csr_array((entries.data[is_selected], coordinates), chunk.shape, np.int32)

    def orient_total(total: sparse.csr_array, rows: slice) -> sparse.csr_array:
        return select_entries(total, rows, [1, -1])

    def orient_allele1(total: sparse.csr_array, allele1: sparse.csr_array, rows: slice) -> sparse.csr_array:
        return select_entries(allele1, rows, [1]) + select_entries(total - allele1, rows, [-1])

    return AlleleMatrices(map_chunks(orient_total, matrices.total), map_chunks(orient_allele1, *matrices))


def build_region_membership(sites: pd.DataFrame, regions: pd.DataFrame) -> sparse.csc_array:
    """Return `sites` by `regions`, with 1 where a region spans a site. Raise InputError if none does."""
    order, starts, stops = find_sites_in_regions(sites, regions)
    members = order[np.concatenate([*map(np.arange, starts, stops)])]
    if not len(members):
        examples = sites.chrom.head(2) + ":" + sites.pos.head(2).astype(str)
        raise InputError(
            f"no counted variant, such as {format_names(examples)}, lies in one of these regions. "
            "Check the genome build.",
            regions.attrs["source"],
        )
    logger.info(
        f"Regions: {len({*members}):,} of {len(sites):,} variants lie in {(stops > starts).sum():,} of them."
    )
    offsets = np.cumsum(np.r_[0, stops - starts])
    return sparse.csc_array((np.ones(len(members), int), members, offsets), (len(sites), len(regions)))


def sum_to_regions(matrices: AlleleMatrices, membership: sparse.csc_array) -> AlleleMatrices:
    """Return the CSR `matrices` with a column for each region of `build_region_membership`."""
    return AlleleMatrices(*(map_chunks(lambda chunk, _: chunk @ membership, matrix) for matrix in matrices))
