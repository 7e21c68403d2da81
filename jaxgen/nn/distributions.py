"""A `stats.Family` as a numpyro distribution, whose observed value may be sparse."""

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, MaskedDistribution, constraints

from jaxgen.nn.minibatch import Minibatch
from jaxgen.stats.families import Family


class CountDistribution(Distribution):
    """Independent counts from a family. The batch shape is `(cells,)` and the event shape `(features,)`.

    Observe it with `numpyro.sample(name, distribution, obs=cells)`, where `cells` is a `Minibatch` or a dense array.

    Attributes:
        family: The likelihood of one count. Its arrays must broadcast to cells by features.
        family_mean: The family's mean parameter, cells by features. Under zero inflation it is the mean of the
            count component.
        dispersion: The family's dispersion, which must broadcast to cells by features.
    """

    support = constraints.independent(constraints.nonnegative_integer, 1)
    pytree_data_fields = ("family", "family_mean", "dispersion")

    def __init__(
        self, family: Family, family_mean: Float[Array, "cells features"], dispersion: ArrayLike = 0.0
    ) -> None:
        self.family = family
        self.family_mean = family_mean
        self.dispersion = jnp.asarray(dispersion)
        super().__init__(batch_shape=family_mean.shape[:-1], event_shape=family_mean.shape[-1:])

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Simulate counts with `Family.sample`.

        Args:
            key: The random key.
            sample_shape: The leading axes of the result.

        Returns:
            A dense array of shape `(*sample_shape, cells, features)`.
        """
        mean = jnp.broadcast_to(self.family_mean, self.shape(sample_shape))
        return self.family.sample(key, mean, self.dispersion)

    def log_prob(self, value: Minibatch | ArrayLike) -> Float[Array, " cells"]:
        """Compute the log-likelihood of each cell.

        Args:
            value: The counts. A `Minibatch` gives the same result as its dense array, and is faster.

        Returns:
            The sum over the features.
        """
        if isinstance(value, Minibatch):
            return value.compute_log_likelihood(self.family, self.family_mean, self.dispersion)
        counts = jnp.asarray(value, self.family_mean.dtype)
        return self.family.log_prob(counts, self.family_mean, self.dispersion).sum(-1)

    def mask(self, mask: ArrayLike) -> Distribution:
        """Exclude cells from the log-likelihood.

        Args:
            mask: False for each cell to exclude.

        Returns:
            A distribution with a log-likelihood of 0 for those cells.
        """
        return _MaskedCounts(self, mask)


class _MaskedCounts(MaskedDistribution):
    """numpyro's class replaces the masked values before it evaluates them, which requires a dense array."""

    def log_prob(self, value: Minibatch | ArrayLike) -> Float[Array, " cells"]:
        return jnp.where(self._mask, self.base_dist.log_prob(value), 0.0)

    def mask(self, mask: ArrayLike) -> Distribution:
        return _MaskedCounts(self, mask)
