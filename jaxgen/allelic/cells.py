"""Selecting the cells of a run, with their design and their states."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen.allelic.inputs import ImbalanceOptions, Inputs, RatesOptions
from jaxgen.errors import InputError, format_names
from jaxgen.matrix.operations import Matrix, has_any_value
from jaxgen.messages import logger
from jaxgen.prep.annotations import (
    describe_columns,
    get_obs_column,
    parse_obs_columns,
    resolve_annotation,
    select_cells,
    to_labels,
)
from jaxgen.prep.cells import select_usable_cells
from jaxgen.prep.counts import select_counts_by_cell
from jaxgen.prep.covariates import reduce_covariates
from jaxgen.prep.numbered_labels import convert_numbered_labels
from jaxgen.prep.states import build_state_matrix, principal_components
from jaxgen.stats.design import Design


@dataclass(frozen=True)
class CellSelection:
    """The cells that a run uses."""

    rows: np.ndarray
    """Their indices in the AnnData."""
    donors: np.ndarray | None
    design: Design
    categories: np.ndarray | None
    """For each covariate of the design, the index of its category, or −1 if it is numeric."""

    def draw_permutation(self, seed: int) -> np.ndarray:
        """Permute the cells within donors, and within the levels of the largest category."""
        cell_count = len(self.rows)
        strata = [np.zeros(cell_count), *(x for x in (self.donors, self.design.groups) if x is not None)]
        permutation = np.empty(cell_count, int)
        permutation[np.lexsort(strata)] = np.lexsort(
            [np.random.default_rng(seed).random(cell_count), *strata]
        )
        return permutation

    def find_level_cells(self) -> np.ndarray:
        """Return the index of one cell in each level of each category."""
        design = self.design
        cells = [0] if design.groups is None else [*np.unique(design.groups, return_index=True)[1]]
        if design.covariates is not None and self.categories is not None:
            cells += [*design.covariates.argmax(0)[self.categories >= 0]]
        return np.unique(cells).astype(np.int32)


def select_complete_cells(
    adata: AnnData, options: Inputs, required: dict[str, pd.DataFrame], *, group_by_donor: bool = False
) -> CellSelection:
    """Select the cells of the subset that have a donor and all covariates, and build their design.

    Args:
        adata: The counts.
        options: The subset, the donors and the covariates.
        required: Further tables in which a cell may have no missing value, by the name that messages use.
        group_by_donor: Make the donors the design's groups, even if a category has more levels.
    """
    tables = {}
    donors = None if options.donor is None else to_labels(get_obs_column(adata, options.donor, "donor"))
    if donors is not None:
        tables["donor"] = donors.to_frame()
    if options.covariates is not None:
        covariates = resolve_annotation(adata, options.covariates, "covariates", donors)
        tables["covariate"] = convert_numbered_labels(covariates)
    fixed_effects = pd.concat([pd.DataFrame(index=range(adata.n_obs)), *tables.values()], axis=1)
    rows = select_usable_cells(select_cells(adata, options.subset or {}), tables | required, fixed_effects)

    groups, matrix, categories, dropped = reduce_covariates(fixed_effects.iloc[rows], first=group_by_donor)
    if options.covariates is not None:
        logger.info(f"Covariates: {describe_columns(tables['covariate'].iloc[rows])}.")
    if dropped := [name for name in dropped if name != options.donor]:
        logger.info(f"Dropped as constant, or collinear with the other covariates: {format_names(dropped)}.")
    donor_codes = None if donors is None else donors.cat.codes.to_numpy()[rows]
    return CellSelection(rows, donor_codes, Design(matrix, groups), categories)


def select_cells_with_states(
    adata: AnnData, total: Matrix, options: ImbalanceOptions | RatesOptions, *, group_by_donor: bool = False
) -> tuple[CellSelection, np.ndarray]:
    """Select the complete cells, and scale their states. The default state is computed from `total`."""
    if options.state is None:
        cells = select_complete_cells(adata, options, {}, group_by_donor=group_by_donor)
        components = _compute_default_state(select_counts_by_cell(adata, total, cells.rows), options.seed)
        return cells, build_state_matrix(components, keep_scale=True, degree=options.degree)
    table = resolve_annotation(adata, options.state, "state")
    cells = select_complete_cells(adata, options, {"state": table}, group_by_donor=group_by_donor)
    table = table.iloc[cells.rows]
    powers = f", with powers up to {options.degree}" if options.degree > 1 else ""
    logger.info(f"State: {describe_columns(table)}{powers}.")
    is_matrix = not parse_obs_columns(adata, options.state)
    return cells, build_state_matrix(table, keep_scale=is_matrix, degree=options.degree)


def _compute_default_state(total: Matrix, seed: int) -> pd.DataFrame:
    if total.shape[1] < 2 or not has_any_value(total):
        raise InputError(
            "the counts have too few features with reads for principal components. Give a `state`."
        )
    components = pd.DataFrame(principal_components(total, seed=seed))
    logger.info(f"State: {components.shape[1]} principal components of the totals.")
    return components
