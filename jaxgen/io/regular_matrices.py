"""Reading a plain matrix of numbers with Arrow, several times as fast as `rows` reads and diagnoses any table."""

import pathlib
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from jaxgen.concurrency import prefetch_map
from jaxgen.io.formats import Path
from jaxgen.io.rows import Row
from jaxgen.io.text import read_line_blocks


def read_regular_matrix(
    path: Path, header: Row, separator: str, label_count: int
) -> tuple[sparse.csr_array, pd.DataFrame] | None:
    """Read the lines after the `header` of a table, in blocks.

    Args:
        path: The file. A pipe is left unread.
        header: Its header.
        separator: The text between its fields.
        label_count: How many leading columns hold text.

    Returns:
        The numbers and the labels; or None if any field is quoted, padded, escaped, missing or no number.
    """
    if separator not in ",\t" or not pathlib.Path(path).is_file():
        return None
    matrices = []
    labels = []
    blocks = (block.loc[header.line + 1 :] for block in read_line_blocks(path))
    for parsed in prefetch_map(partial(_parse_lines, separator, 1 + len(header.values), label_count), blocks):
        if parsed is None:
            return None
        matrices.append(parsed[0])
        labels.append(parsed[1])
    return sparse.vstack(matrices, "csr"), pd.DataFrame(np.vstack(labels).tolist())


def _parse_lines(
    separator: str, field_count: int, label_count: int, lines: pd.Series
) -> tuple[sparse.csr_array, np.ndarray] | None:
    fields = pc.split_pattern(pa.array(lines), separator)
    if np.any(np.asarray(pc.list_value_length(fields)) != field_count):
        return None
    labels = pc.list_slice(fields, 0, label_count).flatten()
    if np.any(pc.match_substring_regex(labels, r"""^$|^[\s"']|\s$""")):
        return None
    is_number = np.tile(np.arange(field_count) >= label_count, len(lines))
    try:
        numbers = np.asarray(fields.flatten().filter(is_number).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    matrix = _to_sparse(numbers.reshape(-1, field_count - label_count))
    return matrix, labels.to_numpy(zero_copy_only=False).reshape(-1, label_count)


def _to_sparse(values: np.ndarray) -> sparse.csr_array:
    """Convert `values` in a third of the time that SciPy takes, which goes through coordinates."""
    is_nonzero = values != 0
    columns = np.broadcast_to(np.arange(values.shape[1], dtype=np.int32), values.shape)[is_nonzero]
    offsets = np.cumsum(np.r_[0, is_nonzero.sum(1)], dtype=np.int32)
    return sparse.csr_array((values[is_nonzero], columns, offsets), values.shape)
