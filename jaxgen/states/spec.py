"""The built-in architectures, and the specification of one fitted network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from jaxgen.nn.autoencoder import Expression
from jaxgen.states.model import Accessibility, Projection
from jaxgen.stats.families import Family, NegativeBinomial, Poisson

Network = Expression | Accessibility | Projection


@dataclass(frozen=True)
class Architecture:
    """What a value of `model` selects: a type of network, and the defaults of its options."""

    network_type: type[Network]
    feature_type: str
    latent: int
    encoder_widths: tuple[int, ...] = ()
    decoder_widths: tuple[int, ...] | None = None
    """None for a linear decoder, which ignores `hidden`."""
    encoder_dropout: float = 0.0
    size_width: int | None = None
    learning_rate: float = 0.0
    warm_up: float = 0.0
    samples: int = 1
    min_steps: int = 0
    min_decoder_cells: int = 0
    """With fewer cells the default decoder is linear, because `min_steps` are then enough epochs to overfit."""
    uses_tf_idf: bool = False


@dataclass(frozen=True)
class CountLikelihood:
    """What a name of `likelihood` selects."""

    family: Family
    is_zero_inflated: bool = False


ARCHITECTURES = {
    "scvi": Architecture(
        Expression,
        "genes",
        latent=10,
        encoder_widths=(128,),
        decoder_widths=(128,),
        encoder_dropout=0.1,
        learning_rate=5e-3,
        warm_up=0.5,
        min_steps=2000,
    ),
    "ldvae": Architecture(
        Expression,
        "genes",
        latent=10,
        encoder_widths=(128,),
        encoder_dropout=0.1,
        learning_rate=5e-3,
        warm_up=0.5,
        min_steps=2000,
    ),
    "atac": Architecture(
        Accessibility,
        "peaks",
        latent=8,
        encoder_widths=(256, 128),
        decoder_widths=(64, 128),
        size_width=8,
        learning_rate=1e-2,
        warm_up=25 / 30,
        samples=5,
        min_steps=400,
        min_decoder_cells=2000,
    ),
    "pca": Architecture(Projection, "genes", latent=10),
    "lsi": Architecture(Projection, "peaks", latent=20, uses_tf_idf=True),
}
DEFAULT_LIKELIHOOD = "nb"
LIKELIHOODS = {
    "nb": CountLikelihood(NegativeBinomial()),
    "zinb": CountLikelihood(NegativeBinomial(), is_zero_inflated=True),
    "poisson": CountLikelihood(Poisson()),
}

# The key in model.json of each field of `Spec`. The keys are part of the file format.
_SAVED_KEYS = {
    "model": "model",
    "latent": "latent",
    "hidden": "hidden",
    "likelihood": "likelihood",
    "features": "features",
    "batch": "batch",
    "batches": "batches",
    "times": "times",
    "user_parts": "own_parts",
    "size_width": "size_width",
    "has_linear_decoder": "linear_decoder",
}


@dataclass(frozen=True, kw_only=True)
class Spec:
    """What is needed to rebuild a network, and to prepare cells for it.

    Attributes:
        model: A key of `ARCHITECTURES`.
        latent: The number of latent dimensions.
        hidden: The widths of the encoder's hidden layers, or None for the architecture's.
        likelihood: A key of `LIKELIHOODS`. A user's family replaces its family.
        features: The feature names, in the network's order.
        batch: The obs column of the batches, or None.
        batches: The batch names, in the network's order.
        times: The time labels in temporal order; empty without latent time.
        user_parts: The sorted names of the parts that the user supplied.
        size_width: The hidden width of the library size encoder, or None if the network has none.
        has_linear_decoder: Whether a linear decoder replaces the architecture's hidden layers.
    """

    model: str
    latent: int
    hidden: list[int] | None
    likelihood: str
    features: list[str]
    batch: str | None
    batches: list[str]
    times: list[str]
    user_parts: list[str]
    size_width: int | None = None
    has_linear_decoder: bool = False

    @property
    def architecture(self) -> Architecture:
        """The architecture that `model` names."""
        return ARCHITECTURES[self.model]

    def to_json(self) -> dict[str, object]:
        """Return the value of "spec" in model.json. The optional fields are omitted at their defaults."""
        values = {key: getattr(self, name) for name, key in _SAVED_KEYS.items()}
        if self.size_width is None:
            del values["size_width"]
        if not self.has_linear_decoder:
            del values["linear_decoder"]
        return values

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Invert `to_json`. Raise TypeError if `values` lacks a required key."""
        return cls(**{name: values[key] for name, key in _SAVED_KEYS.items() if key in values})
