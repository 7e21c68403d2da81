"""Building a LIVI network from its specification and any of the user's parts."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike
from numpyro.distributions import Normal

from jaxgen import nn
from jaxgen.errors import InputError
from jaxgen.livi.model import LIVI
from jaxgen.nn.layers import Layer
from jaxgen.prep.coding import Coding
from jaxgen.stats.families import Family, NegativeBinomial, Poisson

DEFAULT_LIKELIHOOD = "nb"
LIKELIHOODS: dict[str, type[Family]] = {"nb": NegativeBinomial, "poisson": Poisson}


class Parts(NamedTuple):
    """The user's replacements for parts of the network. None stands for the built-in part."""

    encoder: Layer | None = None
    decoder: Layer | None = None
    likelihood: Family | None = None

    @property
    def names(self) -> list[str]:
        """The sorted names of the replaced parts."""
        return sorted(name for name, part in self._asdict().items() if part is not None)


@dataclass(frozen=True)
class Spec:
    """All that is needed to rebuild the network, and to prepare cells for it.

    Attributes:
        latent: The number of factors.
        hidden: The widths of the built-in encoder's hidden layers.
        features: The names of the genes.
        donor: The obs column of the donors.
        donors: The ids of the fitted donors.
        covariates: The coding of the covariates.
        dominant_genes: The indices of the features whose counts are ignored.
        likelihood: A key of `LIKELIHOODS`, which applies unless the likelihood is a custom part.
        custom_parts: The `Parts.names` of the fit.
    """

    latent: int
    hidden: list[int]
    features: list[str]
    donor: str
    donors: list[str]
    covariates: Coding
    dominant_genes: list[int] = field(default_factory=list)
    likelihood: str = DEFAULT_LIKELIHOOD
    custom_parts: list[str] = field(default_factory=list)

    @property
    def covariate_count(self) -> int:
        """The number of columns of the encoded covariates."""
        return sum(len(code["levels"]) if "levels" in code else 1 for code in self.covariates)


def build_network(
    spec: Spec,
    parts: Parts,
    rng: np.random.Generator,
    log_fractions: ArrayLike = 0.0,
    gene_weights: ArrayLike = 1.0,
) -> LIVI:
    """Initialise a network. The built-in decoder's bias starts at `log_fractions`, the genes' log read fractions."""
    gene_count = len(spec.features)
    encoder_widths = [gene_count + spec.covariate_count, *spec.hidden, 2 * spec.latent]
    decoder_inputs = spec.latent + spec.covariate_count
    encoder = parts.encoder
    decoder = parts.decoder
    if encoder is None:
        encoder = nn.MLP(encoder_widths, rng)
    else:
        _require_widths("encoder", encoder, encoder_widths[0], encoder_widths[-1])
    if decoder is None:
        decoder = nn.Linear(decoder_inputs, gene_count, rng, log_fractions)
    else:
        _require_widths("decoder", decoder, decoder_inputs, gene_count)
    return LIVI(
        encoder=encoder,
        decoder=decoder,
        prior=Normal(np.zeros(spec.latent, np.float32), np.ones(spec.latent, np.float32)).to_event(1),
        likelihood=LIKELIHOODS[spec.likelihood]() if parts.likelihood is None else parts.likelihood,
        log_dispersion=np.full(gene_count, -1, np.float32),
        interaction=np.zeros((len(spec.donors), spec.latent), np.float32),
        persistent=np.zeros((len(spec.donors), spec.latent), np.float32),
        gene_weights=np.full(gene_count, gene_weights, np.float32),
    )


def _require_widths(parameter: str, layer: Layer, input_width: int, output_width: int) -> None:
    """Require that `layer`, the argument of `parameter`, maps `input_width` columns to `output_width`."""
    requirement = f"`{parameter}` must map a matrix of {input_width:,} columns to one of {output_width:,}"
    inference_layer = nn.set_inference_mode(layer)
    try:
        output = jax.eval_shape(
            lambda inputs: inference_layer(inputs), np.zeros((2, input_width), np.float32)
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"{requirement}, but raised: {error}") from error
    if np.shape(output) != (2, output_width):
        raise InputError(f"{requirement}, but gave the shape {np.shape(output)} for 2 cells.")
