"""Dividing the genes into folds, each of which is tested with a design that was computed without it."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgen.io.chromosomes import find_sites_in_regions

FOLD_COUNT = 12
# A chromosome with a larger fraction of the genes is divided between folds.
_MAX_CHROMOSOME_FRACTION = 1 / 6


class Folds(NamedTuple):
    labels: np.ndarray
    """The fold of each column of the expression."""
    excluded: list[np.ndarray]
    """For each fold, the columns that stay out of its design: its genes, and any that share cis variants with them."""


def assign_folds(genes: pd.DataFrame, varies: np.ndarray, window: int) -> Folds:
    """Divide the genes into folds of entire chromosomes where possible, and otherwise by position or by name.

    Args:
        genes: The phenotype_id, chrom and tss of each column of the expression. Positions may be missing.
        varies: Which genes are not constant. The others change no gene's fold.
        window: The largest distance between a gene's TSS and its variants.
    """
    genes = genes.loc[varies, ["chrom", "tss", "phenotype_id"]]
    ranks = genes.sort_values([*genes]).assign(rank=np.arange(len(genes)))["rank"]
    chromosomes = ranks.groupby(genes.chrom)
    is_undivided = chromosomes.transform("size") <= _MAX_CHROMOSOME_FRACTION * len(genes)
    ranks = ranks.mask(is_undivided, chromosomes.transform("mean"))
    labels = np.zeros(len(varies), int)
    labels[ranks.index] = ranks * FOLD_COUNT // len(genes)

    excluded = []
    for fold in range(FOLD_COUNT):
        members = genes.index[labels[genes.index] == fold]
        nearby = members.union(_find_neighbours(genes, members, 2 * window))
        # If most genes lie at one locus, leaving them all out would leave nothing.
        excluded.append((nearby if 2 * len(nearby) <= len(genes) else members).to_numpy())
    return Folds(labels, excluded)


def _find_neighbours(genes: pd.DataFrame, members: pd.Index, distance: int) -> pd.Index:
    """Return the genes within `distance` bases of the span of `members` on any chromosome."""
    located = genes.dropna(subset="tss")
    spans = located.loc[located.index.intersection(members)].groupby("chrom", as_index=False).tss
    spans = spans.agg(start="min", end="max")
    if spans.empty:
        return members
    regions = spans.assign(start=spans.start - distance, end=spans.end + distance)
    order, starts, stops = find_sites_in_regions(located.assign(pos=located.tss), regions)
    return located.index[np.concatenate([order[a:b] for a, b in zip(starts, stops, strict=True)])]
