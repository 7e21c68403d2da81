"""The contrasts that the adaptive tests try: each context, each level against the others, and clades of levels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxgen.eqtl.cell_sample import sum_cells_by_label
from jaxgen.eqtl.models.study_arrays import Contrasts
from jaxgen.matrix.operations import Matrix


def build_context_contrasts(context: pd.DataFrame, expression: Matrix, has_counts: bool) -> Contrasts:
    """Return the contrasts of a `context`, each labelled by its column. `expression` relates a category's levels."""
    values = context.to_numpy()
    units = compute_context_units(context)
    blocks = []
    for columns in _find_categories(values):
        indicators = np.ones((1, 1))
        weights = np.ones(1)
        labels = columns
        if len(columns) > 1:
            levels = (values[:, columns] > values[:, columns].min(0)).argmax(1)
            indicators, weights, labels = build_level_contrasts(len(columns), levels, expression, has_counts)
            labels = np.where(labels < 0, -1, columns[labels])
        matrix = np.zeros((len(units), len(weights)))
        matrix[columns] = indicators / units[columns, None]
        blocks.append((matrix, weights, labels))
    return Contrasts(*(np.concatenate(arrays, -1) for arrays in zip(*blocks, strict=True)))


def build_level_contrasts(
    level_count: int, levels: np.ndarray, expression: Matrix, has_counts: bool
) -> Contrasts:
    """Return each level against the others, and each split of a tree of the levels' mean expression.

    Half of the weight is uniform, and half follows the length of a split's branch, as if effects drifted along the
    tree. The weights sum to the degrees of freedom.

    Args:
        level_count: The number of levels, at least 2.
        levels: Each cell's level.
        expression: Cells by genes, without missing values.
        has_counts: Whether those are raw counts.
    """
    if level_count < 4:
        labels = np.arange(level_count)[level_count == 2 :]
        return Contrasts(
            np.eye(level_count)[:, labels], np.full(len(labels), (level_count - 1) / len(labels)), labels
        )
    clades, lengths = _list_branches(_compute_level_profiles(levels, expression, has_counts))
    weights = (1 / len(lengths) + (lengths + 1e-12) / (lengths + 1e-12).sum()) / 2
    labels = np.where(clades.sum(0) == 1, clades.argmax(0), -1)
    return Contrasts(clades, (level_count - 1) * weights, labels)


def compute_context_units(context: pd.DataFrame) -> np.ndarray:
    """Return the unit of each column's slopes: the difference between its values if it has two, or else its sd."""
    values = context.to_numpy()
    return np.where(find_binary_columns(values), np.ptp(values, axis=0), context.std())


def find_binary_columns(values: np.ndarray) -> np.ndarray:
    """Return whether each column of `values` has at most two distinct values."""
    return ((values == values.min(0)) | (values == values.max(0))).all(0)


def _find_categories(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the indices of each run of columns that is a one-hot encoding, and singly those of all other columns."""
    is_binary = find_binary_columns(values)
    start = 0
    while start < len(is_binary):
        stop = start
        memberships = np.zeros(len(values), int)
        while stop < len(is_binary) and is_binary[stop] and memberships.min() == 0:
            memberships += values[:, stop] > values[:, stop].min()
            stop += 1
        stop = stop if (memberships == 1).all() else start + 1
        yield np.arange(start, stop)
        start = stop


def _compute_level_profiles(levels: np.ndarray, expression: Matrix, has_counts: bool) -> np.ndarray:
    """Return levels by genes: the mean values, or for counts the square roots of their fractions."""
    sums = sum_cells_by_label(expression, levels)
    return (
        np.sqrt(sums / sums.sum(1, keepdims=True).clip(1))
        if has_counts
        else sums / np.bincount(levels)[:, None]
    )


def _list_branches(profiles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the leaves below each branch of the average-linkage tree of `profiles`, as columns, and its length."""
    from scipy.cluster.hierarchy import linkage  # its import would slow every eQTL command

    merges = linkage(profiles, "average")
    clades = [*np.eye(len(profiles))]
    heights = np.r_[np.zeros(len(profiles)), merges[:, 2]]
    lengths = np.zeros(len(heights))
    for children, height in zip(merges[:, :2].astype(int), merges[:, 2], strict=True):
        clades.append(clades[children[0]] + clades[children[1]])
        lengths[children] = height - heights[children]
    # The two branches at the root are one split. The later one is never a leaf.
    earlier, later = sorted(merges[-1, :2].astype(int))
    lengths[earlier] += lengths[later]
    return np.delete(clades[:-1], later, 0).T, np.delete(lengths[:-1], later)
