"""Floating-point precision: the float64 check of p-value functions, and fast float64 logarithms and exponentials."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def require_float64(*arrays: ArrayLike) -> None:
    """Raise TypeError, at trace time, unless arithmetic on each of `arrays` is in float64."""
    for array in arrays:
        if (dtype := jnp.result_type(array, 0.0)) != jnp.float64:
            raise TypeError(
                f"p-values need float64, but an argument is {dtype}: call this function inside "
                "`with jax.enable_x64(True):`, outside any jit or grad, and pass float64 or integer arrays."
            )


def compute_fast_log(x: Array) -> Array:
    """Compute log `x` to 1e-15, for `x` in the normal range of float32. XLA does not vectorise its float64 log."""
    # With the power of two 2ᵉ that is nearest to x, log x = e log 2 + 2 atanh((x − 2ᵉ) / (x + 2ᵉ)).
    bits = jax.lax.stop_gradient(x * 2**0.5).astype(jnp.float32).view(jnp.int32)
    exponent = (bits >> 23) - 127
    power = (bits & 0x7F800000).view(jnp.float32).astype(x.dtype)
    return exponent.astype(x.dtype) * math.log(2) + sum_log_series((x - power) / (x + power), 9)


@jax.custom_jvp
def compute_fast_exp(x: Array) -> Array:
    """Compute exp `x` to 1e-13, with `x` clipped to the normal range. It is faster than XLA's float64 exp."""
    if x.dtype != jnp.float64:
        return jnp.exp(x)
    x = jnp.clip(x, -708.0, 709.0)
    exponent = jnp.floor(x / math.log(2) + 0.5)
    remainder = x - exponent * math.log(2)
    series = _evaluate_polynomial([1 / math.factorial(power) for power in range(12)], remainder)
    # Adding 2⁵² moves the biased exponent into the lowest bits, from which it is shifted into its own field.
    return series * ((exponent + (2.0**52 + 1023)).view(jnp.int64) << 52).view(jnp.float64)


compute_fast_exp.defjvps(lambda tangent, value, _: tangent * value)


def sum_log_series(ratio: Array, term_count: int) -> Array:
    """Return log((1 + `ratio`) / (1 − `ratio`)) = 2 atanh(`ratio`), from the first `term_count` terms of its series."""
    return ratio * _evaluate_polynomial([2 / (2 * term + 1) for term in range(term_count)], ratio**2)


def _evaluate_polynomial(coefficients: list[float], x: Array) -> Array:
    """Return Σ `coefficients`[n] · xⁿ by Horner's rule. Unlike `jnp.polyval`, it has no loop that prevents fusion."""
    total = jnp.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total
