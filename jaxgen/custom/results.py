"""The result table of a custom screen."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxgen.custom.model import get_column_names
from jaxgen.runs.checkpoint import Arrays
from jaxgen.stats.multiple import build_p_columns
from jaxgen.stats.solve import Status


def build_table(parts: Iterable[Arrays], feature_names: pd.Index) -> pd.DataFrame:
    """Concatenate the function's outputs in all tasks, and convert `log_p` and `status` to their columns."""
    table = pd.concat(map(_to_frame, parts), ignore_index=True)
    table.insert(0, "feature", feature_names)
    if "log_p" in table:
        table = table.assign(**build_p_columns(table.pop("log_p").to_numpy()))
    if "status" in table:
        table["status"] = table.pop("status").replace({code.value: code.name.lower() for code in Status})
    return table


def _to_frame(outputs: Arrays) -> pd.DataFrame:
    columns: Arrays = {}
    for name, values in outputs.items():
        columns.update(zip(get_column_names(name, values.shape[1:]), np.atleast_2d(values.T), strict=True))
    return pd.DataFrame(columns)
