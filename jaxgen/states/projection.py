"""Fitting PCA and latent semantic indexing (LSI)."""

import numpy as np
from scipy import sparse

from jaxgen.errors import InputError
from jaxgen.matrix.operations import Matrix, map_chunks
from jaxgen.prep.features import mark_detected
from jaxgen.prep.states import compute_leading_components, log_normalise
from jaxgen.states.model import Projection

_TF_IDF_SCALE = 1e4
# An LSI component with a higher absolute correlation with the log library size measures sequencing depth.
_MAX_DEPTH_CORRELATION = 0.7


def fit_projection(counts: Matrix, latent: int, seed: int, *, uses_tf_idf: bool) -> Projection:
    """Fit PCA to log counts at the median library size or, with `uses_tf_idf`, LSI without its depth component."""
    cell_count, feature_count = counts.shape
    component_count = latent + uses_tf_idf
    if component_count >= min(counts.shape):
        raise InputError(
            f"`latent` {latent} is too many dimensions for {cell_count:,} x {feature_count:,} counts."
        )
    sizes = counts.sum(1, dtype=float)
    median_size = np.median(sizes[sizes > 0])
    weights = np.ones(feature_count)
    if uses_tf_idf:
        weights = _TF_IDF_SCALE / median_size * cell_count / np.maximum(mark_detected(counts).sum(0), 1)
        counts = map_chunks(lambda chunk, _: chunk @ sparse.diags_array(weights), counts)
    values = log_normalise(counts, sizes)
    scores = compute_leading_components(values, component_count, seed)
    if uses_tf_idf:
        scores = _drop_depth_component(scores, sizes)
    loadings = values.T @ scores / (scores**2).sum(0)
    centre = (values @ loadings).mean(0)
    return Projection(*(array.astype(np.float32) for array in (median_size * weights, loadings, centre)))


def _drop_depth_component(scores: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return `scores` without the column that measures depth or, if none does, without the last."""
    correlations = np.nan_to_num(np.abs(np.corrcoef(scores.T, np.log1p(sizes))[-1, :-1]))
    index = correlations.argmax() if correlations.max() > _MAX_DEPTH_CORRELATION else -1
    return np.delete(scores, index, axis=1)
