"""The training loop: blocks of steps, evaluation of the ELBO, early stopping and checkpoints."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from math import ceil
from typing import NamedTuple, Protocol, TypeVar

import jax
import numpy as np

from jaxgen.nn.adversary import Adversary
from jaxgen.nn.compilation import get_compiler_options
from jaxgen.nn.device_loader import move_to_device
from jaxgen.nn.elbo import compute_mean_elbo
from jaxgen.nn.inference import calibrate_network
from jaxgen.nn.layers import set_inference_mode
from jaxgen.nn.minibatch import Minibatch, MinibatchLoader, get_first_minibatch
from jaxgen.nn.sites import VariationalNetwork
from jaxgen.nn.step import Schedule, Trainer, TrainingState

State = TypeVar("State")

_MAX_EVALUATIONS = 40
_MIN_EVALUATION_INTERVAL = 32
_MAX_EVALUATIONS_WITHOUT_IMPROVEMENT = 8
# The minibatches in the fixed sample of training cells, for calibration and the training ELBO.
_SAMPLE_MINIBATCH_COUNT = 4


class Evaluation(NamedTuple):
    """The quality of the network during training, in nats per cell.

    Attributes:
        step: The number of steps taken.
        training_elbo: The ELBO of a fixed sample of the training cells.
        held_out_elbo: The ELBO of the held-out cells.
        held_out_log_likelihood: Its expected log-likelihood term.
    """

    step: int
    training_elbo: float
    held_out_elbo: float
    held_out_log_likelihood: float


class StateStore(Protocol):
    """Where `train` saves its progress, so that an interrupted call resumes."""

    def restore_state(self, initial_state: State, /) -> State:
        """Read the last saved state.

        Args:
            initial_state: A pytree with the structure of the saved one.

        Returns:
            The saved state, or `initial_state` if there is none.
        """

    def save_state(self, state: object, /) -> None:
        """Save a state, or skip it.

        Args:
            state: A pytree. Its arrays must be copied, because the next step reuses their buffers.
        """


class _Progress(NamedTuple):
    """What a checkpoint holds. The scalars are NumPy values, because only arrays are stored."""

    state: TrainingState
    history: np.ndarray
    """An `Evaluation` in each row."""
    best_network: VariationalNetwork
    best_number: np.int64
    """The number of the evaluation of `best_network`, from 1."""
    best_elbo: np.float64


class _Plan(NamedTuple):
    evaluation_count: int
    blocks_per_evaluation: int
    steps_per_block: int

    @property
    def evaluation_interval(self) -> int:
        return self.blocks_per_evaluation * self.steps_per_block


def train(
    network: VariationalNetwork,
    loader: MinibatchLoader,
    training: np.ndarray,
    held_out: np.ndarray,
    schedule: Schedule,
    seed: int,
    adversary: Adversary | None = None,
    checkpoint: StateStore | None = None,
) -> Iterator[tuple[Evaluation, VariationalNetwork]]:
    """Train a network by stochastic variational inference, and evaluate it up to 40 times.

    With early stopping, the best network has the highest held-out ELBO since the end of the KL warm-up, and training
    stops after 8 evaluations without improvement. Otherwise it is the latest network.

    Args:
        network: A pytree with a numpyro `model` and `guide` of a minibatch. A global site counts once for all
            `training` cells.
        loader: All cells.
        training: The row indices of the training cells.
        held_out: The row indices of the held-out cells.
        schedule: The number of steps and the hyperparameters.
        seed: The seed of the minibatches and the Monte Carlo samples.
        adversary: A classifier to train alternately with the network, on the guide's site "state".
        checkpoint: Where to save the progress. A resumed call first yields the earlier evaluations again.

    Yields:
        Each evaluation, and the best network so far, in inference mode. A network that calls `numpyro.param` is
        returned as a `ParameterisedNetwork`, which holds the trained values.
    """
    loader = move_to_device(loader)
    plan = _plan_blocks(schedule.steps, loader.max_block_steps)
    schedule = replace(schedule, steps=plan.evaluation_count * plan.evaluation_interval)
    key = jax.random.key(seed)
    rng = np.random.default_rng(seed)
    sample_indices = rng.choice(training, (_SAMPLE_MINIBATCH_COUNT, loader.batch_size))
    sample = loader.load_block(sample_indices)
    trainer = Trainer(network, get_first_minibatch(sample), schedule, len(training), key)

    def take_step(state: TrainingState, cells: Minibatch) -> tuple[TrainingState, None]:
        return trainer.take_step(jax.random.fold_in(key, state.step), state, cells), None

    def evaluate_network(network: VariationalNetwork, step: int) -> Evaluation:
        training_terms, held_out_terms = (
            compute_mean_elbo(network, loader, cell_indices, key, trainer.sites, len(training))
            for cell_indices in (sample_indices.ravel(), held_out)
        )
        return Evaluation(step, training_terms[0], *held_out_terms)

    run_block = jax.jit(
        partial(jax.lax.scan, take_step), donate_argnums=0, compiler_options=get_compiler_options()
    )
    progress = _Progress(
        state=trainer.init_state(adversary),
        history=np.zeros((0, len(Evaluation._fields))),
        best_network=set_inference_mode(trainer.network),
        best_number=np.int64(0),
        best_elbo=np.float64(-np.inf),
    )
    if checkpoint is not None:
        progress = checkpoint.restore_state(progress)
    for number, (step, *values) in enumerate(progress.history, 1):
        best_network = progress.best_network if number >= progress.best_number else trainer.network
        yield Evaluation(int(step), *values), best_network

    completed_count = len(progress.history)
    state = jax.device_put(progress.state)
    block_indices = loader.iter_shuffled_indices(training, plan.steps_per_block, rng)
    blocks = map(loader.load_block, islice(block_indices, completed_count * plan.blocks_per_evaluation, None))
    for number in range(completed_count + 1, plan.evaluation_count + 1):
        if number - progress.best_number > _MAX_EVALUATIONS_WITHOUT_IMPROVEMENT:
            return
        for block in islice(blocks, plan.blocks_per_evaluation):
            # Blocking limits the prefetch to one block.
            state, _ = run_block(jax.block_until_ready(state), block)
        latest_network = calibrate_network(trainer.get_network(state), sample, key)
        evaluation = evaluate_network(latest_network, number * plan.evaluation_interval)
        progress = progress._replace(state=state, history=np.vstack([progress.history, evaluation]))
        if number == 1 or evaluation.held_out_elbo > progress.best_elbo or not schedule.early_stopping:
            is_warm_up = number <= schedule.warm_up * plan.evaluation_count
            progress = progress._replace(
                best_network=latest_network,
                best_number=np.int64(number),
                best_elbo=np.float64(-np.inf if is_warm_up else evaluation.held_out_elbo),
            )
        if checkpoint is not None:
            checkpoint.save_state(progress)
        yield evaluation, progress.best_network


def _plan_blocks(step_count: int, max_block_steps: int) -> _Plan:
    """Divide at least `step_count` steps into equal blocks, so that one compilation serves all."""
    interval = max(step_count / _MAX_EVALUATIONS, min(_MIN_EVALUATION_INTERVAL, step_count))
    block_count = ceil(interval / max_block_steps)
    block_steps = ceil(interval / block_count)
    return _Plan(ceil(step_count / (block_count * block_steps)), block_count, block_steps)
