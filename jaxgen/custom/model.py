"""A user's function with its arguments, as a pytree that the engine maps over features."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PyTree

from jaxgen.errors import InputError, format_names

KEY_ARGUMENT = "key"
"""The keyword by which the function receives its random key."""


class FeatureArguments(NamedTuple):
    """The arguments that differ between features, other than their columns. Each array has a row for each feature.

    Attributes:
        indices: The features' indices in the counts, from which their random keys derive.
        keywords: The user's `per_feature`.
    """

    indices: np.ndarray
    keywords: dict[str, PyTree]


def wrap_function(
    function: Callable[..., object], shared: PyTree, static: Mapping[str, object], seed: int | None
) -> Partial:
    """Bind the arguments that all features share. The parameters are those of `custom.screen`.

    Returns:
        A function of one feature's list of columns and its `FeatureArguments`, which returns a dict of arrays.
    """
    # Executables are cached by the function's identity, so one without static arguments is not wrapped.
    bound_function = Partial(partial(function, **static) if static else function)
    return Partial(_compute_outputs, bound_function, shared, None if seed is None else np.int64(seed))


def get_column_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Return the result columns of the output `name`, which has the `shape` for one feature."""
    return [f"{name}{index + 1}" for index in range(shape[0])] if shape else [name]


def _compute_outputs(
    function: Partial,
    shared: PyTree,
    seed: jax.Array | None,
    columns: Sequence[jax.Array],
    arguments: FeatureArguments,
) -> dict[str, jax.Array]:
    keywords = dict(arguments.keywords)
    if seed is not None:
        keywords[KEY_ARGUMENT] = jax.random.fold_in(jax.random.key(seed), arguments.indices)
    result = function(*columns, *shared, **keywords)
    outputs = result._asdict() if hasattr(result, "_asdict") else result
    if not isinstance(outputs, Mapping) or any(np.ndim(value) > 1 for value in outputs.values()):
        raise InputError("`function` must return a dict or a named tuple, of scalars or vectors.")
    _require_unique_columns(outputs)
    return dict(outputs)


def _require_unique_columns(outputs: Mapping[str, jax.Array]) -> None:
    names = [column for name, value in outputs.items() for column in get_column_names(name, np.shape(value))]
    added = ["feature", *(("p", "mlog10p", "q") if "log_p" in names else ())]
    if repeated := [name for name, count in Counter(names + added).items() if count > 1]:
        raise InputError(
            f"the result would have several columns named {format_names(repeated)}: a vector `b` becomes b1, b2 "
            f"and so on, and the screen adds {format_names(added)}. Rename the outputs of `function`."
        )
