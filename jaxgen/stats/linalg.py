"""Linear algebra on the small matrices of one feature.

jaxlib's batched LAPACK kernels divide a large batch among XLA's threads, and block until those finish. They deadlock
when there are as many concurrent calls as threads. No function here makes a batched LAPACK call on the CPU.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Float

SquareMatrix = Float[Array, "n n"]

RANK_TOLERANCE = 1e-10
"""A column is collinear with others if projecting them out leaves less than this fraction of its sum of squares."""


def compute_reciprocal(x: Array) -> Array:
    """Return 1 / `x` where `x` is positive, and 0 elsewhere."""
    return (x > 0) / jnp.where(x > 0, x, 1.0)


def invert_semidefinite(
    matrix: SquareMatrix, pivot_tolerances: Float[Array, " n"]
) -> tuple[SquareMatrix, Float[Array, " n"]]:
    """Return a generalised inverse of the positive semi-definite `matrix`, and its pivots.

    A column whose pivot is at most its entry of `pivot_tolerances` is collinear with earlier columns. Its pivot,
    and its row and column of the inverse, are 0.
    """

    def add_column(inverse: Array, index: Array) -> tuple[Array, Array]:
        direction = (jnp.arange(len(matrix)) == index) - (inverse * matrix[index]).sum(1)
        pivot = (direction * matrix[index]).sum()
        pivot *= pivot > pivot_tolerances[index]
        return inverse + jnp.outer(direction, direction) * compute_reciprocal(pivot), pivot

    if not len(matrix):
        return matrix, pivot_tolerances
    return jax.lax.scan(add_column, jnp.zeros_like(matrix), jnp.arange(len(matrix)))


def invert_matrix(matrix: SquareMatrix) -> SquareMatrix:
    """Return the inverse of `invert_semidefinite`, for a `matrix` whose columns have similar scales."""
    return _invert_blockwise(matrix, RANK_TOLERANCE * matrix.diagonal().max(), depth=2)


def _invert_blockwise(matrix: SquareMatrix, pivot_tolerance: Array, depth: int) -> SquareMatrix:
    """Invert by Schur complements, which use matrix products. Each level of `depth` doubles the compile time."""
    if not depth or (half := len(matrix) // 2) < 8:
        return invert_semidefinite(matrix, jnp.full(len(matrix), pivot_tolerance))[0]
    block_inverse = _invert_blockwise(matrix[:half, :half], pivot_tolerance, depth - 1)
    slopes = block_inverse @ matrix[:half, half:]
    complement = matrix[half:, half:] - matrix[half:, :half] @ slopes
    complement_inverse = _invert_blockwise(complement, pivot_tolerance, depth - 1)
    cross = slopes @ complement_inverse
    return jnp.block([[block_inverse + cross @ slopes.T, -cross], [-cross.T, complement_inverse]])


def invert_stacked(matrices: Float[Array, "n n stack"]) -> Float[Array, "n n stack"]:
    """Invert small positive definite matrices by the sweep operator, which vectorises along the last axis."""

    def sweep_column(index: Array, matrices: Array) -> Array:
        is_pivot = (jnp.arange(len(matrices)) == index)[:, None]
        column = jnp.where(is_pivot, -1.0, matrices[index])
        others = jnp.where(is_pivot | is_pivot[:, None], 0.0, matrices)
        return others - column[:, None] * (column / matrices[index, index])

    return -jax.lax.fori_loop(0, len(matrices), sweep_column, matrices)


def get_triangle_indices(size: int) -> np.ndarray:
    """Return the index of each element of a symmetric (`size`, `size`) matrix in its row-major upper triangle."""
    rows, columns = np.triu_indices(size)
    indices = np.zeros((size, size), int)
    indices[rows, columns] = np.arange(len(rows))
    indices[columns, rows] = np.arange(len(rows))
    return indices


@jax.custom_jvp
def decompose_symmetric(matrix: SquareMatrix) -> tuple[Float[Array, " n"], SquareMatrix]:
    """Return the eigenvalues of the symmetric `matrix` in ascending order, and its eigenvectors as columns."""

    def decompose_matrix(matrix: Array) -> tuple[Array, Array]:
        vectors, values = jax.lax.linalg.eigh(matrix, symmetrize_input=False)
        return values, vectors

    return jax.lax.platform_dependent(matrix, cpu=sequential_vmap(decompose_matrix), default=decompose_matrix)


@decompose_symmetric.defjvp
def _compute_decomposition_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    values, vectors = decompose_symmetric(*primals)
    rotated_tangent = vectors.T @ tangents[0] @ vectors
    gaps = values - values[:, None]
    value_tangent = rotated_tangent.diagonal()
    vector_tangent = vectors @ (rotated_tangent * gaps * compute_reciprocal(gaps**2))
    return (values, vectors), (value_tangent, vector_tangent)
