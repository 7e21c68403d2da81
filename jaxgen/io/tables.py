"""Text tables as DataFrames. Their fields stay in Arrow buffers until they are numbers or categories."""

import io
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.io.rows import FORMULA_ESCAPE, MISSING_VALUES, Row, parse_rows, remove_formula_escape
from jaxgen.io.text import ARROW_STRING, decode_lines, read_bytes, read_lines
from jaxgen.validation import require_unique

MAX_ROWS_IN_MEMORY = 10**8
# A number as a spreadsheet formats it.
_FORMATTED_NUMBER = re.compile(r"[-+−(]?[$€£]?[\d.,'\s]*\d(e[-+]?\d+)?\s*[%)$€£]?", re.IGNORECASE)
_CHUNK_ROWS = 4096
_FORMULA = r"^(?=\s*[-+=@])"


def read_table(path: Path, *, text: Collection[str] = ()) -> pd.DataFrame:
    """Read a text table with a header line.

    Args:
        path: The file, which may be compressed.
        text: Columns that hold labels, even if those look like numbers.

    Returns:
        A table indexed by its first column. Every other column is float64 or categorical.
    """
    columns = read_columns(path)
    return parse_columns(columns.iloc[:, 1:], columns.iloc[:, 0], text, path)


def read_columns(path: Path) -> pd.DataFrame:
    """Return every column of the table at `path` as trimmed Arrow strings, indexed by line number."""
    data = read_bytes(path)
    separator, rows = parse_rows(decode_lines(io.BytesIO(data), path), path)
    header = next(rows)
    columns = _read_regular_columns(data, separator, header)
    if columns is None:
        fields = {row.line: [row.id, *map(remove_formula_escape, row.values)] for row in rows}
        columns = pd.DataFrame.from_dict(fields, "index", ARROW_STRING)
    return columns.set_axis([header.id, *header.values], axis=1)


def _read_regular_columns(data: bytes, separator: str, header: Row) -> pd.DataFrame | None:
    """Parse `data` with Arrow. Return None for padded or ragged lines, which `parse_rows` reads or diagnoses."""
    names = [str(index) for index in range(1 + len(header.values))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(skip_rows=header.line, column_names=names, block_size=2**24),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        return None
    trimmed = []
    for column in map(pc.utf8_trim_whitespace, table.columns):
        if pc.any(pc.starts_with(column, '"')).as_py():
            return None
        if pc.any(pc.starts_with(column, "'")).as_py():
            column = pc.replace_substring_regex(column, FORMULA_ESCAPE, r"\1")
        trimmed.append(column)
    columns = to_dataframe(pa.table(trimmed, names))
    columns.index += header.line + 1
    has_id = columns[names[0]] != ""
    if has_id.all():
        return columns
    return None if (columns[~has_id] != "").any(axis=None) else columns[has_id]


def parse_columns(columns: pd.DataFrame, ids: pd.Series, text: Collection[str], path: Path) -> pd.DataFrame:
    """Convert columns from `read_columns`.

    Args:
        columns: The columns of values.
        ids: The id of each row.
        text: Columns that hold labels, even if those look like numbers.
        path: The file, for error messages and `attrs["source"]`.

    Returns:
        Numeric and categorical columns, indexed by `ids`.
    """
    require_unique(columns.columns, "column names", path)
    parsed = {name: parse_column(column, name in text, path).values for name, column in columns.items()}
    table = pd.DataFrame(parsed, pd.Index(pa.array(ids).to_pandas(), name=ids.name))
    table.attrs["source"] = str(path)
    return table


def parse_column(column: pd.Series, as_text: bool, path: Path) -> pd.Series:
    """Convert one column to numbers or labels.

    Args:
        column: Trimmed Arrow strings, indexed by line number.
        as_text: Whether it holds labels, even if those look like numbers.
        path: The file, for error messages.

    Returns:
        A float64 or a categorical column.

    Raises:
        InputError: The column could be either. Numbers and labels are modelled differently.
    """
    column = column.mask(column.str.lower().isin(MISSING_VALUES))
    if not as_text:
        with suppress(pa.ArrowInvalid):
            return pd.Series(np.asarray(pa.array(column).cast(pa.float64())), column.index, name=column.name)
        _require_labels(column, path)
    codes, labels = column.factorize(sort=True)
    if len(duplicates := labels[labels.str.lower().duplicated(keep=False)]):
        raise InputError(
            f"column {column.name!r} has labels that differ only in letter case: {format_names(duplicates)}. "
            "Spell each label one way.",
            path,
        )
    return pd.Series(pd.Categorical.from_codes(codes, labels.tolist()), column.index, name=column.name)


def _require_labels(column: pd.Series, path: Path) -> None:
    """Reject a column that is mostly numbers, although Arrow could not convert it."""
    values = column.dropna().drop_duplicates().astype(object)
    if values.str.fullmatch(_FORMATTED_NUMBER).mean() > 0.5:
        is_invalid = pd.to_numeric(values, errors="coerce").isna().to_numpy()
        line = values.index[is_invalid.argmax()]
        raise InputError(
            f"line {line} has {values.iloc[is_invalid.argmax()]!r} in column {column.name!r}, which looks numeric. "
            "Write numbers with a decimal point, not a decimal comma, and without units or thousands separators. "
            "Leave missing values empty, and remove any title. If these are labels, start them with a letter.",
            path,
        )


def read_names(path: Path) -> list[str]:
    """Read a list of names, such as barcodes or genes.

    Args:
        path: A text file without a header, which may be compressed.

    Returns:
        The first field of each non-blank line.
    """
    fields = (re.split("[,;\t]", line)[0].strip().strip('"') for line in read_lines(path))
    names = [remove_formula_escape(field) for field in fields if field]
    if not names:
        raise InputError("the file is empty, but needs a name on each line. Check that it is complete.", path)
    return names


def find_columns(names: Iterable[object], spellings: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return the index in `names` of each column's first spelling that is there, ignoring case and punctuation."""
    keys = [re.sub("[^a-z0-9]", "", str(name).lower()) for name in names]
    return {
        column: keys.index(key)
        for column, candidates in spellings.items()
        for key in candidates[::-1]
        if key in keys
    }


def to_dataframe(table: pa.Table) -> pd.DataFrame:
    """Convert `table` to a DataFrame, with its strings left in Arrow's buffers and its int64 columns nullable."""
    return table.to_pandas(
        types_mapper={pa.large_string(): pd.StringDtype("pyarrow"), pa.int64(): pd.Int64Dtype()}.get
    )


def format_table_files(tables: Mapping[str, pd.DataFrame | None]) -> dict[str, str]:
    """Format tables as TSV files, each with its index as the first column.

    Args:
        tables: The tables by name. None is skipped.

    Returns:
        The text of each table, by its file name NAME.tsv.
    """
    return {
        f"{name}.tsv": format_table(table.reset_index())
        for name, table in tables.items()
        if table is not None
    }


def format_table(table: pd.DataFrame) -> str:
    """Format a table as tab-separated text.

    Args:
        table: The table. Its index is not written.

    Returns:
        A header line and a line for each row. Text that a spreadsheet would run as a formula is escaped by
        an apostrophe, which `read_table` removes.
    """
    text = table.select_dtypes(exclude=["number", "bool"]).astype("string[python]")
    table = table.assign(**text.replace(_FORMULA, "'", regex=True))
    # Arrow writes numbers several times as fast as pandas, which matters for the states of a million cells.
    float32_columns = table.select_dtypes(np.float32).items()
    table = table.assign(
        **{name: pd.arrays.ArrowExtensionArray(pa.array(x).cast("string")) for name, x in float32_columns}
    )
    header = [re.sub(_FORMULA, "'", str(name)) for name in table.columns]
    # By default, pandas visits every column of a wide table once for each few rows.
    return table.to_csv(
        sep="\t", header=header, index=False, na_rep="NaN", lineterminator="\n", chunksize=_CHUNK_ROWS
    )
