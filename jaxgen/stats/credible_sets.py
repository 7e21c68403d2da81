"""The credible sets of a SuSiE fit."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxgen.stats.linalg import compute_reciprocal
from jaxgen.stats.susie import SusieFit, centre_rows

# The purity of a larger set is that of this many evenly spaced members.
_PURITY_VARIANTS = 100
# Probabilities within this relative distance are tied, as those of variants in perfect LD are up to rounding.
_TIE_TOLERANCE = 1e-4


class CredibleSets(NamedTuple):
    """A row for each effect of a fit: first those with a credible set, by descending evidence, and then the others.

    Attributes:
        effects: The index of the effect in the fit.
        is_found: Whether the effect has a set.
        members: Whether each variant is in the set. It is false throughout without one.
        purity: The minimum absolute correlation between the set's variants, or NaN.
        log_bayes_factor: The evidence for the effect, given the others, against no effect.
    """

    effects: Int[Array, " effects"]
    is_found: Bool[Array, " effects"]
    members: Bool[Array, "effects variants"]
    purity: Float[Array, " effects"]
    log_bayes_factor: Float[Array, " effects"]


def find_credible_sets(
    fit: SusieFit,
    *,
    dosages: Float[ArrayLike, "variants donors"] | None = None,
    ld: Float[ArrayLike, "variants variants"] | None = None,
    coverage: ArrayLike = 0.95,
    min_purity: ArrayLike = 0.5,
) -> CredibleSets:
    """Find each effect's smallest set of variants that holds its cause with a given probability.

    It works under `jit` and `vmap`. As in susieR, of variants with equal probabilities the first are taken.

    Args:
        fit: The posterior.
        dosages: The variants' dosages, from which their correlations are computed. Give either these or `ld`.
        ld: Those correlations.
        coverage: The probability.
        min_purity: A set is dropped if two of its variants have a smaller absolute correlation, or if it
            repeats another.

    Returns:
        The sets.
    """
    if (dosages is None) == (ld is None):
        raise TypeError("find_credible_sets needs exactly one of `dosages` and `ld`.")

    def correlate_variants(rows: Array) -> Array:
        if dosages is None:
            return jnp.asarray(ld)[rows][:, rows]
        standardised = standardise_rows(jnp.asarray(dosages)[rows])
        return jnp.matmul(standardised, standardised.T, precision="highest")

    def describe_set(probabilities: Array) -> tuple[Array, Array]:
        members = _select_members(probabilities, coverage)
        ranks = np.arange(_PURITY_VARIANTS) * members.sum() // _PURITY_VARIANTS
        rows = jnp.cumsum(members).searchsorted(ranks + 1)
        return members, jnp.abs(correlate_variants(rows)).min().clip(max=1).astype(float)

    def describe_null(probabilities: Array) -> tuple[Array, Array]:
        return jnp.zeros(len(probabilities), bool), jnp.zeros(())

    members, purity = jax.lax.map(
        lambda x: jax.lax.cond(x.any(), describe_set, describe_null, x), fit.probabilities
    )
    is_repeated = jnp.tril((members[:, None] == members).all(2), -1).any(1)
    is_found = (fit.prior_variances > 0) & (purity >= min_purity) & ~is_repeated
    evidence = jax.nn.logsumexp(fit.log_bayes_factors, 1) - jnp.log((fit.ranks > 0).sum())
    order = jnp.argsort(jnp.where(is_found, -evidence, jnp.inf))
    columns = is_found, members & is_found[:, None], jnp.where(is_found, purity, jnp.nan), evidence
    return CredibleSets(order, *(column[order] for column in columns))


def standardise_rows(dosages: Float[Array, "variants donors"]) -> Float[Array, "variants donors"]:
    """Return the rows of `dosages` with a mean of 0 and a norm of 1. A constant row becomes 0."""
    centred = centre_rows(dosages)
    return centred * jnp.sqrt(compute_reciprocal((centred**2).sum(1, keepdims=True)))


def _select_members(probabilities: Array, coverage: ArrayLike) -> Array:
    """Return the most probable variants that reach `coverage`. Bisection is faster than a CPU's sort."""

    def bisect_interval(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        lower, upper = bounds
        middle = jnp.sqrt(lower * upper)
        is_covered = jnp.where(probabilities >= middle, probabilities, 0.0).sum() >= coverage
        return jnp.where(is_covered, middle, lower), jnp.where(is_covered, upper, middle)

    threshold, _ = jax.lax.fori_loop(0, 26, bisect_interval, (np.float64(1e-20), np.float64(2)))
    is_above = probabilities > threshold * (1 + _TIE_TOLERANCE)
    tied = jnp.where(~is_above & (probabilities > threshold * (1 - _TIE_TOLERANCE)), probabilities, 0.0)
    return is_above | (tied > 0) & (is_above @ probabilities + jnp.cumsum(tied) - tied < coverage)
