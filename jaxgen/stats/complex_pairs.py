"""Complex arithmetic on pairs of real arrays. TPUs have no complex128, and XLA's CPU backend does not vectorise it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class ComplexPair(NamedTuple):
    """The `real` and `imag` parts of an array of complex numbers."""

    real: Array
    imag: Array

    def scale(self, factor: ArrayLike) -> "ComplexPair":
        """Multiply by the real `factor`."""
        return ComplexPair(self.real * factor, self.imag * factor)

    def multiply(self, other: "ComplexPair") -> "ComplexPair":
        """Multiply by `other`, elementwise."""
        return ComplexPair(
            self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real
        )

    def compute_product(self) -> "ComplexPair":
        """Return the product along the first axis, by repeated halving."""
        if len(self.real) == 1:
            return ComplexPair(self.real[0], self.imag[0])
        half = len(self.real) // 2
        first, second, rest = map(ComplexPair, *(jnp.split(part, [half, 2 * half]) for part in self))
        product = first.multiply(second).compute_product()
        return product.multiply(rest.compute_product()) if len(rest.real) else product

    def compute_exp(self) -> "ComplexPair":
        """Return eᶻ."""
        return ComplexPair(jnp.cos(self.imag), jnp.sin(self.imag)).scale(jnp.exp(self.real))

    def compute_log(self) -> "ComplexPair":
        """Return the principal value of log z."""
        return ComplexPair(jnp.log(jnp.hypot(self.real, self.imag)), jnp.arctan2(self.imag, self.real))

    def compute_rsqrt(self) -> "ComplexPair":
        """Return 1 / √z, for z off the negative real axis."""
        modulus = jnp.sqrt(self.real**2 + self.imag**2)
        return ComplexPair(modulus + self.real, -self.imag).scale(
            1 / (modulus * jnp.sqrt(2 * (modulus + self.real)))
        )
