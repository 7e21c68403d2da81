"""The refit: empirical Bayes estimates of the donor effects in a new basis, with the trained decoder held fixed."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxgen.livi.moments import DonorMoments, compute_log_evidence, estimate_effects
from jaxgen.livi.rotation import find_basis

_VARIANCE_GRID = np.geomspace(1e-6, 1e2, 65)
_MIN_STATE_VARIANCE = 0.1


class DonorEffects(NamedTuple):
    """The effects of donors on the factors, each as donors by factors.

    Attributes:
        interaction: u, without the part that the covariates explain. It is reported and tested.
        persistent: v, likewise.
        total_interaction: u with that part, which maps the cells' states to their factors.
        total_persistent: v with that part.
    """

    interaction: Float[np.ndarray, "donors factors"]
    persistent: Float[np.ndarray, "donors factors"]
    total_interaction: Float[np.ndarray, "donors factors"]
    total_persistent: Float[np.ndarray, "donors factors"]


class Refit(NamedTuple):
    """The basis and the priors of the donor effects. An axis of length 2 is for u and v.

    Attributes:
        basis: Each row gives a reported factor from the network's factors.
        reliability: `DonorMoments.reliability` of the fitted cells.
        coefficients: The prior means, as coefficients of `DonorMoments.design`.
        variances: The prior variances.
    """

    basis: Float[np.ndarray, "factors factors"]
    reliability: Float[np.ndarray, "factors factors"]
    coefficients: Float[np.ndarray, "2 covariates+1 factors"]
    variances: Float[np.ndarray, "2 1 factors"]

    def compute_effects(self, moments: DonorMoments) -> DonorEffects:
        """Return the posterior means of the effects of the donors with these `moments`."""
        estimates, precisions = estimate_effects(
            np, self.basis, moments._replace(reliability=self.reliability)
        )
        prior_means = moments.design @ self.coefficients
        weights = self.variances * precisions
        deviations = np.asarray((estimates - prior_means) * weights / (1 + weights))
        prior_scales = _to_state_scale(prior_means[0])
        scales = _to_state_scale(prior_means[0] + deviations[0])
        return DonorEffects(
            interaction=scales / prior_scales - 1,
            persistent=deviations[1],
            total_interaction=scales - 1,
            total_persistent=prior_means[1] + deviations[1],
        )


def refit_donors(moments: DonorMoments, loadings: np.ndarray, gene_information: np.ndarray) -> Refit:
    """Choose the basis, and fit the priors of the donor effects in it.

    Args:
        moments: The moments of the fitted donors.
        loadings: The network's factors by genes.
        gene_information: Each gene's mean Fisher information about its log rate, in one cell.

    Returns:
        A refit whose factors are ordered by the norm of their loadings, which have a positive skew.
    """
    basis = _choose_basis(moments, loadings, gene_information)
    estimates, precisions = estimate_effects(np, basis, moments)
    root_weights = np.sqrt(moments.cell_counts / (moments.cell_counts + np.median(moments.cell_counts)))[
        :, None
    ]
    coefficients = np.linalg.pinv(root_weights * moments.design, 1e-6) @ (root_weights * estimates)
    residuals = estimates - moments.design @ coefficients
    evidence = [compute_log_evidence(np, residuals, precisions, variance) for variance in _VARIANCE_GRID]
    return Refit(basis, moments.reliability, coefficients, _VARIANCE_GRID[np.argmax(evidence, 0)][:, None])


def _choose_basis(moments: DonorMoments, loadings: np.ndarray, gene_information: np.ndarray) -> np.ndarray:
    weights = gene_information / (1 + gene_information)
    loadings = (loadings - np.average(loadings, 1, weights)[:, None]) * np.sqrt(weights)
    # The weights are the degrees of freedom, kept above 0 for a donor with one cell.
    mean_excess = np.average(moments.excess_covariances, 0, moments.cell_counts - 0.99)
    centred = moments._replace(excess_covariances=moments.excess_covariances - mean_excess)
    basis = np.asarray(find_basis(*jax.tree.map(np.float32, (centred, loadings))), float)
    rotated = np.linalg.solve(basis.T, loadings)
    signs = np.where((rotated**3).sum(1) < 0, -1, 1)
    return (basis * signs[:, None])[np.argsort(-(rotated**2).sum(1))]


def _to_state_scale(variance_parameter: np.ndarray) -> np.ndarray:
    """Convert ((1 + u)² − 1) / 2 to 1 + u."""
    return np.sqrt(np.maximum(1 + 2 * variance_parameter, _MIN_STATE_VARIANCE))
