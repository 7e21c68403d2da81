"""Whether two signals share their causal variant (Giambartolomei et al. 2014; Wallace 2021)."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

PRIOR_SINGLE = 1e-4
PRIOR_SHARED = 1e-5


def compute_log_bayes_factors(
    slopes: Float[ArrayLike, " variants"], standard_errors: Float[ArrayLike, " variants"], prior_sd: ArrayLike
) -> Float[Array, " variants"]:
    """Compute Wakefield's approximate Bayes factor of each variant, for a locus with one causal variant.

    Args:
        slopes: The estimated effects.
        standard_errors: Their standard errors.
        prior_sd: The sd of a causal effect. coloc takes 0.15 times a quantitative trait's sd, or 0.2 for log odds.

    Returns:
        The natural log of the evidence for an effect against none.
    """
    ratio = jnp.square(jnp.divide(prior_sd, standard_errors))
    return (jnp.square(jnp.divide(slopes, standard_errors)) * ratio / (1 + ratio) - jnp.log1p(ratio)) / 2


def compute_coloc_posteriors(
    first: Float[ArrayLike, "*signals variants"],
    second: Float[ArrayLike, "*signals variants"],
    *,
    prior_first: ArrayLike = PRIOR_SINGLE,
    prior_second: ArrayLike = PRIOR_SINGLE,
    prior_shared: ArrayLike = PRIOR_SHARED,
) -> Float[Array, "*signals 5"]:
    """Compute the posterior of coloc's five hypotheses for pairs of signals. It works under `jit` and `vmap`.

    Args:
        first: The log Bayes factors of a signal of the first trait. Leading axes are broadcast with those of `second`.
        second: Those of a signal of the second trait. A variant with NaN or −∞ in either is left out of both.
        prior_first: The prior probability that a variant causes only the first signal.
        prior_second: That it causes only the second.
        prior_shared: That it causes both.

    Returns:
        The probabilities of no signal (H0), only the first (H1), only the second (H2), two distinct causal variants
        (H3), and one shared causal variant (H4).
    """
    is_shared = jnp.isfinite(first) & jnp.isfinite(second)
    first, second = (jnp.where(is_shared, x, -jnp.inf) for x in (first, second))
    first_sum, second_sum, shared_sum = (jax.nn.logsumexp(x, -1) for x in (first, second, first + second))
    distinct_fraction = -jnp.expm1(jnp.minimum(shared_sum - first_sum - second_sum, 0.0))
    only_first = first_sum + jnp.log(prior_first)
    only_second = second_sum + jnp.log(prior_second)
    distinct = only_first + only_second + jnp.log(distinct_fraction)
    shared = shared_sum + jnp.log(prior_shared)
    return jax.nn.softmax(jnp.stack([jnp.zeros_like(shared), only_first, only_second, distinct, shared], -1))
