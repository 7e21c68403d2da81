"""Conversion of a table of covariates to a design matrix."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.prep.annotations import is_numeric
from jaxgen.prep.coding import expand_columns

MAX_GROUPS = 20_000


class Covariates(NamedTuple):
    """The fixed effects of a fit.

    Attributes:
        groups: Each cell's level of the category with the most levels, which a fit absorbs by group sums.
        matrix: The other categories, one-hot, and the standardised numeric columns.
        categories: For each column of `matrix`, the index of its category, or −1 if it is numeric.
        dropped: The covariates that are constant, or collinear with the others.
    """

    groups: np.ndarray | None
    matrix: np.ndarray | None
    categories: np.ndarray | None
    dropped: list[str]


def find_singleton_cells(table: pd.DataFrame) -> np.ndarray:
    """Return whether each cell is the only one in a level of a category, whose intercept would fit it exactly."""
    is_singleton = np.zeros(len(table), bool)
    for name, column in table.items():
        if not is_numeric(column):
            is_unique = ~column.duplicated(keep=False).to_numpy()
            if is_unique.mean() > 0.5 or column.nunique() > MAX_GROUPS:
                raise InputError(
                    f"{name!r} has {column.nunique():,} levels in {len(column):,} cells. Levels must be shared "
                    f"between cells, and the limit is {MAX_GROUPS:,}. Is it an id, or a number stored as text?"
                )
            is_singleton |= is_unique
    return is_singleton


def reduce_covariates(table: pd.DataFrame, *, first: bool = False) -> Covariates:
    """Build a design without the covariates that are constant or collinear with the others.

    Args:
        table: Cells by covariates, without missing values.
        first: Take the groups from the first column, and not from the category with the most levels.

    Returns:
        The groups, the matrix of the other covariates, and the names of those that were dropped.
    """
    level_counts = [0 if is_numeric(column) else column.nunique() for _, column in table.items()]
    table = table if first else table.iloc[:, np.argsort(np.negative(level_counts), kind="stable")]
    groups = None
    if first or max(level_counts, default=0) > 1:
        groups = pd.factorize(table.iloc[:, 0].astype(str), sort=True)[0].astype(np.int32)
        table = table.iloc[:, 1:]

    basis = np.zeros((len(table), 0))
    blocks: list[np.ndarray] = []
    categories = []
    dropped = []
    for (name, column), block in zip(table.items(), expand_columns(table, "covariates"), strict=True):
        means = (
            block.mean(0)
            if groups is None
            else pd.DataFrame(block).groupby(groups).transform("mean").to_numpy()
        )
        residuals = block - means
        directions, singular_values, _ = np.linalg.svd(
            residuals - basis @ (basis.T @ residuals), full_matrices=False
        )
        # A copy in other units, stored in single precision, differs by about 1e-7.
        is_independent = singular_values > 1e-5 * np.linalg.norm(block)
        if is_independent.any():
            basis = np.hstack([basis, directions[:, is_independent]])
            categories += [-1 if is_numeric(column) else len(blocks)] * block.shape[1]
            blocks.append(block)
        else:
            dropped.append(str(name))
    matrix = np.hstack(blocks) if blocks else None
    return Covariates(
        groups, matrix, np.array(categories) if max(categories, default=-1) >= 0 else None, dropped
    )
