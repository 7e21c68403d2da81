"""Matching genomic positions between files, which may name a chromosome differently."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

# The human sex chromosomes and mitochondrion, with PLINK's numbers and its names for the pseudoautosomal regions.
_SYNONYMS = ({"X", "23", "XY", "25", "PAR1", "PAR2"}, {"Y", "24"}, {"M", "MT", "26"})
# The distance between the starts of chromosomes in a genome-wide coordinate.
CHROMOSOME_STRIDE = 2**42


def strip_chromosome_prefix(name: object) -> str:
    """Return the chromosome `name` in upper case, without "chr" and without the ".0" of a float."""
    return str(name).upper().removeprefix("CHR").removesuffix(".0")


def match_chromosome_names(chromosomes: pd.Series, names: Iterable[str]) -> pd.Series:
    """Return the `chromosomes` as `names` spells them, or missing. An exact match is preferred to a synonym."""
    targets = {strip_chromosome_prefix(name): name for name in names}
    keys = {name: strip_chromosome_prefix(name) for name in chromosomes.dropna().unique()}
    source_keys = set(keys.values())

    def find_target(key: str) -> str | None:
        synonyms = sorted(synonym for group in _SYNONYMS if key in group for synonym in group)
        if key.isdigit():  # beside X, for example, 23 is an autosome
            synonyms = [synonym for synonym in synonyms if synonym not in source_keys]
        return next((targets[candidate] for candidate in (key, *synonyms) if candidate in targets), None)

    return chromosomes.map({name: find_target(key) for name, key in keys.items()})


def merge_pseudoautosomal(chromosomes: pd.Series) -> pd.Series:
    """Return `chromosomes` with PLINK's names of the pseudoautosomal regions replaced by their name of X."""
    names = [x for x in chromosomes.unique() if strip_chromosome_prefix(x) not in ("XY", "PAR1", "PAR2")]
    return match_chromosome_names(chromosomes, names).fillna("X")


def find_sites_in_regions(
    sites: pd.DataFrame, regions: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the sites in each region.

    Args:
        sites: The columns chrom and pos.
        regions: The columns chrom, start and end, both inclusive. A region with a missing start is empty.

    Returns:
        `order`, `starts` and `stops`: region i holds the rows `order[starts[i] : stops[i]]` of `sites`.
    """
    names = pd.Index(
        {strip_chromosome_prefix(name): name for name in regions.chrom.dropna().unique()}.values()
    )

    def compute_coordinates(table: pd.DataFrame, column: str) -> np.ndarray:
        codes, chromosomes = table.chrom.factorize(use_na_sentinel=False)
        offsets = names.get_indexer(match_chromosome_names(pd.Series(chromosomes), names)) * CHROMOSOME_STRIDE
        return offsets[codes] + table[column].fillna(0).clip(0, CHROMOSOME_STRIDE - 2).to_numpy(int)

    coordinates = compute_coordinates(sites, "pos")
    order = np.argsort(coordinates, kind="stable")
    coordinates = coordinates[order]
    starts = coordinates.searchsorted(compute_coordinates(regions, "start"))
    stops = coordinates.searchsorted(compute_coordinates(regions, "end") + 1)
    return order, starts, np.where(regions.start.notna(), stops, starts)


def is_in_regions(sites: pd.DataFrame, regions: pd.DataFrame) -> np.ndarray:
    """Return whether each of the `sites` is in any of the `regions`, which are as for `find_sites_in_regions`."""
    order, starts, stops = find_sites_in_regions(sites, regions)
    opened, closed = (np.bincount(x, minlength=len(sites) + 1) for x in (starts, stops))
    is_covered = np.zeros(len(sites), bool)
    is_covered[order] = np.cumsum(opened - closed)[:-1] > 0
    return is_covered


def is_autosome(chromosomes: pd.Series) -> pd.Series:
    """Return whether each of the `chromosomes` is neither X, Y nor mitochondrial. A missing name is an autosome."""
    keys = {name: strip_chromosome_prefix(name) for name in chromosomes.dropna().unique()}
    non_autosomes = set().union(*_SYNONYMS)
    if {*keys.values()} & {"X", "27"}:  # 23 to 26 are then autosomes of this species, not PLINK's codes
        non_autosomes = {key for key in non_autosomes if not key.isdigit()}
    return ~chromosomes.isin([name for name, key in keys.items() if key in non_autosomes])
