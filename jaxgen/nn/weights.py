"""A network's arrays, by the keys under which a saved model stores them.

The keys are part of the file format. Every module of jaxgen that holds arrays declares them in a class variable,
`saved_keys`, which maps each attribute to its key, so that attributes can be renamed. A subclass extends the table of
its parent with `|`. The keys of a user's module are its attribute names.
"""

from collections.abc import Iterator, Mapping
from typing import TypeVar

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from jaxgen.nn.layers import set_inference_mode

Network = TypeVar("Network")


def export_arrays(network: PyTree) -> dict[str, np.ndarray]:
    """Return the floating-point arrays of `network` by key."""
    return {key: np.asarray(leaf) for key, leaf in _iter_keyed_leaves(network) if eqx.is_inexact_array(leaf)}


def import_arrays(network: Network, arrays: Mapping[str, np.ndarray]) -> Network:
    """Return `network` in inference mode, with the saved `arrays`. Raise ValueError if keys or shapes differ."""
    expected = {key: array.shape for key, array in export_arrays(network).items()}
    if differences := expected.items() ^ {key: array.shape for key, array in arrays.items()}.items():
        raise ValueError(f"the network and the saved arrays differ in {min(differences)[0]}")
    leaves = [arrays.get(key, leaf) for key, leaf in _iter_keyed_leaves(network)]
    return set_inference_mode(jax.tree.unflatten(jax.tree.structure(network), leaves))


def _iter_keyed_leaves(node: PyTree, prefix: tuple[str, ...] = ()) -> Iterator[tuple[str, PyTree]]:
    saved_keys = getattr(type(node), "saved_keys", {})
    for path, child in jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node):
        name = jax.tree_util.keystr(path, simple=True)
        if path:
            yield from _iter_keyed_leaves(child, (*prefix, saved_keys.get(name, name)))
        else:
            yield ".".join(prefix), child
