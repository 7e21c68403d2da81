"""Choosing one type of feature from counts with several, such as the genes and the peaks of a multiome."""

from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

from jaxgen.errors import InputError, format_names

TYPE_COLUMN = "feature_types"
"""The `var` column of each feature's type, as Scanpy names it; and the `uns` key of all types in the file."""

# Cell Ranger's feature types, and the usual names of MuData's modalities.
_SYNONYMS = {
    "genes": ("genes", "gene expression", "rna", "gex"),
    "peaks": ("peaks", "atac", "chromatin accessibility"),
}


class CountReadOptions(NamedTuple):
    """The arguments of `read_counts`, which every reader of counts takes."""

    transpose: bool | None
    backed: bool
    feature_type: str | None
    default_type: str


def get_feature_types(var: pd.DataFrame) -> pd.Series:
    """Return the type of each feature of `var`. Without a column of types, all are "unspecified"."""
    return var[TYPE_COLUMN].astype(str) if TYPE_COLUMN in var else pd.Series("unspecified", var.index)


def find_feature_type(available: Iterable[str], name: str) -> str | None:
    """Return the first of the `available` types that is `name`, in any case, or else a synonym of it."""
    by_lower_case = {str(candidate).lower(): candidate for candidate in available}
    synonyms = next((group for group in _SYNONYMS.values() if name.lower() in group), ())
    return next((by_lower_case[key] for key in (name.lower(), *synonyms) if key in by_lower_case), None)


def choose_feature_type(
    available: Iterable[str], feature_type: str | None, default_type: str, source: object = None
) -> str:
    """Choose the type of feature to use.

    Args:
        available: The types that the counts have.
        feature_type: The type that the user asked for, if any.
        default_type: The type to use otherwise, if there are several.
        source: The name of the counts in the error message.

    Returns:
        One of the `available` types.
    """
    available = list(dict.fromkeys(available))
    if feature_type is None and len(available) == 1:
        return available[0]
    chosen = find_feature_type(available, feature_type or default_type)
    if chosen is None:
        raise InputError(
            f"there are no features of type {feature_type or default_type!r}. Choose one of {format_names(available)} "
            "with `feature_type`.",
            source,
        )
    return chosen
