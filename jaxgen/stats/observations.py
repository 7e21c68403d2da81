"""Likelihoods of incomplete observations: dropout, binary detection of peaks, and ordinal labels."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr

from jaxgen.stats import links
from jaxgen.stats.families import Family, broadcast_parameters
from jaxgen.stats.links import Link

# The working residual of an undetected peak is divided by its probability, which therefore must not underflow.
_MIN_LOG_ZERO_PROBABILITY = -30.0


class ZeroInflated(Family):
    """A mixture that is 0 with probability sigmoid(`logits`), and otherwise a draw from `counts`.

    The `mean` and `dispersion` arguments of its methods are those of `counts`. A fit estimates these two by Fisher
    scoring, with `logits` fixed.

    Attributes:
        counts: The family of the count component.
        logits: The log odds of dropout, for each observation or for all.
        link: The link function. Defaults to the link of `counts`.
        bounds: The limits of the mean of `counts`.
    """

    counts: Family
    logits: Array
    saved_keys: ClassVar[dict[str, str]] = {"counts": "counts", "logits": "logits"}

    def __init__(self, counts: Family, logits: Array, *, link: Link | None = None) -> None:
        self.counts = counts
        self.logits = logits
        self.link = link or counts.link

    @property
    def bounds(self) -> tuple[float, float]:  # type: ignore[override]
        return self.counts.bounds

    def log_prob(self, y: Array, mean: Array, dispersion: Array) -> Array:
        count_log_prob = self.counts.log_prob(y, mean, dispersion)
        unnormalised = jnp.where(y == 0, jnp.logaddexp(self.logits, count_log_prob), count_log_prob)
        return unnormalised - jax.nn.softplus(self.logits)

    def variance(self, mean: Array, dispersion: Array) -> Array:
        dropout_probability = jax.nn.sigmoid(self.logits)
        count_variance = self.counts.variance(mean, dispersion)
        return (1 - dropout_probability) * (count_variance + dropout_probability * mean**2)

    def sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        mean, dispersion, logits = broadcast_parameters(mean, dispersion, self.logits)
        count_key, dropout_key = jax.random.split(key)
        draws = self.counts.sample(count_key, mean, dispersion)
        return jnp.where(jax.random.bernoulli(dropout_key, jax.nn.sigmoid(logits), draws.shape), 0, draws)

    def response(self, y: Array) -> Array:
        return self.counts.response(y) / jax.nn.sigmoid(-self.logits)

    def observed(self) -> Array | bool:
        return self.counts.observed()

    def linearise(self, y: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
        # Fisher scoring: a zero is weighted by the posterior probability that it is a draw from `counts`.
        zero = jnp.zeros_like(y)
        residual, variance = self.counts.linearise(y, mean, dispersion)
        zero_score = self.counts.linearise(zero, mean, dispersion)[0] / variance
        zero_probability = jnp.exp(self.counts.log_prob(zero, mean, dispersion))
        missing_information = (
            zero_probability * (1 - self._compute_membership(zero, mean, dispersion)) * zero_score**2
        )
        information = jax.nn.sigmoid(-self.logits) * (1 / variance - missing_information)
        score = self._compute_membership(y, mean, dispersion) * residual / variance
        return score / information, 1 / information

    def guess_dispersion(self, y: Array, mean: Array, weights: Array) -> Array | None:
        return self.counts.guess_dispersion(
            y, mean, weights * jnp.where(y == 0, jax.nn.sigmoid(-self.logits), 1)
        )

    def dispersion_score(self, y: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
        score, curvature = self.counts.dispersion_score(y, mean, dispersion)
        membership = self._compute_membership(y, mean, dispersion)
        return membership * score, membership * (curvature - (1 - membership) * score**2)

    def log_variance_slope(self, mean: Array, dispersion: Array) -> Array:
        return self.counts.log_variance_slope(mean, dispersion)

    def _compute_membership(self, y: Array, mean: Array, dispersion: Array) -> Array:
        """Return the posterior probability that each observation is a draw from `counts`."""
        log_zero_probability = self.counts.log_prob(jnp.zeros_like(y), mean, dispersion)
        return jnp.where(y == 0, jax.nn.sigmoid(log_zero_probability - self.logits), 1.0)


class Detected(Family):
    """Binary detection of a peak: Bernoulli(1 − (1 − ρ)^`reads`), if each read is in the peak with probability ρ.

    The `mean` argument of its methods is ρ. Any observation above 0 counts as a detection, and there is no
    dispersion. With the default link, a fit is the Bernoulli GLM with the cloglog link and the offset log(`reads`).

    Attributes:
        reads: The library size of each observation. Observations with 0 reads are ignored.
        link: The link function. Defaults to `links.cloglog`.
    """

    reads: Array
    link: Link = eqx.field(static=True, kw_only=True, default=links.cloglog)
    bounds = (0.0, 1.0)
    saved_keys: ClassVar[dict[str, str]] = {"reads": "reads"}

    def log_prob(self, y: Array, mean: Array, dispersion: Array) -> Array:
        log_zero_probability = self.reads * jnp.log1p(-mean)
        return jnp.where(
            y > 0, jnp.log(-jnp.expm1(jnp.where(y > 0, log_zero_probability, -1.0))), log_zero_probability
        )

    def variance(self, mean: Array, dispersion: Array) -> Array:
        log_zero_probability = self.reads * jnp.log1p(-mean)
        return -jnp.exp(log_zero_probability) * jnp.expm1(log_zero_probability)

    def sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        mean, _, reads = broadcast_parameters(mean, dispersion, self.reads)
        return jax.random.bernoulli(key, -jnp.expm1(reads * jnp.log1p(-mean))).astype(mean.dtype)

    def response(self, y: Array) -> Array:
        # Detections per read approximate ρ where detections are rare.
        return (y > 0) / jnp.maximum(self.reads, 1.0)

    def observed(self) -> Array:
        return self.reads > 0

    def linearise(self, y: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
        reads = jnp.where(self.observed(), self.reads, 1.0)
        log_zero_probability = jnp.maximum(reads * jnp.log1p(-mean), _MIN_LOG_ZERO_PROBABILITY)
        detection_probability = -jnp.expm1(log_zero_probability)
        odds = detection_probability * jnp.exp(-log_zero_probability)
        scale = (1 - mean) / reads
        return scale * jnp.where(y > 0, 1.0, -odds), scale**2 * odds

    def guess_dispersion(self, y: Array, mean: Array, weights: Array) -> None:
        return None


def ordinal_log_prob(label: Array, value: Array, thresholds: Array) -> Array:
    """Compute the log-likelihood of the ordered probit model.

    Args:
        label: The integer index of each observed category, from 0 to `len(thresholds)`.
        value: The mean of each latent variable, whose variance is 1. Broadcasts against `label`.
        thresholds: The increasing cut points between categories, of shape (categories − 1,).

    Returns:
        The log probability that each latent variable lies in the interval of its `label`.
    """
    edges = jnp.pad(thresholds, 1, "edge")
    lower = jnp.where(label == 0, jnp.minimum(edges[0] - value, 0) - 40, edges[label] - value)
    upper = jnp.where(
        label == len(thresholds), jnp.maximum(edges[-1] - value, 0) + 40, edges[label + 1] - value
    )
    # Reflect the interval into the lower tail, where the distribution function has full relative precision.
    log_upper_cdf = log_ndtr(jnp.minimum(upper, -lower))
    log_lower_cdf = log_ndtr(jnp.minimum(lower, -upper))
    return log_upper_cdf + jnp.log(-jnp.expm1(log_lower_cdf - log_upper_cdf))
