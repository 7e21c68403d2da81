"""Flagging the hits that a cis-eQTL of one of the factor's genes could explain."""

import numpy as np
import pandas as pd

from jaxgen import io
from jaxgen.errors import InputError
from jaxgen.io.chromosomes import find_sites_in_regions, match_chromosome_names
from jaxgen.io.formats import Path
from jaxgen.io.genes import locate_genes
from jaxgen.messages import logger

# In real counts, a strong cis-eQTL gives hits on factors that have 1.4% or more of their information from its gene.
MIN_CIS_FRACTION = 0.01


def find_cis_windows(
    gene_names: pd.Index, annotation: Path | pd.DataFrame, window: int, variants: pd.DataFrame
) -> pd.DataFrame:
    """Return the chrom, start and end of each annotated gene's cis window, by its index in `gene_names`."""
    genes = locate_genes(gene_names, io.read_annotation(annotation)).dropna(subset="tss")
    if "chrom" not in variants or match_chromosome_names(variants.chrom, genes.chrom.unique()).isna().all():
        raise InputError("`annotation` needs variants with positions, on the chromosomes of the genes.")
    logger.info(f"{len(genes):,} of {len(gene_names):,} genes have a position.")
    return genes[["chrom"]].assign(start=genes.span_start - window, end=genes.span_end + window)


def mark_cis_hits(
    hits: pd.DataFrame, fractions: pd.DataFrame, windows: pd.DataFrame, variants: pd.DataFrame
) -> pd.DataFrame:
    """Add the `CIS_COLUMNS` to the hits.

    Args:
        hits: Pairs of a variant and a factor.
        fractions: Genes by factors: each gene's fraction of the factor's Fisher information.
        windows: The result of `find_cis_windows`.
        variants: The positions of all variants.

    Returns:
        A copy of `hits`.
    """
    sites = variants.set_index("variant_id").loc[hits.variant_id].reset_index()
    order, starts, stops = find_sites_in_regions(sites, windows)
    hit_indices = order[np.concatenate([*map(np.arange, starts, stops)])]
    gene_indices = windows.index.repeat(stops - starts)
    factor_indices = fractions.columns.get_indexer(hits.factor)[hit_indices]

    gene_fractions = fractions.to_numpy()[gene_indices, factor_indices]
    by_hit = pd.Series(gene_fractions, fractions.index[gene_indices]).groupby(hit_indices)
    cis_fractions = by_hit.sum().reindex(sites.index, fill_value=0).mask(sites.pos.isna())
    is_cis = cis_fractions >= MIN_CIS_FRACTION
    return hits.assign(cis_share=cis_fractions, cis_gene=by_hit.idxmax(), cis=is_cis)
