"""Matching expression, genotypes, kinship and annotations by id, into the arrays of one study."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from jaxgen import io
from jaxgen.eqtl.bulk import normalise_bulk_values
from jaxgen.eqtl.inputs import Inputs
from jaxgen.errors import InputError, format_names
from jaxgen.matrix.operations import Matrix, has_any_value, iter_chunks, sum_columns, take_rows
from jaxgen.memory import MemoryConfig
from jaxgen.messages import logger
from jaxgen.prep import annotations
from jaxgen.prep.annotations import describe_columns, get_obs_column, resolve_annotation, to_labels
from jaxgen.prep.cells import select_usable_cells
from jaxgen.prep.coding import build_covariate_matrix, build_membership_matrix
from jaxgen.prep.counts import get_layer_matrix, is_count_matrix, require_counts, require_natural_scale
from jaxgen.prep.covariates import MAX_GROUPS
from jaxgen.prep.donors import (
    compute_population_structure,
    count_requested_pcs,
    open_kinship,
    select_genotyped_cells,
)
from jaxgen.prep.expression import fill_missing, to_gene_major
from jaxgen.prep.size_factors import MIN_GENES, find_varying_genes
from jaxgen.prep.states import build_state_table
from jaxgen.stats.families import Family, Gaussian, NegativeBinomial, Poisson

MAX_BY_GROUPS = 100


@dataclass(frozen=True)
class Study:
    """The user's inputs, for the cells that are used. Nothing here but the expression derives from the expression.

    Attributes:
        cells: Their ids.
        rows: Their indices in the user's expression.
        expression: Cells by genes, as CSC.
        likelihood: The distribution of the expression.
        has_counts: Whether it is raw counts, which have size factors.
        has_normal_values: Whether it is bulk values that are normally distributed in most genes.
        has_missing_values: Whether it has any NaN.
        size_factors: The user's, if any.
        context: The user's; None for the default, and a table without columns for no context.
        background: The user's; None for the context.
        cell_covariates: The covariates that vary within donors.
        donors: Each cell's donor, numbered in the order of the genotypes.
        genotyped: Each donor's index among the genotypes' donors.
        donor_covariates: The other covariates, and any genotype PCs.
        kinship: The donors' relatedness, or None if they are unrelated.
        groups: Each cell's value of `by`, with sorted categories; or None.
        memory: The budget that the expression is read within.
        alleles: With reads by haplotype, three more CSC matrices with a column for each gene: the cells' reads of
            haplotype 1, those of haplotype 2, and the donors' `AllelicSummary.bias`.
    """

    cells: pd.Index
    rows: np.ndarray
    expression: Matrix
    likelihood: Family
    has_counts: bool
    has_normal_values: bool
    has_missing_values: bool
    size_factors: np.ndarray | None
    context: pd.DataFrame | None
    background: np.ndarray | None
    cell_covariates: np.ndarray
    donors: np.ndarray
    genotyped: np.ndarray
    donor_covariates: np.ndarray
    kinship: np.ndarray | None
    groups: pd.Categorical | None
    memory: MemoryConfig
    alleles: tuple[Matrix, ...] = ()

    @property
    def group_count(self) -> int:
        """The number of `groups`, or 1 without any."""
        return 1 if self.groups is None else len(self.groups.categories)

    @property
    def is_bulk(self) -> bool:
        return len(self.donors) == len(self.genotyped)

    @property
    def value_count(self) -> int:
        """The values of one gene in `expression` and `alleles` together."""
        return sum(matrix.shape[0] for matrix in (self.expression, *self.alleles))

    def sum_by_donor(self, matrix: Matrix) -> sparse.csc_array:
        """Sum the rows of `matrix` over each donor's cells, in float64. NaN counts as 0."""
        membership = build_membership_matrix(self.donors).tocsc()
        sums = [membership[:, rows] @ fill_missing(chunk.tocsc()) for chunk, rows, _ in iter_chunks(matrix)]
        return sparse.hstack(sums, "csc") if matrix.format == "csc" else sum(sums[1:], sums[0]).tocsc()


def assemble_study(
    adata: AnnData, genotypes: io.Genotypes, options: Inputs, expects_counts: bool, memory: MemoryConfig
) -> Study:
    """Match the inputs. With `expects_counts`, cells whose values are no counts need an explicit `likelihood`."""
    ids = (
        adata.obs_names.to_series()
        if options.donor is None
        else get_obs_column(adata, options.donor, "donor")
    )
    ids = to_labels(ids.reset_index(drop=True))
    kinship = open_kinship(options.kinship)
    is_selected = select_genotyped_cells(
        ids, annotations.select_cells(adata, options.subset or {}), genotypes, kinship
    )
    tables = _resolve_annotations(adata, options, ids)

    matrix = get_layer_matrix(adata, options.layer, "layer", memory)
    all_cells = to_gene_major(matrix, adata.obs_names, adata.var_names)
    filled = fill_missing(all_cells)
    has_counts = _detect_counts(
        adata, filled, options, expects_counts and ids[is_selected].duplicated().any()
    )
    likelihood = options.family or (Poisson() if has_counts else Gaussian())
    if has_counts:
        sizes = _read_size_factors(adata, filled, options.size_factor)
        tables["or zero size factor"] = pd.DataFrame(np.where(sizes > 0, sizes, np.nan))
    covariates = tables.get("covariate", pd.DataFrame(index=ids.index))
    rows = select_usable_cells(is_selected, tables, covariates)

    genotyped, first_cells, donors = np.unique(genotypes.donors.get_indexer(ids.iloc[rows]), True, True)
    if not 3 <= len(genotyped) <= MAX_GROUPS:
        raise InputError(f"there are {len(genotyped):,} donors, but a study needs from 3 to {MAX_GROUPS:,}.")
    is_bulk = len(genotyped) == len(rows)
    expression = take_rows(all_cells, rows)
    has_normal_values = False
    if is_bulk and likelihood == Gaussian():
        expression, has_normal_values = normalise_bulk_values(expression)
    elif not has_counts:
        logger.info("Expression: normalised values, taken as they are.")

    context = pd.DataFrame(index=range(len(rows))) if is_bulk or options.has_no_context else None
    if "context" in tables:
        logger.info(f"Context: {describe_columns(tables['context'].iloc[rows])}.")
        context = build_state_table(tables["context"].iloc[rows], "context")
    background = None
    if "background" in tables:
        background = build_state_table(tables["background"].iloc[rows], "background").to_numpy()

    covariates = covariates.iloc[rows]
    if options.covariates is not None:
        logger.info(f"Covariates: {describe_columns(covariates)}.")
    varies = (covariates.groupby(donors).nunique() > 1).any().to_numpy(bool)
    _require_few_components(options, len(genotyped))
    donor_covariates = build_covariate_matrix(covariates.iloc[first_cells, ~varies])
    relatedness, components = compute_population_structure(
        genotypes.donors[genotyped], genotypes, kinship, options.genotype_pcs, donor_covariates
    )
    return Study(
        cells=adata.obs_names[rows],
        rows=rows,
        expression=expression,
        likelihood=likelihood,
        has_counts=has_counts,
        has_normal_values=has_normal_values,
        has_missing_values=filled is not all_cells,
        size_factors=None if options.size_factor is None else sizes[rows] / np.median(sizes[rows]),
        context=context,
        background=background,
        cell_covariates=build_covariate_matrix(covariates.loc[:, varies]),
        donors=donors,
        genotyped=genotyped,
        donor_covariates=np.hstack([donor_covariates, components]),
        kinship=relatedness,
        groups=_encode_groups(tables["group"].iloc[rows, 0], donors) if "group" in tables else None,
        memory=memory,
    )


def _resolve_annotations(adata: AnnData, options: Inputs, ids: pd.Series) -> dict[str, pd.DataFrame]:
    """Return the tables in which a cell must have no missing value, by the names that messages give them."""
    specs = {
        "context": None if options.has_no_context else options.context,
        "background": options.background,
        "covariates": options.covariates,
    }
    tables = {
        parameter.removesuffix("s"): resolve_annotation(adata, spec, parameter, ids)
        for parameter, spec in specs.items()
        if spec is not None
    }
    if options.group_column is not None:
        tables["group"] = to_labels(get_obs_column(adata, options.group_column, "by")).to_frame()
    return {"donor": ids.to_frame(), **tables}


def _encode_groups(labels: pd.Series, donors: np.ndarray) -> pd.Categorical:
    """Return the cells' groups. Raise InputError if there is one, or too many."""
    groups = pd.Categorical(labels.astype(str))
    names = groups.categories
    if not 2 <= len(names) <= MAX_BY_GROUPS:
        raise InputError(
            f"`by` needs from 2 to {MAX_BY_GROUPS} groups, but {labels.name!r} has {len(names):,} among the cells "
            f"used: {format_names(names, 4)}."
        )
    donor_counts = pd.Series(donors).groupby(groups, observed=True).nunique()
    logger.info(f"Groups, with their donors: {', '.join(f'{k} ({v:,})' for k, v in donor_counts.items())}.")
    if donor_counts.sum() == donors.max() + 1:
        logger.info(
            "No donor is in two groups, so heterogeneity is not tested. `jaxgen eqtl interaction` tests it, "
            f"with {labels.name!r} as the `context`."
        )
    return groups


def _require_few_components(options: Inputs, donor_count: int) -> None:
    limit = min(donor_count - 3, annotations.MAX_COLUMNS)
    counts = {
        "expression_pcs": options.expression_pcs,
        "genotype_pcs": count_requested_pcs(options.genotype_pcs),
    }
    for parameter, count in counts.items():
        if count > limit:
            raise InputError(
                f"`{parameter}={count}` is too many principal components for {donor_count:,} donors. "
                f"The maximum is {limit:,}."
            )


def _detect_counts(adata: AnnData, matrix: Matrix, options: Inputs, expects_counts: bool) -> bool:
    """Return whether the expression is taken as raw counts, and not as normalised values."""
    family = options.family
    if isinstance(family, NegativeBinomial) or (family is None and expects_counts):
        try:
            require_counts(matrix, adata.obs_names, adata.var_names, "the expression", "layer")
        except InputError as error:
            raise InputError(f'{error} To test them as they are, add `likelihood="gaussian"`.') from None
        return True
    if family is not None and family != Gaussian():
        _require_within_bounds(matrix, family)
    if (family is None or tuple(family.bounds) == (0, np.inf)) and is_count_matrix(matrix):
        return True
    if options.size_factor is not None:
        raise InputError(
            "`size_factor` is for raw counts, but the expression is taken as normalised. Remove it."
        )
    return False


def _require_within_bounds(matrix: Matrix, family: Family) -> None:
    lower, upper = family.bounds

    def is_outside(values: np.ndarray) -> np.ndarray:
        responses = np.asarray(family.response(jnp.asarray(values)))
        return (responses < lower) | (responses > upper)

    if has_any_value(matrix, is_outside):
        raise InputError(f"the expression has values outside [{lower}, {upper}], the range of `likelihood`.")


def _read_size_factors(adata: AnnData, counts: Matrix, column_name: str | None) -> np.ndarray:
    """Return the obs column; without one, any values that are 0 in just the cells with no default size factor."""
    varies = find_varying_genes(counts)
    totals = sum_columns(counts, varies)
    if column_name is None:
        return totals if varies.sum() >= MIN_GENES else np.ones(adata.n_obs)
    column = get_obs_column(adata, column_name, "size_factor")
    if not annotations.is_numeric(column) or ((column < 0) | (column == np.inf)).any():
        raise InputError(f"`size_factor` {column_name!r} must hold positive numbers, and not their logs.")
    sizes = column.to_numpy(float, na_value=np.nan)
    require_natural_scale(sizes, totals, column_name)
    return sizes
