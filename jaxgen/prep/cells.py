"""Selection of the cells that an analysis can use."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, format_names
from jaxgen.messages import logger
from jaxgen.prep.covariates import find_singleton_cells
from jaxgen.validation import require_unique

# As Vireo, souporcell, demuxlet and Seurat's HTODemux label droplets that have no single donor.
_UNASSIGNED_LABELS = ("doublet", "multiplet", "unassigned", "ambiguous", "negative")


def select_usable_cells(
    is_selected: np.ndarray, tables: Mapping[str, pd.DataFrame], fixed_effects: pd.DataFrame
) -> np.ndarray:
    """Select the cells of an analysis, and report those that are left out.

    Args:
        is_selected: For each cell, whether it is in the user's subset.
        tables: By the name of their content, tables in which a cell must have no missing value. In the table
            "donor", a demultiplexer's label for a cell without a single donor counts as missing.
        fixed_effects: The covariates. A cell that is the only one in a level of a category is excluded.

    Returns:
        The indices of the cells.
    """
    rows = np.flatnonzero(is_selected)
    exclusions = []
    if "donor" in tables:
        donors = tables["donor"].iloc[rows, 0]
        labels = [label for label in donors.unique() if str(label).lower() in _UNASSIGNED_LABELS]
        is_unassigned = donors.isin(labels).to_numpy()
        rows = rows[~is_unassigned]
        if labels:
            exclusions.append(
                f"{is_unassigned.sum():,} labelled {format_names(sorted(labels))} in place of a donor"
            )
    for kind, table in tables.items():
        missing = table.iloc[rows].isna().any(axis=1).to_numpy()
        rows = rows[~missing]
        if missing.any():
            exclusions.append(f"{missing.sum():,} with a missing {kind}")
    while len(rows) and (is_singleton := find_singleton_cells(fixed_effects.iloc[rows])).any():
        rows = rows[~is_singleton]
        exclusions.append(f"{is_singleton.sum():,} alone in their donor or category")
    summary = f"{len(rows):,} of {len(is_selected):,} cells"
    summary += f" (left out: {', '.join(exclusions)})" if exclusions else ""
    if len(rows) < 2:
        raise InputError(f"only {summary} can be used. Check `subset`, and look for empty columns.")
    donors = f" from {tables['donor'].iloc[rows, 0].nunique():,} donors" if "donor" in tables else ""
    logger.info(f"Using {summary}{donors}.")
    return rows


def require_matchable_ids(cell_ids: pd.Index, rows: np.ndarray) -> None:
    """Refuse to write a table of the cells `rows` that a later command could not match to all `cell_ids`.

    Repeated ids are matched only by a table that lists every cell in the order of the counts.
    """
    if len(rows) < len(cell_ids):
        require_unique(cell_ids, "cell ids", None)
