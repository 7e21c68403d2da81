"""Checks of option values. Each raises InputError with the parameter's name and value."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import TYPE_CHECKING

from jaxgen.errors import InputError, format_names

if TYPE_CHECKING:
    import pandas as pd


def require_choice(parameter: str, value: object, choices: Collection[str]) -> None:
    """Require that `value`, the argument of `parameter`, is one of the `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"`{parameter}` must be one of {format_names(choices)}, not {value!r}.")


def require_integer(minimum: int, *, optional: bool = False, **arguments: object) -> None:
    """Require that each of the `arguments` is an integer of at least `minimum`, or None if they are `optional`."""
    for parameter, value in arguments.items():
        if optional and value is None:
            continue
        if not isinstance(value, Integral) or int(value) < minimum:
            raise InputError(f"`{parameter}` must be an integer of at least {minimum}, not {value!r}.")


def require_fraction(parameter: str, value: object) -> None:
    """Require that `value`, the argument of `parameter`, lies in (0, 1]."""
    if not (isinstance(value, Real) and 0 < float(value) <= 1):
        raise InputError(f"`{parameter}` must be a number above 0 and up to 1, not {value!r}.")


def require_ranges(**arguments: tuple[float, float, float]) -> None:
    """Require that each of the `arguments`, a tuple of value, minimum and maximum, lies in its range."""
    for parameter, (value, minimum, maximum) in arguments.items():
        if not isinstance(value, Real):
            raise InputError(
                f"`{parameter}` must be a number from {minimum:,} to {maximum:,}, not {value!r}."
            )
        if not minimum <= value <= maximum:
            raise InputError(f"`{parameter}` is {value:,}, but must be from {minimum:,} to {maximum:,}.")


def require_unique(ids: "pd.Index", kind: str, source: object) -> "pd.Index":
    """Return `ids` if none repeats. The error calls them `kind`, such as "donors", and names their `source`."""
    if ids.has_duplicates:
        repeated = format_names(ids[ids.duplicated()].unique(), 4)
        raise InputError(f"these {kind} repeat: {repeated}. Make them unique.", source)
    return ids
