"""Checking and normalising expression, selecting variable genes, and reading the cells in dense blocks."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

import jax.numpy as jnp
import numpy as np
from anndata import AnnData

from jaxgen.errors import InputError
from jaxgen.matrix.operations import Matrix, has_any_value, iter_chunks, take_columns
from jaxgen.messages import logger
from jaxgen.pathways.model import GeneVector, GramMatrix, WeightPosterior, compute_projection, has_few_cells
from jaxgen.pathways.noise import CellBlock, Noise
from jaxgen.prep.counts import find_first_entry, is_count_matrix, select_rows_by_cell
from jaxgen.prep.states import log_normalise
from jaxgen.prep.variable_genes import DEFAULT_GENE_COUNT, compute_gene_moments, select_variable_genes

_BLOCK_VALUES = 2**19
_MIN_GRAM_BLOCK_CELLS = 4096
# The maximum of log expression is never this many times both 1 and its median non-zero value.
_MAX_LOG_RANGE = 100


@dataclass(frozen=True)
class ExpressionData:
    """The cells as the model takes them.

    Attributes:
        values: Cells by the modelled genes, as CSR, in memory or on disk.
        covariates: Cells by covariates, the first of which is a column of ones.
        size_factors: Each cell's library size over the median of the fitted cells; 1 for log expression.
    """

    values: Matrix
    covariates: np.ndarray
    size_factors: np.ndarray

    @property
    def covariate_count(self) -> int:
        return self.covariates.shape[1]

    def iter_blocks(self, dtype: type = np.float32, min_cells: int = 1) -> Iterator[tuple[slice, CellBlock]]:
        """Yield rows and their dense block. All blocks have one shape, sized for at least `min_cells` cells."""
        cell_count, gene_count = self.values.shape
        block_count = ceil(cell_count / max(min_cells, _BLOCK_VALUES // gene_count))
        row_count = 8 * ceil(cell_count / block_count / 8)
        for start in range(0, cell_count, row_count):
            rows = slice(start, min(start + row_count, cell_count))
            values = self.values[rows].astype(dtype).toarray()
            arrays = [values, self.covariates[rows], self.size_factors[rows, None]]
            yield rows, CellBlock(*(pad_rows(np.asarray(array, dtype), row_count) for array in arrays))


def pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    """Return `array` with rows of zeros appended, up to `row_count`."""
    return array if len(array) == row_count else np.pad(array, [(0, row_count - len(array)), (0, 0)])


def prepare_expression(
    values: Matrix,
    covariates: np.ndarray,
    gene_indices: np.ndarray,
    median_library_size: float | None,
    *,
    keep_counts: bool = False,
) -> ExpressionData:
    """Select the modelled genes, normalise counts, and add the intercept.

    Args:
        values: Cells by all features, from which the library sizes are computed.
        covariates: Cells by covariates, without an intercept.
        gene_indices: The columns of `values` to keep.
        median_library_size: The size that counts are scaled to before log(1 + x); None for log expression.
        keep_counts: Leave counts as they are, for a noise model that uses the size factors.
    """
    covariates = np.column_stack([np.ones(len(covariates)), covariates])
    selected = take_columns(values, gene_indices)
    if median_library_size is None:
        return ExpressionData(selected, covariates, np.ones(len(covariates)))
    library_sizes = np.maximum(values.sum(1, dtype=float), 1)
    if not keep_counts:
        selected = log_normalise(selected, library_sizes, median_library_size)
    return ExpressionData(selected, covariates, library_sizes / median_library_size)


def select_valid_rows(
    adata: AnnData, matrix: Matrix, rows: np.ndarray | None, noise_type: type[Noise]
) -> Matrix:
    """Return the `rows` of `matrix`, or all, as CSR. Raise InputError for a value that `noise_type` does not allow."""
    values, cell_ids = select_rows_by_cell(adata, matrix, rows)

    def is_invalid(entries: np.ndarray) -> np.ndarray:
        return ~np.isfinite(entries) | ((entries < 0) & (not noise_type.allows_negative_values))

    if has_any_value(values, is_invalid):
        value, location = find_first_entry(values, is_invalid, cell_ids, adata.var_names)
        rule = f'non-negative with `noise="{noise_type.name}"`' if np.isfinite(value) else "finite"
        raise InputError(
            f"the value for {location} is {value:g}, but values must be {rule}. "
            "Choose raw counts or log expression with `layer`."
        )
    return values


def accumulate_gram_matrix(data: ExpressionData) -> GramMatrix:
    """Compute `GramMatrix.from_values` of `data` block by block, without densifying all cells."""
    cell_count, gene_count = data.values.shape
    _, centre, variance = compute_gene_moments(data.values)
    stores_cells = has_few_cells(cell_count, gene_count)
    dtype = float if stores_cells else np.float32
    # The intercept is 0 in the padding, which therefore stays 0.
    centred_blocks = (
        np.hstack([block.values - block.covariates[:, :1] * centre.astype(dtype), block.covariates])
        for _, block in data.iter_blocks(dtype, _MIN_GRAM_BLOCK_CELLS)
    )
    if stores_cells:
        matrix = np.vstack([*centred_blocks])[:cell_count]
    else:
        column_count = gene_count + data.covariate_count
        matrix = np.zeros((column_count, column_count))
        for centred in centred_blocks:
            matrix += centred.T @ centred
    return GramMatrix(
        jnp.asarray(matrix), np.array(cell_count, float), centre, jnp.asarray(cell_count * variance)
    )


def project_cells(data: ExpressionData, centre: GeneVector, posterior: WeightPosterior) -> np.ndarray:
    """Return E[X] under Gaussian noise: the covariates of the cells of `data`, and their mean states."""
    projection, _ = compute_projection(posterior, data.covariate_count)
    gene_rows, covariate_rows = np.split(np.asarray(projection), [len(centre)])
    return data.values @ gene_rows - centre @ gene_rows + data.covariates @ covariate_rows


def select_genes(
    values: Matrix, max_gene_count: int | None, noise_type: type[Noise]
) -> tuple[np.ndarray, float | None]:
    """Return the indices of the genes to model, and the median library size if `values` are raw counts."""
    if not has_any_value(values):
        raise InputError("all expression values are 0. Choose another matrix with `layer`.")
    if is_count_matrix(values):
        library_sizes = values.sum(1, dtype=float)
        median_library_size = float(np.median(library_sizes[library_sizes > 0]))
        log_values = log_normalise(values, library_sizes)
        default_gene_count = DEFAULT_GENE_COUNT
        description = f"raw counts, scaled to a library size of {median_library_size:,.0f}"
        description += "" if noise_type.uses_counts else ", as log(1 + x)"
    else:
        _require_log_scale(values)
        median_library_size = None
        log_values = values
        default_gene_count = values.shape[1]
        description = "taken as log expression"
    indices = select_variable_genes(log_values, max_gene_count or default_gene_count)
    logger.info(f"Expression: {description}. Using {len(indices):,} variable genes of {values.shape[1]:,}.")
    return indices, median_library_size


def _require_log_scale(values: Matrix) -> None:
    """Raise InputError for non-negative `values` with the range of TPM or other normalised counts."""
    if has_any_value(values, lambda entries: entries < 0):
        return
    chunks = (chunk.data for chunk, *_ in iter_chunks(values) if chunk.nnz)
    maxima, medians = zip(*((data.max(), np.median(data[:_BLOCK_VALUES])) for data in chunks), strict=True)
    if max(maxima) > _MAX_LOG_RANGE * max(medians[0], 1):
        raise InputError(
            f"values up to {max(maxima):,.0f} are neither counts nor log expression. "
            "Take log(1 + x), or choose raw counts with `layer`."
        )
