"""Moment estimates of the donor effects u and v from the posteriors of the donors' cells.

In a basis A, each row a gives a factor a·z, and the matching row b of A⁻ᵀ gives its loadings bW. The functions
take the array module `xp`: NumPy for the estimates in float64, and `jax.numpy` inside the search for the basis.
"""

from types import ModuleType
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Float

Values: TypeAlias = np.ndarray | jax.Array

# Added to the reliability before it is inverted, for directions in which the counts have no information.
_RIDGE = 0.02


class DonorMoments(NamedTuple):
    """Summaries of the cells' posteriors N(m, S) under the prior N(0, I).

    Attributes:
        cell_counts: The number of cells of each donor.
        means: Each donor's mean of m.
        excess_covariances: Each donor's sample covariance of m, minus its mean of I − S, which is the expectation
            without an interaction.
        design: An intercept, and each donor's mean of the covariates.
        reliability: The mean of I − S over all cells.
    """

    cell_counts: Float[np.ndarray, " donors"]
    means: Float[np.ndarray, "donors factors"]
    excess_covariances: Float[np.ndarray, "donors factors factors"]
    design: Float[np.ndarray, "donors covariates+1"]
    reliability: Float[np.ndarray, "factors factors"]


def estimate_effects(xp: ModuleType, basis: Values, moments: DonorMoments) -> tuple[Values, Values]:
    """Take one Fisher scoring step from 0 for every donor and factor of `basis`.

    Returns:
        The estimates and their precisions, each of shape (2, donors, factors). The first row is for the variance
        parameter ((1 + u)² − 1) / 2, and the second for v.
    """
    a = basis
    b = xp.linalg.inv(basis).T
    cell_counts = moments.cell_counts[:, None]
    aa, bb, ab = (((x @ moments.reliability) * y).sum(1) for x, y in ((a, a), (b, b), (a, b)))
    cell_information = aa * bb + ab**2 + 1e-6
    outer_products = (a[:, :, None] * b[:, None]).reshape(len(a), -1)
    interaction = (
        moments.excess_covariances.reshape(len(cell_counts), -1) @ outer_products.T / cell_information
    )
    inverse_shrinkage = xp.linalg.solve(moments.reliability + _RIDGE * xp.eye(len(a)), a.T)
    persistent = moments.means @ inverse_shrinkage
    precisions = (cell_counts - 1) * cell_information, cell_counts / (a * inverse_shrinkage.T).sum(1)
    return xp.stack([interaction, persistent]), xp.stack(precisions)


def compute_log_evidence(xp: ModuleType, estimates: Values, precisions: Values, variance: Values) -> Values:
    """Return each factor's log marginal likelihood ratio of a between-donor `variance` against none."""
    ratio = variance * precisions
    return (ratio / (1 + ratio) * precisions * estimates**2 - xp.log1p(ratio)).sum(-2) / 2
