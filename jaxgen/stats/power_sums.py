"""Sums over the donors of a power of the dosage times a weight, for a block of variants.

They take most of the time of the robust interaction test. A test first declares all of its sums, so that those of one
power share one matrix product, or one pass over the dosages.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxgen.stats.fused_sums import split_columns, sum_together

# With up to this many columns in all, a CPU is faster in fused sums than in matrix products.
_MAX_LOOP_COLUMNS = 24


@dataclass(frozen=True)
class PowerSum:
    """The declaration of `factors` · Σ_d g_d^`power` · `weights`[d], for the dosages g of each variant."""

    power: int
    weights: Float[Array, "donors *columns"]
    factors: Float[Array, "*columns"] | float = 1.0


def compute_power_sums(dosages: Float[Array, "variants donors"], declarations: PyTree) -> PyTree:
    """Return `declarations` with each `PowerSum` replaced by its values, with a row for each variant.

    Sums that differ only in their factors are computed once. Other leaves are returned as they are.
    """
    leaves = jax.tree.leaves(declarations)
    distinct = {(x.power, id(x.weights)): x.weights for x in leaves if isinstance(x, PowerSum)}
    powers = sorted({power for power, _ in distinct})
    keys = sorted(distinct, key=lambda key: key[0])
    columns = {key: jnp.reshape(distinct[key], (dosages.shape[1], -1)) for key in keys}
    blocks = [jnp.hstack([columns[key] for key in keys if key[0] == power]) for power in powers]
    is_narrow = sum(block.shape[1] for block in blocks) <= _MAX_LOOP_COLUMNS
    sums = (_sum_narrow_blocks if is_narrow else _multiply_blocks)(powers, dosages, blocks)
    stops = np.cumsum([columns[key].shape[1] for key in keys])
    results = dict(zip(keys, jnp.split(sums, stops[:-1], 1), strict=True))

    def get_values(leaf: PowerSum | Array) -> Array:
        if not isinstance(leaf, PowerSum):
            return leaf
        values = results[leaf.power, id(leaf.weights)]
        return leaf.factors * values.reshape(len(dosages), *leaf.weights.shape[1:])

    return jax.tree.map(get_values, declarations)


def _multiply_blocks(powers: list[int], dosages: Array, blocks: list[Array]) -> Array:
    """Return the product of each of the `powers` of `dosages` with its block of weights, side by side."""
    products = []
    for power, block in zip(powers, blocks, strict=True):
        # A sum, unlike a product with a vector, does not store the powers.
        is_vector = block.shape[1] == 1
        products.append(
            (dosages**power * block.T).sum(1, keepdims=True) if is_vector else dosages**power @ block
        )
    return jnp.hstack(products)


def _sum_narrow_blocks(powers: list[int], dosages: Array, blocks: list[Array]) -> Array:
    """Return what `_multiply_blocks` does, from a few passes over `dosages`."""
    columns = split_columns(jnp.hstack(blocks))
    column_powers = np.repeat(powers, [block.shape[1] for block in blocks]).tolist()
    terms = [dosages**power * column for power, column in zip(column_powers, columns, strict=True)]
    return jnp.stack(sum_together(terms), 1)
