"""Tables of covariates, states or labels, whose id column is found by its overlap with the study's ids."""

from collections.abc import Collection, Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path, load_reader
from jaxgen.io.plink_ids import combine_ids, join_ids
from jaxgen.io.rows import is_id_column_name
from jaxgen.io.tables import parse_column, parse_columns, read_columns
from jaxgen.io.text import ARROW_STRING, read_line_blocks, read_lines, require_valid_lines, split_fields
from jaxgen.validation import require_unique

_PLINK_ID_COLUMNS = ("FID", "IID", "SID")
_PLINK_MISSING = -9
_SAMPLE_ROWS = 1000


def read_keyed_table(path: Path, keys: Sequence[pd.Index], text: Collection[str] = ()) -> pd.DataFrame:
    """Read a table that describes cells or donors.

    The ids may be in any column, in PLINK's FID and IID columns, or in the header as in tensorQTL.

    Args:
        path: The file.
        keys: The sets of ids that it may be keyed by: those of the cells, and any of the donors.
        text: Columns that hold labels, even if those look like numbers.

    Returns:
        Numeric and categorical columns, with a row for each id.
    """
    columns = load_reader(path, "covariates")(path)
    id_sets = [_list_distinct(key) for key in keys]
    if _is_transposed(columns, id_sets):
        return _parse_transposed_table(columns, text, path)
    names = _normalise_names(columns).tolist()
    if names[:3] == ["", "FID", "IID"]:  # after R's row numbers
        return _parse_plink_table(columns.iloc[:, 1:], id_sets, text, path)
    if names[:2] == ["FID", "IID"] or names[0] == "IID":
        return _parse_plink_table(columns, id_sets, text, path)
    if _score_ids(columns.columns[:1], id_sets) > 0:
        raise InputError(
            f"the table has no header: it starts with the id {columns.columns[0]!r}. Add a header line.", path
        )
    ids, values = _split_ids(columns, id_sets, path)
    return parse_columns(values, ids, text, path)


def set_id_index(table: pd.DataFrame, keys: Sequence[pd.Index], source: str) -> pd.DataFrame:
    """Find the ids of a DataFrame as `read_keyed_table` does.

    Args:
        table: Its ids are in the index or in a column.
        keys: The sets of ids that it may be keyed by.
        source: Its name in error messages.

    Returns:
        The table with the ids as its index.
    """
    columns = table.reset_index(allow_duplicates=True)
    ids, values = _split_ids(columns, [_list_distinct(key) for key in keys], source)
    return values.set_axis(pd.Index(ids))


def read_eigenvec(path: Path) -> pd.DataFrame:
    """Return the columns of `path` as `read_columns` does. PLINK 1.9 and GCTA write no header."""
    first_fields = next(filter(None, map(str.split, read_lines(path))), [])
    if len(first_fields) < 3 or first_fields[0].lstrip("#") in _PLINK_ID_COLUMNS:
        return read_columns(path)
    lines = pd.concat(read_line_blocks(path))
    fields = split_fields(lines, len(first_fields) + 1)
    is_valid = fields.count(axis=1) == len(first_fields)
    require_valid_lines(lines, is_valid, f"{len(first_fields)} fields, like the first", path)
    names = ["FID", "IID", *(f"PC{number}" for number in range(1, len(first_fields) - 1))]
    return fields.iloc[:, :-1].set_axis(names, axis=1)


def compute_overlap(ids: pd.Series | pd.Index, key: pd.Index) -> float:
    """Return the Jaccard index of the distinct `ids` and the distinct values of `key`."""
    return _score_ids(ids, [_list_distinct(key)])


def _list_distinct(ids: pd.Series | pd.Index) -> pa.Array:
    return pc.unique(pa.array(ids.dropna().astype(ARROW_STRING).array))


def _score_ids(ids: pd.Series | pd.Index, keys: Sequence[pa.Array]) -> float:
    """Return the highest Jaccard index of `ids` with any of the `keys`."""
    distinct = _list_distinct(ids)
    scores = []
    for key in keys:
        shared_count = pc.is_in(key, distinct).true_count
        scores.append(shared_count / max(len(distinct) + len(key) - shared_count, 1))
    return max(scores)


def _is_transposed(columns: pd.DataFrame, keys: Sequence[pa.Array]) -> bool:
    header_score = _score_ids(columns.columns[1:], keys)
    if header_score * min(map(len, keys)) > len(columns):  # no column is long enough to score as high
        return True
    return header_score > 0 and all(header_score > _score_ids(column, keys) for _, column in columns.items())


def _split_ids(
    columns: pd.DataFrame, keys: Sequence[pa.Array], source: object
) -> tuple[pd.Series, pd.DataFrame]:
    """Return the ids and the other columns. Row numbers from R or pandas can coincide with numbered donors."""
    first = columns.iloc[:, 0]
    others = columns.iloc[:, 1:]
    first_score = _score_ids(first, keys)
    is_numbered = first.astype(ARROW_STRING).str.isdigit().all()
    has_id_name = is_id_column_name(first.name) and first.name != "index"
    if first_score > 0 and (has_id_name or not is_numbered):
        return first, others

    candidates = [
        column for _, column in others.items() if _is_candidate_id_column(column, keys, first_score / 2)
    ]
    if not candidates:
        return first, others
    named = [column for column in candidates if is_id_column_name(column.name)]
    if len(named) != 1 and (first_score > 0 or len(candidates) > 1):
        raise InputError(
            f"the ids could be in the first column or in {format_names(column.name for column in candidates)}. "
            "Remove any row numbers, and put the ids first in a column named 'id'.",
            source,
        )
    ids = (named or candidates)[0]
    is_row_number = is_numbered and first.is_unique
    return ids, (others if is_row_number else columns).drop(columns=ids.name)


def _is_candidate_id_column(column: pd.Series, keys: Sequence[pa.Array], min_score: float) -> bool:
    sample = column.iloc[:_SAMPLE_ROWS]
    is_distinct = sample.is_unique or (is_id_column_name(column.name) and sample.nunique() > len(sample) / 2)
    return is_distinct and _score_ids(sample, keys) > 0 and _score_ids(column, keys) > min_score


def _parse_transposed_table(columns: pd.DataFrame, text: Collection[str], path: Path) -> pd.DataFrame:
    names = require_unique(pd.Index(columns.iloc[:, 0].tolist()), "row names", path)
    parsed = {}
    for name, line, fields in zip(names, columns.index, columns.iloc[:, 1:].to_numpy(), strict=True):
        row = pd.Series(fields, [line] * len(fields), ARROW_STRING, name)
        parsed[name] = parse_column(row, name in text, path).values
    table = pd.DataFrame(parsed, columns.columns[1:])
    table.attrs["source"] = str(path)
    return table


def _parse_plink_table(
    columns: pd.DataFrame, keys: Sequence[pa.Array], text: Collection[str], path: Path
) -> pd.DataFrame:
    names = _normalise_names(columns)
    ids = columns.iloc[:, names.get_loc("IID")]
    values = columns.iloc[:, 1:].loc[:, ~names[1:].isin(_PLINK_ID_COLUMNS)]
    if names[0] == "FID":  # the genotypes may repeat an IID that this table has only once
        families = columns.iloc[:, 0]
        ids = max(combine_ids(families, ids), join_ids(families, ids), key=lambda ids: _score_ids(ids, keys))
    table = parse_columns(values, ids, text, path)
    for name, column in table.select_dtypes("number").items():
        is_missing = column == _PLINK_MISSING
        # Beside values such as −8, it is a measurement.
        if not column[~is_missing].between(_PLINK_MISSING - 1, _PLINK_MISSING + 1).any():
            table[name] = column.mask(is_missing)
    return table


def _normalise_names(columns: pd.DataFrame) -> pd.Index:
    return columns.columns.str.lstrip("#").str.upper()
