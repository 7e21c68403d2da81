"""Encoding of a table's numeric and categorical columns as a matrix."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike
from scipy import sparse

from jaxgen.errors import InputError
from jaxgen.prep.annotations import Annotation, is_numeric, require_width, resolve_annotation

Coding: TypeAlias = list[dict[str, Any]]
"""For each column, a JSON object with its name, and its levels or its mean and scale."""


def fit_coding(table: pd.DataFrame, parameter: str) -> Coding:
    """Return the levels, or the mean and scale, of each column of `table`, the argument of `parameter`."""
    widths = pd.Series(
        [1 if is_numeric(column) else column.nunique() for _, column in table.items()], table.columns
    )
    require_width(
        widths.sum(), parameter, f" ({widths.max():,} from {widths.idxmax()!r})" if len(widths) else ""
    )
    return [
        {
            "name": str(name),
            "mean": float(column.astype(float).mean()),
            "scale": float(column.max() > column.min() and 1 / column.astype(float).std()),
        }
        if is_numeric(column)
        else {"name": str(name), "levels": sorted(column.astype(str).unique())}
        for name, column in table.items()
    ]


def expand_columns(table: pd.DataFrame, parameter: str, coding: Coding | None = None) -> list[np.ndarray]:
    """Return a matrix for each column: standardised if numeric (0 if constant), and one-hot if categorical.

    With the `coding` of an earlier table, a new level is encoded as the mean of that table's levels.
    """
    blocks = []
    for (_, column), encoding in zip(table.items(), coding or fit_coding(table, parameter), strict=True):
        if "levels" in encoding:
            levels = pd.Index(encoding["levels"])
            blocks.append(encode_one_hot(levels.get_indexer(column.astype(str)), len(levels)))
        else:
            blocks.append((column.to_numpy(float)[:, None] - encoding["mean"]) * encoding["scale"])
    return blocks


def build_covariate_matrix(table: pd.DataFrame, coding: Coding | None = None) -> np.ndarray:
    """Concatenate the results of `expand_columns` into cells by columns."""
    return np.hstack([np.zeros((len(table), 0)), *expand_columns(table, "covariates", coding)])


def encode_covariates(
    adata: AnnData, spec: Annotation | None, coding: Coding, donors: pd.Series | None = None
) -> np.ndarray:
    """Encode new cells' covariates with a model's `coding`. `spec` defaults to the obs columns of the same names."""
    names = [encoding["name"] for encoding in coding]
    table = (
        resolve_annotation(adata, names if spec is None else spec, "covariates", donors)
        if coding
        else adata.obs[[]]
    )
    table = table.rename(columns=str).reindex(columns=names)
    for encoding, (name, column) in zip(coding, table.items(), strict=True):
        if column.isna().any() or not ("levels" in encoding or is_numeric(column)):
            raise InputError(
                f"the model needs the covariate {name!r} for every cell, as it was fitted with it."
            )
    return build_covariate_matrix(table, coding)


def standardise_columns(matrix: np.ndarray) -> np.ndarray:
    """Scale each column of `matrix` to mean 0 and variance 1. A constant column becomes 0."""
    is_variable = np.ptp(matrix, axis=0) > 0
    return is_variable * (matrix - matrix.mean(0)) / np.where(is_variable, matrix.std(0, ddof=1), 1)


def encode_one_hot(indices: np.ndarray, level_count: int, dtype: DTypeLike = float) -> np.ndarray:
    """Return a one-hot row for each of the `indices`. The index −1 gives 1 / `level_count` in every column."""
    return np.vstack([np.eye(level_count), np.full(level_count, 1 / level_count)], dtype=dtype)[indices]


def build_membership_matrix(groups: np.ndarray, dtype: DTypeLike = float) -> sparse.csr_array:
    """Return the indicator matrix of groups by rows. A product with it sums the rows of each group."""
    return sparse.csr_array((np.ones(len(groups), dtype), (groups, np.arange(len(groups)))))
