"""Training a network on all cells: its options, its length, the held-out cells and the history."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar, cast

import numpy as np
import pandas as pd

from jaxgen import nn
from jaxgen.devices import get_device_profile
from jaxgen.engine.session import RunSession
from jaxgen.errors import InputError, format_names
from jaxgen.messages import logger
from jaxgen.runs.options import Options
from jaxgen.runs.training_checkpoint import TrainingCheckpoint
from jaxgen.validation import require_fraction, require_integer, require_ranges

Network = TypeVar("Network")

MAX_WEIGHTS = 10**9
_DEFAULT_EPOCHS = 30
_MAX_DEFAULT_STEPS = 30_000
_MIN_BATCH_SIZE = 128
# An accelerator takes larger minibatches in about the same time, but training still needs enough steps.
_MAX_BATCH_SIZE = 1024
_MIN_EPOCH_STEPS = 200
_MAX_BATCH_VALUES = 2**25
_HELD_OUT_FRACTION = 0.1
_MAX_HELD_OUT_CELLS = 5000


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    """The options that all autoencoders share. None stands for the model's default."""

    genes: int | None
    latent: int | None
    epochs: int | None
    hidden: Sequence[int] | None
    batch_size: int | None
    learning_rate: float | None
    seed: int

    def __post_init__(self) -> None:
        require_integer(0, seed=self.seed)
        require_integer(0, optional=True, genes=self.genes)
        require_integer(1, optional=True, latent=self.latent, epochs=self.epochs)
        require_integer(2, optional=True, batch_size=self.batch_size)
        if self.hidden is not None and not len(self.hidden):
            raise InputError("`hidden` must list the width of at least one layer.")
        for width in () if self.hidden is None else self.hidden:
            require_integer(1, hidden=width)
        require_ranges(latent=(self.latent or 1, 1, 200))
        if self.learning_rate is not None:
            require_fraction("learning_rate", self.learning_rate)


class Training(NamedTuple, Generic[Network]):
    """A trained `network`, its `history` by epoch, and whether each cell was `held_out`."""

    network: Network
    history: pd.DataFrame
    held_out: np.ndarray


def choose_batch_size(requested: int | None, cell_count: int, feature_count: int) -> int:
    """Return the `requested` batch size, or the default for the device; but at most `cell_count`."""
    batch_size = requested or _MIN_BATCH_SIZE
    if requested is None and get_device_profile().is_accelerator:
        limit = min(_MAX_BATCH_SIZE, cell_count // _MIN_EPOCH_STEPS, _MAX_BATCH_VALUES // feature_count)
        while 2 * batch_size <= limit:
            batch_size *= 2
    return min(batch_size, cell_count)


def skip_training(network: Network, loader: nn.MinibatchLoader) -> Training[Network]:
    """Return `network`, which has a closed-form fit, with an empty history and none of the cells held out."""
    return Training(network, _build_history([], 1), np.zeros(loader.cell_count, bool))


def require_weight_limit(loader: nn.MinibatchLoader, widths: Sequence[int]) -> None:
    """Raise InputError if the feature count times any of `widths`, or times the batch size, exceeds `MAX_WEIGHTS`."""
    width = max([*widths, loader.batch_size])
    feature_count = loader.counts.shape[1]
    if width * feature_count > MAX_WEIGHTS:
        raise InputError(
            f"{feature_count:,} features times a width of {width:,} gives {width * feature_count:,} weights, above "
            f"the limit of {MAX_WEIGHTS:,}. Use fewer features, or lower `hidden`, `latent` or `batch_size`."
        )


def count_training_steps(loader: nn.MinibatchLoader, epochs: int | None, min_steps: int) -> int:
    """Return the steps of `epochs` passes over the training cells. The default has at least `min_steps`."""
    epoch_steps = (loader.cell_count - _count_held_out(loader)) / loader.batch_size
    if epochs:
        return int(np.ceil(epoch_steps * epochs))
    return int(np.ceil(np.clip(epoch_steps * _DEFAULT_EPOCHS, min_steps, _MAX_DEFAULT_STEPS)))


def fit_network(
    network: Network,
    loader: nn.MinibatchLoader,
    schedule: nn.Schedule,
    seed: int,
    session: RunSession,
    adversary: nn.Adversary | None = None,
) -> Training[Network]:
    """Hold out some cells and train on the others, with a progress bar and checkpoints.

    Args:
        network: The initial network.
        loader: All cells.
        schedule: The steps and the learning rate.
        seed: The seed of the held-out cells and the minibatches.
        session: The run. Its manifest gains "kept_epoch".
        adversary: As for `nn.train`.

    Returns:
        The best network, with the history and the held-out cells.
    """
    is_held_out = np.zeros(loader.cell_count, bool)
    is_held_out[np.random.default_rng(seed).permutation(len(is_held_out))[: _count_held_out(loader)]] = True
    training_cells = np.flatnonzero(~is_held_out)
    checkpoint = TrainingCheckpoint(session.checkpoint)
    evaluations: list[nn.Evaluation] = []
    best_index = 0
    with session.track_progress("Training", schedule.steps) as set_progress:
        for evaluation, best_network in nn.train(
            cast(nn.VariationalNetwork, network),
            loader,
            training_cells,
            np.flatnonzero(is_held_out),
            schedule,
            seed,
            adversary,
            checkpoint,
        ):
            if isinstance(best_network, nn.ParameterisedNetwork):
                raise InputError(
                    f"the network calls numpyro.param ({format_names(best_network.params)}), which a saved model "
                    "cannot hold. Make each value an array in its pytree, or train it with `jaxgen.nn.train`."
                )
            if best_network is not network:
                network = cast(Network, best_network)
                best_index = len(evaluations)
            evaluations.append(evaluation)
            set_progress(evaluation.step)
    history = _build_history(evaluations, len(training_cells) / loader.batch_size)
    best_epoch = history.index[best_index]
    session.manifest["kept_epoch"] = best_epoch
    elbo = history.held_out_elbo[best_epoch]
    if not np.isfinite(elbo):
        raise InputError(
            f"the training diverged at `learning_rate` {schedule.learning_rate:g}. Lower it, and pass `force=True`."
        )
    logger.info(
        f"Trained for {history.index[-1]:.0f} epochs, and kept epoch {best_epoch:.0f}: the held-out ELBO is "
        f"{elbo:,.1f} nats per cell."
    )
    return Training(network, history, is_held_out)


def _count_held_out(loader: nn.MinibatchLoader) -> int:
    return int(np.clip(_HELD_OUT_FRACTION * loader.cell_count, 1, _MAX_HELD_OUT_CELLS))


def _build_history(evaluations: list[nn.Evaluation], epoch_steps: float) -> pd.DataFrame:
    history = pd.DataFrame(evaluations, columns=nn.Evaluation._fields, dtype=float)
    history.index = pd.Index(history.pop("step") / epoch_steps, name="epoch")
    return history
