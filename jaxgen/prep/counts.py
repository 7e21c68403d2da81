"""Selection of a matrix from an AnnData, and validation that it holds counts."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen.errors import InputError, format_names
from jaxgen.io.counts import RAW_LAYER, extract_raw, require_shape
from jaxgen.matrix.disk import DiskSparseMatrix
from jaxgen.matrix.operations import (
    Matrix,
    has_any_value,
    iter_chunks,
    load_within_budget,
    take_rows,
    to_canonical,
)
from jaxgen.memory import MemoryConfig
from jaxgen.messages import logger

MAX_COUNT = 2**24 - 1
"""The largest count of one feature in one cell. Single precision holds every integer up to it."""


def is_count_matrix(matrix: Matrix) -> bool:
    """Return whether every entry of `matrix` is an integer from 0 to `MAX_COUNT`."""
    return not has_any_value(matrix, lambda values: not _is_count_array(values))


def require_counts(matrix: Matrix, cells: pd.Index, features: pd.Index, name: str, parameter: str) -> None:
    """Raise InputError for the first entry of `matrix` that is not a count.

    The message calls the entry `name`, locates it in `cells` and `features`, and suggests setting `parameter`.
    """
    if not is_count_matrix(matrix):
        value, location = find_first_entry(
            matrix, lambda x: (x < 0) | (x > MAX_COUNT) | (x != np.rint(x)), cells, features
        )
        raise InputError(
            f"{name} is {value:g} for {location}, but counts are integers from 0 to {MAX_COUNT:,}. "
            f"If the values are normalised, choose the raw counts with `{parameter}`."
        )


def select_rows_by_cell(
    adata: AnnData, matrix: Matrix, rows: np.ndarray | None = None
) -> tuple[Matrix, pd.Index]:
    """Return the `rows` (by default all) of a `matrix` of `adata` as canonical CSR, and those cells' ids."""
    rows = np.arange(adata.n_obs) if rows is None else rows
    return take_rows(to_canonical(matrix, "csr"), rows), adata.obs_names[rows]


def select_counts_by_cell(adata: AnnData, matrix: Matrix, rows: np.ndarray | None = None) -> Matrix:
    """Return the `rows` of `matrix` as `select_rows_by_cell` does, and require that they hold counts."""
    counts, names = select_rows_by_cell(adata, matrix, rows)
    require_counts(counts, names, adata.var_names, "the count", "layer")
    return counts


def find_first_entry(
    matrix: Matrix, predicate: Callable[[np.ndarray], np.ndarray], cells: pd.Index, features: pd.Index
) -> tuple[float, str]:
    """Return the first value, by feature and then by cell, for which `predicate` holds, and its location as text."""
    chunk, rows, columns = next(x for x in iter_chunks(matrix) if predicate(x[0].data).any())
    (row, column) = chunk.tocoo().coords
    flagged = np.flatnonzero(predicate(chunk.data))
    entry = flagged[column[flagged].argmin()]
    location = f"feature {features[columns][column[entry]]!r} in cell {cells[rows][row[entry]]!r}"
    return chunk.data[entry], location


def get_layer_matrix(adata: AnnData, layer: str | None, parameter: str, memory: MemoryConfig) -> Matrix:
    """Return X, or the `layer` that `parameter` named; "raw" is `.raw`. It stays on disk if it exceeds `memory`."""
    require_anndata(adata)
    source = extract_raw(adata) if layer == RAW_LAYER else adata
    if not source.var_names.equals(adata.var_names):
        raise InputError("`adata.raw` has other features than `adata`. Pass `jaxgen.io.extract_raw(adata)`.")
    matrix = source.X if layer in (None, "X") else source.layers.get(layer)
    if matrix is None:
        layers = format_names([*filter(None, adata.layers), *([] if adata.raw is None else [RAW_LAYER])])
        raise InputError(
            f"there is no layer {layer or 'X'!r}. Choose one with `{parameter}`; the layers are: {layers}."
        )
    return load_within_budget(matrix, memory)


def use_raw_counts(adata: AnnData, layer: str | None) -> AnnData:
    """Switch to `.raw` if `layer` names it, or if only `.raw` holds counts. For methods that need counts.

    Args:
        adata: The user's data.
        layer: The layer that the user named, if any.

    Returns:
        The AnnData to give to `get_layer_matrix`, with the same `layer`.
    """
    require_anndata(adata)
    if layer == RAW_LAYER:
        return extract_raw(adata)
    if (
        layer is not None
        or adata.raw is None
        or (adata.X is not None and is_count_matrix(DiskSparseMatrix.from_matrix(adata.X)))
    ):
        return adata
    if RAW_LAYER in adata.layers or not is_count_matrix(DiskSparseMatrix.from_matrix(adata.raw.X)):
        return adata
    logger.info(f"X holds no counts, so those of .raw are used: {adata.raw.n_vars:,} features.")
    return extract_raw(adata)


def require_natural_scale(size_factors: np.ndarray, totals: np.ndarray, column: str) -> None:
    """Refuse size factors that are logarithms of the cells' totals.

    Args:
        size_factors: The user's value for each cell. NaN is ignored.
        totals: Each cell's total count.
        column: The obs column of the size factors, for the error message.
    """
    is_usable = (size_factors > 0) & (totals > 0)
    sizes = size_factors[is_usable]
    log_totals = np.log(totals[is_usable])
    # Size factors centre on 1 or on the totals. The logs of 30 to 10^9 reads, in any usual base, lie between.
    if len(sizes) < 3 or not 1.5 < np.median(sizes) < 30:
        return
    variance_as_natural = np.var(log_totals - np.log(sizes))
    variance_as_logs = min(np.var(log_totals - sizes * np.log(base)) for base in (2, np.e, 10))
    if variance_as_logs < 0.8 * variance_as_natural:
        raise InputError(
            f"`size_factor` {column!r} holds logarithms: its exponential fits the cells' total counts better than "
            "it does. Give size factors on the natural scale, or leave the option out."
        )


def require_anndata(adata: AnnData) -> None:
    """Raise InputError unless `adata` is an AnnData with a valid shape."""
    if not isinstance(adata, AnnData):
        raise InputError(
            f"the counts must be an AnnData, not {type(adata).__name__}: see jaxgen.io.read_counts."
        )
    require_shape(adata.shape)


def _is_count_array(values: np.ndarray) -> bool:
    is_integral = values.dtype.kind != "f" or np.array_equal(values, np.rint(values))
    return bool(is_integral and values.min(initial=0) >= 0 and values.max(initial=0) <= MAX_COUNT)
