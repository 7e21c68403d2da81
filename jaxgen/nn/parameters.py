"""The values of a network's `numpyro.param` sites, held as leaves so that they are trained and checkpointed."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array
from numpyro import handlers
from numpyro.distributions import biject_to, constraints

from jaxgen.nn.minibatch import Minibatch
from jaxgen.nn.sites import VariationalNetwork, trace_network

Result = TypeVar("Result")


class ParameterisedNetwork(eqx.Module):
    """A network with the values of its `numpyro.param` sites. It forwards the network's attributes and methods.

    Attributes:
        network: The network.
        unconstrained: The unconstrained value of each site, which is trained.
        supports: The constraint of each site.
    """

    network: VariationalNetwork
    unconstrained: dict[str, Array]
    supports: dict[str, constraints.Constraint]

    saved_keys: ClassVar[dict[str, str]] = {
        "network": "network",
        "unconstrained": "unconstrained",
        "supports": "supports",
    }

    @property
    def params(self) -> dict[str, Array]:
        """The value of each site, within its constraint."""
        supports = jax.lax.stop_gradient(self.supports)
        return {name: biject_to(supports[name])(value) for name, value in self.unconstrained.items()}

    def bind_params(self, function: Callable[..., Result]) -> Callable[..., Result]:
        """Substitute the trained values for the `numpyro.param` sites of a function.

        Args:
            function: A function that calls `numpyro.param`.

        Returns:
            The function under a `substitute` handler.
        """
        return handlers.substitute(function, self.params)

    def __getattr__(self, name: str) -> Any:
        if name == "network" or name.startswith("_"):
            raise AttributeError(name)
        attribute = getattr(self.network, name)
        is_method = inspect.isfunction(getattr(type(self.network), name, None))
        return self.bind_params(attribute) if is_method else attribute


@eqx.filter_jit
def initialise_parameters(network: VariationalNetwork, cells: Minibatch, key: Array) -> ParameterisedNetwork:
    """Return the network with each `numpyro.param` site at its initial value, on the minibatch `cells`."""
    guide, model = trace_network(network, cells, key)
    sites = {name: site for name, site in (model | guide).items() if site["type"] == "param"}
    supports = {name: site["kwargs"].get("constraint", constraints.real) for name, site in sites.items()}
    unconstrained = {name: biject_to(supports[name]).inv(site["value"]) for name, site in sites.items()}
    return ParameterisedNetwork(
        network, jax.tree.map(lambda x: jnp.asarray(x, float), unconstrained), supports
    )
