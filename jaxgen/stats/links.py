"""Link functions of generalised linear models.

The built-in links are `identity`, `log`, `logit`, `probit`, `cloglog`, `loglog`, `cauchit`, `inverse` and `sqrt`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax.numpy as jnp
from jax import Array
from jax.scipy import special


@dataclass(frozen=True)
class Link:
    """An invertible, elementwise function from the mean to the linear predictor η. Derivatives come from autodiff.

    Attributes:
        name: The name to display.
        forward: The function from the mean to η.
        inverse: The function from η to the mean.
    """

    name: str
    forward: Callable[[Array], Array] = field(repr=False)
    inverse: Callable[[Array], Array] = field(repr=False)

    def __reduce__(self) -> str | tuple[object, ...]:
        """Pickle a built-in link by its name, so that it equals the same link in another process."""
        is_built_in = globals().get(self.name) is self
        return self.name if is_built_in else (Link, (self.name, self.forward, self.inverse))


identity = Link("identity", lambda mean: mean, lambda eta: eta)
log = Link("log", jnp.log, jnp.exp)
logit = Link("logit", special.logit, special.expit)
probit = Link("probit", special.ndtri, special.ndtr)
cloglog = Link("cloglog", lambda mean: jnp.log(-jnp.log1p(-mean)), lambda eta: -jnp.expm1(-jnp.exp(eta)))
loglog = Link("loglog", lambda mean: -jnp.log(-jnp.log(mean)), lambda eta: jnp.exp(-jnp.exp(-eta)))
cauchit = Link(
    "cauchit", lambda mean: jnp.tan(jnp.pi * (mean - 0.5)), lambda eta: 0.5 + jnp.arctan(eta) / jnp.pi
)
inverse = Link("inverse", jnp.reciprocal, jnp.reciprocal)
sqrt = Link("sqrt", jnp.sqrt, jnp.square)
