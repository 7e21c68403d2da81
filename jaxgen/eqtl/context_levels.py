"""Dividing the cells by one column of a context, for plots."""

import numpy as np
import pandas as pd

from jaxgen.eqtl.contrasts import find_binary_columns

_QUANTILE_COUNT = 5


def find_context_levels(context: pd.DataFrame, column: str) -> tuple[str, pd.Categorical]:
    """Return a name for one `column` of `context`, and each cell's level of its category or its quintile."""
    values = context[column].to_numpy()
    if not find_binary_columns(values):
        edges = np.quantile(values, np.arange(1, _QUANTILE_COUNT) / _QUANTILE_COUNT)
        labels = [str(rank + 1) for rank in range(_QUANTILE_COUNT)]
        name = f"context {column}" if column.isdigit() else column
        return f"quintile of {name}", pd.Categorical.from_codes(edges.searchsorted(values), labels)
    category, separator, _ = column.partition("=")
    if not separator:
        return column, pd.Categorical.from_codes((values > values.min()).astype(int), ["low", "high"])
    members = context.loc[:, context.columns.str.startswith(f"{category}=")]
    codes = (members > members.min()).to_numpy().argmax(1)
    return category, pd.Categorical.from_codes(codes, members.columns.str.removeprefix(f"{category}="))


def choose_context_column(context: pd.DataFrame, values: np.ndarray) -> str:
    """Return the column of `context` between whose levels the cells' `values` differ most."""
    series = pd.Series(values)
    spreads = {
        x: series.groupby(find_context_levels(context, x)[1].codes).transform("mean").var() for x in context
    }
    return str(pd.Series(spreads).fillna(0).idxmax())
