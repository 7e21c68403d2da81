"""One step of stochastic variational inference, as a pure function of a state."""

from dataclasses import dataclass
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from jaxgen.nn.adversary import Adversary
from jaxgen.nn.elbo import compute_elbo_terms
from jaxgen.nn.minibatch import Minibatch
from jaxgen.nn.parameters import ParameterisedNetwork, initialise_parameters
from jaxgen.nn.sites import VariationalNetwork, classify_sites, trace_guide

_MIN_CYCLE_STEPS = 10
_ADAM_EPSILON = 1e-4


@dataclass(frozen=True)
class Schedule:
    """The length and the hyperparameters of training.

    Attributes:
        steps: The number of minibatches. `train` rounds it up to a multiple of the evaluation interval.
        learning_rate: The peak of Adam's one-cycle schedule.
        warm_up: The fraction of the steps over which the weight of the KL divergence rises from 0 to 1.
        samples: The number of Monte Carlo samples per cell and step.
        early_stopping: Whether `train` selects the network, and stops, by the held-out ELBO.
    """

    steps: int
    learning_rate: float
    warm_up: float
    samples: int = 1
    early_stopping: bool = True


class TrainingState(NamedTuple):
    """The arrays that a training step updates.

    Attributes:
        weights: The floating-point arrays of the network. `Trainer.get_network` gives the network.
        optimiser_state: The state of Adam.
        adversary: The adversary, if there is one.
        step: The number of steps taken.
    """

    weights: PyTree
    optimiser_state: optax.OptState
    adversary: Adversary | None
    step: Array


class Trainer:
    """The initial state and the step of stochastic variational inference. The caller runs the loop.

    Args:
        network: The initial network, in training mode.
        example: Any minibatch of the data, on which the network is traced.
        schedule: The number of steps and the hyperparameters.
        cell_count: The number of training cells, for the weight of the global sites.
        key: The random key for the initial values of `numpyro.param` sites.

    Attributes:
        network: The initial network; a `ParameterisedNetwork` if it calls `numpyro.param`.
        sites: Which of its sites are per-cell, and which are latent.
        schedule: As above.
        cell_count: As above.
    """

    def __init__(
        self, network: VariationalNetwork, example: Minibatch, schedule: Schedule, cell_count: int, key: Array
    ) -> None:
        self.sites = classify_sites(network, example)
        if self.sites.has_parameters and not isinstance(network, ParameterisedNetwork):
            network = initialise_parameters(network, example, key)
        self.network = network
        self.schedule = schedule
        self.cell_count = cell_count
        self._initial_weights, self._static = eqx.partition(network, eqx.is_inexact_array)
        learning_rates = optax.cosine_onecycle_schedule(
            max(schedule.steps, _MIN_CYCLE_STEPS), schedule.learning_rate, pct_start=0.3, final_div_factor=100
        )
        self._optimiser = optax.adam(learning_rates, eps=_ADAM_EPSILON)

    def init_state(self, adversary: Adversary | None = None) -> TrainingState:
        """Create the state before the first step.

        Args:
            adversary: A classifier to train alternately with the network, on the guide's site "state".

        Returns:
            The state. Its arrays are copies, so it can be donated to a compiled function.
        """

        def create_state(weights: PyTree, adversary: Adversary | None) -> TrainingState:
            return TrainingState(weights, self._optimiser.init(weights), adversary, jnp.int32(0))

        return jax.jit(create_state)(*jax.tree.map(np.array, (self._initial_weights, adversary)))

    def take_step(self, key: Array, state: TrainingState, cells: Minibatch) -> TrainingState:
        """Take one Adam step on the negative ELBO per cell. It is pure, for `jax.jit` and `jax.lax.scan`.

        Args:
            key: The random key of this step.
            state: The current state.
            cells: The minibatch.

        Returns:
            The next state. The loss is not returned, because evaluating it would make a step a third slower.
        """
        gradients, cell_states = jax.grad(self._compute_loss, has_aux=True)(state.weights, key, state, cells)
        updates, optimiser_state = self._optimiser.update(gradients, state.optimiser_state)
        adversary = state.adversary and state.adversary.take_step(cell_states, cells, state.step)
        weights = optax.apply_updates(state.weights, updates)
        return TrainingState(weights, optimiser_state, adversary, state.step + 1)

    def get_network(self, state: TrainingState) -> VariationalNetwork:
        """Combine a state's weights with the rest of the network.

        Args:
            state: A state of this trainer.

        Returns:
            The network in training mode. `calibrate_network` prepares it for inference.
        """
        return eqx.combine(state.weights, self._static)

    def _compute_loss(
        self, weights: PyTree, key: Array, state: TrainingState, cells: Minibatch
    ) -> tuple[Array, Array | None]:
        """Return the loss per cell and, if there is an adversary, the latent states that it classifies."""
        network = eqx.combine(weights, self._static)
        log_likelihood, divergence = compute_elbo_terms(
            network, cells, key, self.schedule.samples, sites=self.sites, cell_count=self.cell_count
        )
        kl_weight = jnp.minimum((state.step + 1) / (1 + self.schedule.warm_up * self.schedule.steps), 1)
        loss = (kl_weight * divergence - log_likelihood) / len(cells)
        if state.adversary is None:
            return loss, None
        cell_states = trace_guide(network, cells, key)["state"]["value"]
        return loss + state.adversary.compute_penalty(cell_states, cells), cell_states
