"""Pooling similar cells of one donor."""

import numpy as np
import pandas as pd


def assign_pseudocells(context: np.ndarray, donors: np.ndarray, size: int) -> np.ndarray:
    """Return each cell's pseudocell: a group of about `size` cells of one donor.

    Each donor's cells are split recursively along the column of `context` with the largest variance.
    """
    table = pd.DataFrame(context)
    groups = donors
    while ((pool_counts := np.rint(np.bincount(groups) / size)) > 1).any():
        split_dimensions = table.groupby(groups).var(ddof=0).to_numpy().argmax(1)
        coordinates = pd.Series(context[np.arange(len(context)), split_dimensions[groups]])
        rank_fractions = coordinates.groupby(groups).rank(method="first", pct=True).to_numpy()
        is_upper = rank_fractions > (np.ceil(pool_counts / 2) / np.maximum(pool_counts, 1))[groups]
        groups = np.unique(2 * groups + (is_upper & (pool_counts > 1)[groups]), return_inverse=True)[1]
    return groups
