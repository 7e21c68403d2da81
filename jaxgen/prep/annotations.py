"""Resolution of states, covariates, donors and subsets, and their matching to the cells by id."""

import os
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from pandas.api.types import is_bool_dtype, is_numeric_dtype, is_string_dtype
from scipy import sparse

from jaxgen.errors import InputError, format_names
from jaxgen.io.keyed_tables import compute_overlap, read_keyed_table, set_id_index

Annotation: TypeAlias = str | os.PathLike[str] | Sequence[str] | pd.DataFrame | pd.Series | np.ndarray
"""An obsm key; obs columns, as a list or joined by commas; a table or its path; or an array in the cells' order."""

MAX_COLUMNS = 200
"""The maximum number of columns of a state, or of the covariates, after one-hot encoding."""


def is_numeric(column: pd.Series) -> bool:
    """Return whether `column` holds numbers. Booleans count as categories."""
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def parse_obs_columns(adata: AnnData, spec: Annotation) -> list[str] | None:
    """Return the obs columns that `spec` lists, or None if it is another kind of annotation."""
    if isinstance(spec, str) and spec not in adata.obsm:
        spec = [spec] if spec in adata.obs else [name.strip() for name in spec.split(",") if name.strip()]
    if (
        isinstance(spec, list | tuple)
        and spec
        and all(isinstance(name, str) and name in adata.obs for name in spec)
    ):
        return list(dict.fromkeys(spec))
    return None


def resolve_annotation(
    adata: AnnData,
    spec: Annotation,
    parameter: str,
    donors: pd.Series | None = None,
    limit: int = MAX_COLUMNS,
) -> pd.DataFrame:
    """Return a table with a row for each cell, and missing values where `spec` has no row.

    Args:
        adata: The cells.
        spec: The user's argument.
        parameter: Its name, for error messages.
        donors: Each cell's donor, if a table may be keyed by donor.
        limit: The maximum number of columns of a matrix.
    """
    if columns := parse_obs_columns(adata, spec):
        table = adata.obs[columns]
    elif isinstance(spec, str) and spec in adata.obsm:
        table = _match_by_position(adata, adata.obsm[spec], parameter, limit)
    elif isinstance(spec, pd.DataFrame | pd.Series):
        table = set_id_index(pd.DataFrame(spec), _list_keys(adata, donors), f"`{parameter}`")
        table = match_to_cells(adata, table, parameter, donors)
    elif isinstance(spec, str | os.PathLike) and os.access(spec, os.F_OK):
        table = match_to_cells(adata, read_keyed_table(spec, _list_keys(adata, donors)), parameter, donors)
    elif hasattr(spec, "shape"):
        table = _match_by_position(adata, spec, parameter, limit)
    else:
        raise InputError(
            f"`{parameter}` {spec!r} is not a file, an obsm key or a list of obs columns. "
            f"The obsm keys are: {format_names(adata.obsm)}. The obs columns are: {format_names(adata.obs, 40)}."
        )
    for name, column in table.items():
        if is_numeric(column) and (infinite := column.abs() == np.inf).any():
            message = (
                f"`{parameter}` column {name!r} is infinite in cell {infinite.idxmax()!r}. Use NaN instead."
            )
            raise InputError(message, table.attrs.get("source"))
    return table.reset_index(drop=True)


def get_obs_column(adata: AnnData, name: str, parameter: str) -> pd.Series:
    """Return the obs column `name`, which is the argument of `parameter`, with a default index."""
    if name not in adata.obs:
        raise InputError(
            f"`{parameter}` {name!r} is not an obs column. Those are: {format_names(adata.obs, 40)}."
        )
    return adata.obs[name].reset_index(drop=True)


def to_labels(column: pd.Series) -> pd.Series:
    """Convert `column` to categories of text. Integral floats are written as integers, and blanks are missing."""
    if column.dtype.kind == "f":
        column = column.convert_dtypes()
    text = column.astype(str)
    return text.where(column.notna() & (text != "")).astype("category")


def make_storable(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` in a form that an h5ad file can store.

    HDF5 allows no slash in a column's name, and stores text with missing values or mixed types only as a category.
    """
    table = table.rename(columns=lambda name: str(name).replace("/", "_"))
    return table.assign(**{name: to_labels(x) for name, x in table.items() if is_string_dtype(x.dtype)})


def match_to_cells(
    adata: AnnData, table: pd.DataFrame, parameter: str, donors: pd.Series | None = None
) -> pd.DataFrame:
    """Return the row of `table` for each cell, by cell id or by `donors`, whichever matches more rows."""
    source = table.attrs.get("source", f"`{parameter}`")
    ids = table.index.astype(str)
    keys = _list_keys(adata, donors)
    if ids.equals(adata.obs_names):  # as `states fit` writes them, even if they repeat
        return table.set_axis(adata.obs_names)
    key = max(keys, key=lambda key: compute_overlap(ids, key))
    if ids.intersection(key).empty:
        advice = "One column must hold the ids of the cells, or of the donors named by `donor`."
        if any(key.isin(table.columns).any() for key in keys):
            advice = "This table is transposed: it needs a row for each cell or donor."
        elif adata.var_names.isin(ids).any():
            advice = "The counts seem to be transposed: pass `transpose=True`."
        expected_ids = "; ".join(format_names(key.unique(), 4) for key in keys)
        raise InputError(
            f"none of the table's ids ({format_names(ids, 4)}) is among the counts' ({expected_ids}). {advice}",
            source,
        )
    for names, owner in (ids, "table"), (adata.obs_names if key is keys[0] else ids, "counts"):
        if names.has_duplicates:
            repeated = format_names(names[names.duplicated()].unique(), 4)
            raise InputError(
                f"cannot be matched, as these ids of the {owner} repeat: {repeated}. Make them unique.",
                source,
            )
    return table.set_axis(ids).reindex(key).set_axis(adata.obs_names)


def add_obs(adata: AnnData, path: str | os.PathLike[str], text: Collection[str | None] = ()) -> None:
    """Add the columns of a table keyed by cell to `adata.obs`, in place.

    Args:
        adata: The cells. Those that the table lacks get missing values.
        path: The table's file.
        text: The columns that hold labels, even if those look like numbers. None is ignored.
    """
    table = match_to_cells(adata, read_keyed_table(path, [adata.obs_names], [*filter(None, text)]), "obs")
    adata.obs[table.columns] = table


def select_cells(adata: AnnData, subset: Mapping[str, object]) -> np.ndarray:
    """Return whether each cell has, in every obs column of `subset`, the value or one of the listed values."""
    is_selected = np.ones(adata.n_obs, bool)
    for name, requested in subset.items():
        column = to_labels(get_obs_column(adata, name, "subset"))
        values = to_labels(pd.Series(np.atleast_1d(np.asarray(requested))))
        if len(absent := values[~values.isin(column)]):
            present = format_names(column.cat.categories)
            raise InputError(
                f"`subset`: no cell has {format_names(absent)} in {name!r}, which holds {present}."
            )
        is_selected &= column.isin(values).to_numpy()
    return is_selected


def require_width(width: int, parameter: str, detail: str = "", limit: int = MAX_COLUMNS) -> None:
    """Raise InputError if `parameter` gives more than `limit` columns. `detail` follows `width` in the message."""
    if width > limit:
        raise InputError(
            f"`{parameter}` gives {width:,} columns{detail}, and the limit is {limit:,}. "
            "Use fewer dimensions or categories, and check that no id or number is being read as a category."
        )


def _list_keys(adata: AnnData, donors: pd.Series | None) -> list[pd.Index]:
    """Return each cell's id, and its donor's id if there are `donors`."""
    return [adata.obs_names] if donors is None else [adata.obs_names, pd.Index(donors.astype(object))]


def _match_by_position(
    adata: AnnData, matrix: np.ndarray | pd.DataFrame | sparse.sparray, parameter: str, limit: int
) -> pd.DataFrame:
    if len(matrix.shape) not in (1, 2) or matrix.shape[0] != adata.n_obs:
        raise InputError(
            f"`{parameter}` has the shape {matrix.shape}, but needs a row for each of {adata.n_obs:,} cells."
        )
    require_width(np.prod(matrix.shape[1:], dtype=int), parameter, limit=limit)
    if not isinstance(matrix, pd.DataFrame):
        matrix = pd.DataFrame(
            sparse.coo_array(matrix).toarray() if sparse.issparse(matrix) else np.asarray(matrix)
        )
    return matrix.set_axis(adata.obs_names)


def describe_columns(table: pd.DataFrame) -> str:
    """Describe how the columns of `table` are read, which reveals numbered clusters that are read as numeric."""
    if table.shape[1] > 4 and all(is_numeric(column) for _, column in table.items()):
        return f"{table.shape[1]} numeric columns"
    kinds = (
        f"{name} ({'numeric' if is_numeric(x) else f'{x.nunique()} levels'})" for name, x in table.items()
    )
    return ", ".join(kinds)
