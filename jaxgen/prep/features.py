"""The features of a trained model, and matching others to them."""

import os
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy import sparse

from jaxgen.errors import InputError, format_names
from jaxgen.io.count_tables import FEATURE_COLUMN_PREFIXES
from jaxgen.io.tables import Path, read_names
from jaxgen.matrix.operations import Matrix, map_chunks
from jaxgen.messages import logger


def get_feature_names(adata: AnnData) -> pd.Index:
    """Return the `var_names` of `adata`, with a suffix on those that repeat."""
    return make_index_unique(adata.var_names.copy())


def resolve_names(spec: Path | Iterable[str], data_names: Collection[str]) -> list[str]:
    """Return the distinct names that a user listed.

    Args:
        spec: Names, as a list or joined by commas; or the path of a file with one on each line.
        data_names: The names in the data. They distinguish a name from a path, and a file's first name from a header.
    """
    if not isinstance(spec, str | os.PathLike):
        names = [*map(str, spec)]
    elif spec in data_names:
        names = [str(spec)]
    elif os.access(spec, os.F_OK):
        names = read_names(spec)
        if names[0] not in data_names and names[0].lower().startswith(FEATURE_COLUMN_PREFIXES):
            del names[0]
    else:
        names = [name.strip() for name in str(spec).split(",") if name.strip()]
    return [*dict.fromkeys(names)]


def match_features(counts: Matrix, data_features: pd.Index, model_features: Sequence[str]) -> Matrix:
    """Reorder the columns of `counts` from `data_features` to `model_features`. Absent features are 0."""
    indices = data_features.get_indexer(model_features)
    if np.array_equal(indices, np.arange(len(data_features))):
        return counts
    found = np.flatnonzero(indices >= 0)
    if 2 * len(found) < len(model_features):
        raise InputError(
            f"only {len(found):,} of the model's {len(model_features):,} features "
            f"({format_names(model_features, 4)}) are among these "
            f"({format_names(data_features, 4)}). Use the same kind of name."
        )
    if len(found) < len(model_features):
        logger.info(
            f"{len(model_features) - len(found):,} of the model's {len(model_features):,} features "
            "are absent, and count as 0."
        )
    return select_features(counts, indices)


def select_features(counts: Matrix, columns: np.ndarray) -> Matrix:
    """Return the `columns` of the CSR matrix `counts`. The index −1 gives a column of zeros."""
    found = np.flatnonzero(columns >= 0)
    selection = sparse.csr_array(
        (np.ones(len(found), bool), (columns[found], found)), (counts.shape[1], len(columns))
    )
    return map_chunks(lambda chunk, _: chunk @ selection, counts)


def compute_log_fractions(counts: Matrix) -> np.ndarray:
    """Return the log of each feature's total relative to the mean total, which initialises a decoder."""
    totals = 0.5 + counts.sum(0, dtype=float)
    return np.log(totals / totals.mean())


def mark_detected(counts: Matrix) -> Matrix:
    """Return whether each entry of `counts` is positive."""
    return map_chunks(lambda chunk, _: chunk > 0, counts)
