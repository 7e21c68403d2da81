"""The donor embeddings that `associate` tests: those of a model, or a user's table."""

import os
import pathlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.io.keyed_tables import read_keyed_table, set_id_index
from jaxgen.livi.columns import EFFECTS, TABLE_EFFECT
from jaxgen.livi.estimates import Estimates
from jaxgen.livi.serialization import read_estimates
from jaxgen.messages import logger
from jaxgen.prep.annotations import is_numeric, to_labels
from jaxgen.validation import require_unique

MAX_TABLE_COLUMNS = 10_000


@dataclass(frozen=True)
class DonorEmbeddings:
    """The responses of the association tests.

    Attributes:
        tables: For each effect, donors by factors. All tables have the same index and columns.
        estimates: The fit that they come from, or None for a user's table.
    """

    tables: dict[str, pd.DataFrame]
    estimates: Estimates | None

    @property
    def donors(self) -> pd.Index:
        return next(iter(self.tables.values())).index

    @property
    def factors(self) -> pd.Index:
        return next(iter(self.tables.values())).columns


def open_embeddings(model: Estimates | pd.DataFrame | Path, donor_ids: pd.Index) -> DonorEmbeddings:
    """Open the argument `model` of `associate`. `donor_ids`, which may be empty, locate the ids in a table."""
    if isinstance(model, pd.DataFrame):
        return _convert_table(set_id_index(model, [donor_ids], "`model`"), None)
    if not isinstance(model, Estimates | str | os.PathLike):
        raise InputError(
            f"`model` must be a LIVI model, a DataFrame indexed by donor or a path, not a {type(model).__name__}."
        )
    if not isinstance(model, Estimates) and pathlib.Path(model).is_file():
        return _convert_table(read_keyed_table(model, [donor_ids]), model)
    estimates = model if isinstance(model, Estimates) else read_estimates(model)[0]
    tables = dict(zip(EFFECTS, (estimates.interaction, estimates.persistent), strict=True))
    return DonorEmbeddings(tables, estimates)


def _convert_table(table: pd.DataFrame, source: Path | None) -> DonorEmbeddings:
    """Validate a user's `table` from the file `source`, and drop its donors with a missing value."""
    if not 1 <= table.shape[1] <= MAX_TABLE_COLUMNS:
        raise InputError(
            f"the table of embeddings has {table.shape[1]:,} columns beside the donor ids, but must have from 1 to "
            f"{MAX_TABLE_COLUMNS:,}.",
            source,
        )
    table = table.set_axis(
        require_unique(table.columns.map(str), "columns of the embeddings", source), axis=1
    )
    if text_columns := [name for name, column in table.items() if not is_numeric(column)]:
        raise InputError(
            f"the table of embeddings has columns that are not numeric: {format_names(text_columns)}.", source
        )
    donors = pd.Index(to_labels(table.index.to_series()).astype(object), name="donor")
    table = table.astype(float).set_axis(require_unique(donors, "donors of the embeddings", source))
    if len(infinite_columns := table.columns[np.isinf(table).any()]):
        raise InputError(
            f"the table of embeddings has infinite values in {format_names(infinite_columns)}.", source
        )
    is_complete = table.notna().all(axis=1) & donors.notna()
    if not is_complete.all():
        logger.info(f"Left out {(~is_complete).sum():,} donors with a missing value in the embeddings.")
    return DonorEmbeddings({TABLE_EFFECT: table[is_complete]}, None)
