"""z-scores on the host, for tables and plots."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr


def convert_z_to_mlog10p(z: ArrayLike) -> np.ndarray:
    """Return −log₁₀ of the two-sided normal p-value of each `z`, which stays exact where p underflows."""
    return np.abs(log_ndtr(-np.abs(np.asarray(z, float))) + np.log(2)) / np.log(10)
