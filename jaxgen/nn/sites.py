"""Which numpyro sites of a network have a value for each cell, and which are global."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array
from numpyro import handlers
from numpyro.primitives import Messenger

from jaxgen.errors import InputError
from jaxgen.nn.minibatch import Minibatch

Trace = dict[str, dict[str, Any]]


class VariationalNetwork(Protocol):
    """A pytree with a numpyro model and guide of a minibatch. Its floating-point arrays are the trained weights."""

    def model(self, cells: Minibatch, /) -> object:
        """Run the generative model.

        Args:
            cells: The observed counts and labels.
        """

    def guide(self, cells: Minibatch, /) -> object:
        """Sample the latent sites from the variational posterior.

        Args:
            cells: The observed counts and labels.
        """


class Sites(NamedTuple):
    """The structure of a network's model and guide."""

    cell_axes: dict[str, int]
    """For each per-cell sample site, the negative index of the cells' axis in its log probability."""
    latent: frozenset[str]
    """The names of the guide's sites."""
    has_parameters: bool
    """Whether the model or the guide calls `numpyro.param`."""


def trace_guide(network: VariationalNetwork, cells: Minibatch, key: Array) -> Trace:
    """Return a trace of the guide on the minibatch `cells`."""
    return handlers.trace(handlers.seed(network.guide, key)).get_trace(cells)


def trace_network(network: VariationalNetwork, cells: Minibatch, key: Array) -> tuple[Trace, Trace]:
    """Return a trace of the guide, and one of the model at the guide's samples."""
    guide = trace_guide(network, cells, key)
    model = handlers.trace(handlers.seed(handlers.replay(network.model, guide), key)).get_trace(cells)
    return guide, model


def classify_sites(network: VariationalNetwork, cells: Minibatch) -> Sites:
    """Find the per-cell sites: those in the plate "cells", or whose shape changes with the number of cells.

    Only shapes are traced. Raises InputError for a likelihood that is already summed over the cells.
    """
    guide, model = _trace_shapes(network, cells)
    samples = {name: site for name, site in (guide | model).items() if site["type"] == "sample"}
    cell_axes = {
        name: frame.dim
        for name, site in samples.items()
        for frame in site["cond_indep_stack"]
        if frame.name == "cells"
    }
    if unplated_names := samples.keys() - cell_axes.keys():
        cell_axes |= _find_cell_axes(network, cells, unplated_names)
    for name in samples.keys() - cell_axes.keys():
        if samples[name]["is_observed"]:
            _require_global(network, cells, name)
    has_parameters = any(site["type"] == "param" for site in (guide | model).values())
    return Sites(cell_axes, frozenset(guide), has_parameters)


class MaskPadding(Messenger):
    """Masks the padding cells of the per-cell sites, and undoes the scale of a plate that subsamples the cells."""

    def __init__(self, function: Callable[..., object], sites: Sites, is_real: Array) -> None:
        super().__init__(function)
        self.cell_axes = sites.cell_axes
        self.is_real = is_real
        self.plate_sizes: dict[str, int] = {}

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "plate":
            self.plate_sizes[msg["name"]] = msg["args"][0]
        if msg["type"] != "sample" or msg["name"] not in self.cell_axes:
            return
        axis = self.cell_axes[msg["name"]]
        msg["fn"] = msg["fn"].mask(self.is_real.reshape(-1, *[1] * (-axis - 1)))
        for frame in msg["cond_indep_stack"]:
            if frame.dim == axis and (size := self.plate_sizes[frame.name]) != frame.size:
                msg["scale"] = msg["scale"] * frame.size / size


def _trace_shapes(network: VariationalNetwork, cells: Minibatch) -> tuple[Trace, Trace]:
    """Return the traces of an abstract evaluation. Their arrays must not be used."""
    traces: list[tuple[Trace, Trace]] = []
    jax.eval_shape(lambda cells: traces.append(trace_network(network, cells, jax.random.key(0))), cells)
    return traces[0]


def _compute_log_probs(network: VariationalNetwork, names: set[str], cells: Minibatch) -> dict[str, Array]:
    guide, model = trace_network(network, cells, jax.random.key(0))
    return {
        name: site["fn"].log_prob(site["value"]) for name, site in (guide | model).items() if name in names
    }


def _find_cell_axes(network: VariationalNetwork, cells: Minibatch, names: set[str]) -> dict[str, int]:
    """Compare shapes at two minibatch sizes, because a global site's size may equal the number of cells."""
    doubled = replace(cells, labels=jax.tree.map(lambda x: jnp.concatenate([x, x]), cells.labels))
    small, large = (jax.eval_shape(partial(_compute_log_probs, network, names), x) for x in (cells, doubled))
    return {
        name: axis
        for name in names
        for axis in range(-small[name].ndim, 0)
        if small[name].shape[axis] != large[name].shape[axis]
    }


def _require_global(network: VariationalNetwork, cells: Minibatch, name: str) -> None:
    # With out_axes=None, vmap raises if the result depends on the mapped minibatch.
    mapped = jax.vmap(partial(_compute_log_probs, network, {name}), out_axes=None)
    try:
        jax.eval_shape(mapped, jax.tree.map(lambda x: x[None], cells))
    except ValueError:
        raise InputError(
            f"the site {name!r} depends on the minibatch but has no axis of cells, so it cannot be weighted. Give "
            'it a log probability for each cell, inside numpyro.plate("cells", len(cells)).'
        ) from None
