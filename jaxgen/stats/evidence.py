"""The likelihood of random effects u ~ N(0, σ²I), with the fixed effects integrated out."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxgen.stats.linalg import SquareMatrix, compute_reciprocal, decompose_symmetric

_VARIANCE_STEP_COUNT = 60


class RandomEffectEvidence(NamedTuple):
    """The score and the information of u, in the eigenbasis of the information.

    Attributes:
        scores: The score along each eigenvector.
        precisions: The eigenvalues of the information, in ascending order.
        eigenvectors: The eigenvectors of the information, as columns.
        penalty: The deviance per unit of σ² from prior variance outside the span of u.
    """

    scores: Float[Array, " n"]
    precisions: Float[Array, " n"]
    eigenvectors: SquareMatrix
    penalty: ArrayLike

    @classmethod
    def from_score(
        cls, score: Array, information: SquareMatrix, penalty: ArrayLike = 0.0, floor: ArrayLike = 0.0
    ) -> "RandomEffectEvidence":
        """Diagonalise `information`. Eigenvalues of at most `floor` are rounding error, and are set to 0."""
        precisions, eigenvectors = decompose_symmetric(information)
        is_informative = precisions > floor
        return cls(
            is_informative * (score @ eigenvectors), is_informative * precisions, eigenvectors, penalty
        )

    def compute_log_likelihood(self, variance: ArrayLike) -> Float[Array, ""]:
        """Return the restricted log-likelihood at σ² = `variance`, relative to σ² = 0."""
        signal = variance * self.precisions
        return (
            (variance * self.scores**2 / (1 + signal) - jnp.log1p(signal)).sum() - variance * self.penalty
        ) / 2

    def estimate_variance(self) -> Float[Array, ""]:
        """Return the REML estimate of σ², by MacKay's multiplicative update, which needs no step control."""

        def update_variance(_: int, variance: Array) -> Array:
            shrinkage = 1 / (1 + variance * self.precisions)
            return (
                variance
                * ((shrinkage * self.scores) ** 2).sum()
                * compute_reciprocal(shrinkage @ self.precisions + self.penalty)
            )

        start = compute_reciprocal(self.precisions.mean())
        return jax.lax.fori_loop(0, _VARIANCE_STEP_COUNT, update_variance, start)

    def compute_posterior(
        self, variances: Float[ArrayLike, " grid"], log_prior: ArrayLike = 0.0
    ) -> tuple[Float[Array, " n"], SquareMatrix]:
        """Return the posterior mean and covariance of u, marginalised over a grid of σ².

        Each of `variances` is weighted by its `log_prior` and its likelihood. The point estimate of σ² is often 0,
        which would give weak effects no posterior variance.
        """
        variances = jnp.asarray(variances)
        weights = jax.nn.softmax(jax.vmap(self.compute_log_likelihood)(variances) + log_prior)
        posterior_variances = variances[:, None] / (1 + variances[:, None] * self.precisions)
        means = (posterior_variances * self.scores) @ self.eigenvectors.T
        mean = weights @ means
        within_covariance = (self.eigenvectors * (weights @ posterior_variances)) @ self.eigenvectors.T
        return mean, within_covariance + (weights * (means - mean).T) @ (means - mean)
