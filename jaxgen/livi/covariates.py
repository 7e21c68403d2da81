"""Numbered labels among LIVI's covariates, in a fit and in the cells that a fitted model embeds."""

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen.prep.annotations import Annotation, is_numeric, resolve_annotation, to_labels
from jaxgen.prep.coding import Coding, encode_covariates
from jaxgen.prep.numbered_labels import convert_numbered_labels


def convert_label_columns(table: pd.DataFrame, donors: pd.Series) -> pd.DataFrame:
    """Convert numbered labels, such as batches 1 to 8, to categories.

    A column with one value per donor is classified by its donors and not by its cells. Otherwise every value of a
    quantity such as height would recur in many cells, and its levels would absorb the donors' effects.

    Args:
        table: Cells by covariates.
        donors: Each cell's donor.

    Returns:
        A copy of `table`.
    """
    table = table.copy()
    for index, (_, column) in enumerate(table.items()):
        if not is_numeric(column):
            continue
        groups = column.groupby(donors.array, observed=True)
        values = groups.first() if (groups.nunique() <= 1).all() else column
        if not is_numeric(convert_numbered_labels(values.to_frame()).iloc[:, 0]):
            table.isetitem(index, to_labels(column).array)
    return table


def encode_new_covariates(
    adata: AnnData, covariates: Annotation | None, coding: Coding, donors: pd.Series, rows: np.ndarray
) -> np.ndarray:
    """Encode the covariates of new cells with the coding of a fit.

    Args:
        adata: The new cells.
        covariates: Their covariates. By default, the obs columns with the names in `coding`.
        coding: The coding of the fit's covariates.
        donors: Each cell's donor.
        rows: The indices of the cells to encode. Other cells may have missing values.

    Returns:
        Those cells by the columns of the coding.
    """
    if not coding:
        return np.zeros((len(rows), 0))
    names = [code["name"] for code in coding]
    table = resolve_annotation(adata, names if covariates is None else covariates, "covariates", donors).iloc[
        rows
    ]
    table = table.rename(columns=str, index=str).reindex(columns=names)
    # `to_labels` writes 1.0 as "1", which is the level that the fit stored.
    categories = {code["name"]: to_labels(table[code["name"]]) for code in coding if "levels" in code}
    return encode_covariates(AnnData(obs=table.assign(**categories)), None, coding)
