"""The eigendecomposition of a kernel, with derivatives that are valid at repeated eigenvalues.

Where eigenvalues repeat, the eigenvectors have no derivative, although functions of the kernel do. So the kernel is
written as U (diag(values) + coupling) Uᵀ. The coupling is 0, and its tangent holds the part of the kernel's tangent
that lies off the diagonal within each repeated eigenspace.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxgen.stats.linalg import compute_reciprocal


class Spectrum(NamedTuple):
    """The eigendecomposition K = U diag(values) Uᵀ of a kernel, such as a kinship matrix. Traits can share one.

    To differentiate with respect to K, build the `Spectrum` inside the differentiated function and pass it unchanged.

    Attributes:
        values: The non-negative eigenvalues, of shape (rank,).
        vectors: The orthonormal eigenvectors U, of shape (rows, rank). None if K is diagonal.
        coupling: Zeros whose tangent is the first derivative within repeated eigenspaces. None unless K is traced.
    """

    values: Float[Array, " rank"]
    vectors: Float[Array, "rows rank"] | None = None
    coupling: Float[Array, "rank rank"] | None = None

    @classmethod
    def from_kernel(cls, kernel: Float[ArrayLike, "rows rows"]) -> "Spectrum":
        """Decompose a dense kernel.

        Args:
            kernel: A symmetric matrix of shape (rows, rows).

        Returns:
            The spectrum, with any negative eigenvalues, which estimated kinship matrices have, set to 0.
        """
        values, vectors, coupling = _decompose_kernel(jnp.asarray(kernel))
        # Rounding gives a zero eigenvalue either sign, which must not decide whether it has a derivative.
        is_nonnegative = values >= -_get_resolution(values)
        values = is_nonnegative * (values - jax.lax.stop_gradient(jnp.minimum(values, 0.0)))
        return cls(
            values, vectors, is_nonnegative * coupling if isinstance(kernel, jax.core.Tracer) else None
        )

    @classmethod
    def from_factor(cls, factor: Float[Array, "rows rank"]) -> "Spectrum":
        """Decompose a low-rank kernel without forming it. The cost of a fit is then linear in the number of rows.

        Args:
            factor: The matrix F of K = FFᵀ, of shape (rows, rank).

        Returns:
            The spectrum, with min(rows, rank) eigenvalues.
        """
        values, vectors, coupling = _decompose_factor(jnp.asarray(factor))
        return cls(values, vectors, coupling if isinstance(factor, jax.core.Tracer) else None)

    def to_eigenbasis(self, columns: Float[Array, "rows *columns"]) -> Float[Array, "rank *columns"]:
        """Project onto the eigenvectors.

        Args:
            columns: A vector or a matrix with one row for each row of K.

        Returns:
            Uᵀ · `columns`.
        """
        return columns if self.vectors is None else self.vectors.T @ columns

    def from_eigenbasis(self, rotated: Float[Array, "rank *columns"]) -> Float[Array, "rows *columns"]:
        """Map from the eigenbasis back to the rows of K.

        Args:
            rotated: A vector or a matrix with one row for each eigenvalue.

        Returns:
            U · `rotated`.
        """
        return rotated if self.vectors is None else self.vectors @ rotated

    def apply_shrinkage(
        self, ratio: Array, rotated: Float[Array, "rank columns"]
    ) -> Float[Array, "rank columns"]:
        """Multiply by the shrinkage matrix S, which is defined by (I + ratio · K)⁻¹ = I − U S Uᵀ.

        Args:
            ratio: The scalar variance ratio σ²_g / σ²_e.
            rotated: A matrix in the eigenbasis, of shape (rank, columns).

        Returns:
            S · `rotated`.
        """
        inverse = 1 / (1 + ratio * self.values[:, None])
        shrunk = ratio * self.values[:, None] * inverse * rotated
        if self.coupling is None:
            return shrunk
        return shrunk + ratio * inverse * (self.coupling @ (inverse * rotated))


class _Decomposition(NamedTuple):
    """A `Spectrum` without optional fields, or its tangent."""

    values: Array
    vectors: Array
    coupling: Array


def _get_resolution(values: Array) -> Array:
    """Return the gap below which two eigenvalues are treated as equal."""
    return jnp.sqrt(jnp.finfo(values.dtype).eps) * jnp.abs(values).max(initial=0.0)


@jax.custom_jvp
def _decompose_kernel(kernel: Array) -> _Decomposition:
    values, vectors = jnp.linalg.eigh(kernel)
    return _Decomposition(values, vectors, jnp.zeros_like(vectors))


@_decompose_kernel.defjvp
def _compute_kernel_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[_Decomposition, _Decomposition]:
    spectrum = _decompose_kernel(*primals)
    rotated_tangent = spectrum.vectors.T @ tangents[0] @ spectrum.vectors
    return spectrum, _split_tangent(spectrum, (rotated_tangent + rotated_tangent.T) / 2)


@jax.custom_jvp
def _decompose_factor(factor: Array) -> _Decomposition:
    vectors, singular_values, _ = jnp.linalg.svd(factor, full_matrices=False)
    return _Decomposition(
        singular_values**2, vectors, jnp.zeros((len(singular_values),) * 2, singular_values.dtype)
    )


@_decompose_factor.defjvp
def _compute_factor_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[_Decomposition, _Decomposition]:
    spectrum = _decompose_factor(*primals)
    # With dK = dF Fᵀ + F dFᵀ, only the first term has a part outside the span of U.
    product = tangents[0] @ (primals[0].T @ spectrum.vectors)
    rotated_tangent = spectrum.vectors.T @ product
    tangent = _split_tangent(spectrum, rotated_tangent + rotated_tangent.T)
    is_nonzero = spectrum.values > jnp.finfo(product.dtype).eps ** 2 * spectrum.values.max(initial=0.0)
    orthogonal_part = (product - spectrum.vectors @ rotated_tangent) * compute_reciprocal(
        spectrum.values * is_nonzero
    )
    return spectrum, tangent._replace(vectors=tangent.vectors + orthogonal_part)


def _split_tangent(spectrum: _Decomposition, rotated_tangent: Float[Array, "rank rank"]) -> _Decomposition:
    """Return the tangent of the spectrum for `rotated_tangent` = Uᵀ dK U."""
    gaps = spectrum.values - spectrum.values[:, None]
    is_repeated = jnp.abs(gaps) <= _get_resolution(spectrum.values)
    rotation = rotated_tangent * (~is_repeated / jnp.where(is_repeated, 1.0, gaps))
    coupling = rotated_tangent * (is_repeated & ~jnp.eye(len(gaps), dtype=bool))
    return _Decomposition(rotated_tangent.diagonal(), spectrum.vectors @ rotation, coupling)
