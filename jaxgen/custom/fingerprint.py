"""The digest of a user's function, by which a resumed run or a merge detects that it has changed."""

import hashlib
import re

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PyTree

from jaxgen.custom.model import FeatureArguments
from jaxgen.runs.fingerprint import compute_fingerprint

_VALUE = re.compile(r"%\w+")
_DEFINITION = re.compile(r"\s*(%\w+)(?::\d+)? = ")


def compute_program_fingerprint(
    function: Partial, arguments: FeatureArguments, layer_count: int, cell_count: int
) -> str:
    """Return a digest of the traced `function` and of the arrays bound to it.

    The program reflects any change to the function, even in what it calls or reads from its globals.

    Args:
        function: The result of `wrap_function`.
        arguments: Those of all features. Only their shapes and dtypes are used.
        layer_count: The number of columns that the function receives.
        cell_count: The length of a column.
    """
    columns = [np.zeros(cell_count)] * layer_count
    first_row = jax.tree.map(lambda array: array[0], arguments)
    program = jax.jit(_call_function).lower(function, columns, first_row).as_text()
    return compute_fingerprint([_hash_program(program), jax.tree.leaves(function)])


def _call_function(function: Partial, columns: list[jax.Array], arguments: FeatureArguments) -> PyTree:
    return function(columns, arguments)


def _hash_program(program: str) -> str:
    """Return a digest of the StableHLO text `program` that ignores the order of independent operations.

    That order differs between processes where traced code iterates over a set of strings, as numpyro's ELBO does.
    So each value is named by the digest of its operation and operands. All other lines, which hold the signatures,
    regions and return values, are hashed in order.
    """
    structure = hashlib.sha256()
    value_digests: dict[str, str] = {}
    for line in program.splitlines():
        definition = _DEFINITION.match(line)
        operation = line[definition.end() :] if definition else line
        text = _VALUE.sub(lambda value: value_digests.get(value[0], value[0]), operation).encode()
        if definition:
            # The structure so far distinguishes two loops with the same operands.
            value_digests[definition[1]] = hashlib.sha256(structure.digest() + text).hexdigest()
        else:
            structure.update(text)
    return structure.hexdigest()
