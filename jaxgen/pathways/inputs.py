"""The options of `fit` and `embed`, and the conversion of an AnnData to the arrays of a fit."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen import io
from jaxgen.errors import InputError
from jaxgen.io.feature_types import choose_feature_type, get_feature_types
from jaxgen.matrix.operations import Matrix, take_columns
from jaxgen.memory import MemoryConfig
from jaxgen.messages import logger
from jaxgen.pathways.expression import ExpressionData, prepare_expression, select_genes, select_valid_rows
from jaxgen.pathways.noise import NOISE_TYPES, Noise
from jaxgen.pathways.priors import require_error_rates
from jaxgen.prep.annotations import Annotation, describe_columns, resolve_annotation, select_cells
from jaxgen.prep.cells import require_matchable_ids, select_usable_cells
from jaxgen.prep.coding import Coding, build_covariate_matrix, fit_coding
from jaxgen.prep.counts import get_layer_matrix, require_counts, use_raw_counts
from jaxgen.prep.features import get_feature_names
from jaxgen.prep.gene_sets import GeneSets, drop_small_sets, match_gene_sets
from jaxgen.runs.models import list_model_files
from jaxgen.runs.options import Options, declare_input
from jaxgen.validation import require_choice, require_fraction, require_integer

DEFAULT_SPARSE_FACTORS = 5
MAX_GENES = 25_000
MAX_FACTORS = 2000


@dataclass(frozen=True, kw_only=True)
class FitOptions(Options):
    """The arguments of `fit`, which documents them."""

    gene_sets: GeneSets = declare_input()
    noise: str
    covariates: Annotation | None = declare_input()
    symbols: str | None
    genes: int | None
    annotated_only: bool
    min_genes: int
    max_sets: int
    dense: int
    sparse: int | None
    false_negative_rate: float
    false_positive_rate: float
    tolerance: float
    iterations: int
    layer: str | None
    feature_type: str | None
    subset: Mapping[str, object] | None
    seed: int

    def __post_init__(self) -> None:
        if not isinstance(self.gene_sets, str | PathLike | Mapping):
            raise InputError(
                f"`gene_sets` must be a GMT file or a dict of lists, not {type(self.gene_sets).__name__}."
            )
        require_choice("noise", self.noise, NOISE_TYPES)
        require_fraction("tolerance", self.tolerance)
        require_error_rates(
            false_negative_rate=self.false_negative_rate, false_positive_rate=self.false_positive_rate
        )
        require_integer(0, dense=self.dense, seed=self.seed)
        require_integer(0, optional=True, sparse=self.sparse)
        require_integer(1, min_genes=self.min_genes, max_sets=self.max_sets, iterations=self.iterations)
        require_integer(1, optional=True, genes=self.genes)
        factor_count = self.max_sets + self.dense + (self.sparse or 0)
        if factor_count > MAX_FACTORS:
            raise InputError(
                f"`max_sets`, `dense` and `sparse` add up to {factor_count:,} factors, above the limit of "
                f"{MAX_FACTORS:,}."
            )

    @property
    def noise_type(self) -> type[Noise]:
        return NOISE_TYPES[self.noise]

    @property
    def max_unannotated_count(self) -> int:
        """The maximum number of dense and sparse factors."""
        return self.dense + (DEFAULT_SPARSE_FACTORS if self.sparse is None else self.sparse)


@dataclass(frozen=True, kw_only=True)
class EmbedOptions(Options):
    """The arguments of `embed`, which documents them."""

    model: object = declare_input(list_model_files)
    remove: list[str]
    impute: bool
    covariates: Annotation | None = declare_input()
    layer: str | None


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """The selected cells, genes and sets of a fit.

    Attributes:
        values: The selected cells by all features of the fitted type, not yet normalised.
        cell_ids: The ids of those cells.
        feature_ids: The ids of those features.
        gene_indices: The columns of `values` that are modelled.
        symbols: The symbol of each modelled gene.
        median_library_size: That of raw counts; None for log expression.
        covariates: Cells by covariates, without an intercept.
        coding: How the covariates were encoded.
        membership: Sets by modelled genes: whether a set has a gene.
    """

    values: Matrix
    cell_ids: pd.Index
    feature_ids: pd.Index
    gene_indices: np.ndarray
    symbols: pd.Index
    median_library_size: float | None
    covariates: np.ndarray
    coding: Coding
    membership: pd.DataFrame

    def prepare_expression(self, *, keep_counts: bool = False) -> ExpressionData:
        """Return the log expression of the modelled genes, or with `keep_counts` their counts."""
        return prepare_expression(
            self.values, self.covariates, self.gene_indices, self.median_library_size, keep_counts=keep_counts
        )


def prepare_training_data(adata: AnnData, options: FitOptions, memory: MemoryConfig) -> TrainingData:
    """Select and check the cells, genes and sets that `options` ask for, and log the choices."""
    noise_type = options.noise_type
    if noise_type.uses_counts or options.layer == io.RAW_LAYER:
        adata = use_raw_counts(adata, options.layer)
    matrix = get_layer_matrix(adata, options.layer, "layer", memory)
    feature_types = get_feature_types(adata.var)
    columns = np.flatnonzero(
        feature_types == choose_feature_type(feature_types, options.feature_type, "genes")
    )
    membership, symbols = match_gene_sets(adata.var.iloc[columns], options.gene_sets, options.symbols)

    rows, covariate_table = _select_cells(adata, options)
    values = take_columns(select_valid_rows(adata, matrix, rows, noise_type), columns)
    coding = fit_coding(covariate_table, "covariates")
    if options.covariates is not None:
        logger.info(f"Covariates: {describe_columns(covariate_table)}.")
    if noise_type.uses_counts:
        require_counts(values, adata.obs_names[rows], adata.var_names[columns], "the expression", "layer")

    gene_indices, median_library_size = select_genes(values, options.genes, noise_type)
    membership = drop_small_sets(membership.iloc[:, gene_indices], options.min_genes)
    if options.annotated_only:
        is_annotated = membership.any().to_numpy()
        gene_indices = gene_indices[is_annotated]
        membership = membership.loc[:, is_annotated]
        logger.info(f"Kept the {len(gene_indices):,} genes that are in those sets.")
    _require_supported_shape(len(rows), len(gene_indices), options.max_unannotated_count)
    return TrainingData(
        values=values,
        cell_ids=adata.obs_names[rows],
        feature_ids=get_feature_names(adata)[columns],
        gene_indices=gene_indices,
        symbols=symbols[gene_indices],
        median_library_size=median_library_size,
        covariates=build_covariate_matrix(covariate_table, coding),
        coding=coding,
        membership=membership,
    )


def _select_cells(adata: AnnData, options: FitOptions) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the indices of the cells in `options.subset` that have all covariates, and their covariates."""
    covariates = options.covariates
    table = adata.obs[[]] if covariates is None else resolve_annotation(adata, covariates, "covariates")
    rows = select_usable_cells(select_cells(adata, options.subset or {}), {"covariate": table}, table[[]])
    require_matchable_ids(adata.obs_names, rows)
    return rows, table.iloc[rows]


def _require_supported_shape(cell_count: int, gene_count: int, unannotated_count: int) -> None:
    if min(cell_count, gene_count) <= unannotated_count:
        raise InputError(
            f"{unannotated_count} unannotated factors need at least {unannotated_count + 1} cells and genes, but the "
            f"data have {cell_count:,} cells and {gene_count:,} selected genes. Lower `dense` or `sparse`."
        )
    if gene_count > MAX_GENES:
        raise InputError(
            f"{gene_count:,} genes are selected, above the limit of {MAX_GENES:,}. Lower `genes`."
        )
