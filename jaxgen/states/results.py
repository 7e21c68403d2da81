"""A fitted model of cell states, its saved form, and the embedding of new cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from jaxtyping import Array

from jaxgen import engine, io, nn
from jaxgen.errors import InputError, format_names, report_read_errors
from jaxgen.io.formats import Path
from jaxgen.nn.weights import export_arrays, import_arrays
from jaxgen.prep.embeddings import CELLS_FILE, CLUSTER_COLUMN, STATES_FILE, UMAP_COLUMNS
from jaxgen.prep.slots import add_prefixed_columns, align_rows, write_model_slots
from jaxgen.runs.directory import Files
from jaxgen.runs.manifest import Manifest
from jaxgen.runs.models import (
    FittedModel,
    add_key_prefix,
    create_model_files,
    read_model,
    read_model_manifest,
    select_key_prefix,
)
from jaxgen.states.columns import COLUMNS
from jaxgen.states.inputs import INFERENCE_BATCH_SIZE, create_matched_loader
from jaxgen.states.model import Projection
from jaxgen.states.networks import UserParts, build_network
from jaxgen.states.spec import Network, Spec
from jaxgen.validation import require_integer

TABLE_FILES = (STATES_FILE, CELLS_FILE)
DENOISED_FILE = "denoised.h5ad"
MAX_DENSE_VALUES = 10**9
"""The maximum cells times features of denoised values, or of one minibatch."""

_METHOD = "states"
# The steps of a block times the denoised features.
_DENOISED_BLOCK_COLUMNS = 2**15


@dataclass(frozen=True)
class Model(FittedModel):
    """A fitted model of cell states.

    Attributes:
        spec: The architecture, and the names of the features, batches and time labels.
        network: An `nn.Expression`, an `Accessibility` or a `Projection`, in inference mode.
        states: The fitted cells by the latent dimensions.
        cells: The fitted cells' `size_factor`, any `latent_time`, and `held_out`; with scanpy, also `umap1`,
            `umap2` and `leiden`.
        history: The ELBO and the log-likelihood by epoch, in nats per cell.
        run: The manifest of the fit.
    """

    spec: Spec
    network: Network
    states: pd.DataFrame
    cells: pd.DataFrame
    history: pd.DataFrame
    run: Manifest

    @property
    def loadings(self) -> pd.DataFrame | None:
        """Features by dimensions, or None if the decoder is not linear."""
        if isinstance(self.network, Projection):
            matrix = self.network.loadings
        elif isinstance(self.network.decoder, nn.Linear):
            matrix = self.network.decoder.weight[: self.spec.latent, : len(self.spec.features)].T
        else:
            return None
        features = pd.Index(self.spec.features, name="feature")
        return pd.DataFrame(np.asarray(matrix), features, self.states.columns)

    def embed(self, adata: AnnData, *, layer: str | None = None) -> pd.DataFrame:
        """Infer the states of any cells.

        Args:
            adata: Raw counts, with the model's batch column. Features are matched by name.
            layer: The layer of the counts, if not X.

        Returns:
            Cells by dimensions: the posterior means.
        """
        return compute_cell_tables(self.network, self.create_loader(adata, layer=layer), adata.obs_names)[0]

    def denoise(
        self, adata: AnnData, features: Sequence[str] | None = None, *, layer: str | None = None
    ) -> pd.DataFrame:
        """Decode each cell's posterior mean state, in the cell's batch.

        Args:
            adata: Raw counts, as for `embed`.
            features: The features to return. By default, all of the model's.
            layer: The layer of the counts, if not X.

        Returns:
            Cells by features: each feature's expected fraction of the cell's reads.
        """
        names = select_denoised_features(self, adata, features)
        return compute_denoised_table(self, self.create_loader(adata, layer=layer), adata.obs_names, names)

    def create_loader(
        self, adata: AnnData, *, batch_size: int = INFERENCE_BATCH_SIZE, layer: str | None = None
    ) -> nn.MinibatchLoader:
        """Prepare cells for `network`, with the model's features and batches. Their time labels are missing.

        Args:
            adata: Raw counts, as for `embed`.
            batch_size: The number of cells in a minibatch.
            layer: The layer of the counts, if not X.

        Returns:
            A loader whose row indices are those of `adata`.
        """
        require_integer(1, batch_size=batch_size)
        _require_dense_size(batch_size, len(self.spec.features), "a minibatch", "Use fewer cells.")
        return create_matched_loader(adata, self.spec, layer, engine.get_config().memory, batch_size)

    def load_minibatch(self, adata: AnnData, *, layer: str | None = None) -> nn.Minibatch:
        """Convert cells to the argument of `network.model` and `network.guide`.

        Args:
            adata: Raw counts, as for `embed`.
            layer: The layer of the counts, if not X.

        Returns:
            All cells of `adata`, in order and without padding cells.
        """
        loader = self.create_loader(adata, batch_size=len(adata), layer=layer)
        return loader.load_minibatch(np.arange(loader.cell_count))

    def get_output_files(self) -> Files:
        """Describe what `save` writes.

        Returns:
            states.tsv, cells.tsv, any loadings.tsv and history.tsv, and the files of model/.
        """
        history = self.history if len(self.history) else None
        tables = {"states": self.states, "cells": self.cells, "loadings": self.loadings, "history": history}
        description = {"spec": self.spec.to_json(), "epochs": self.history.index.tolist()}
        arrays = add_key_prefix("network", export_arrays(self.network)) | {
            "names": self.states.index.to_numpy(str),
            "states": self.states.to_numpy(),
            "cells": self.cells.to_records(index=False, column_dtypes={CLUSTER_COLUMN: "U8"}),
            "history": self.history.to_records(index=False),
        }
        return {**io.format_table_files(tables), **create_model_files(_METHOD, description, arrays)}

    def write_to_anndata(self, adata: AnnData, key: str | None = None) -> None:
        """Add `obsm[X_key]`, any `varm[key_loadings]`, `obs[key_size_factor]` and any `obs[key_latent_time]`.

        With scanpy, also `obsm[X_key_umap]` and `obs[key_leiden]`.

        Args:
            adata: Changed in place. Cells and features that the model lacks get NaN.
            key: By default, the model's name, such as "scvi".
        """
        cells = self.cells.drop(columns="held_out")
        _write_slots(adata, key or self.spec.model, self.states, cells, self.loadings)


@dataclass(frozen=True)
class CellEmbedding:
    """The result of `states.embed`.

    Attributes:
        model: The model's name, such as "scvi".
        states: Cells by dimensions.
        cells: Each cell's `size_factor` and any `latent_time`.
        denoised: Each feature's expected fraction of each cell's reads, or None without `denoise=True`.
        run: The manifest.
    """

    model: str
    states: pd.DataFrame
    cells: pd.DataFrame
    denoised: pd.DataFrame | None
    run: Manifest

    def get_output_files(self) -> Files:
        """Describe what `states.embed` writes.

        Returns:
            states.tsv, cells.tsv and any denoised.h5ad.
        """
        tables = io.format_table_files({"states": self.states, "cells": self.cells})
        if self.denoised is None:
            return tables
        return {**tables, DENOISED_FILE: partial(io.write_counts, AnnData(self.denoised))}

    def write_to_anndata(self, adata: AnnData, key: str | None = None) -> None:
        """Add `obsm[X_key]`, `obs[key_size_factor]` and any `obs[key_latent_time]`.

        Args:
            adata: Changed in place. Cells that were not embedded get NaN.
            key: By default, the model's name.
        """
        _write_slots(adata, key or self.model, self.states, self.cells, None)


def read_saved_model(path: Path, parts: UserParts) -> Model:
    """Invert `Model.get_output_files`. The arrays of the user's `parts` are replaced by the saved ones."""
    description, arrays = read_model(path, _METHOD)
    with report_read_errors(path, "a saved model"):
        weights = select_key_prefix("network", arrays)
        spec = _migrate_spec(Spec.from_json(description["spec"]), weights)
        if parts.list_names() != spec.user_parts:
            raise InputError(
                "`states.load`, in Python, needs exactly the parts that this model was fitted with: "
                f"{format_names(spec.user_parts)}.",
                path,
            )
        network = import_arrays(build_network(spec, parts, seed=0), weights)
        states = _create_states_table(arrays["states"], pd.Index(arrays["names"]))
        cells = pd.DataFrame(arrays["cells"], states.index)
        history = pd.DataFrame(arrays["history"], pd.Index(description["epochs"], float, name="epoch"))
        return Model(spec, network, states, cells, history, read_model_manifest(path))


def compute_cell_tables(
    network: Network, loader: nn.MinibatchLoader, cell_names: pd.Index
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the states of all cells of `loader`, and their size factors and any latent times."""
    columns = nn.map_cells(_describe_cells, network, loader)
    states = _create_states_table(columns.pop("state"), cell_names)
    return states, pd.DataFrame(columns, states.index).filter([*COLUMNS])


def select_denoised_features(model: Model, adata: AnnData, features: Sequence[str] | None) -> pd.Index:
    """Return `features`, by default all, or raise InputError if `model` cannot denoise them in `adata`."""
    if isinstance(model.network, Projection):
        raise InputError(f"{model.spec.model} has no denoised values. Fit scvi, ldvae or atac.")
    names = pd.Index(model.spec.features if features is None else np.atleast_1d(features))
    if len(missing := names.difference(model.spec.features)):
        raise InputError(
            f"`features` has {format_names(missing, 4)}, but the model has no such feature. Its features are "
            f"{format_names(model.spec.features, 4)}."
        )
    _require_dense_size(adata.n_obs, len(names), "the denoised table", "Choose fewer cells or features.")
    return names


def compute_denoised_table(
    model: Model, loader: nn.MinibatchLoader, cell_names: pd.Index, feature_names: pd.Index
) -> pd.DataFrame:
    """Return the expected fractions of `feature_names` in all cells of `loader`."""
    function = partial(_compute_fractions, pd.Index(model.spec.features).get_indexer(feature_names))
    values = nn.map_cells(function, model.network, loader, 1 + _DENOISED_BLOCK_COLUMNS // len(feature_names))
    return pd.DataFrame(values, cell_names, feature_names, copy=False)


def _migrate_spec(spec: Spec, weights: Mapping[str, np.ndarray]) -> Spec:
    """Add `size_width`, which releases up to 0.4.0 did not save."""
    if spec.size_width is None and spec.architecture.size_width is not None:
        return replace(spec, size_width=len(weights["size_encoder.layers.0.bias"]))
    return spec


def _require_dense_size(cell_count: int, feature_count: int, description: str, remedy: str) -> None:
    if cell_count * feature_count > MAX_DENSE_VALUES:
        raise InputError(
            f"{description} would have {cell_count:,} x {feature_count:,} values, above the limit of "
            f"{MAX_DENSE_VALUES:,}. {remedy}"
        )


def _write_slots(
    adata: AnnData, key: str, states: pd.DataFrame, cells: pd.DataFrame, loadings: pd.DataFrame | None
) -> None:
    write_model_slots(adata, key, states, loadings, {})
    cells = align_rows(cells, adata.obs_names)
    add_prefixed_columns(adata.obs, cells.drop(columns=UMAP_COLUMNS, errors="ignore"), key)
    if CLUSTER_COLUMN in cells:
        adata.obsm[f"X_{key}_umap"] = cells[UMAP_COLUMNS].to_numpy()


def _create_states_table(values: np.ndarray, cell_names: pd.Index) -> pd.DataFrame:
    columns = [f"state{index + 1}" for index in range(values.shape[1])]
    return pd.DataFrame(values, cell_names.rename("cell"), columns)


def _describe_cells(network: Network, cells: nn.Minibatch) -> dict[str, Array]:
    return network.describe_cells(cells)


def _compute_fractions(feature_indices: np.ndarray, network: nn.Autoencoder, cells: nn.Minibatch) -> Array:
    return network.compute_fractions(cells)[:, feature_indices]
