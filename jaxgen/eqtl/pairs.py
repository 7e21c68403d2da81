"""Which variants are tested for which gene."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, format_names
from jaxgen.io.chromosomes import find_sites_in_regions, match_chromosome_names
from jaxgen.io.formats import Path
from jaxgen.io.genotypes import Genotypes
from jaxgen.io.variants import list_variant_aliases
from jaxgen.messages import logger
from jaxgen.prep.features import resolve_names


@dataclass(frozen=True)
class Pairs:
    """Gene i is paired with the rows `order[start[i] : stop[i]]` of the variants."""

    genes: pd.DataFrame
    """phenotype_id, its column in the expression (−1 if it has none), chrom, tss, start and stop."""
    variants: pd.DataFrame
    """The genotypes' variants, then any listed ones that they lack."""
    order: np.ndarray
    listed: np.ndarray | None = None
    """For a list of pairs, the order that restores the list's own."""

    def __len__(self) -> int:
        return int((self.genes.stop - self.genes.start).sum())

    def get_gene_names(self) -> np.ndarray:
        """Return each gene's symbol, or else its id."""
        return self.genes.gene_name.fillna(self.genes.phenotype_id).to_numpy(str)


def pair_all_variants(genes: pd.DataFrame, genotypes: Genotypes) -> Pairs:
    """Pair each of the `genes` with every variant of `genotypes`."""
    variant_count = len(genotypes.variants)
    return Pairs(genes.assign(start=0, stop=variant_count), genotypes.variants, np.arange(variant_count))


def pair_located_genes(genes: pd.DataFrame, genotypes: Genotypes) -> Pairs:
    """Pair each of the `genes` that has a position with every variant, all of which must have one."""
    variants = genotypes.variants
    if len(unlocated := variants.variant_id[variants.pos.isna()]):
        raise InputError(
            f"`trans` needs every variant's position, and these have none: {format_names(unlocated, 4)}. "
            "Name them like chr1:12345:A:G, or use `all_pairs`.",
            genotypes.source,
        )
    if genes.tss.isna().all():
        raise InputError(f"no gene of `genes` ({format_names(genes.phenotype_id, 4)}) has a position.")
    if match_chromosome_names(variants.chrom, genes.chrom.dropna().unique()).isna().all():
        logger.info(
            f"No variant is in cis: their chromosomes are {format_names(variants.chrom.unique(), 4)}, and the "
            f"genes' are {format_names(genes.chrom.dropna().unique(), 4)}."
        )
    stops = len(variants) * genes.tss.notna()
    return Pairs(genes.assign(start=0, stop=stops), variants, np.arange(len(variants)))


def add_windows(genes: pd.DataFrame, window: int) -> pd.DataFrame:
    """Return `genes` with the start and end of each one's cis window."""
    return genes.assign(start=genes.span_start - window, end=genes.span_end + window)


def select_genes(genes: pd.DataFrame, spec: Path | Sequence[str]) -> pd.DataFrame:
    """Return the rows of `genes` that `spec` lists, in its order. An unknown name gets a row with the column −1."""
    aliases = _list_gene_aliases(genes)
    names = resolve_names(spec, {*aliases})
    rows = pd.DataFrame({"alias": names}).merge(aliases.rename("alias").reset_index(), how="left")
    rows = rows[rows["index"].isna() | ~rows.duplicated("index")].reset_index(drop=True)
    _report_absent(rows.alias[rows["index"].isna()], len(rows), genes.phenotype_id, "`genes`")
    selected = genes.reindex(rows["index"]).reset_index(drop=True)
    filled = {"phenotype_id": rows.alias, "name": rows.alias, "column": -1}
    return selected.fillna(filled).astype({"column": int})


def pair_cis_variants(genes: pd.DataFrame, genotypes: Genotypes, window: int) -> Pairs:
    """Pair each gene with the variants at most `window` bases from its TSS or, without a strand, its span."""
    variants = genotypes.variants
    gene_chromosomes = genes.chrom.dropna().unique()
    if variants.pos.isna().all():
        message = (
            "the variants have no positions. Name them like chr1:12345:A:G, or use `pairs` or `all_pairs`."
        )
        raise InputError(message, genotypes.source)
    if match_chromosome_names(variants.chrom, gene_chromosomes).isna().all():
        raise InputError(
            f"none of the variants' chromosomes ({format_names(variants.chrom.unique(), 4)}) holds a gene: "
            f"those are on {format_names(gene_chromosomes, 4)}.",
            genotypes.source,
        )
    order, start, stop = find_sites_in_regions(variants, add_windows(genes, window))
    return Pairs(genes.assign(start=start, stop=stop), variants, order)


def match_listed_pairs(genes: pd.DataFrame, genotypes: Genotypes, listed: pd.DataFrame) -> Pairs:
    """Match the `listed` names to `genes` and `genotypes`. A shared name stands for all that have it."""
    source = listed.attrs["source"]
    variants = genotypes.variants
    pairs = listed.assign(line=np.arange(len(listed)))
    for column, table, aliases in (
        ("phenotype_id", genes, _list_gene_aliases(genes)),
        ("variant_id", variants, list_variant_aliases(variants)),
    ):
        rows = aliases.reset_index(name=column).drop_duplicates()
        pairs = pairs.merge(rows.rename(columns={"index": f"{column}_row"}), how="left", on=column)
        absent = pairs[column][pairs[f"{column}_row"].isna()]
        _report_absent(absent, len(pairs), table[column], source)
        pairs.loc[absent.index, f"{column}_row"] = len(table) + pd.factorize(absent)[0]
        table = pd.concat(
            [table, pd.DataFrame({column: absent.unique()}, dtype=table[column].dtype)], ignore_index=True
        )
        genes, variants = (table, variants) if column == "phenotype_id" else (genes, table)

    rows = pairs[["phenotype_id_row", "variant_id_row"]].astype(int).drop_duplicates()
    codes, used = pd.factorize(rows.phenotype_id_row)
    by_gene = np.argsort(codes, kind="stable")
    stop = np.cumsum(np.bincount(codes))
    genes = genes.iloc[used].reset_index(drop=True).fillna({"column": -1}).astype({"column": int})
    genes = genes.assign(start=stop - np.bincount(codes), stop=stop)
    return Pairs(genes, variants, rows.variant_id_row.to_numpy()[by_gene], np.argsort(by_gene))


def _list_gene_aliases(genes: pd.DataFrame) -> pd.Series:
    """Return each gene's unique id and its name as written, indexed by its row."""
    return pd.concat([genes.phenotype_id, genes.name])


def _report_absent(absent: pd.Series, listed_count: int, ids: pd.Series, source: str) -> None:
    """Log the listed names that are not among the data's `ids`. Raise InputError if that is all of them."""
    if len(absent) == listed_count:
        message = f"no listed {ids.name} ({format_names(absent.unique(), 4)}) is in the data ({format_names(ids, 4)})."
        raise InputError(message, source)
    if len(absent):
        logger.info(
            f"{absent.nunique():,} listed {ids.name}s are not in the data, such as {format_names(absent.unique(), 3)}."
        )
