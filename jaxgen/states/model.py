"""The networks of cell states other than `nn.Expression`.

A minibatch may have the label "time": the index of the cell's time label, or −1 if it has none.
"""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpyro
from jaxtyping import Array, Float, Int
from numpyro.distributions import Distribution, LogNormal, Normal

from jaxgen.nn.autoencoder import Autoencoder, create_normal
from jaxgen.nn.distributions import CountDistribution
from jaxgen.nn.layers import Layer, Weights
from jaxgen.nn.minibatch import Minibatch
from jaxgen.stats.observations import Detected, ordinal_log_prob

# Adam takes steps of about one size for all weights, but the time head's optimum is much further from its start.
_TIME_WEIGHT_SCALE = 20
_MIN_INTERVAL_LENGTH = 1e-3


class OrdinalTimeHead(eqx.Module):
    """An ordinal probit regression of the time label on the state. Calling it on states gives their latent times.

    Attributes:
        direction: The coefficient of each latent dimension, divided by 20.
        threshold_increments: The first threshold, then the interval lengths before a softplus, divided by 20.
    """

    direction: Weights
    threshold_increments: Weights

    saved_keys: ClassVar[dict[str, str]] = {"direction": "direction", "threshold_increments": "gaps"}

    def __call__(self, state: Float[Array, "cells latent"]) -> Float[Array, " cells"]:
        return state @ (_TIME_WEIGHT_SCALE * self.direction)

    def log_prob(
        self, labels: Int[Array, " cells"], state: Float[Array, "cells latent"]
    ) -> Float[Array, " cells"]:
        """Compute the log-likelihood of the time labels.

        Args:
            labels: The index of each cell's label, or −1 if it is missing.
            state: The latent states.

        Returns:
            The log probability of each label, and 0 for a missing one.
        """
        first_threshold = _TIME_WEIGHT_SCALE * self.threshold_increments[0]
        lengths = jax.nn.softplus(_TIME_WEIGHT_SCALE * self.threshold_increments[1:]) + _MIN_INTERVAL_LENGTH
        thresholds = jnp.cumsum(jnp.append(first_threshold, lengths))
        return (labels >= 0) * ordinal_log_prob(jnp.maximum(labels, 0), self(state), thresholds)


class Accessibility(Autoencoder):
    """The autoencoder of scATAC-seq: a peak is detected if at least one of the cell's reads falls in it.

    Attributes:
        dropout: Masks peaks in the encoder's input, against overfitting.
        size_encoder: Maps the encoder's input to a correction of the log library size, and its sd.
        size_prior: The mean and the sd of the log library size, batches by 2. It is not trained.
        time_head: The model of the time labels, or None.
    """

    dropout: Layer
    size_encoder: Layer
    size_prior: Weights
    time_head: OrdinalTimeHead | None

    saved_keys: ClassVar[dict[str, str]] = Autoencoder.saved_keys | {
        "dropout": "dropout",
        "size_encoder": "size_encoder",
        "size_prior": "size_prior",
        "time_head": "clock",
    }

    def model(self, cells: Minibatch) -> None:
        """Run the generative model: latent "state" and "log_size", observed "counts", and the factor "time".

        Args:
            cells: The observed counts, of which only the detection matters, with their batches and time labels.
        """
        size_prior = cells.labels["batch"] @ jax.lax.stop_gradient(self.size_prior)
        with numpyro.plate("cells", len(cells)):
            state = numpyro.sample("state", jax.lax.stop_gradient(self.prior))
            size = jnp.exp(numpyro.sample("log_size", Normal(*size_prior.T)))
            fractions, _ = self.decode_state(state, cells)
            numpyro.sample("counts", CountDistribution(Detected(size[:, None]), fractions), obs=cells)
            if self.time_head is not None:
                numpyro.factor("time", self.time_head.log_prob(cells.labels["time"], state))

    def guide(self, cells: Minibatch) -> None:
        """Sample "state" and "log_size" from the variational posterior.

        Args:
            cells: The minibatch.
        """
        state_posterior, size_posterior = self._compute_posteriors(cells)
        with numpyro.plate("cells", len(cells)):
            numpyro.sample("state", state_posterior)
            numpyro.sample("log_size", size_posterior)

    def build_inputs(self, cells: Minibatch) -> Float[Array, "cells inputs"]:
        """Build the encoder's input.

        Args:
            cells: The minibatch.

        Returns:
            1 for each detected peak, after dropout, followed by the batch columns.
        """
        return cells.to_dense(self.dropout(jnp.sign(cells.values)), cells.labels["batch"])

    def describe_cells(self, cells: Minibatch) -> dict[str, Array]:
        """Compute the per-cell results.

        Args:
            cells: The minibatch.

        Returns:
            The posterior means "state" and "size_factor", and with a time head, "latent_time".
        """
        state_posterior, size_posterior = self._compute_posteriors(cells)
        state = state_posterior.mean
        times = {} if self.time_head is None else {"latent_time": self.time_head(state)}
        return {
            "state": state,
            "size_factor": LogNormal(size_posterior.loc, size_posterior.scale).mean,
            **times,
        }

    def _compute_posteriors(self, cells: Minibatch) -> tuple[Distribution, Normal]:
        """Return the posteriors of the state and of the log size, which is centred on the detected peak count."""
        inputs = self.build_inputs(cells)
        peak_counts = 1 + cells.sum_by_cell(jnp.sign(cells.values))
        correction = create_normal(self.size_encoder(inputs) / 10)
        size_posterior = Normal(
            jnp.log(peak_counts) + correction.loc[:, 0], correction.scale[:, 0] * jax.lax.rsqrt(peak_counts)
        )
        return self.encode_inputs(inputs), size_posterior


class Projection(eqx.Module):
    """PCA and LSI: the principal components of log(1 + feature weight · count / library size).

    Attributes:
        feature_weights: The weight of each feature.
        loadings: Features by dimensions.
        centre: The mean projection of the fitted cells.
    """

    feature_weights: Weights
    loadings: Weights
    centre: Weights

    saved_keys: ClassVar[dict[str, str]] = {
        "feature_weights": "weights",
        "loadings": "loadings",
        "centre": "centre",
    }

    def describe_cells(self, cells: Minibatch) -> dict[str, Array]:
        """Compute the per-cell results.

        Args:
            cells: The minibatch.

        Returns:
            "state", the component scores, and "size_factor", the library size.
        """
        size = cells.labels["size"]
        scaled_counts = self.feature_weights[cells.columns] * cells.values / jnp.maximum(size, 1)[cells.rows]
        state = (
            jnp.matmul(cells.to_dense(jnp.log1p(scaled_counts)), self.loadings, precision="highest")
            - self.centre
        )
        return {"state": state, "size_factor": size}
