"""Matching gene sets to the genes of the data."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from jaxgen import io
from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.messages import logger
from jaxgen.prep.annotations import is_numeric

GeneSets: TypeAlias = Path | Mapping[str, Iterable[str]]
"""A GMT file, or the genes of each set by its name."""


def match_gene_sets(
    var: pd.DataFrame, gene_sets: GeneSets, symbols: str | None
) -> tuple[pd.DataFrame, pd.Index]:
    """Match `gene_sets` to the features of `var`, ignoring case.

    Args:
        var: The annotations of the features.
        gene_sets: The sets.
        symbols: The column of `var` to match. By default, the index or text column with the most matches.

    Returns:
        A boolean table of sets by feature indices, and the symbol of each feature.
    """
    sets = gene_sets if isinstance(gene_sets, Mapping) else io.read_gene_sets(gene_sets)
    sets = {str(name): {str(gene).upper() for gene in genes} for name, genes in sets.items()}
    set_genes: set[str] = set().union(*sets.values())
    if symbols is not None and symbols not in var:
        raise InputError(f"`symbols` {symbols!r} is not a var column. The columns are: {format_names(var)}.")
    column = symbols or _find_symbol_column(var, set_genes)
    feature_symbols = pd.Index(var.index if column is None else var[column].astype(str).fillna(""))
    codes, unique_symbols = pd.factorize(feature_symbols.str.upper())
    matched_count = len(set_genes & {*unique_symbols})
    if not matched_count:
        raise InputError(
            f"no gene of the sets ({format_names(sorted(set_genes), 4)}) is among the features "
            f"({format_names(feature_symbols, 4)}). Use the same identifiers, or put the symbols in a var column.",
            "gene_sets" if isinstance(gene_sets, Mapping) else gene_sets,
        )
    suffix = "" if column is None else f", by the var column {column!r}"
    logger.info(f"Gene sets: {matched_count:,} of their {len(set_genes):,} genes are in the data{suffix}.")
    # The extra last column takes the index -1 of genes that the data lack.
    membership = np.zeros((len(sets), len(unique_symbols) + 1), bool)
    for row, genes in zip(membership, sets.values(), strict=True):
        row[unique_symbols.get_indexer([*genes])] = True
    return pd.DataFrame(membership[:, codes], [*sets]), feature_symbols


def drop_small_sets(membership: pd.DataFrame, min_genes: int) -> pd.DataFrame:
    """Return the rows of `membership` with at least `min_genes` genes. Raise InputError if there is none."""
    sizes = membership.sum(axis=1)
    if sizes.max() < min_genes:
        raise InputError(
            f"no set has {min_genes} of the {membership.shape[1]:,} selected genes; the largest has {sizes.max()}. "
            "Lower `min_genes`, or raise `genes`."
        )
    is_small = sizes < min_genes
    if is_small.any():
        logger.info(
            f"Dropped {is_small.sum():,} of {len(sizes):,} sets with fewer than {min_genes} of those genes; "
            f"{(sizes == 0).sum():,} have none."
        )
    return membership[~is_small]


def _find_symbol_column(var: pd.DataFrame, set_genes: set[str]) -> str | None:
    """Return the text column of `var` that has the most of the upper-case `set_genes`, or None for its index."""
    columns = {None: var.index.to_series()} | {name: x for name, x in var.items() if not is_numeric(x)}
    return max(columns, key=lambda name: len(set_genes & {*columns[name].astype(str).str.upper()}))
