"""Opening text files, compressed or not, and splitting large ones into fields without a Python string for each."""

import io
import pathlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from xopen import xopen

from jaxgen.errors import InputError, report_read_errors
from jaxgen.io.formats import Path, require_text_format

ARROW_STRING = pd.StringDtype("pyarrow")

_BLOCK_CHARACTERS = 2**21
# 100000, pandas' 100000.0 or R's 1e+05; but not 100.000, whose point may separate thousands.
_POSITION = r"(-?\d{1,15}(\.00?)?|\d(\.\d+)?[eE]\+?(0?\d|1[0-4]))"
# SAM specification 4.1.2: a BGZF file ends with this empty block. Bytes 12 and 13 of every block are "BC".
_BGZF_END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")


def is_bgzf(path: Path) -> bool:
    """Return whether `path` is a regular file in bgzip's block format."""
    if not pathlib.Path(path).is_file():
        return False
    with pathlib.Path(path).open("rb") as file:
        header = file.read(14)
    return header[:4] == _BGZF_END[:4] and header[12:] == b"BC"


def require_bgzf_end(path: Path) -> None:
    """Raise InputError for a truncated BGZF file. Cut between two blocks, it would still be valid gzip."""
    if not is_bgzf(path):
        return
    with pathlib.Path(path).open("rb") as file:
        file.seek(max(0, file.seek(0, io.SEEK_END) - len(_BGZF_END)))
        if file.read() != _BGZF_END:
            raise InputError(
                "the file is truncated: bgzip's end-of-file block is missing. Get a complete copy.", path
            )


def read_bytes(path: Path) -> bytes:
    """Return the decompressed content of the text file at `path`."""
    with _open_binary(path) as file:
        return file.read()


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of the UTF-8 file at `path`, each with a line feed as its line ending."""
    with _open_binary(path) as file:
        yield from decode_lines(file, path)


def decode_lines(file: IO[bytes], path: Path) -> Iterator[str]:
    """Yield the lines of an open `file`. Error messages name it by `path`."""
    with _open_text(file, path) as text:
        yield from text


def read_line_blocks(path: Path) -> Iterator[pd.Series]:
    """Yield the non-blank lines of `path` in blocks: Arrow strings, trimmed and indexed by line number."""
    first_line = 1
    with _open_binary(path) as file, _open_text(file, path) as text:
        while block := text.read(_BLOCK_CHARACTERS) + text.readline():
            lines = pc.utf8_trim_whitespace(
                pc.split_pattern(pa.array([block], pa.large_string()), "\n").values
            )
            line_count = len(lines) - block.endswith("\n")
            line_numbers = np.arange(first_line, first_line + line_count)
            first_line += line_count
            series = pd.Series(pd.array(lines[:line_count], ARROW_STRING), line_numbers)
            is_blank = series == ""
            yield series[~is_blank] if is_blank.any() else series


def read_tab_separated(
    path: Path, header_line_count: int, names: list[str], types: Mapping[str, pa.DataType]
) -> pa.Table | None:
    """Read a large table with Arrow's parser, several times as fast as `split_fields`.

    Args:
        path: The file.
        header_line_count: The number of lines to skip.
        names: The names of all columns.
        types: The columns to return, and their types.

    Returns:
        The table; or None if any line has other fields, which `split_fields` may still read or else diagnose.
    """
    with _open_binary(path) as file, suppress(pa.ArrowInvalid, pa.ArrowKeyError):
        return pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(skip_rows=header_line_count, column_names=names),
            pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=[*types], null_values=[]),
        )
    return None


def stream_columns(
    path: Path, separator: str, header_line_count: int, column_count: int, columns: Mapping[str, int]
) -> Iterator[pd.DataFrame]:
    """Read some columns of a large table in blocks, with Arrow's parser.

    Args:
        path: The file.
        separator: The character between fields.
        header_line_count: The number of lines to skip.
        column_count: The number of fields of every other line that is not blank.
        columns: The name to give each column, and its index.

    Yields:
        Blocks of rows, as Arrow strings.
    """
    names = [*map(str, range(column_count))]
    types = {names[index]: pa.large_string() for index in columns.values()}
    with _open_binary(path) as file:
        for batch in pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(skip_rows=header_line_count, column_names=names, block_size=2**24),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                invalid_row_handler=lambda row: "error" if row.text.strip(",;\t ") else "skip",
            ),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=[*types]),
        ):
            yield pd.DataFrame({name: pd.array(batch[names[x]], ARROW_STRING) for name, x in columns.items()})


def split_fields(lines: pd.Series, field_count: int, separator: str | None = None) -> pd.DataFrame:
    """Split lines into columns.

    Args:
        lines: A block from `read_line_blocks`.
        field_count: How many leading fields to return.
        separator: The text between fields. By default, any run of whitespace.

    Returns:
        The columns 0 to `field_count - 1`, with the index of `lines`. Fields that a line lacks are missing.
    """
    if separator is None:
        fields = pc.ascii_split_whitespace(pa.array(lines), max_splits=field_count)
    else:
        fields = pc.split_pattern(pa.array(lines), separator, max_splits=field_count)
    padded = pc.list_slice(fields, 0, field_count, return_fixed_size_list=True)
    columns = {index: pd.array(pc.list_element(padded, index), ARROW_STRING) for index in range(field_count)}
    return pd.DataFrame(columns, lines.index)


def parse_positions(fields: pd.Series) -> pd.Series:
    """Return the genomic positions in a column of text as floats, with NaN where a field is not an integer."""
    text = fields.astype(ARROW_STRING)
    numbers = pa.array(text.where(text.str.fullmatch(_POSITION, na=False))).cast(pa.float64())
    positions = pd.Series(np.asarray(numbers), fields.index)
    return positions.where(positions % 1 == 0)


def require_valid_lines(lines: pd.Series, is_valid: pd.Series, layout: str, path: Path) -> None:
    """Raise InputError at the first of the `lines` for which `is_valid` is false. `layout` describes a valid line."""
    invalid = lines[~is_valid.fillna(False).astype(bool)]
    if len(invalid):
        raise InputError(
            f"line {invalid.index[0]} is {invalid.iloc[0][:60]!r}, but must have {layout}. Remove any title, "
            "header or footer, and check that the file is complete.",
            path,
        )


@contextmanager
def _open_binary(path: Path) -> Iterator[IO[bytes]]:
    require_text_format(path)
    # Each decompression library that xopen may choose has its own exception class.
    with report_read_errors(path, "text", Exception):
        require_bgzf_end(path)
        with xopen(path, "rb", threads=0) as file:
            yield file


@contextmanager
def _open_text(file: IO[bytes], path: Path) -> Iterator[IO[str]]:
    try:
        with io.TextIOWrapper(file, "utf-8-sig") as text:
            yield text
    except UnicodeDecodeError:
        raise InputError(
            "the file is binary, or text that is not UTF-8. Save it as 'CSV UTF-8'.", path
        ) from None
