"""Several sums in one loop. In separate sums, XLA would read or compute their common terms once for each."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

# A loop with more accumulators would not hold them all in a CPU's registers.
_LOOP_TERMS = 6


def split_columns(matrix: Array) -> list[Array]:
    """Return a contiguous copy of each column of `matrix`. A sum over a column with a stride is not vectorised."""
    # XLA would not move the elements of a transposed matrix, but it must for a flat one.
    return jnp.split(jax.lax.optimization_barrier(matrix.T.ravel()), matrix.shape[1])


@jax.custom_jvp
def sum_together(terms: list[Array]) -> list[Array]:
    """Return the sum of each of the `terms`, which have one shape, along the last axis."""
    sums = []
    for start in range(0, len(terms), _LOOP_TERMS):
        group = terms[start : start + _LOOP_TERMS]
        zeros = [np.zeros((), term.dtype) for term in group]
        sums += jax.lax.reduce(group, zeros, _add_lists, [group[0].ndim - 1])
    return sums


@sum_together.defjvp
def _compute_sums_jvp(
    primals: tuple[list[Array]], tangents: tuple[list[Array]]
) -> tuple[list[Array], list[Array]]:
    return sum_together(*primals), [tangent.sum(-1) for tangent in tangents[0]]


def _add_lists(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
    return [*map(jnp.add, left, right)]
