"""Writing result tables into the slots of an AnnData."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen.errors import InputError
from jaxgen.prep.annotations import make_storable
from jaxgen.prep.features import get_feature_names


def align_rows(table: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """Return the rows of `table` for the cells or features `names`, with NaN for those that it lacks."""
    if not np.array_equal(table.index, names):
        if table.index.has_duplicates or not names.isin(table.index).any():
            raise InputError(
                "the result's names cannot be matched: they repeat, or `adata` has none of them."
            )
        table = table.reindex(names)
    return make_storable(table).set_axis(names)


def add_prefixed_columns(slot: pd.DataFrame, table: pd.DataFrame, key: str) -> None:
    """Add each column of the aligned `table` to `slot`, which is obs or var, as `key`_column."""
    for name, column in table.items():
        slot[f"{key}_{name}"] = column.array


def write_model_slots(
    adata: AnnData,
    key: str,
    states: pd.DataFrame,
    loadings: pd.DataFrame | None,
    tables: Mapping[str, pd.DataFrame],
) -> None:
    """Add a fitted model to `adata`, in place.

    Args:
        adata: The AnnData to add to.
        key: The model's name in the slots.
        states: Cells by dimensions, for `obsm[X_key]`.
        loadings: Features by dimensions, for `varm[key_loadings]`, or None.
        tables: Further tables, for `uns[key]`, which also gets the names of the dimensions.
    """
    aligned_states = align_rows(states, adata.obs_names)
    if loadings is not None:
        adata.varm[f"{key}_loadings"] = align_rows(loadings, get_feature_names(adata)).to_numpy()
    adata.obsm[f"X_{key}"] = aligned_states.to_numpy()
    storable_tables = {name: make_storable(table) for name, table in tables.items()}
    adata.uns[key] = {"names": np.array(states.columns, str), **storable_tables}
