"""Allelic counts from any format, as AnnData with the totals in X and `layers["allele1"]`."""

import pathlib
from collections.abc import Collection

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from jaxgen.errors import InputError, format_names
from jaxgen.io.counts import read_counts
from jaxgen.io.formats import Path
from jaxgen.io.long_tables import read_long_table
from jaxgen.io.pileups import read_cellsnp, read_vartrix


def read_allelic(
    path: Path,
    *,
    allele1: Path | None = None,
    allele2: Path | None = None,
    total: str | None = None,
    barcodes: Path | None = None,
    variants: Path | None = None,
    transpose: bool | None = False,
    text: Collection[str] = (),
) -> AnnData:
    """Read a cellsnp-lite directory, VarTrix's matrices, two tables of cells by features, or one long table.

    Args:
        path: The directory, VarTrix's ALT matrix, the long table, or the first of two tables. That table holds
            the totals if the second is `allele1`, and the counts of allele 1 if the second is `allele2`.
        allele1: The table of allele 1, or the name of its column in a long table.
        allele2: The table of allele 2, VarTrix's REF matrix, or the name of its column in a long table.
        total: The name of the column of totals in a long table.
        barcodes: The list of cell barcodes that VarTrix was run with.
        variants: The VCF that VarTrix was run with, or the file of its --out-variants.
        transpose: Whether the two tables have features in rows. None goes by their ids.
        text: Columns of a long table that hold labels, even if those look like numbers.

    Returns:
        Cells by features, with the total counts in X and those of allele 1 in `layers["allele1"]`.
    """
    file = pathlib.Path(path)
    if ".mtx" in file.suffixes:
        return read_vartrix(file, allele2, barcodes, variants)
    second_path = next((x for x in (allele1, allele2) if x is not None and pathlib.Path(x).exists()), None)
    if second_path is None:
        if file.is_dir():
            return read_cellsnp(file)
        return read_long_table(file, {"allele1": allele1, "allele2": allele2, "total": total}, text)
    if allele1 is not None and allele2 is not None:
        raise InputError("give a second table as either `allele1` or `allele2`, not both.", path)

    adata = read_counts(path, transpose=transpose)
    second = read_counts(second_path, transpose=transpose)
    rows = _match_ids(adata.obs_names, second.obs_names, "cells", path, second_path)
    columns = _match_ids(adata.var_names, second.var_names, "features", path, second_path)
    second_counts = sparse.csr_array(second.X)[rows][:, columns].sorted_indices()
    if allele1 is None:
        adata.layers["allele1"] = adata.X
        adata.X = second_counts.astype(float) + adata.X
    else:
        adata.layers["allele1"] = second_counts
    return adata


def _match_ids(
    first: pd.Index, second: pd.Index, kind: str, first_path: Path, second_path: Path
) -> np.ndarray:
    """Return the index in `second` of each id in `first`. Both must hold the same ids, of cells or features."""
    if first.equals(second):
        return np.arange(len(second))
    if len(first.symmetric_difference(second)):
        raise InputError(
            f"the {kind} differ from those of {first_path}. Only here: {format_names(second.difference(first), 4)}. "
            f"Only there: {format_names(first.difference(second), 4)}. Both tables need the same ids and orientation.",
            second_path,
        )
    if first.has_duplicates or second.has_duplicates:
        raise InputError(
            f"some {kind} share an id, so all must be in the order of {first_path}.", second_path
        )
    return second.get_indexer(first)
