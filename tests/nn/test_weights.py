"""Every array of a built-in network has an explicit key in saved models."""

from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxgen
from jaxgen import nn
from jaxgen.nn.weights import export_arrays, import_arrays

RELEASED_DIRECTORY = Path(__file__).parents[1] / "released/0.4.0"


def find_undeclared_attributes(node):
    """Return "Class.attribute" for each attribute of a jaxgen module that holds arrays but is not in `saved_keys`."""
    node_type = type(node)
    undeclared = set()
    for path, child in jax.tree.leaves_with_path(node, is_leaf=lambda child: child is not node):
        if path and any(map(eqx.is_inexact_array, jax.tree.leaves(child))):
            name = jax.tree_util.keystr(path, simple=True)
            if node_type.__module__.startswith("jaxgen.") and name not in getattr(
                node_type, "saved_keys", {}
            ):
                undeclared.add(f"{node_type.__name__}.{name}")
            undeclared |= find_undeclared_attributes(child)
    return undeclared


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("states", "scvi"),
        ("states", "ldvae"),
        ("states", "atac"),
        ("states", "lsi"),
        ("livi", "livi-covariates"),
    ],
)
def test_every_array_attribute_has_a_saved_key(method, name):
    network = getattr(jaxgen, method).load(RELEASED_DIRECTORY / name).network
    assert find_undeclared_attributes(network) == set()


def test_an_attribute_without_a_saved_key_is_detected(monkeypatch):
    monkeypatch.delitem(nn.Linear.saved_keys, "bias")
    assert find_undeclared_attributes(nn.MLP([3, 2, 1], np.random.default_rng(0))) == {"Linear.bias"}


def test_arrays_of_another_shape_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="differ in weight"):
        import_arrays(nn.Linear(3, 2, rng), export_arrays(nn.Linear(4, 2, rng)))
