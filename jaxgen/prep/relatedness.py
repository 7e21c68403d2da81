"""The families in a kinship."""

import numpy as np
from scipy.sparse.csgraph import connected_components

RELATEDNESS_THRESHOLD = 0.1
"""Donors whose relatedness is above this are one family. First cousins have 0.125."""


def assign_families(kinship: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Return each donor's family: a connected component of the `kinship` that `covariates` do not explain."""
    basis = np.linalg.qr(covariates)[0]
    adjusted = kinship - basis @ (basis.T @ kinship)
    adjusted -= (adjusted @ basis) @ basis.T
    return connected_components(np.minimum(kinship, adjusted) > RELATEDNESS_THRESHOLD, directed=False)[1]
