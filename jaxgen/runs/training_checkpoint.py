"""Storing the state of an iterative fit at intervals, so that an interrupted fit resumes."""

import time
from typing import TypeVar

import equinox as eqx
import jax

from jaxgen.messages import logger
from jaxgen.runs.checkpoint import Checkpoint

State = TypeVar("State")

# The least time between two saves: in seconds, and as a multiple of the duration of one save.
_MIN_INTERVAL_SECONDS = 5.0
_MIN_INTERVAL_FACTOR = 20
_NAME = "fit"


class TrainingCheckpoint:
    """Stores the arrays of a pytree by their key paths.

    Args:
        checkpoint: The run's checkpoint. With None, nothing is stored.
    """

    def __init__(self, checkpoint: Checkpoint | None = None) -> None:
        self._checkpoint = checkpoint
        self._next_save_time = time.monotonic() + _MIN_INTERVAL_SECONDS

    def restore_state(self, initial_state: State) -> State:
        """Return `initial_state` with the arrays that `save_state` last stored, or unchanged if there are none."""
        arrays = self._checkpoint and self._checkpoint.read_arrays(_NAME)
        if not arrays:
            return initial_state
        logger.info("Resuming the fit.")
        return jax.tree.map_with_path(
            lambda path, leaf: arrays[jax.tree_util.keystr(path)] if _is_numeric_array(leaf) else leaf,
            initial_state,
        )

    def save_state(self, state: object) -> None:
        """Store the arrays of the pytree `state`, unless the last save was too recent."""
        start_time = time.monotonic()
        if self._checkpoint is None or start_time < self._next_save_time:
            return
        leaves = jax.tree.leaves_with_path(state)
        arrays = {jax.tree_util.keystr(path): leaf for path, leaf in leaves if _is_numeric_array(leaf)}
        self._checkpoint.write_arrays(_NAME, arrays)
        duration = time.monotonic() - start_time
        self._next_save_time = start_time + max(_MIN_INTERVAL_SECONDS, _MIN_INTERVAL_FACTOR * duration)


def _is_numeric_array(leaf: jax.Array) -> bool:
    return eqx.is_array(leaf) and not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
