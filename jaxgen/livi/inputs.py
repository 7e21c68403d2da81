"""The options of LIVI's commands, which `api` documents, and the conversion of an AnnData to arrays."""

import os
import pathlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen import io
from jaxgen.engine.training import TrainingOptions
from jaxgen.errors import InputError
from jaxgen.io.feature_types import choose_feature_type, get_feature_types
from jaxgen.io.formats import Path
from jaxgen.io.genotypes import GenotypePaths
from jaxgen.livi.covariates import convert_label_columns, encode_new_covariates
from jaxgen.livi.dominant_genes import find_dominant_genes, mask_genes
from jaxgen.livi.donor_columns import DONORS_FILE, select_donor_columns
from jaxgen.livi.estimates import Estimates
from jaxgen.livi.networks import DEFAULT_LIKELIHOOD, LIKELIHOODS, Parts, Spec
from jaxgen.matrix.operations import Matrix, take_columns
from jaxgen.memory import MemoryConfig
from jaxgen.messages import logger
from jaxgen.nn.layers import Layer
from jaxgen.prep.annotations import (
    Annotation,
    describe_columns,
    get_obs_column,
    resolve_annotation,
    select_cells,
    to_labels,
)
from jaxgen.prep.cells import require_matchable_ids, select_usable_cells
from jaxgen.prep.coding import build_covariate_matrix, fit_coding
from jaxgen.prep.counts import get_layer_matrix, select_counts_by_cell, use_raw_counts
from jaxgen.prep.covariates import MAX_GROUPS
from jaxgen.prep.donors import count_requested_pcs
from jaxgen.prep.features import get_feature_names, match_features
from jaxgen.prep.variable_genes import choose_model_genes
from jaxgen.runs.models import list_model_files
from jaxgen.runs.options import Options, declare_input, list_genotype_files, list_kinship_files
from jaxgen.stats.families import Family
from jaxgen.validation import require_choice, require_fraction, require_integer, require_ranges

_DEFAULT_HIDDEN = (256,)


@dataclass(frozen=True, kw_only=True)
class FitOptions(TrainingOptions):
    """The options of `fit`."""

    latent: int
    learning_rate: float
    donor: str
    covariates: Annotation | None = declare_input()
    likelihood: str | Family
    encoder: Layer | None
    decoder: Layer | None
    adversary: float
    refit: bool
    layer: str | None
    feature_type: str | None
    subset: Mapping[str, object] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_integer(1, latent=self.latent)
        require_fraction("learning_rate", self.learning_rate)
        require_ranges(adversary=(self.adversary, 0, 10**6))
        if not isinstance(self.likelihood, Family):
            require_choice("likelihood", self.likelihood, LIKELIHOODS)

    @property
    def parts(self) -> Parts:
        """The user's parts of the network."""
        return Parts(
            self.encoder, self.decoder, self.likelihood if isinstance(self.likelihood, Family) else None
        )


@dataclass(frozen=True, kw_only=True)
class EmbedOptions(Options):
    """The options of `embed`."""

    model: Estimates | Path = declare_input(list_model_files)
    covariates: Annotation | None = declare_input()
    layer: str | None


def _list_embedding_files(model: object) -> list[pathlib.Path]:
    if not isinstance(model, str | os.PathLike):
        return []
    path = pathlib.Path(model)
    return [path] if path.is_file() else [*list_model_files(path), path / DONORS_FILE]


@dataclass(frozen=True, kw_only=True)
class AssociateOptions(Options):
    """The options of `associate`."""

    model: Estimates | pd.DataFrame | Path = declare_input(_list_embedding_files)
    genotypes: GenotypePaths | pd.DataFrame | io.Genotypes | None = declare_input(list_genotype_files)
    traits: Annotation | None = declare_input()
    covariates: Annotation | None = declare_input()
    kinship: Path | pd.DataFrame | None = declare_input(list_kinship_files)
    genotype_pcs: int | str
    annotation: Path | pd.DataFrame | None = declare_input()
    window: int
    maf: float
    ranks: bool
    max_p: float

    def __post_init__(self) -> None:
        if (self.genotypes is None) == (self.traits is None):
            raise InputError("choose what to test with one of `genotypes` and `traits`.")
        require_fraction("max_p", self.max_p)
        count_requested_pcs(self.genotype_pcs)
        require_ranges(maf=(self.maf, 0, 0.5), window=(self.window, 0, 10**10))


class CellData(NamedTuple):
    """The cells of a fit or of an embedding.

    Attributes:
        counts: A CSR matrix of cells by the model's genes, with 0 for the dominant genes.
        covariates: Cells by encoded covariates.
        donors: The categorical donor of each cell, indexed by cell id.
    """

    counts: Matrix
    covariates: np.ndarray
    donors: pd.Series


def prepare_training_cells(
    adata: AnnData, options: FitOptions, memory: MemoryConfig
) -> tuple[Spec, CellData, pd.DataFrame]:
    """Select the cells and genes of a fit. Return its specification, its cells and its donor-level obs columns."""
    adata = use_raw_counts(adata, options.layer)
    feature_types = get_feature_types(adata.var)
    gene_indices = np.flatnonzero(
        feature_types == choose_feature_type(feature_types, options.feature_type, "genes")
    )
    matrix = get_layer_matrix(adata, options.layer, "layer", memory)
    donors = to_labels(get_obs_column(adata, options.donor, "donor"))
    covariates = pd.DataFrame(index=donors.index)
    if options.covariates is not None:
        covariates = resolve_annotation(adata, options.covariates, "covariates", donors)
    required_tables = {"donor": donors.to_frame(), "covariate": covariates}
    rows = select_usable_cells(select_cells(adata, options.subset or {}), required_tables, covariates[[]])
    cell_donors = _select_cell_donors(adata, donors, rows)
    covariates = convert_label_columns(covariates.iloc[rows], cell_donors)
    donor_count = len(cell_donors.cat.categories)
    if not 2 <= donor_count <= min(MAX_GROUPS, len(rows) / 2):
        raise InputError(
            f"`donor` {options.donor!r} gives {donor_count:,} donors for {len(rows):,} cells. LIVI needs from 2 to "
            f"{MAX_GROUPS:,} donors, with several cells each."
        )
    if options.covariates is not None:
        logger.info(f"Covariates: {describe_columns(covariates)}.")

    counts = take_columns(select_counts_by_cell(adata, matrix, rows), gene_indices)
    selected = choose_model_genes(counts, options.genes, options.encoder is None and options.decoder is None)
    counts = take_columns(counts, selected)
    gene_indices = gene_indices[selected]
    gene_totals = counts.sum(0, dtype=float)
    dominant_genes = find_dominant_genes(gene_totals, adata.var_names[gene_indices])
    expressed_count = np.count_nonzero(gene_totals) - len(dominant_genes)
    if options.latent >= expressed_count:
        raise InputError(
            f"{options.latent} factors are too many for {expressed_count:,} genes with counts. Lower `latent`."
        )
    spec = Spec(
        latent=int(options.latent),
        hidden=[*map(int, _DEFAULT_HIDDEN if options.hidden is None else options.hidden)],
        features=[*get_feature_names(adata)[gene_indices]],
        donor=options.donor,
        donors=[*cell_donors.cat.categories],
        covariates=fit_coding(covariates, "covariates"),
        dominant_genes=dominant_genes,
        likelihood=options.likelihood if isinstance(options.likelihood, str) else DEFAULT_LIKELIHOOD,
        custom_parts=options.parts.names,
    )
    cells = CellData(mask_genes(counts, dominant_genes), build_covariate_matrix(covariates), cell_donors)
    return spec, cells, select_donor_columns(adata.obs.iloc[rows], options.donor)


def prepare_new_cells(
    adata: AnnData, spec: Spec, covariates: Annotation | None, layer: str | None, memory: MemoryConfig
) -> CellData:
    """Select the cells of `adata` that have a donor, and match their genes and covariates to those of `spec`."""
    adata = use_raw_counts(adata, layer)
    donors = to_labels(get_obs_column(adata, spec.donor, "donor"))
    if len(donors) == donors.count() == 1:  # `select_usable_cells` requires two cells
        rows = np.arange(1)
    else:
        table = donors.to_frame()
        rows = select_usable_cells(np.ones(len(table), bool), {"donor": table}, table[[]])
    cell_donors = _select_cell_donors(adata, donors, rows)
    counts = select_counts_by_cell(adata, get_layer_matrix(adata, layer, "layer", memory), rows)
    counts = mask_genes(match_features(counts, get_feature_names(adata), spec.features), spec.dominant_genes)
    return CellData(
        counts, encode_new_covariates(adata, covariates, spec.covariates, donors, rows), cell_donors
    )


def _select_cell_donors(adata: AnnData, donors: pd.Series, rows: np.ndarray) -> pd.Series:
    require_matchable_ids(adata.obs_names, rows)
    selected = donors.iloc[rows].cat.remove_unused_categories()
    return selected.set_axis(adata.obs_names[rows].rename("cell")).rename(None)
