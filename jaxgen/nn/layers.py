"""Layers. A layer is any callable pytree that maps a matrix of cells by inputs to one of cells by outputs."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import ClassVar, TypeVar

import equinox as eqx
import jax
import numpy as np
import numpyro
from jax.typing import ArrayLike
from jaxtyping import Array, Float

Activations = Float[Array, "cells units"]
Layer = Callable[[Activations], Activations]
Weights = Array | np.ndarray
"""Initial and loaded weights are NumPy arrays, so that building a network compiles nothing."""
Network = TypeVar("Network")

_VARIANCE_EPSILON = 1e-3


class Linear(eqx.Module):
    """An affine layer, with initial weights uniform in ±1 / sqrt(`input_count`).

    Args:
        input_count: The number of inputs.
        output_count: The number of outputs.
        rng: The generator of the initial weights.
        bias: The initial bias: a scalar, or a value for each output.

    Attributes:
        weight: Inputs by outputs.
        bias: A value for each output.
    """

    weight: Weights
    bias: Weights

    saved_keys: ClassVar[dict[str, str]] = {"weight": "weight", "bias": "bias"}

    def __init__(
        self, input_count: int, output_count: int, rng: np.random.Generator, bias: ArrayLike = 0.0
    ) -> None:
        uniform = 2 * rng.random((input_count, output_count), np.float32) - 1
        self.weight = uniform / np.float32(input_count**0.5)
        self.bias = np.full(output_count, bias, np.float32)

    def __call__(self, inputs: Activations) -> Activations:
        return inputs @ self.weight + self.bias


class BatchNorm(eqx.Module):
    """Batch normalisation.

    Args:
        unit_count: The number of inputs and outputs.

    Attributes:
        scale: The trained factor of each unit.
        shift: The trained offset of each unit.
        moments: The means and the variances that `calibrate_network` stored, 2 by units.
        inference: Whether to standardise by `moments`, instead of by the moments of the minibatch.
    """

    scale: Weights
    shift: Weights
    moments: Weights
    inference: bool

    saved_keys: ClassVar[dict[str, str]] = {"scale": "scale", "shift": "shift", "moments": "moments"}

    def __init__(self, unit_count: int) -> None:
        self.scale = np.ones(unit_count, np.float32)
        self.shift = np.zeros(unit_count, np.float32)
        self.moments = np.stack([self.shift, self.scale])
        self.inference = False

    def __call__(self, inputs: Activations) -> Activations:
        mean, variance = self.moments if self.inference else (inputs.mean(0), inputs.var(0))
        return (inputs - mean) * jax.lax.rsqrt(variance + _VARIANCE_EPSILON) * self.scale + self.shift


class Dropout(eqx.Module):
    """Dropout, with its key from `numpyro.prng_key`. In training mode it must run under a `seed` handler.

    Attributes:
        rate: The probability that an input is set to 0.
        inference: Whether the layer is the identity.
    """

    rate: float = eqx.field(static=True)
    inference: bool = False

    def __call__(self, inputs: Activations) -> Activations:
        if self.inference or not self.rate:
            return inputs
        is_retained = jax.random.bernoulli(numpyro.prng_key(), 1 - self.rate, inputs.shape)
        return inputs * is_retained / (1 - self.rate)


class MLP(eqx.Module):
    """Hidden layers with batch normalisation, ReLU and dropout, followed by a linear output layer.

    Args:
        widths: The number of inputs, the width of each hidden layer and the number of outputs.
        rng: The generator of the initial weights.
        dropout: The dropout rate of the hidden layers.
        bias: The initial bias of the output layer.

    Attributes:
        layers: The layers, in order of application.
    """

    layers: list[Layer]

    saved_keys: ClassVar[dict[str, str]] = {"layers": "layers"}

    def __init__(
        self, widths: Sequence[int], rng: np.random.Generator, *, dropout: float = 0.0, bias: ArrayLike = 0.0
    ) -> None:
        self.layers = []
        for inputs, outputs in pairwise(widths[:-1]):
            self.layers += [Linear(inputs, outputs, rng), BatchNorm(outputs), jax.nn.relu, Dropout(dropout)]
        self.layers.append(Linear(widths[-2], widths[-1], rng, bias))

    def __call__(self, inputs: Activations) -> Activations:
        activations = inputs
        for layer in self.layers:
            activations = layer(activations)
        return activations


def set_inference_mode(network: Network, inference: bool = True) -> Network:
    """Set the mode of every `BatchNorm` and `Dropout` in a network.

    Args:
        network: Any pytree.
        inference: True for inference mode, false for training mode.

    Returns:
        A copy of `network` in that mode.
    """
    return jax.tree.map(
        lambda node: eqx.nn.inference_mode(node, inference) if _has_mode(node) else node,
        network,
        is_leaf=_has_mode,
    )


def _has_mode(node: object) -> bool:
    return isinstance(node, BatchNorm | Dropout)
