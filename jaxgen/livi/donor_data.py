"""Matching donor embeddings to genotypes or traits, covariates and kinship."""

import os
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen import io
from jaxgen.errors import InputError, format_names
from jaxgen.livi.columns import STATUSES
from jaxgen.livi.covariates import convert_label_columns
from jaxgen.livi.donor_embeddings import DonorEmbeddings
from jaxgen.livi.inputs import AssociateOptions
from jaxgen.messages import logger
from jaxgen.prep.annotations import (
    Annotation,
    describe_columns,
    is_numeric,
    parse_obs_columns,
    resolve_annotation,
)
from jaxgen.prep.coding import fit_coding, standardise_columns
from jaxgen.prep.donors import (
    compute_population_structure,
    count_requested_pcs,
    open_kinship,
    select_genotyped_cells,
)
from jaxgen.prep.expression import normalise_quantiles

_DONOR_COLUMN = " donor"  # no table has a name that starts with a space
# The intercept, the variant and two residual degrees of freedom.
_MIN_DONORS_BEYOND_COVARIATES = 4


class Predictors(NamedTuple):
    """Some variants or traits.

    Attributes:
        indices: The index of each among all.
        values: Predictors by donors. NaN marks a missing dosage, and a missing trait has the mean.
        statuses: Codes of `STATUSES`, before any filter on allele counts.
        maf: The minimum minor allele frequency of variants, or None for traits.
    """

    indices: np.ndarray
    values: np.ndarray
    statuses: np.ndarray
    maf: float | None


@dataclass(frozen=True)
class VariantReader:
    """Reads the dosages of the donors `donor_indices` of `genotypes`, and filters them by `maf`."""

    genotypes: io.Genotypes
    donor_indices: np.ndarray
    maf: float

    def list_predictors(self) -> pd.DataFrame:
        """Return the id, position and alleles of each variant."""
        return self.genotypes.variants.drop(columns=["name", "status"])

    def read_predictors(self, indices: np.ndarray) -> Predictors:
        """Read the variants `indices`."""
        dosages = self.genotypes.read_compact(indices, self.donor_indices)
        statuses = self.genotypes.variants.status.iloc[indices].map(STATUSES.codes).to_numpy(np.int8)
        return Predictors(indices, dosages, statuses, float(self.maf))


@dataclass(frozen=True)
class TraitReader:
    """Reads the columns of `traits`, which is donors by traits."""

    traits: pd.DataFrame

    def list_predictors(self) -> pd.DataFrame:
        """Return the name of each trait as its variant_id."""
        return pd.DataFrame({"variant_id": self.traits.columns})

    def read_predictors(self, indices: np.ndarray) -> Predictors:
        """Read and centre the traits `indices`."""
        table = self.traits.iloc[:, indices]
        values = (table - table.mean()).fillna(0).to_numpy().T
        statuses = STATUSES.select_first(monomorphic=np.ptp(values, axis=1) == 0)
        return Predictors(indices, values, statuses, None)


@dataclass(frozen=True)
class DonorData:
    """The inputs of the association tests, with the same donors in the same order.

    Attributes:
        responses: Donors by the factors of each effect in turn, without the effects of `design`.
        design: Donors by the intercept, the covariates and the genotype PCs.
        kinship: Donors by donors, or None if they are unrelated.
        variants: A row for each variant or trait.
        reader: Reads their values.
    """

    responses: np.ndarray
    design: np.ndarray
    kinship: np.ndarray | None
    variants: pd.DataFrame
    reader: VariantReader | TraitReader


def prepare_donor_data(
    embeddings: DonorEmbeddings, genotypes: io.Genotypes | None, options: AssociateOptions
) -> DonorData:
    """Select the donors that all inputs have. Without `genotypes`, the predictors are `options.traits`."""
    kinship = open_kinship(options.kinship)
    all_donors = embeddings.donors
    is_used = select_genotyped_cells(
        all_donors.to_series(), np.ones(len(all_donors), bool), genotypes, kinship
    )
    covariate_table = _compute_donor_means(embeddings, options.covariates, "covariates")
    is_incomplete = is_used & covariate_table.isna().any(axis=1).to_numpy()
    if is_incomplete.any():
        logger.info(f"Left out {is_incomplete.sum():,} donors with a missing covariate.")
    donors = all_donors[is_used & ~is_incomplete]

    covariates = covariate_table.loc[donors].to_numpy(float)
    _require_donor_count(len(donors), covariates.shape[1] + count_requested_pcs(options.genotype_pcs))
    relatedness, components = compute_population_structure(
        donors, genotypes, kinship, options.genotype_pcs, covariates
    )
    _require_donor_count(len(donors), covariates.shape[1] + components.shape[1])
    design = np.column_stack([np.ones(len(donors)), standardise_columns(covariates), components])
    responses = np.hstack([table.loc[donors] for table in embeddings.tables.values()], dtype=float)

    reader: VariantReader | TraitReader
    if genotypes is None:
        reader = TraitReader(_compute_donor_means(embeddings, options.traits, "traits").loc[donors])
    else:
        reader = VariantReader(genotypes, genotypes.donors.get_indexer(donors), options.maf)
    variants = reader.list_predictors()
    if variants.empty:
        raise InputError(
            f"`{'traits' if genotypes is None else 'genotypes'}` has no variant or trait to test."
        )
    logger.info(f"Using {len(donors):,} of {len(all_donors):,} donors.")
    return DonorData(
        _residualise_responses(responses, design, options.ranks), design, relatedness, variants, reader
    )


def _require_donor_count(donor_count: int, covariate_count: int) -> None:
    minimum = covariate_count + _MIN_DONORS_BEYOND_COVARIATES
    if donor_count < minimum:
        raise InputError(
            f"{donor_count:,} donors are too few for a test with {covariate_count:,} covariates, which needs "
            f"at least {minimum:,}."
        )


def _residualise_responses(responses: np.ndarray, design: np.ndarray, use_ranks: bool) -> np.ndarray:
    """Regress out `design`. With `use_ranks`, replace the residuals by normal scores of the same variance."""
    residuals = responses - design @ np.linalg.lstsq(design, responses)[0]
    # A response that the design determines must be exactly 0, or its rounding errors would be tested.
    residuals *= residuals.std(0) > 1e-6 * np.abs(responses).max(0)
    if not use_ranks:
        return residuals
    return standardise_columns(normalise_quantiles(residuals.T).T) * residuals.std(0, ddof=1)


def _compute_donor_means(
    embeddings: DonorEmbeddings, annotation: Annotation | None, parameter: str
) -> pd.DataFrame:
    """Return each donor's mean of each number in `annotation`, and its fraction of cells in each level."""
    if annotation is None:
        return pd.DataFrame(index=embeddings.donors)
    cells, cell_donors = _build_cell_annotations(embeddings, annotation, parameter)
    table = resolve_annotation(cells, annotation, parameter, cell_donors.reset_index(drop=True))
    if parameter == "covariates":
        table = convert_label_columns(table, cell_donors)
    table = table.assign(**{_DONOR_COLUMN: cell_donors.array})
    # If all cells of each donor agree, one row per donor gives the same means.
    distinct_rows = table.drop_duplicates()
    if distinct_rows[_DONOR_COLUMN].is_unique:
        table = distinct_rows
    row_donors = table.pop(_DONOR_COLUMN).astype(str)
    logger.info(f"{parameter.capitalize()}: {describe_columns(table)}.")
    columns = [encoded for _, column in table.items() for encoded in _encode_column(column, parameter)]
    return pd.concat([table[[]], *columns], axis=1).groupby(row_donors).mean().reindex(embeddings.donors)


def _encode_column(column: pd.Series, parameter: str) -> list[pd.Series]:
    """Return a numeric `column` as floats, or an indicator of each level. Two levels give one indicator."""
    if is_numeric(column):
        return [column.astype(float).rename(str(column.name))]
    levels = fit_coding(column.dropna().to_frame(), parameter)[0]["levels"]
    labels = column.astype(str)
    return [
        (labels == level).astype(float).where(column.notna()).rename(f"{column.name}={level}")
        for level in (levels[1:] if len(levels) == 2 else levels)
    ]


def _build_cell_annotations(
    embeddings: DonorEmbeddings, annotation: Annotation, parameter: str
) -> tuple[AnnData, pd.Series]:
    """Return the cells that `annotation` is matched to, and their donors. A table has one such row per donor.

    The donor-level obs columns are read only if `annotation` names columns and not a table.
    """
    estimates = embeddings.estimates
    cell_donors = (
        embeddings.donors.to_series().astype("category") if estimates is None else estimates.cell_donors
    )
    is_file = isinstance(annotation, str) and os.access(annotation, os.F_OK) and not os.path.isdir(annotation)  # noqa: PTH112
    if is_file or not isinstance(annotation, str | list | tuple):
        return AnnData(obs=pd.DataFrame(index=cell_donors.index)), cell_donors
    if estimates is None:
        raise InputError(
            f"`{parameter}` {annotation!r} is not a file, and a table of embeddings has no obs columns. Give a "
            "table keyed by donor."
        )
    try:
        cells = AnnData(obs=estimates.donors.loc[cell_donors].set_axis(cell_donors.index))
    except InputError as error:
        raise InputError(
            f"`{parameter}` {annotation!r} is neither a file nor readable as obs columns: {error} A table keyed by "
            'donor or by cell, such as adata.obs[["sex"]], needs no input of the fit.'
        ) from None
    if not parse_obs_columns(cells, annotation):
        raise InputError(
            f"`{parameter}` {annotation!r} is neither a file nor among the obs columns with one value per donor: "
            f"{format_names(estimates.donors, 40)}. Give other columns in a table."
        )
    return cells, cell_donors
