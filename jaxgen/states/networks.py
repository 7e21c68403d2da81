"""Building the untrained network of a `Spec`."""

from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Distribution, Normal

from jaxgen.nn.autoencoder import Expression
from jaxgen.nn.layers import MLP, Dropout, Layer, Linear
from jaxgen.states.model import Accessibility, OrdinalTimeHead, Projection
from jaxgen.states.spec import LIKELIHOODS, Network, Spec
from jaxgen.stats.families import Family

_PEAK_DROPOUT_RATE = 0.5
_INITIAL_ZERO_LOGIT = -3.0
_INITIAL_LOG_DISPERSION = -1.0


class UserParts(NamedTuple):
    """The parts that replace the built-in ones. None selects the built-in part."""

    encoder: Layer | None
    decoder: Layer | None
    prior: Distribution | None
    likelihood: Family | None

    def list_names(self) -> list[str]:
        """Return the sorted names of the parts that are not None."""
        return sorted(name for name, part in self._asdict().items() if part is not None)


def build_network(
    spec: Spec, parts: UserParts, seed: int, log_fractions: ArrayLike = 0.0, size_prior: ArrayLike = 1.0
) -> Network:
    """Build an untrained network.

    Args:
        spec: Its architecture and dimensions.
        parts: The user's parts.
        seed: The seed of the initial weights.
        log_fractions: The decoder's initial bias: the log of each feature's fraction of all reads.
        size_prior: For `Accessibility`, the mean and the sd of the log library size in each batch.

    Returns:
        The network in training mode.
    """
    architecture = spec.architecture
    feature_count = len(spec.features)
    if architecture.network_type is Projection:
        return Projection(
            _fill_array(feature_count), _fill_array((feature_count, spec.latent)), _fill_array(spec.latent)
        )

    # The built-in parts are always drawn, so that replacing one leaves the initial weights of the others unchanged.
    rng = np.random.default_rng(seed)
    input_count = feature_count + len(spec.batches)
    encoder_widths = [input_count, *(spec.hidden or architecture.encoder_widths), 2 * spec.latent]
    default_encoder = MLP(encoder_widths, rng, dropout=architecture.encoder_dropout)
    default_decoder = _build_decoder(spec, log_fractions, rng)
    default_prior = Normal(_fill_array(spec.latent), _fill_array(spec.latent, 1.0)).to_event(1)
    encoder = default_encoder if parts.encoder is None else parts.encoder
    decoder = default_decoder if parts.decoder is None else parts.decoder
    prior = default_prior if parts.prior is None else parts.prior

    if architecture.network_type is Expression:
        family = LIKELIHOODS[spec.likelihood].family if parts.likelihood is None else parts.likelihood
        return Expression(
            encoder, decoder, prior, family, _fill_array(feature_count, _INITIAL_LOG_DISPERSION)
        )
    assert spec.size_width is not None
    return Accessibility(
        encoder,
        decoder,
        prior,
        dropout=Dropout(_PEAK_DROPOUT_RATE),
        size_encoder=MLP([input_count, spec.size_width, 2], rng),
        size_prior=_fill_array((len(spec.batches), 2), size_prior),
        time_head=_build_time_head(spec),
    )


def _build_decoder(spec: Spec, log_fractions: ArrayLike, rng: np.random.Generator) -> Layer:
    bias = _fill_array(len(spec.features), log_fractions)
    if LIKELIHOODS[spec.likelihood].is_zero_inflated:
        bias = np.append(bias, _fill_array(len(spec.features), _INITIAL_ZERO_LOGIT))
    input_count = spec.latent + len(spec.batches)
    if spec.architecture.decoder_widths is None or spec.has_linear_decoder:
        return Linear(input_count, len(bias), rng, bias)
    widths = spec.architecture.decoder_widths if spec.hidden is None else spec.hidden[::-1]
    return MLP([input_count, *widths, len(bias)], rng, bias=bias)


def _build_time_head(spec: Spec) -> OrdinalTimeHead | None:
    return OrdinalTimeHead(_fill_array(spec.latent), _fill_array(len(spec.times) - 1)) if spec.times else None


def _fill_array(shape: int | tuple[int, ...], value: ArrayLike = 0.0) -> np.ndarray:
    return np.full(shape, value, np.float32)
