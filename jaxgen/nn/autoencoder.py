"""The variational autoencoder of counts: a numpyro model and guide of a minibatch."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpyro
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, Normal

from jaxgen.nn.distributions import CountDistribution
from jaxgen.nn.layers import Layer, Weights
from jaxgen.nn.minibatch import Minibatch
from jaxgen.stats.families import Family
from jaxgen.stats.observations import ZeroInflated

# These keep log(fraction) and log(1 - fraction) finite in float32.
_MIN_FRACTION = 1e-12
_MAX_FRACTION = 1 - 1e-6
_MIN_POSTERIOR_SD = 1e-4


class Autoencoder(eqx.Module):
    """The encoder, decoder and prior of a variational autoencoder. A subclass adds a numpyro `model` and `guide`.

    A minibatch must have the labels "size", the library size, and "batch", a one-hot row or any covariates.

    Attributes:
        encoder: Maps cells by [features, batches] to the posterior means and then the unconstrained sds.
        decoder: Maps cells by [latent, batches] to a logit for each feature, and optionally further outputs.
        prior: The distribution of a cell's state, with event shape `(latent,)`. It is not trained.
    """

    encoder: Layer
    decoder: Layer
    prior: Distribution

    saved_keys: ClassVar[dict[str, str]] = {"encoder": "encoder", "decoder": "decoder", "prior": "prior"}

    def build_inputs(self, cells: Minibatch) -> Float[Array, "cells inputs"]:
        """Build the encoder's input.

        Args:
            cells: The minibatch.

        Returns:
            log(1 + count) for each feature, followed by the batch columns.
        """
        return cells.to_dense(jnp.log1p(cells.values), cells.labels["batch"])

    def encode_inputs(self, inputs: Float[Array, "cells inputs"]) -> Distribution:
        """Apply the encoder.

        Args:
            inputs: The result of `build_inputs`.

        Returns:
            The variational posterior of each cell's state.
        """
        return create_normal(self.encoder(inputs)).to_event(1)

    def compute_posterior(self, cells: Minibatch) -> Distribution:
        """Encode a minibatch.

        Args:
            cells: The minibatch.

        Returns:
            The variational posterior of each cell's state.
        """
        return self.encode_inputs(self.build_inputs(cells))

    def decode_state(
        self, state: Float[Array, "cells latent"], cells: Minibatch
    ) -> tuple[Float[Array, "cells features"], Float[Array, "cells outputs"]]:
        """Apply the decoder.

        Args:
            state: The latent state of each cell.
            cells: The minibatch, for its batch columns.

        Returns:
            Each feature's fraction of a cell's reads, and the decoder's further outputs, which may have no columns.
        """
        outputs = self.decoder(jnp.hstack([state, cells.labels["batch"]]))
        logits, extra_outputs = jnp.split(outputs, [cells.feature_count], axis=1)
        return _MAX_FRACTION * jax.nn.softmax(logits) + _MIN_FRACTION, extra_outputs

    def describe_cells(self, cells: Minibatch) -> dict[str, Array]:
        """Compute the per-cell results.

        Args:
            cells: The minibatch.

        Returns:
            "state", the posterior mean, and "size_factor", the library size.
        """
        return {"state": self.compute_posterior(cells).mean, "size_factor": cells.labels["size"]}

    def compute_fractions(self, cells: Minibatch) -> Float[Array, "cells features"]:
        """Denoise the counts by decoding the posterior mean.

        Args:
            cells: The minibatch.

        Returns:
            Each feature's expected fraction of each cell's reads.
        """
        return self.decode_state(self.compute_posterior(cells).mean, cells)[0]


class Expression(Autoencoder):
    """scVI; with a linear decoder, LDVAE. A second decoder output for each gene is its zero-inflation logit.

    Attributes:
        likelihood: The family of a count, whose mean is library size times the decoded fraction.
        log_dispersion: The log dispersion of each gene.
    """

    likelihood: Family
    log_dispersion: Weights

    saved_keys: ClassVar[dict[str, str]] = Autoencoder.saved_keys | {
        "likelihood": "likelihood",
        "log_dispersion": "log_dispersion",
    }

    @property
    def dispersion(self) -> Float[Array, " features"]:
        """The dispersion of each gene."""
        return jnp.exp(self.log_dispersion.clip(-12, 8))

    def model(self, cells: Minibatch) -> None:
        """Run the generative model, with the latent site "state" and the observed site "counts".

        Args:
            cells: The observed counts, with their library sizes and batches.
        """
        with numpyro.plate("cells", len(cells)):
            state = numpyro.sample("state", jax.lax.stop_gradient(self.prior))
            fractions, zero_logits = self.decode_state(state, cells)
            family = ZeroInflated(self.likelihood, zero_logits) if zero_logits.size else self.likelihood
            mean = jnp.maximum(cells.labels["size"], 1)[:, None] * fractions
            numpyro.sample("counts", CountDistribution(family, mean, self.dispersion), obs=cells)

    def guide(self, cells: Minibatch) -> None:
        """Sample "state" from the variational posterior.

        Args:
            cells: The minibatch.
        """
        with numpyro.plate("cells", len(cells)):
            numpyro.sample("state", self.compute_posterior(cells))


def create_normal(outputs: Float[Array, "cells outputs"]) -> Normal:
    """Create a normal distribution from an encoder's `outputs`: the means, then the sds before a softplus."""
    mean, unconstrained_sd = jnp.split(outputs, 2, axis=1)
    return Normal(mean, jax.nn.softplus(unconstrained_sd) + _MIN_POSTERIOR_SD)
