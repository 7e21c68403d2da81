"""The loop of coordinate ascent, with its stopping rule and its momentum."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from jaxgen.pathways.model import AnyArray

State = TypeVar("State")

# The number of consecutive steps that must each change the ELBO by less than the tolerance.
_CONVERGED_STEPS = 3


class AscentTrace(NamedTuple):
    """The ELBO after each step, and whether the stopping rule was met."""

    elbos: list[float]
    has_converged: bool


class Momentum(NamedTuple):
    """Nesterov momentum that restarts whenever the ELBO falls. Without it, factors rotate very slowly.

    Attributes:
        previous_arrays: The arguments of the last `extrapolate_arrays`.
        elbo: The last ELBO.
        step_count: The number of steps since the last restart.
    """

    previous_arrays: tuple[np.ndarray, ...]
    elbo: np.ndarray
    step_count: np.ndarray

    @classmethod
    def from_array_count(cls, array_count: int) -> "Momentum":
        """Return zero momentum for `array_count` arrays."""
        return cls((np.zeros((), np.float32),) * array_count, np.array(-np.inf), np.array(0))

    @property
    def has_restarted(self) -> bool:
        return bool(self.step_count == 0)

    def extrapolate_arrays(self, *arrays: AnyArray) -> tuple[list[np.ndarray], "Momentum"]:
        """Return new arrays that continue the last change of `arrays`, and the momentum that stores `arrays`."""
        current_arrays = tuple(map(np.asarray, arrays))
        coefficient = float(self.step_count / (self.step_count + 3))
        pairs = zip(current_arrays, self.previous_arrays, strict=True)
        extrapolated = [current + coefficient * (current - previous) for current, previous in pairs]
        return extrapolated, self._replace(previous_arrays=current_arrays)

    def update_restart_state(self, elbo: float) -> "Momentum":
        """Count a step that reached `elbo`, or restart if it is below the last one."""
        step_count = self.step_count + 1 if elbo >= self.elbo else 0
        return self._replace(elbo=np.array(elbo), step_count=np.array(step_count))


def run_ascent(
    take_step: Callable[[State], tuple[State, float]],
    state: State,
    *,
    tolerance: float,
    max_steps: int,
    on_step: Callable[[State, list[float]], None],
    previous_elbos: Iterable[float] = (),
) -> tuple[State, AscentTrace]:
    """Take steps until three in a row each change the ELBO by less than `tolerance`.

    Args:
        take_step: Returns the next state and an ELBO.
        state: The initial state.
        tolerance: In nats.
        max_steps: The limit on the steps, which includes those of `previous_elbos`.
        on_step: Called with the state and all ELBOs after every step but the last.
        previous_elbos: Those of the steps that led to `state`, in a resumed fit.
    """
    elbos = [*previous_elbos]
    while True:
        state, elbo = take_step(state)
        elbos.append(elbo)
        changes = np.abs(np.diff(elbos[-_CONVERGED_STEPS - 1 :]))
        has_converged = len(changes) == _CONVERGED_STEPS and bool(changes.max() < tolerance)
        if has_converged or len(elbos) >= max_steps:
            return state, AscentTrace(elbos, has_converged)
        on_step(state, elbos)
