"""The LIVI network: a cell's factors are z = c + c * u + v, for its state c and its donor's effects u and v."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxgen.nn.autoencoder import Expression
from jaxgen.nn.layers import Weights
from jaxgen.nn.minibatch import Minibatch

# Keeps mean / variance defined in a cell without counts.
_MIN_MEAN = 1e-12


class LIVI(Expression):
    """An `nn.Expression` whose decoder gets the factors z in place of the state c.

    A minibatch also needs the label "donor": a row of the donor effects, or −1 for a donor without any.

    Attributes:
        interaction: u as trained, before any refit.
        persistent: v as trained, before any refit.
        gene_weights: Constant weights of the genes in a cell's "size", so that no few genes control it.
    """

    interaction: Float[Weights, "donors factors"]
    persistent: Float[Weights, "donors factors"]
    gene_weights: Float[Weights, " genes"]

    saved_keys: ClassVar[dict[str, str]] = Expression.saved_keys | {
        "interaction": "interaction",
        "persistent": "persistent",
        "gene_weights": "gene_weights",
    }

    @property
    def factor_count(self) -> int:
        """The number of factors."""
        return self.persistent.shape[1]

    def compute_factors(
        self, state: Float[Array, "cells factors"], cells: Minibatch
    ) -> Float[Array, "cells factors"]:
        """Apply the donor effects.

        Args:
            state: The state c of each cell.
            cells: The minibatch, for its donors.

        Returns:
            The factors z.
        """
        donors = cells.labels["donor"]
        has_effects = (donors >= 0)[:, None]
        u = has_effects * jnp.asarray(self.interaction)[donors]
        v = has_effects * jnp.asarray(self.persistent)[donors]
        return state + state * u + v

    def decode_state(self, state: Array, cells: Minibatch) -> tuple[Array, Array]:
        """Apply the donor effects and the decoder.

        Args:
            state: The state c of each cell.
            cells: The minibatch, for its donors and covariates.

        Returns:
            The result of `decode_factors`.
        """
        return self.decode_factors(self.compute_factors(state, cells), cells)

    def decode_factors(self, factors: Array, cells: Minibatch) -> tuple[Float[Array, "cells genes"], Array]:
        """Apply the decoder.

        Args:
            factors: The factors z of each cell.
            cells: The minibatch, for its covariates.

        Returns:
            Each gene's rate, which is its mean count divided by the cell's size; and an array without columns.
            The rates are softmax(logits + log w) / w for the gene weights w, so their weighted sum is 1.
        """
        # This form stays finite at a weight of 0, and is exactly the softmax if all weights are 1.
        fractions, extra_outputs = super().decode_state(factors, cells)
        weighted_fractions = fractions * jax.lax.stop_gradient(self.gene_weights)
        return fractions * (fractions.sum(1) / weighted_fractions.sum(1))[:, None], extra_outputs

    def score_counts(self, counts: ArrayLike, mean: ArrayLike) -> tuple[Array, Array]:
        """Compute the terms of Fisher scoring from the variance function of `likelihood`.

        Args:
            counts: Counts, with the genes on the last axis.
            mean: Their means.

        Returns:
            Each count's score and Fisher information for its log mean.
        """
        counts = jnp.asarray(counts)
        mean = jnp.maximum(mean, _MIN_MEAN)
        # A family without a dispersion, such as Poisson, expects 0 and not the untrained parameter.
        has_dispersion = self.likelihood.guess_dispersion(counts, mean, jnp.ones_like(mean)) is not None
        dispersion = self.dispersion if has_dispersion else jnp.zeros_like(self.dispersion)
        residuals, variances = self.likelihood.linearise(counts, mean, dispersion)
        ratio = mean / variances
        return residuals * ratio, mean * ratio
