"""The options of a custom screen, and the matching of its arguments to the cells and features."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
import pandas as pd
from anndata import AnnData
from jaxtyping import PyTree
from pandas.api.types import is_numeric_dtype

from jaxgen.custom.model import KEY_ARGUMENT
from jaxgen.errors import InputError, format_names
from jaxgen.messages import record_messages
from jaxgen.prep.annotations import match_to_cells
from jaxgen.prep.features import get_feature_names
from jaxgen.runs.counts_file import CountsFile, CountsSource
from jaxgen.runs.options import Options
from jaxgen.validation import require_integer, require_ranges, require_unique

_MAX_SEED = 2**63 - 1


@dataclass(frozen=True, kw_only=True)
class ScreenOptions(Options):
    """The arguments of `custom.screen` that determine its result.

    Attributes:
        function: A digest of the traced function and its shared arguments.
        layers: The layers whose columns the function receives.
        per_feature: The result of `align_per_feature`.
        static: The result of `describe_static`.
        seed: The seed of the features' random keys, or None.
    """

    function: str = ""
    layers: list[str]
    per_feature: dict[str, PyTree]
    static: dict[str, object]
    seed: int | None

    def __post_init__(self) -> None:
        if not self.layers:
            raise InputError('`layers` is empty. Name at least one layer, such as "X".')
        require_integer(0, optional=True, seed=self.seed)
        if repeated := self.per_feature.keys() & self.static.keys():
            raise InputError(
                f"`per_feature` and `static` both have the name {format_names(sorted(repeated))}."
            )
        if self.seed is not None:
            require_ranges(seed=(self.seed, 0, _MAX_SEED))
            if KEY_ARGUMENT in self.per_feature | self.static:
                raise InputError(
                    f"`seed` passes the argument {KEY_ARGUMENT!r}, so `per_feature` and `static` cannot use that name."
                )


def open_counts(source: CountsSource) -> tuple[AnnData, list[str]]:
    """Return the AnnData of `source`, and the reader's messages, which are not printed."""
    with record_messages(quiet=True) as messages:
        return source.read_counts() if isinstance(source, CountsFile) else source, messages


def describe_static(static: Mapping[str, object] | None) -> dict[str, object]:
    """Return `static` with each value other than a scalar or a string replaced by the name of its type.

    The text of an arbitrary object may hold its address, which differs between the processes of a run. Its effect
    on the result is part of the traced program, and so of the function's digest.
    """
    return {
        name: value if value is None or np.isscalar(value) else f"{type(value).__name__} in memory"
        for name, value in _to_keywords("static", static).items()
    }


def align_shared(adata: AnnData, shared: PyTree) -> PyTree:
    """Convert the leaves of `shared` to arrays. Tables indexed by cell id take the order of the cells of `adata`."""
    return jax.tree.map(partial(_align_to_cells, adata), shared)


def align_per_feature(adata: AnnData, per_feature: Mapping[str, PyTree] | None) -> dict[str, PyTree]:
    """Convert the leaves of `per_feature` to arrays with a row for each feature of `adata`, in its order."""
    return {
        name: jax.tree.map(partial(_align_to_features, adata, f"`per_feature` {name!r}"), value)
        for name, value in _to_keywords("per_feature", per_feature).items()
    }


def _to_keywords(parameter: str, arguments: Mapping[str, object] | None) -> dict[str, object]:
    if arguments is None:
        return {}
    if not isinstance(arguments, Mapping) or not all(isinstance(name, str) for name in arguments):
        raise InputError(
            f"`{parameter}` must be a dict whose keys are the names of parameters of `function`, "
            f"not this {type(arguments).__name__}."
        )
    return dict(arguments)


def _align_to_cells(adata: AnnData, value: object) -> np.ndarray:
    if not isinstance(value, pd.DataFrame | pd.Series) or value.index.equals(adata.obs_names):
        return np.asarray(value)
    is_found = adata.obs_names.isin(value.index.astype(str))
    if isinstance(value.index, pd.RangeIndex) or (len(value) != adata.n_obs and not is_found.any()):
        return np.asarray(value)
    if len(missing := adata.obs_names[~is_found]):
        raise InputError(
            f"a table in `shared` has no row for {len(missing):,} cells, such as {format_names(missing, 4)}; its "
            f"index has {format_names(value.index, 4)}. Index it by cell id, or pass an array to match by position."
        )
    aligned = match_to_cells(adata, pd.DataFrame(value), "shared").to_numpy()
    return aligned if value.ndim == 2 else aligned[:, 0]


def _align_to_features(adata: AnnData, label: str, value: object) -> np.ndarray:
    """Return one leaf of `per_feature` as an array. Errors call it `label`."""
    if isinstance(value, pd.DataFrame | pd.Series):
        array = _to_array(_match_to_features(adata, label, value))
    else:
        array = np.asarray(value)
    if array.shape[:1] != (adata.n_vars,):
        raise InputError(
            f"{label} has the shape {array.shape}, but must be an array, a table or a pytree of those with a row "
            f"for each of {adata.n_vars:,} features."
        )
    if not (array.dtype == bool or np.issubdtype(array.dtype, np.number)):
        raise InputError(
            f"{label} has the dtype {array.dtype}, but must be numeric. Encode labels as integers."
        )
    return array


def _match_to_features(
    adata: AnnData, label: str, table: pd.DataFrame | pd.Series
) -> pd.DataFrame | pd.Series:
    if isinstance(table.index, pd.RangeIndex) or table.index.equals(adata.var_names):
        return table
    features = get_feature_names(adata)
    rows = require_unique(table.index.astype(str), "feature names", label).get_indexer(features)
    if len(missing := features[rows < 0]):
        raise InputError(
            f"{label} has no row for {len(missing):,} features, such as {format_names(missing, 4)}; its index has "
            f"{format_names(table.index, 4)}. Index it by feature name, or pass an array to match by position."
        )
    return table.iloc[rows]


def _to_array(table: pd.DataFrame | pd.Series) -> np.ndarray:
    """Convert `table`. Nullable or mixed numeric dtypes, which NumPy would hold as objects, become float64."""
    array = np.asarray(table)
    if array.dtype == object and all(map(is_numeric_dtype, pd.DataFrame(table).dtypes)):
        return table.astype(float).to_numpy()
    return array
