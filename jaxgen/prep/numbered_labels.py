"""Classification of integer columns as labels, such as batches 1 to 8, or quantities, such as age."""

import re

import pandas as pd

from jaxgen.prep.annotations import is_numeric, to_labels

_QUANTITY_WORDS = re.compile(r"n?(age|count|umi|read|gene|feature|total|depth|size|dose|dosage|bmi|weight)s?")
_LABEL_WORDS = re.compile(
    r"(batch|donor|individual|subject|patient|sample|pool|lane|plate|well|chip|run|library|site|clone|cluster)(id)?|id"
)
# A column of any other name holds labels if it has few values, and three quarters of them recur in many cells.
_MAX_LEVELS = 100
_MIN_LEVEL_CELLS = 10


def convert_numbered_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table`, cells by covariates, with each column of numbered labels converted to a category.

    An ambiguous column becomes a category: an intercept for each value also fits any trend in the values, whereas
    a slope leaves most differences between batches in the residuals.
    """
    table = table.copy()
    for index, (name, column) in enumerate(table.items()):
        if _has_numbered_labels(str(name), column.dropna()):
            table.isetitem(index, to_labels(column).array)
    return table


def _has_numbered_labels(name: str, column: pd.Series) -> bool:
    if not is_numeric(column) or (column % 1 != 0).any():
        return False
    level_sizes = column.value_counts()
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)]
    # With two values, a slope is already an intercept for each.
    if len(level_sizes) <= 2 or any(map(_QUANTITY_WORDS.fullmatch, words)):
        return False
    if any(map(_LABEL_WORDS.fullmatch, words)) and level_sizes.median() > 1:
        return True
    return len(level_sizes) <= _MAX_LEVELS and level_sizes.quantile(0.25) >= _MIN_LEVEL_CELLS
