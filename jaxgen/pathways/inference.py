"""Any cells under a fitted f-scLVM: their states, residuals and imputed values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen import io
from jaxgen.errors import InputError
from jaxgen.memory import MemoryConfig
from jaxgen.messages import logger
from jaxgen.pathways.expression import (
    ExpressionData,
    pad_rows,
    prepare_expression,
    project_cells,
    select_valid_rows,
)
from jaxgen.pathways.model import AnyArray
from jaxgen.pathways.noise import BoundedNoise, CellBlock, Noise
from jaxgen.pathways.parameters import FittedParameters, PathwaySpec
from jaxgen.pathways.quadratic_bounds import infer_bounded_design
from jaxgen.prep.annotations import Annotation
from jaxgen.prep.coding import encode_covariates
from jaxgen.prep.counts import get_layer_matrix, is_count_matrix, require_counts, use_raw_counts
from jaxgen.prep.features import get_feature_names, match_features
from jaxgen.prep.slots import write_model_slots
from jaxgen.runs.directory import Files
from jaxgen.runs.manifest import Manifest
from jaxgen.stats.solve import Status

DEFAULT_KEY = "pathways"
EMBED_FILES = ("states.tsv", "residuals.h5ad", "imputed.h5ad")
MAX_DENSE_VALUES = 10**9
"""The limit on the cells times genes of residuals or imputed values."""


@dataclass(frozen=True)
class Inference:
    """The inferred states of some cells, from which residuals and imputed values follow. `Model.infer` returns it.

    Attributes:
        states: Cells by factors, in the order of `Model.factors`.
        status: For each cell, "ok", or "not_converged" if its states still changed by more than 10⁻⁴ after 1,000
            iterations. Only hurdle and Poisson noise iterate.
    """

    states: pd.DataFrame
    status: pd.Series
    _parameters: FittedParameters
    _data: ExpressionData
    _noise: Noise
    _design: np.ndarray

    def residuals(self, remove: str | Sequence[str]) -> pd.DataFrame:
        """Subtract the effects of some factors from the normalised expression.

        Args:
            remove: Names of factors, kinds of factor or covariates.

        Returns:
            Cells by the modelled genes. Under hurdle noise the zeros are imputed first, and under Poisson noise the
            values are on the scale of the linear predictor.
        """
        weights = self._parameters.select_weights(remove)

        def compute_residuals(block: CellBlock, design: np.ndarray, predictor: np.ndarray) -> AnyArray:
            return np.asarray(self._noise.to_predictor_scale(block, predictor)) - design @ weights

        return self._map_blocks(compute_residuals)

    def impute(self) -> pd.DataFrame:
        """Compute the fitted expression.

        Returns:
            Cells by the modelled genes. Under hurdle noise only zeros are replaced, and under Poisson noise the values
            are expected counts at the median library size.
        """
        return self._map_blocks(
            lambda block, _, predictor: self._noise.impute_values(block.values, predictor)
        )

    def _map_blocks(self, function: Callable[[CellBlock, np.ndarray, np.ndarray], AnyArray]) -> pd.DataFrame:
        """Join `function(block, design, predictor)` of every block of cells into a table."""
        parameters = self._parameters
        require_dense_size(len(self.states), len(parameters.gene_ids))
        values = np.empty(self._data.values.shape, np.float32)
        weights = parameters.posterior.mean
        for rows, block in self._data.iter_blocks():
            design = pad_rows(self._design[rows], len(block.values))
            predictor = np.asarray(design @ weights + parameters.centre, np.float32)
            values[rows] = function(block, design, predictor)[: rows.stop - rows.start]
        return pd.DataFrame(values, self.status.index, parameters.gene_ids, copy=False)


@dataclass(frozen=True)
class EmbeddedCells:
    """The result of `embed`.

    Attributes:
        states: Cells by factors, in the order of `Model.factors`.
        status: For each cell, "ok" or "not_converged", as in `Inference`.
        residuals: Cells by the modelled genes, or None without `remove`.
        imputed: Cells by the modelled genes, or None without `impute`.
        run: The manifest of the call.
    """

    states: pd.DataFrame
    status: pd.Series
    residuals: pd.DataFrame | None
    imputed: pd.DataFrame | None
    run: Manifest

    def write_to_anndata(self, adata: AnnData, key: str | None = None) -> None:
        """Add the states to `adata`, in place.

        Args:
            adata: Cells that were not embedded get NaN.
            key: Names the slots: `obsm[X_key]`, and `uns[key]` for the factors' names. By default, "pathways".
        """
        write_model_slots(adata, key or DEFAULT_KEY, self.states, None, {})


def create_embedding_files(result: EmbeddedCells, obs: pd.DataFrame) -> Files:
    """Return states.tsv, and an .h5ad file with `obs` for each matrix that `result` has."""
    matrices = {"residuals.h5ad": result.residuals, "imputed.h5ad": result.imputed}
    writers = {
        name: partial(io.write_counts, AnnData(matrix, obs))
        for name, matrix in matrices.items()
        if matrix is not None
    }
    return {**io.format_table_files({"states": result.states}), **writers}


def require_dense_size(cell_count: int, gene_count: int) -> None:
    """Raise InputError if residuals or imputed values of this shape would exceed `MAX_DENSE_VALUES`."""
    if cell_count * gene_count > MAX_DENSE_VALUES:
        raise InputError(
            f"the output would have {cell_count:,} × {gene_count:,} values, above the limit of "
            f"{MAX_DENSE_VALUES:,}. Subset `adata`."
        )


def infer_states(
    parameters: FittedParameters,
    adata: AnnData,
    covariates: Annotation | None,
    layer: str | None,
    memory: MemoryConfig,
) -> Inference:
    """Infer the states of the cells of `adata` under fixed `parameters`, and log how many did not converge."""
    spec = parameters.spec
    data = _prepare_cells(spec, adata, covariates, layer, memory)
    noise = spec.noise_type(parameters.posterior.precision)
    with jax.enable_x64(True):
        if isinstance(noise, BoundedNoise):
            noise = noise.fit_curvature(block for _, block in data.iter_blocks())
            design, status_codes = infer_bounded_design(data, noise, parameters.posterior)
        else:
            design = project_cells(data, parameters.centre, parameters.posterior)
            status_codes = np.full(len(design), Status.OK)
    if unconverged_count := np.count_nonzero(status_codes != Status.OK):
        logger.info(f"The states of {unconverged_count:,} of {len(design):,} cells did not converge.")
    design[:, spec.covariate_count :] *= parameters.state_variances[spec.covariate_count :] > 0
    states = parameters.build_state_table(design[:, spec.covariate_count :], adata.obs_names)
    status_names = pd.Categorical.from_codes(status_codes, [status.name.lower() for status in Status])
    status = pd.Series(status_names, adata.obs_names, name="status")
    return Inference(states, status, parameters, data, noise, design)


def _prepare_cells(
    spec: PathwaySpec, adata: AnnData, covariates: Annotation | None, layer: str | None, memory: MemoryConfig
) -> ExpressionData:
    """Match the genes and covariates of `adata` to `spec`, and normalise the values as the fit did."""
    expects_counts = spec.median_library_size is not None
    if expects_counts or layer == io.RAW_LAYER:
        adata = use_raw_counts(adata, layer)
    values = select_valid_rows(adata, get_layer_matrix(adata, layer, "layer", memory), None, spec.noise_type)
    if expects_counts:
        require_counts(values, adata.obs_names, adata.var_names, "the expression", "layer")
    elif values.nnz and is_count_matrix(values):
        raise InputError(
            "the values are raw counts, but the model was fitted to log expression. Choose log expression with `layer`."
        )
    return prepare_expression(
        match_features(values, get_feature_names(adata), spec.feature_ids),
        encode_covariates(adata, covariates, spec.coding),
        np.asarray(spec.gene_indices),
        spec.median_library_size,
        keep_counts=spec.noise_type.uses_counts,
    )
