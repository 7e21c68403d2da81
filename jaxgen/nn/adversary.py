"""Adversarial removal of a label, such as the donor, from the latent states."""

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

import equinox as eqx
import jax
import numpy as np
import optax
from jaxtyping import Array, Float

from jaxgen.nn.layers import Linear
from jaxgen.nn.minibatch import Minibatch


class Adversary(eqx.Module):
    """A classifier of a label from the latent states. The autoencoder is trained to increase its cross-entropy.

    Args:
        label: The key of the integer classes in `Minibatch.labels`.
        widths: The number of latent dimensions, the widths of the hidden layers and the number of classes.
        weight: The weight of the cross-entropy in the autoencoder's loss.
        rng: The generator of the initial weights.
        learning_rate: The classifier's learning rate.
        update_interval: The number of autoencoder steps per classifier step.

    Attributes:
        layers: The linear layers, with ReLU between them.
        optimiser_state: The state of the classifier's Adam optimiser.
    """

    layers: list[Linear]
    optimiser_state: optax.OptState
    label: str = eqx.field(static=True)
    weight: float = eqx.field(static=True)
    learning_rate: float = eqx.field(static=True)
    update_interval: int = eqx.field(static=True)

    saved_keys: ClassVar[dict[str, str]] = {"layers": "layers", "optimiser_state": "moments"}

    def __init__(
        self,
        label: str,
        widths: Sequence[int],
        weight: float,
        rng: np.random.Generator,
        learning_rate: float = 1e-4,
        update_interval: int = 2,
    ) -> None:
        self.label = label
        self.weight = weight
        self.learning_rate = learning_rate
        self.update_interval = update_interval
        self.layers = [Linear(inputs, outputs, rng) for inputs, outputs in pairwise(widths)]
        self.optimiser_state = optax.adam(learning_rate).init(self.layers)

    def compute_penalty(self, states: Float[Array, "cells latent"], cells: Minibatch) -> Array:
        """Compute the term that is added to the autoencoder's loss per cell.

        Args:
            states: Samples of the latent states.
            cells: The minibatch, with the true classes.

        Returns:
            The negative mean cross-entropy times `weight`.
        """
        return -self.weight * _compute_cross_entropy(self.layers, states, cells.labels[self.label])

    def take_step(self, states: Float[Array, "cells latent"], cells: Minibatch, step: Array) -> "Adversary":
        """Update the classifier, if `step` is a multiple of `update_interval`.

        Args:
            states: Samples of the latent states.
            cells: The minibatch, with the true classes.
            step: The index of the autoencoder's step.

        Returns:
            The updated adversary.
        """

        def update_classifier() -> Adversary:
            gradients = jax.grad(_compute_cross_entropy)(self.layers, states, cells.labels[self.label])
            updates, optimiser_state = optax.adam(self.learning_rate).update(gradients, self.optimiser_state)
            layers = optax.apply_updates(self.layers, updates)
            return eqx.tree_at(lambda x: (x.layers, x.optimiser_state), self, (layers, optimiser_state))

        return jax.lax.cond(step % self.update_interval == 0, update_classifier, lambda: self)


def _compute_cross_entropy(layers: list[Linear], activations: Array, classes: Array) -> Array:
    for layer in layers[:-1]:
        activations = jax.nn.relu(layer(activations))
    return optax.softmax_cross_entropy_with_integer_labels(layers[-1](activations), classes).mean()
