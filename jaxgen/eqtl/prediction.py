"""Predicting the cells' annotations from their expression, with any set of genes left out.

An embedding of the counts holds each gene's sampling noise. A persistent eQTL changes how strongly that noise
follows the embedding, which reads as an interaction. The embedding's prediction from other genes does not.

The features are √(count / size factor). Their linear combinations are sums over genes divided by one factor, so
leaving genes out of both takes a subtraction, and no new pass over all counts.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from jaxgen.eqtl.cell_sample import CellSample, multiply_genes, scale_rows
from jaxgen.matrix.operations import Matrix

# More features than this fraction of the sampled cells would fit their noise, and bring the left-out genes back.
_FEATURES_PER_CELL = 0.1
_MAX_FEATURES = 2000
_RIDGE = 1e-3
_HELD_OUT_EVERY = 5
# A column with no more distinct values is a label, a dose or a time point.
_MAX_LEVELS = 20
# The R² from which a column counts as derived from the expression: on its own, and beside one that does.
_DERIVED_R_SQUARED = 0.3
_COMPANION_R_SQUARED = 0.1
# Up to this R², columns may instead be shown to be the cause of the expression, within this partial correlation.
_MAX_CAUSAL_R_SQUARED = 0.85
_MAX_PARTIAL_CORRELATION = 0.01
# A gene with a larger fraction of all counts is no feature, since its eQTL would shift the donors' contexts.
_DOMINANT_FRACTION = 0.05


class _Regression(NamedTuple):
    genes: np.ndarray
    coefficients: np.ndarray
    """Genes by targets."""
    targets: np.ndarray
    """Held-out cells by targets, centred within donors."""
    halves: np.ndarray
    """The two parts of their prediction that alternate features contribute."""


def find_derived_columns(
    sample: CellSample, columns: np.ndarray, sizes: np.ndarray | None, varies: np.ndarray
) -> np.ndarray:
    """Return which `columns` the expression predicts so well that they may have been computed from it.

    Args:
        sample: The cells to fit.
        columns: All cells by the columns of one annotation.
        sizes: All cells' size factors; None if the expression is normalised.
        varies: Which genes are not constant.
    """
    sampled = columns[sample.rows]
    is_continuous = np.array([len(np.unique(column)) > _MAX_LEVELS for column in sampled.T], bool)
    is_continuous &= sample.centre_columns(sampled).var(0) > 1e-10 * sampled.var(0)
    if not is_continuous.any():
        return is_continuous
    *_, targets, halves = _fit_regression(sample, sampled[:, is_continuous], sizes, varies)
    r_squared = np.zeros(len(is_continuous))
    r_squared[is_continuous] = 1 - ((targets - halves.sum(0)) ** 2).sum(0) / (targets**2).sum(0).clip(1e-300)
    if r_squared.max() <= _DERIVED_R_SQUARED:
        return np.zeros_like(is_continuous)
    is_cause = r_squared.max() <= _MAX_CAUSAL_R_SQUARED and _is_conditionally_independent(targets, halves)
    return (r_squared > _COMPANION_R_SQUARED) & (not is_cause)


def _is_conditionally_independent(targets: np.ndarray, halves: np.ndarray) -> bool:
    """Return whether two halves of the genes are uncorrelated given `targets`, as they are given their true cause.

    Given a function of the genes, their noise is negatively correlated. Given a part of the cells' state, they
    share the rest of it, and a function of the genes cannot be ruled out.
    """
    basis = linalg.orth(targets)
    first, second = halves - basis @ (basis.T @ halves)
    correlations = (first * second).sum(0) / np.sqrt((first**2).sum(0) * (second**2).sum(0)).clip(1e-300)
    # About the 99th percentile of the root mean square of that many sample correlations of 0.
    noise = (1 + 1.6 / np.sqrt(len(correlations))) / np.sqrt(len(targets))
    return bool(np.sqrt((correlations**2).mean()) < _MAX_PARTIAL_CORRELATION + noise)


class Predictor:
    """Predicts some columns in all cells from the expression. Its arguments are those of `find_derived_columns`."""

    def __init__(
        self,
        expression: Matrix,
        sample: CellSample,
        columns: np.ndarray,
        sizes: np.ndarray | None,
        varies: np.ndarray,
    ) -> None:
        self._expression = expression
        self._has_counts = sizes is not None
        self._targets = columns[sample.rows]
        totals = sample.values.sum(0) * varies
        is_dominant = self._has_counts & (totals > max(_DOMINANT_FRACTION, 10 / varies.sum()) * totals.sum())
        self._regression = _fit_regression(sample, self._targets, sizes, varies & ~is_dominant)
        self._sample = sample._replace(values=sample.values[:, :0])
        self._total = self._sum_genes(np.ones(len(self._regression.genes), bool))

    def predict_columns(self, excluded: np.ndarray, sizes: np.ndarray | None) -> np.ndarray:
        """Return the columns as predicted without the `excluded` genes, which `sizes` must also leave out.

        The prediction is rescaled to the columns' conditional mean, so a slope on it estimates the slope on them.
        """
        scores = self._total - self._sum_genes(np.isin(self._regression.genes, excluded))
        if sizes is not None:
            scores = np.column_stack([scores / np.sqrt(sizes)[:, None], np.log(sizes), sizes])
        design = self._sample.centre_columns(scores[self._sample.rows])
        predicted = scores @ _solve_ridge(design.T @ design, design.T @ self._targets)
        return predicted + (self._targets - predicted[self._sample.rows]).mean(0)

    def _sum_genes(self, selected: np.ndarray) -> np.ndarray:
        genes, coefficients, *_ = self._regression
        return multiply_genes(
            self._expression, genes[selected], coefficients[selected], self._transform_values
        )

    def _transform_values(self, part: sparse.csc_array) -> sparse.csc_array:
        if not self._has_counts:
            return part
        return sparse.csc_array((np.sqrt(part.data, dtype=float), part.indices, part.indptr), part.shape)


def _fit_regression(
    sample: CellSample, targets: np.ndarray, sizes: np.ndarray | None, is_candidate: np.ndarray
) -> _Regression:
    """Fit a ridge regression of the sample's `targets`, within donors, on the genes that correlate best with them."""
    candidates = np.flatnonzero(is_candidate)
    features = sample.values[:, candidates]
    size_terms = []
    if sizes is not None:
        features = scale_rows(features, 1 / sizes[sample.rows]).sqrt()
        size_terms = [np.log(sizes[sample.rows]), sizes[sample.rows]]
    response = sample.centre_columns(targets)
    is_training = np.arange(len(response)) % _HELD_OUT_EVERY > 0
    selected = _select_features(features, response * is_training[:, None])

    design = sample.centre_columns(np.column_stack([features[:, selected].toarray(), *size_terms]))
    held_out = design[~is_training]
    gram = design.T @ design
    moments = design.T @ response
    trained = _solve_ridge(gram - held_out.T @ held_out, moments - held_out.T @ response[~is_training])
    halves = np.array([held_out[:, start::2] @ trained[start::2] for start in (0, 1)])
    coefficients = _solve_ridge(gram, moments)[: len(selected)]
    return _Regression(candidates[selected], coefficients, response[~is_training], halves)


def _select_features(features: sparse.csc_array, response: np.ndarray) -> np.ndarray:
    """Return the indices of the features with the largest squared correlations, each target counting equally."""
    variances = features.power(2).mean(0) - features.mean(0) ** 2
    variances[variances <= 1e-12 * features.mean(0) ** 2] = np.inf
    relevance = (features.T @ (response - response.mean(0))) ** 2 / variances[:, None]
    relevance = (relevance / np.maximum(relevance.sum(0), 1e-300)).sum(1)
    count = int(np.clip(_FEATURES_PER_CELL * len(response), 1, _MAX_FEATURES))
    return np.sort(np.argsort(-relevance, kind="stable")[:count])


def _solve_ridge(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Solve the normal equations with a small penalty on each standardised coefficient."""
    scales = np.sqrt(gram.diagonal().clip(0))
    scales = np.where(scales > 1e-8 * scales.max(), scales, np.inf)[:, None]
    system = gram / scales / scales.T + _RIDGE * np.eye(len(gram))
    return linalg.cho_solve(linalg.cho_factor(system), moments / scales) / scales
