"""The noise models: the distribution of a value y given its linear predictor f = xW."""

import math
from abc import abstractmethod
from collections.abc import Iterable
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.pathways.model import MIN_NOISE_FRACTION, AnyArray, GeneVector
from jaxgen.stats.families import Gaussian
from jaxgen.stats.precision import sum_log_series

# The maximum of the second derivative of softplus.
_SOFTPLUS_CURVATURE = 1 / 4


class CellBlock(NamedTuple):
    """Dense rows for some cells, followed by rows of zeros as padding. The first covariate is 1 for every cell."""

    values: Float[AnyArray, "cells genes"]
    covariates: Float[AnyArray, "cells covariates"]
    size_factors: Float[AnyArray, "cells 1"]


class GeneMoments(NamedTuple):
    """Each gene's number of non-zero values, and its mean and variance over all cells."""

    nonzero_count: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


class Noise(eqx.Module):
    """A noise model, with one `precision` for each gene."""

    name: eqx.AbstractClassVar[str]
    """The value of `noise` in `fit` and in model.json."""
    uses_counts: ClassVar[bool] = False
    """Whether the values are raw counts, and not log expression."""
    allows_negative_values: ClassVar[bool] = True

    precision: GeneVector

    @abstractmethod
    def impute_values(self, values: AnyArray, predictor: AnyArray) -> AnyArray:
        """Return the fitted values."""

    @abstractmethod
    def to_predictor_scale(self, block: CellBlock, predictor: AnyArray) -> AnyArray:
        """Return the values of `block` on the scale of the `predictor`, from which factors can be subtracted."""


class GaussianNoise(Noise):
    """y is normal with mean f. The updates have a closed form in the Gram matrix."""

    name: ClassVar[str] = "gaussian"

    def impute_values(self, values: AnyArray, predictor: AnyArray) -> AnyArray:
        return predictor

    def to_predictor_scale(self, block: CellBlock, predictor: AnyArray) -> AnyArray:
        return block.values


class BoundedNoise(Noise):
    """A log-likelihood with a quadratic lower bound in f, whose maximum serves as a Gaussian pseudo-observation."""

    @classmethod
    @abstractmethod
    def from_gaussian_fit(cls, precision: GeneVector) -> Self:
        """Return the initial noise model after a Gaussian fit of the log expression with this `precision`."""

    @property
    @abstractmethod
    def curvature(self) -> GeneVector:
        """The curvature of the quadratic bound, which is the precision of the pseudo-observations."""

    @abstractmethod
    def compute_log_kernel(self, values: AnyArray, predictor: Array, size_factors: AnyArray) -> Array:
        """Return the log-likelihood of each of the `values`, without the terms of `sum_log_constants`."""

    def sum_log_constants(self, nonzero_values: np.ndarray) -> float:
        """Return the terms of the log-likelihood that depend on the values alone, and so on no step."""
        return 0.0

    @abstractmethod
    def linearise_predictor(self, mean: np.ndarray, mean_size_factor: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the slope of f in the log expression, and f itself, where each gene has its `mean` value."""

    def fit_curvature(self, blocks: Iterable[CellBlock]) -> Self:
        """Return a noise model whose bound also holds for the cells of `blocks`."""
        return self

    def update_precision(
        self, genes: GeneMoments, squared_errors: GeneVector, predictor_variance: GeneVector
    ) -> Self:
        """Return the noise model for the next step, from Σ (y − f)² over non-zero values and Σ Var f over all."""
        return self

    def compute_pseudo_data(
        self, values: AnyArray, predictor: AnyArray, size_factors: AnyArray
    ) -> tuple[Array, Array]:
        """Return the maximisers of the bounds that are tight at `predictor`, and `compute_log_kernel` there."""
        log_likelihood, slope = jax.jvp(
            lambda f: self.compute_log_kernel(values, f, size_factors),
            (predictor,),
            (jnp.ones_like(predictor),),
        )
        return predictor + slope / self.curvature, log_likelihood


class HurdleNoise(BoundedNoise):
    """y is 0 with probability 1 / (1 + exp f). A non-zero y is normal with mean f."""

    name: ClassVar[str] = "hurdle"
    allows_negative_values: ClassVar[bool] = False

    @classmethod
    def from_gaussian_fit(cls, precision: GeneVector) -> Self:
        return cls(precision)

    @property
    def curvature(self) -> GeneVector:
        return jnp.maximum(self.precision, _SOFTPLUS_CURVATURE)

    def compute_log_kernel(self, values: AnyArray, predictor: Array, size_factors: AnyArray) -> Array:
        nonzero_log_prob = Gaussian().log_prob(
            jnp.asarray(values), predictor, jnp.asarray(1 / self.precision)
        )
        return jnp.where(values == 0, -_compute_softplus(predictor), nonzero_log_prob)

    def linearise_predictor(self, mean: np.ndarray, mean_size_factor: float) -> tuple[np.ndarray, np.ndarray]:
        return np.ones_like(mean), mean

    def update_precision(
        self, genes: GeneMoments, squared_errors: GeneVector, predictor_variance: GeneVector
    ) -> Self:
        errors = np.maximum(squared_errors, MIN_NOISE_FRACTION * genes.nonzero_count * genes.variance)
        # The variance of f is weighted by the curvature, which depends on the precision only above 1/4.
        high_optimum = genes.nonzero_count / (errors + np.asarray(predictor_variance))
        low_optimum = np.minimum(genes.nonzero_count / errors, _SOFTPLUS_CURVATURE)
        return type(self)(np.maximum(high_optimum, low_optimum))

    def impute_values(self, values: AnyArray, predictor: AnyArray) -> AnyArray:
        return jnp.where(values == 0, predictor, values)

    def to_predictor_scale(self, block: CellBlock, predictor: AnyArray) -> AnyArray:
        return self.impute_values(block.values, predictor)


class PoissonNoise(BoundedNoise):
    """y is Poisson with mean size factor × softplus(f).

    `precision` is the maximum over the cells of size factor / 4 + 0.17 y (Seeger and Bouchard 2012).
    """

    name: ClassVar[str] = "poisson"
    uses_counts: ClassVar[bool] = True

    @classmethod
    def from_gaussian_fit(cls, precision: GeneVector) -> Self:
        return cls(np.zeros(len(precision)))

    @property
    def curvature(self) -> GeneVector:
        return self.precision

    def compute_log_kernel(self, values: AnyArray, predictor: Array, size_factors: AnyArray) -> Array:
        mean = (_compute_softplus(predictor) + 1e-20) * size_factors
        return values * jnp.log(mean) - mean

    def sum_log_constants(self, nonzero_values: np.ndarray) -> float:
        counts, frequencies = np.unique(nonzero_values, return_counts=True)
        return -float(frequencies @ [math.lgamma(count + 1) for count in counts.tolist()])

    def linearise_predictor(self, mean: np.ndarray, mean_size_factor: float) -> tuple[np.ndarray, np.ndarray]:
        # The log expression is log(1 + rate), and the rate is softplus(f).
        rate = mean / mean_size_factor
        sigmoid = -np.expm1(-rate)
        return (1 + rate) / sigmoid, rate + np.log(sigmoid)

    def fit_curvature(self, blocks: Iterable[CellBlock]) -> Self:
        curvature = self.precision
        for block in blocks:
            required = block.size_factors * _SOFTPLUS_CURVATURE + 0.17 * block.values
            curvature = np.maximum(curvature, required.max(0).astype(float))
        return type(self)(curvature)

    def impute_values(self, values: AnyArray, predictor: AnyArray) -> AnyArray:
        return jax.nn.softplus(predictor)

    def to_predictor_scale(self, block: CellBlock, predictor: AnyArray) -> AnyArray:
        return self.compute_pseudo_data(block.values, predictor, block.size_factors)[0]


@jax.custom_jvp
def _compute_softplus(x: Array) -> Array:
    """Compute softplus to float32's precision, at twice the speed of `jax.nn.softplus` on a CPU."""
    exponential = jnp.exp(-jnp.abs(x))
    return jnp.maximum(x, 0) + sum_log_series(exponential / (2 + exponential), 7)


@_compute_softplus.defjvp
def _compute_softplus_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (x,) = primals
    exponential = jnp.exp(-jnp.abs(x))
    return _compute_softplus(x), tangents[0] * jnp.where(x > 0, 1, exponential) / (1 + exponential)


NOISE_TYPES: dict[str, type[Noise]] = {
    GaussianNoise.name: GaussianNoise,
    HurdleNoise.name: HurdleNoise,
    PoissonNoise.name: PoissonNoise,
}
