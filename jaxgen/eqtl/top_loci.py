"""The variants of a screen's strongest genes, for their locus plots."""

import heapq

import numpy as np
import pandas as pd

from jaxgen.eqtl.pairs import Pairs
from jaxgen.io.genotypes import Genotypes
from jaxgen.prep.coding import standardise_columns
from jaxgen.runs.checkpoint import Arrays

TOP_GENE_COUNT = 6
_MAX_LOCUS_VARIANTS = 5000


class TopLoci:
    """Keeps the pairs of the genes with the smallest p-values, as the genes of a scan pass by."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, np.ndarray, np.ndarray]] = []

    def add_gene(self, pairs: Arrays, log_p: float) -> None:
        """Consider the `pairs` of one gene, whose p-value has the natural log `log_p`."""
        if np.isnan(log_p):
            return
        entry = -log_p, -int(pairs["gene"][0]), pairs["variant"], pairs.get("log_p_any", pairs["log_p"])
        (heapq.heappush if len(self._heap) < TOP_GENE_COUNT else heapq.heappushpop)(self._heap, entry)

    def build_table(self, pairs: Pairs, genotypes: Genotypes, donors: np.ndarray) -> pd.DataFrame | None:
        """Return `Screen.top_variants`, with the LD among the `donors` of `genotypes`; or None without a gene."""
        tables = []
        for _, negated_gene, variants, log_p in sorted(self._heap, reverse=True):
            order = np.argsort(log_p, kind="stable")[: min(_MAX_LOCUS_VARIANTS, (~np.isnan(log_p)).sum())]
            dosages = genotypes.read(variants[order], donors)
            standardised = standardise_columns(
                np.nan_to_num(dosages - np.nanmean(dosages, 1, keepdims=True)).T
            )
            table = pairs.variants.iloc[variants[order]][["variant_id", "chrom", "pos"]].assign(
                mlog10p=np.abs(log_p[order]) / np.log(10),
                r=standardised[:, 0] @ standardised / (len(donors) - 1),
            )
            table.insert(0, "phenotype_id", pairs.genes.phenotype_id[-negated_gene])
            tables.append(table.sort_index())
        return pd.concat(tables, ignore_index=True) if tables else None
