"""Features of the cell state whose linear kernel approximates the RBF kernel, so that any linear test can use it."""

import jax
import numpy as np

from jaxgen.stats import kernels
from jaxgen.stats.gp import kernel_basis

SCREEN_KERNELS = ("linear", "rbf")
# In units of the states' total sd. Along one pseudotime, it resolves a peak that spans a fifth of the cells.
_LENGTHSCALE = 0.6
_INDUCING_COUNT = 200
# A test's cost grows with the square of the features.
_MAX_FEATURES = 20
_EXPLAINED_FRACTION = 0.97


class RbfFeatures:
    """The leading principal components of the RBF kernel of some cells.

    Args:
        states: Cells by dimensions.

    Attributes:
        values: The features of those cells, centred and with the total variance of `states`.
    """

    def __init__(self, states: np.ndarray) -> None:
        total_variance = states.var(0, ddof=1).sum()
        self._scale = _LENGTHSCALE * np.sqrt(total_variance)
        # Evenly spaced ranks along any one direction cover the cells, whatever their order is.
        order = np.argsort(states @ np.sqrt(np.arange(2, 2 + states.shape[1])))
        self._inducing = states[order[np.linspace(0, len(order) - 1, _INDUCING_COUNT).astype(int)]]
        columns = self._compute_basis(states)
        variances, axes = (x[..., ::-1] for x in np.linalg.eigh(np.cov(columns.T)))
        count = min(
            1 + np.cumsum(variances).searchsorted(_EXPLAINED_FRACTION * variances.sum()), _MAX_FEATURES
        )
        self._mean = columns.mean(0)
        axes = axes[:, :count] * np.sqrt(total_variance / variances[:count].sum())
        self.values = (columns - self._mean) @ axes
        # An eigenvector's sign is arbitrary, so each feature is oriented to a positive skew.
        signs = np.copysign(1, (self.values**3).sum(0))
        self.values *= signs
        self._axes = axes * signs

    def compute_features(self, states: np.ndarray) -> np.ndarray:
        """Return the same features for other `states` of the cells."""
        return (self._compute_basis(states) - self._mean) @ self._axes

    def _compute_basis(self, states: np.ndarray) -> np.ndarray:
        with jax.enable_x64(True):
            basis = kernel_basis(
                kernels.rbf, states / self._scale, self._inducing / self._scale, 2 * _MAX_FEATURES
            )
            return np.asarray(basis.columns)
