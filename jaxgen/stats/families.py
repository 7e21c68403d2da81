"""Likelihoods of generalised linear models, parameterised by the mean μ and the dispersion θ."""

import abc
from functools import partial
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.scipy import stats
from jax.scipy.special import xlog1py, xlogy
from jax.typing import ArrayLike

from jaxgen.stats import links
from jaxgen.stats.links import Link
from jaxgen.stats.rising_factorial import compute_log_rising, compute_log_rising_derivatives

MAX_DISPERSION = 1e12
"""The finite value that replaces an infinite dispersion in arithmetic."""


class Family(eqx.Module):
    """The base class of likelihoods. A subclass must define `log_prob` and `variance`.

    The array arguments of each method broadcast against each other and against the family's array fields. Results
    are elementwise unless stated otherwise.

    Attributes:
        link: The link function, a keyword argument of the constructor. Defaults to the identity.
        bounds: The lower and upper limits of the mean, a class variable. Defaults to no limits.
    """

    link: Link = eqx.field(static=True, kw_only=True, default=links.identity)
    bounds: ClassVar[tuple[float, float]] = (-jnp.inf, jnp.inf)

    @abc.abstractmethod
    def log_prob(self, y: Array, mean: Array, dispersion: Array) -> Array:
        """Compute the log-likelihood.

        Args:
            y: The observations.
            mean: The mean parameter, within `bounds`.
            dispersion: The dispersion θ.

        Returns:
            The log probability, or log density, of each observation.
        """

    @abc.abstractmethod
    def variance(self, mean: Array, dispersion: Array) -> Array:
        """Evaluate the variance function.

        Args:
            mean: The mean parameter, within `bounds`.
            dispersion: The dispersion θ.

        Returns:
            The variance of each response.
        """

    def sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        """Draw one observation for each element of the broadcast parameters. Optional in a subclass.

        Args:
            key: A JAX random key.
            mean: The mean parameter, within `bounds`.
            dispersion: The dispersion θ.

        Returns:
            Draws from the distribution of `log_prob`, in the floating-point dtype of `mean`. Their shape is the
            broadcast shape of `mean`, `dispersion` and the family's array fields.

        Raises:
            NotImplementedError: If the subclass does not define this method.
        """
        raise NotImplementedError(
            f"{type(self).__name__} does not support sampling: define `sample(self, key, mean, dispersion)`, "
            "which returns draws with the broadcast shape of `mean` and `dispersion`"
        )

    def response(self, y: Array) -> Array:
        """Convert observations to the scale of the mean, such as successes to proportions.

        Args:
            y: The observations.

        Returns:
            The responses; by default `y`.
        """
        return y

    def linearise(self, y: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
        """Linearise the likelihood at `mean`. Override this if `mean` is not the expected response.

        Args:
            y: The observations.
            mean: The mean parameter, within `bounds`.
            dispersion: The dispersion θ.

        Returns:
            The working residuals and their variances, on the scale of `mean`. Their ratio is the score of `mean`.
        """
        return self.response(y) - mean, self.variance(mean, dispersion)

    def observed(self) -> Array | bool:
        """Mark the observations that carry information. Fits ignore the others.

        Returns:
            A boolean mask, or True for all observations, which is the default.
        """
        return True

    def guess_dispersion(self, y: Array, mean: Array, weights: Array) -> Array | None:
        """Estimate the dispersion by the method of moments, as the initial value of a fit.

        Args:
            y: The observations, of shape (rows,).
            mean: The initial means.
            weights: The frequency weight of each row.

        Returns:
            A scalar, or None if the family has no dispersion to estimate.
        """
        return jnp.average((y - mean) ** 2 / self.variance(mean, jnp.ones(())), weights=weights)

    def dispersion_score(self, y: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
        """Compute the terms of the estimating equation for the dispersion. The default is Pearson's estimator.

        Args:
            y: The observations.
            mean: The mean parameter, within `bounds`.
            dispersion: The dispersion θ.

        Returns:
            Each observation's score for θ, and its curvature: an approximation of the score's negative derivative.
        """
        slope = self.log_variance_slope(mean, dispersion)
        pearson = (self.response(y) - mean) ** 2 / self.variance(mean, dispersion)
        return (pearson - 1) * slope / 2, slope**2 / 2

    def log_variance_slope(self, mean: Array, dispersion: Array) -> Array:
        """Differentiate the log variance with respect to the dispersion.

        Args:
            mean: The mean parameter, within `bounds`.
            dispersion: The dispersion θ.

        Returns:
            ∂ log `variance` / ∂θ for each response.
        """
        variance, derivative = jax.jvp(
            lambda theta: self.variance(mean, theta), (dispersion,), (jnp.ones_like(dispersion),)
        )
        return derivative / variance


class Gaussian(Family):
    """The normal distribution, with variance θ.

    Attributes:
        link: The link function. Defaults to `links.identity`.
    """

    def log_prob(self, y: Array, mean: Array, dispersion: Array) -> Array:
        return stats.norm.logpdf(y, mean, jnp.sqrt(dispersion))

    def variance(self, mean: Array, dispersion: Array) -> Array:
        return dispersion * jnp.ones_like(mean)

    def sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        mean, dispersion = broadcast_parameters(mean, dispersion)
        return mean + jnp.sqrt(dispersion) * jax.random.normal(key, mean.shape, mean.dtype)


class Gamma(Family):
    """The gamma distribution, with variance θμ².

    Attributes:
        link: The link function. Defaults to `links.inverse`.
    """

    link: Link = eqx.field(static=True, kw_only=True, default=links.inverse)
    bounds = (0.0, jnp.inf)

    def log_prob(self, y: Array, mean: Array, dispersion: Array) -> Array:
        return stats.gamma.logpdf(y, 1 / dispersion, scale=mean * dispersion)

    def variance(self, mean: Array, dispersion: Array) -> Array:
        return dispersion * mean**2

    def sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        mean, dispersion = broadcast_parameters(mean, dispersion)
        is_dispersed = dispersion > 0
        concentration = 1 / jnp.where(is_dispersed, dispersion, 1)
        multiplier = jax.random.gamma(key, concentration, dtype=mean.dtype) / concentration
        return jnp.where(is_dispersed, mean * multiplier, mean)


class NegativeBinomial(Family):
    """The negative binomial distribution, with variance μ + θμ². At θ = 0 it is the Poisson distribution.

    Attributes:
        link: The link function. Defaults to `links.log`.
    """

    link: Link = eqx.field(static=True, kw_only=True, default=links.log)
    bounds = (0.0, jnp.inf)

    def log_prob(self, y: Array, mean: Array, dispersion: Array) -> Array:
        return _compute_negative_binomial_logpmf(y, mean, dispersion)

    def variance(self, mean: Array, dispersion: Array) -> Array:
        return mean + dispersion * mean**2

    def sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        rate_key, count_key = jax.random.split(key)
        rate = Gamma().sample(rate_key, mean, dispersion)
        return jax.random.poisson(count_key, rate).astype(rate.dtype)

    def guess_dispersion(self, y: Array, mean: Array, weights: Array) -> Array | None:
        return jnp.maximum((weights * ((y - mean) ** 2 - mean)).sum() / (weights * mean**2).sum(), 0.0)

    def dispersion_score(self, y: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
        # Autodiff of log_prob loses every digit of the curvature as u = θμ → 0. So f(u) = log(1 + u) / u is
        # differentiated separately, with a power series for small u: `slope` is −f′ and `curvature` is f″.
        u = dispersion * mean
        is_small = u < 1e-3
        safe_u = jnp.where(is_small, 1.0, u)
        shrinkage = 1 / (1 + u)
        slope = jnp.where(
            is_small, 1 / 2 - u * (2 / 3 - u * 3 / 4), (jnp.log1p(safe_u) / safe_u - shrinkage) / safe_u
        )
        curvature = jnp.where(is_small, 2 / 3, (2 * slope - shrinkage**2) / safe_u)
        rising_slope, rising_curvature = compute_log_rising_derivatives(dispersion, y)
        shrunk_mean = mean * shrinkage
        return (
            rising_slope - y * shrunk_mean + mean**2 * slope,
            rising_curvature - y * shrunk_mean**2 + mean**3 * curvature,
        )


class Poisson(NegativeBinomial):
    """The Poisson distribution: the negative binomial with θ fixed at 0.

    Attributes:
        link: The link function. Defaults to `links.log`.
    """

    def log_prob(self, y: Array, mean: Array, dispersion: Array) -> Array:
        return xlogy(y, mean) - mean - _compute_log_factorial(y)

    def sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        mean, _ = broadcast_parameters(mean, dispersion)
        return jax.random.poisson(key, mean).astype(mean.dtype)

    def guess_dispersion(self, y: Array, mean: Array, weights: Array) -> None:
        return None


class BetaBinomial(Family):
    """The beta-binomial distribution of the number of successes in `total` trials.

    The mean μ is the success probability, and the response is the proportion of successes. At θ = 0 this is the
    binomial distribution. At θ = ∞ all trials of an observation have the same outcome.

    Attributes:
        total: The number of trials of each observation. Observations with 0 trials are ignored, so they can serve
            as padding.
        link: The link function. Defaults to `links.logit`.
    """

    total: Array
    link: Link = eqx.field(static=True, kw_only=True, default=links.logit)
    bounds = (0.0, 1.0)
    saved_keys: ClassVar[dict[str, str]] = {"total": "total"}

    def log_prob(self, y: Array, mean: Array, dispersion: Array) -> Array:
        failures = self.total - y
        theta = jnp.minimum(dispersion, MAX_DISPERSION)
        log_coefficient = (
            _compute_log_factorial(self.total) - _compute_log_factorial(y) - _compute_log_factorial(failures)
        )
        log_numerator = compute_log_rising(theta / mean, y) + compute_log_rising(theta / (1 - mean), failures)
        log_binomial = log_coefficient + xlogy(y, mean) + xlog1py(failures, -mean)
        return log_binomial + log_numerator - compute_log_rising(theta, self.total)

    def compute_effective_trials(self, dispersion: Array) -> Array:
        """Compute the effective number of independent trials. The response's variance is μ(1 − μ) divided by it.

        Args:
            dispersion: The dispersion θ.

        Returns:
            For each observation, a value between 1, at θ = ∞, and `total`, at θ = 0.
        """
        total = jnp.maximum(self.total, 1)
        theta = jnp.minimum(dispersion, MAX_DISPERSION)
        return total * (1 + theta) / (1 + total * theta)

    def variance(self, mean: Array, dispersion: Array) -> Array:
        return mean * (1 - mean) / self.compute_effective_trials(dispersion)

    def sample(self, key: Array, mean: Array, dispersion: Array) -> Array:
        mean, dispersion, total = broadcast_parameters(mean, dispersion, self.total)
        rate_key, count_key = jax.random.split(key)
        is_dispersed = (dispersion > 0) & (mean > 0) & (mean < 1)
        concentration = 1 / jnp.where(is_dispersed, jnp.minimum(dispersion, MAX_DISPERSION), 1)
        rate = jax.random.beta(rate_key, mean * concentration, (1 - mean) * concentration, dtype=mean.dtype)
        return jax.random.binomial(count_key, total, jnp.where(is_dispersed, rate, mean), dtype=mean.dtype)

    def response(self, y: Array) -> Array:
        return y / jnp.maximum(self.total, 1.0)

    def observed(self) -> Array:
        return self.total > 0

    def guess_dispersion(self, y: Array, mean: Array, weights: Array) -> Array | None:
        # θ is the ratio of the extra-binomial variance between observations to the variance within them.
        rate = self.response(y)
        within = (weights * rate * (1 - rate)).sum()
        between = (weights * ((rate - mean) ** 2 - mean * (1 - mean) / jnp.maximum(self.total, 1.0))).sum()
        return jnp.where(within > 0, jnp.maximum(between, 0.0) / within, jnp.inf)

    def dispersion_score(self, y: Array, mean: Array, dispersion: Array) -> tuple[Array, Array]:
        # The log-likelihood depends on θ through R(aθ, y) + R(bθ, total − y) − R(θ, total).
        a = 1 / mean
        b = 1 / (1 - mean)
        success_slope, success_curvature = compute_log_rising_derivatives(dispersion * a, y)
        failure_slope, failure_curvature = compute_log_rising_derivatives(dispersion * b, self.total - y)
        total_slope, total_curvature = compute_log_rising_derivatives(dispersion, self.total)
        return (
            a * success_slope + b * failure_slope - total_slope,
            a * a * success_curvature + b * b * failure_curvature - total_curvature,
        )


class Binomial(BetaBinomial):
    """The binomial distribution: the beta-binomial with θ fixed at 0.

    Attributes:
        total: The number of trials of each observation. Observations with 0 trials are ignored.
        link: The link function. Defaults to `links.logit`.
    """

    def guess_dispersion(self, y: Array, mean: Array, weights: Array) -> None:
        return None


def broadcast_parameters(mean: ArrayLike, *parameters: ArrayLike) -> list[Array]:
    """Broadcast `mean` and `parameters` to one shape, in the floating-point dtype of `mean`."""
    dtype = jnp.result_type(mean, float)
    return jnp.broadcast_arrays(*(jnp.asarray(parameter, dtype) for parameter in (mean, *parameters)))


@jax.custom_jvp
def _compute_negative_binomial_logpmf(y: Array, mean: Array, dispersion: Array) -> Array:
    u = dispersion * mean
    safe_u = jnp.where(u > 0, u, 1.0)
    log_zero_probability = -mean * jnp.where(u > 0, jnp.log1p(safe_u) / safe_u, 1 - u / 2)
    return (
        log_zero_probability
        + compute_log_rising(dispersion, y)
        + xlogy(y, mean / (1 + u))
        - _compute_log_factorial(y)
    )


@partial(_compute_negative_binomial_logpmf.defjvp, symbolic_zeros=True)
def _compute_negative_binomial_jvp(
    primals: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    """Use the closed-form scores of the mean and the dispersion, which are cheaper than autodiff."""
    y, mean, dispersion = primals
    y_tangent, mean_tangent, dispersion_tangent = tangents
    value = _compute_negative_binomial_logpmf(y, mean, dispersion)
    tangent = jnp.zeros_like(value)
    if not isinstance(y_tangent, SymbolicZero):
        compute_logpmf = _compute_negative_binomial_logpmf.fun
        tangent += jax.jvp(lambda y: compute_logpmf(y, mean, dispersion), (y,), (y_tangent,))[1]
    if not isinstance(mean_tangent, SymbolicZero):
        tangent += mean_tangent * (y / jnp.where(y > 0, mean, 1) - 1) / (1 + dispersion * mean)
    if not isinstance(dispersion_tangent, SymbolicZero):
        tangent += dispersion_tangent * NegativeBinomial().dispersion_score(y, mean, dispersion)[0]
    return value, tangent


def _compute_log_factorial(n: Array) -> Array:
    return compute_log_rising(jnp.ones((), jnp.result_type(n, 0.0)), n)
