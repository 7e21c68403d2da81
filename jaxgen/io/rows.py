"""The layout of a text table (separator, header and id column), and its rows one at a time."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.io.text import read_lines

MISSING_VALUES = ("", ".", "na", "n/a", "#n/a", "<na>", "nan", "null")
FORMULA_ESCAPE = r"^'(\s*[-+=@])"
"""Matches the apostrophe that `format_table` writes before a formula, and captures the start of the formula."""

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_ID_COLUMN_NAME = re.compile(
    r"\D*(id|ids|name|names|index|cell|barcode|donor|sample|subject|individual|indiv|person|patient"
    r"|gene|feature|phenotype|peak|symbol|variant|snp)s?",
    re.IGNORECASE,
)


class Row(NamedTuple):
    """One row of a text table: its 1-based line number, its first field and its other fields."""

    line: int
    id: str
    values: list[str]


def is_id_column_name(name: object) -> bool:
    """Return whether `name` is a usual name for a column of ids, such as `donor`, `IID` or `sample_id`."""
    return bool(_ID_COLUMN_NAME.fullmatch(str(name)))


def read_rows(path: Path) -> Iterator[Row]:
    """Return an iterator over the header of the table at `path`, and then its non-blank rows, as text."""
    return parse_rows(read_lines(path), path)[1]


def parse_rows(lines: Iterator[str], path: Path) -> tuple[str, Iterator[Row]]:
    """Parse a table.

    Args:
        lines: Its lines.
        path: Its name in error messages.

    Returns:
        The separator, and an iterator over the header and then the non-blank rows.
    """
    header_line, header, separator = find_header(lines, path)
    records = _split_records(chain([header], lines), separator, header_line, path)
    return separator, _validate_records(records, path)


def find_header(lines: Iterator[str], path: Path) -> tuple[int, str, str]:
    """Consume `lines` up to the first that is not blank, and return its number, its text and its separator."""
    non_blank = ((number, line) for number, line in enumerate(lines, 1) if line.strip(",;\t\n "))
    header_line, header = next(non_blank, (0, ""))
    try:
        return header_line, header, csv.Sniffer().sniff(header[:1000], ",\t; ").delimiter if header else ","
    except csv.Error:
        raise _create_header_error(header_line, [header.strip()], path) from None


def parse_numeric_rows(
    header: Row, rows: Iterator[Row], label_count: int, path: Path
) -> Iterator[tuple[list[str], np.ndarray]]:
    """Parse the rows of a matrix.

    Args:
        header: The first item of `read_rows`.
        rows: Its other items.
        label_count: How many leading columns hold text, the id included.
        path: The file, for error messages.

    Yields:
        Each row's labels, and its other fields as floats, with NaN for missing values.
    """
    names = header.values[label_count - 1 :]
    for row in rows:
        labels = [row.id, *row.values[: label_count - 1]]
        yield labels, _parse_numbers(row.values[label_count - 1 :], names, row.line, path)


def _parse_numbers(fields: list[str], names: list[str], line: int, path: Path) -> np.ndarray:
    with suppress(ValueError):
        return np.array(fields, float)
    values = np.full(len(fields), np.nan)
    for column, text in enumerate(fields):
        try:
            values[column] = np.nan if text.strip().lower() in MISSING_VALUES else float(text)
        except ValueError:
            raise InputError(
                f"line {line} has {text!r} in column {names[column]!r}. Write plain numbers, with no "
                "decimal comma or thousands separator. Only the first column and one header line may hold "
                "names: remove any title.",
                path,
            ) from None
    return values


def remove_formula_escape(text: str) -> str:
    """Return `text` without surrounding whitespace, and without the apostrophe that escapes a formula."""
    return re.sub(FORMULA_ESCAPE, r"\1", text.strip())


def _split_records(
    lines: Iterator[str], separator: str, first_line: int, path: Path
) -> Iterator[tuple[int, list[str]]]:
    if separator == " ":
        lines = map(str.strip, lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for fields in reader:
            if any(map(str.strip, fields)):
                yield first_line + reader.line_num - 1, fields
    except csv.Error as error:
        line = first_line + reader.line_num - 1
        raise InputError(
            f"cannot split line {line} into columns ({error}). Check its quotes.", path
        ) from None


def _validate_records(records: Iterator[tuple[int, list[str]]], path: Path) -> Iterator[Row]:
    header_line, header = next(records, (0, []))
    first = next(records, None)
    if first is None:
        raise InputError("the table has no rows. It needs a header line, then a row for each id.", path)
    while not (header[0].strip() or first[1][0].strip()):  # an empty column that a spreadsheet saved
        header = header[1:]
        first = (first[0], first[1][1:])
        records = ((line, fields[not fields[0].strip() :]) for line, fields in records)
    if len(first[1]) == len(header) + 1:
        header = ["", *header]  # R writes no name for the id column
    names = [remove_formula_escape(name) for name in header]
    while len(names) > 1 and not names[-1]:
        names.pop()  # empty columns that a spreadsheet saved
    if len(names) < 2 or _is_data_row(names):
        raise _create_header_error(header_line, header, path)

    yield Row(header_line, names[0], names[1:])
    for line, fields in chain([first], records):
        if not len(names) <= len(fields) <= len(header) or "".join(fields[len(names) :]).strip():
            raise InputError(
                f"line {line} has {len(fields)} fields, but the header on line {header_line} has {len(names)} "
                f"({format_names(names, 4)}). Remove any title or footer, and check that the file is complete "
                "and that its numbers hold no commas.",
                path,
            )
        if not fields[0].strip():
            raise InputError(f"line {line} has no id in its first column. Give it one, or remove it.", path)
        yield Row(line, remove_formula_escape(fields[0]), fields[1 : len(names)])


def _is_data_row(fields: list[str]) -> bool:
    """Return whether `fields` are data. Numbers are valid column names after an empty or a usual id column name."""
    if not fields[0] or is_id_column_name(fields[0]):
        return False
    return all(_NUMBER.fullmatch(text) or text.lower() in MISSING_VALUES for text in fields[1:])


def _create_header_error(line: int, fields: list[str], path: Path) -> InputError:
    return InputError(
        f"line {line} ({format_names(fields, 4)}) is not a header. Remove any title, or add a header line that names "
        "the columns, with commas, tabs or semicolons between them and 'id' as the first.",
        path,
    )
