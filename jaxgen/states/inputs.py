"""The options of `states.fit`, and the conversion of an AnnData to the counts and labels of a network."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpyro.distributions import Distribution

from jaxgen import nn
from jaxgen.engine.training import TrainingOptions
from jaxgen.errors import InputError, format_names
from jaxgen.io.feature_types import TYPE_COLUMN, choose_feature_type, find_feature_type, get_feature_types
from jaxgen.matrix.operations import Matrix, has_any_value, take_columns
from jaxgen.memory import MemoryConfig
from jaxgen.messages import logger
from jaxgen.nn.layers import Layer
from jaxgen.prep.annotations import get_obs_column, is_numeric, require_width, select_cells, to_labels
from jaxgen.prep.cells import require_matchable_ids, select_usable_cells
from jaxgen.prep.coding import encode_one_hot
from jaxgen.prep.counts import get_layer_matrix, select_counts_by_cell, use_raw_counts
from jaxgen.prep.features import get_feature_names, match_features
from jaxgen.prep.variable_genes import choose_model_genes
from jaxgen.states.model import Accessibility, Projection
from jaxgen.states.networks import UserParts
from jaxgen.states.spec import ARCHITECTURES, DEFAULT_LIKELIHOOD, LIKELIHOODS, Spec
from jaxgen.stats.families import Family
from jaxgen.validation import require_choice, require_integer, require_ranges

MAX_BATCHES = 2000
INFERENCE_BATCH_SIZE = 128
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


@dataclass(frozen=True, kw_only=True)
class FitOptions(TrainingOptions):
    """The arguments of `states.fit`, which documents them."""

    model: str
    batch: str | None
    time: str | None
    feature_type: str | None
    likelihood: str | Family
    samples: int | None
    early_stopping: bool
    encoder: Layer | None
    decoder: Layer | None
    prior: Distribution | None
    umap: bool
    layer: str | None
    subset: Mapping[str, object] | None

    def __post_init__(self) -> None:
        require_choice("model", self.model, ARCHITECTURES)
        if not isinstance(self.likelihood, Family):
            require_choice("likelihood", self.likelihood, LIKELIHOODS)
        super().__post_init__()
        require_integer(1, optional=True, samples=self.samples)
        require_ranges(samples=(self.samples or 1, 1, 100))
        network_type = ARCHITECTURES[self.model].network_type
        if self.time is not None and network_type is not Accessibility:
            raise InputError(f'`time` requires `model="atac"`, not {self.model!r}.')
        if self.likelihood != DEFAULT_LIKELIHOOD and network_type is not nn.Expression:
            raise InputError(f"`likelihood` requires `model` scvi or ldvae, not {self.model!r}.")
        unsupported = [*([] if self.batch is None else ["batch"]), *self.user_parts.list_names()]
        if network_type is Projection and unsupported:
            raise InputError(f'`model="{self.model}"` takes no `{unsupported[0]}`. Use scvi, ldvae or atac.')

    @property
    def user_parts(self) -> UserParts:
        """The parts that replace the built-in ones."""
        family = self.likelihood if isinstance(self.likelihood, Family) else None
        return UserParts(self.encoder, self.decoder, self.prior, family)


class TrainingData(NamedTuple):
    """The selected cells and features, and the network that they determine."""

    spec: Spec
    counts: Matrix
    labels: dict[str, np.ndarray]
    batch_indices: np.ndarray
    cell_names: pd.Index


def prepare_training_data(adata: AnnData, options: FitOptions, memory: MemoryConfig) -> TrainingData:
    """Select the cells and features of `adata` that `options` name, and encode their batches and time labels."""
    adata = use_raw_counts(adata, options.layer)
    matrix = get_layer_matrix(adata, options.layer, "layer", memory)
    feature_indices = select_feature_indices(adata, options.model, options.feature_type)
    if options.batch is None:
        batches = pd.Series("all", range(adata.n_obs))
    else:
        batches = to_labels(get_obs_column(adata, options.batch, "batch"))
    is_selected = select_cells(adata, options.subset or {})
    rows = select_usable_cells(is_selected, {"batch": batches.to_frame()}, pd.DataFrame(index=batches.index))
    require_matchable_ids(adata.obs_names, rows)
    batch_indices, batch_names = pd.factorize(batches.iloc[rows].astype(str), sort=True)
    require_width(len(batch_names), "batch", limit=MAX_BATCHES)
    counts = take_columns(select_counts_by_cell(adata, matrix, rows), feature_indices)
    if not has_any_value(counts):
        raise InputError("all counts of the selected cells and features are 0.")
    architecture = ARCHITECTURES[options.model]
    # A user's encoder or decoder has a fixed number of features.
    has_free_width = options.encoder is None and options.decoder is None
    selected = choose_model_genes(
        counts, options.genes, architecture.feature_type == "genes" and has_free_width
    )
    counts = take_columns(counts, selected)

    labels = _build_labels(counts, batch_indices, len(batch_names))
    times: list[str] = []
    if options.time is not None:
        times, labels["time"] = _encode_times(get_obs_column(adata, options.time, "time").iloc[rows])
    spec = Spec(
        model=options.model,
        latent=int(options.latent or architecture.latent),
        hidden=None if options.hidden is None else [*map(int, options.hidden)],
        likelihood=options.likelihood if isinstance(options.likelihood, str) else DEFAULT_LIKELIHOOD,
        features=[*get_feature_names(adata)[feature_indices[selected]]],
        batch=options.batch,
        batches=[*batch_names],
        times=times,
        user_parts=options.user_parts.list_names(),
        size_width=architecture.size_width,
        has_linear_decoder=options.hidden is None and len(rows) < architecture.min_decoder_cells,
    )
    return TrainingData(spec, counts, labels, batch_indices, adata.obs_names[rows])


def create_matched_loader(
    adata: AnnData,
    spec: Spec,
    layer: str | None,
    memory: MemoryConfig,
    batch_size: int = INFERENCE_BATCH_SIZE,
) -> nn.MinibatchLoader:
    """Return a loader of all cells of `adata`, with the features and batches of `spec` and no time labels."""
    counts = select_counts_by_cell(adata, get_layer_matrix(adata, layer, "layer", memory))
    counts = match_features(counts, get_feature_names(adata), spec.features)
    batch_indices = np.zeros(adata.n_obs, int)
    if spec.batch is not None:
        batches = to_labels(get_obs_column(adata, spec.batch, "batch"))
        batch_indices = pd.Index(spec.batches).get_indexer(batches)
    if unmatched_count := (batch_indices < 0).sum():
        logger.info(
            f"{unmatched_count:,} cells are from no batch of the model, so their batch effects remain."
        )
    labels = _build_labels(counts, batch_indices, len(spec.batches))
    if spec.times:
        labels["time"] = np.full(adata.n_obs, -1, np.int32)
    return nn.MinibatchLoader(counts, labels, batch_size)


def select_feature_indices(adata: AnnData, model: str, feature_type: str | None) -> np.ndarray:
    """Choose the features to fit.

    Args:
        adata: The counts. Without `var["feature_types"]`, all features are used.
        model: The name of the model, which decides among several types.
        feature_type: The requested type, if any.

    Returns:
        The indices of the features.
    """
    types = get_feature_types(adata.var)
    default_type = ARCHITECTURES[model].feature_type
    selected_type = choose_feature_type(types, feature_type, default_type)
    types_in_file = list(adata.uns.get(TYPE_COLUMN, types.unique()))
    expected_type = find_feature_type(types_in_file, default_type)
    if feature_type is None and expected_type not in (None, selected_type):
        raise InputError(
            f"only the file's {selected_type!r} features were read, but {model} is for its {expected_type!r}. "
            f"Read them with `read_counts(path, feature_type={default_type!r})`, or pass "
            f"`feature_type={selected_type!r}` to fit these."
        )
    if len(types_in_file) > 1:
        logger.info(f"Features: the {(types == selected_type).sum():,} of type {selected_type!r}.")
    return np.flatnonzero(types == selected_type)


def sort_time_labels(column: pd.Series) -> list[str]:
    """Return the distinct labels of `column`, sorted by value, by category order or by the numbers in their text."""
    values = column.dropna()
    if is_numeric(column) or getattr(column.dtype, "ordered", False):
        labels = to_labels(values.drop_duplicates().sort_values()).tolist()
    else:
        labels = to_labels(values).cat.categories.tolist()
        if len({_NUMBER.sub("0", label) for label in labels}) > 1 or not all(map(_NUMBER.search, labels)):
            raise InputError(
                f"`time` {column.name!r} has no clear order: {format_names(labels)}. Give numbers, labels that "
                "differ only in a number, or an ordered category."
            )
        labels.sort(key=lambda label: [*map(float, _NUMBER.findall(label))])
    if len(labels) < 2:
        raise InputError(f"`time` {column.name!r} needs at least two labels among the selected cells.")
    return labels


def _encode_times(column: pd.Series) -> tuple[list[str], np.ndarray]:
    """Return the sorted time labels, and each cell's index in them or −1."""
    require_width(column.nunique(), "time")
    times = sort_time_labels(column)
    indices = pd.Index(times).get_indexer(to_labels(column)).astype(np.int32)
    logger.info(f"Time: {' < '.join(times)}; {(indices < 0).sum():,} cells have no label.")
    return times, indices


def _build_labels(counts: Matrix, batch_indices: np.ndarray, batch_count: int) -> dict[str, np.ndarray]:
    """Return the library sizes and the one-hot batches. The batch index −1 gives all batches equal weights."""
    return {
        "size": counts.sum(1, dtype=float).astype(np.float32),
        "batch": encode_one_hot(batch_indices, batch_count, np.float32),
    }
