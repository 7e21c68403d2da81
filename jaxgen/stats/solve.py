"""The root finder of every iterative fit: Newton-like steps with step halving and implicit differentiation."""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float, Int, PyTree

Vector = Float[Array, " parameters"]
StepFunction = Callable[[Vector, PyTree], tuple[Vector, Vector]]


class Status(IntEnum):
    """The outcome of a fit or a test.

    Compiled code cannot raise, so each result has an integer array `status`. Compare it with these members, as in
    `fit.status == Status.OK`, or convert a scalar with `Status(int(fit.status))`.

    Attributes:
        OK: The fit converged, or the test has a p-value.
        NOT_CONVERGED: No step was shorter than `tolerance` within `max_steps` evaluations, so the estimates are not
            reliable. Check the inputs for NaN and infinity, then increase `max_steps` or `tolerance`.
        NO_INFORMATION: The tested columns have no variance left after the null model is projected out, so the
            p-value is NaN. Remove the covariates or groups that are collinear with those columns.
    """

    OK = 0
    NOT_CONVERGED = 1
    NO_INFORMATION = 2


class Solution(NamedTuple):
    """The result of `find_root`.

    Attributes:
        value: The root, of shape (parameters,). If the search did not converge, its last estimate.
        status: `Status.OK` or `Status.NOT_CONVERGED`. Check it before using `value`.
        iterations: The number of evaluations of the score, including those of rejected steps.
    """

    value: Vector
    status: Int[Array, ""]
    iterations: Int[Array, ""]


class _SolverState(NamedTuple):
    point: Vector
    step: Vector
    decrement: Array
    """score · step, the squared Newton decrement: the squared length of the full step in standard errors."""
    step_size: Array
    iterations: Array


@partial(jax.custom_jvp, nondiff_argnums=(0, 4, 5))
def find_root(
    propose_step: StepFunction,
    start: Vector,
    data: PyTree,
    tolerance: float | Array,
    max_steps: int,
    is_sequential: bool = False,
) -> Solution:
    """Find the root of a score function.

    Step control needs no objective, so it also applies to quasi-scores. A step is halved if the new point is not
    finite, overshoots the root along the step, or is much further from the root than the current point.

    Args:
        propose_step: A function of `(point, data)` that returns the score at `point` and a step towards the root.
        start: The initial point.
        data: A pytree of arrays. Derivatives with respect to it are taken at the root, not through the iterations.
        tolerance: The search ends with the first step that is at most this many standard errors long.
        max_steps: The maximum number of calls of `propose_step`.
        is_sequential: Under `vmap`, solve one problem after another. On a CPU that is faster if each one's data fill
            the cache, and none then waits for the slowest.

    Returns:
        The root, the status and the iteration count.
    """
    iterate = partial(_iterate_steps, propose_step, max_steps)
    return (sequential_vmap(iterate) if is_sequential else iterate)(start, data, tolerance)


def _iterate_steps(
    propose_step: StepFunction, max_steps: int, start: Vector, data: PyTree, tolerance: float | Array
) -> Solution:
    def should_continue(state: _SolverState) -> Array:
        return (state.decrement > tolerance**2) & (state.iterations < max_steps)

    def take_step(state: _SolverState) -> _SolverState:
        point = state.point + state.step_size * state.step
        score, step = propose_step(point, data)
        decrement = score @ step
        is_accepted = (score @ state.step > -state.decrement / 2) & (decrement < 4 * state.decrement + 1)
        return _SolverState(
            jnp.where(is_accepted, point, state.point),
            jnp.where(is_accepted, step, state.step),
            jnp.where(is_accepted, decrement, state.decrement),
            jnp.where(is_accepted, 1.0, state.step_size / 2),
            state.iterations + 1,
        )

    one = jnp.ones((), start.dtype)
    initial_state = _SolverState(start, jnp.zeros_like(start), jnp.inf * one, one, jnp.int32(0))
    state = jax.lax.while_loop(should_continue, take_step, initial_state)
    status = jnp.where(state.decrement <= tolerance**2, Status.OK, Status.NOT_CONVERGED)
    return Solution(state.point + state.step, status, state.iterations)


@find_root.defjvp
def _compute_root_jvp(
    propose_step: StepFunction,
    max_steps: int,
    is_sequential: bool,
    primals: tuple[PyTree, ...],
    tangents: tuple[PyTree, ...],
) -> tuple[Solution, Solution]:
    start, data, tolerance = primals
    solution = find_root(propose_step, start, data, tolerance, max_steps, is_sequential)
    # The step is 0 at the root for any data. The pseudo-inverse gives unidentified parameters a zero derivative.
    jacobian = jax.jacfwd(lambda point: propose_step(point, data)[1])(solution.value)
    _, step_tangent = jax.jvp(lambda data: propose_step(solution.value, data)[1], (data,), (tangents[1],))
    integer_tangent: PyTree = np.zeros((), jax.dtypes.float0)
    return solution, Solution(-jnp.linalg.pinv(jacobian) @ step_tangent, integer_tangent, integer_tangent)
