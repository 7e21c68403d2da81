"""Relatedness between donors, from GCTA, PLINK, KING or a square table."""

import os
import pathlib
import re

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, format_names, report_read_errors
from jaxgen.io.formats import KING, KINSHIP_MATRIX, Path, load_reader, match_formats
from jaxgen.io.plink_ids import combine_ids, read_ids
from jaxgen.io.rows import parse_numeric_rows, read_rows
from jaxgen.io.text import ARROW_STRING, read_bytes, read_line_blocks, require_valid_lines, split_fields
from jaxgen.validation import require_unique

_MATRIX_NAME = re.compile(r"(?P<stem>.*\.(grm|rel))(?P<suffix>\..*)?")
_MATRIX_SUFFIXES = (".bin", ".gz", ".zst", ".sp", "")
_KING_NAME = re.compile(r"(?P<stem>.*)\.kin0?(?P<compression>\.\w+)?")
_PREFIX_SUFFIXES = (*(stem + end for stem in (".grm", ".rel") for end in _MATRIX_SUFFIXES), ".kin0", ".kin")
# A covariance has no correlation above 1. Estimates exceed that a little; misread bytes exceed it by far.
_MAX_CORRELATION = 2


def read_kinship(source: Path | pd.DataFrame) -> pd.DataFrame:
    """Read a kinship matrix, or a list of related pairs.

    Args:
        source: A GCTA, PLINK or KING file or its prefix, a square table, or a DataFrame indexed by donor.

    Returns:
        A symmetric table indexed by donor, in the file's units; KING's coefficients are doubled to relatedness.
        `attrs["complete"]` is false for a list of relatives only: donors that it lacks are unrelated to all others.
    """
    name = "`kinship`" if isinstance(source, pd.DataFrame) else str(source)
    if isinstance(source, pd.DataFrame):
        table = source.rename(index=str, columns=str)
    elif isinstance(source, str | os.PathLike):
        path = list_kinship_files(source)[0]
        table = load_reader(path, "kinship")(path)
    else:
        raise InputError(f"give a path or a DataFrame indexed by donor, not {type(source).__name__}.", name)

    ids = require_unique(table.index, "donors", name)
    if len(unmatched := ids.symmetric_difference(table.columns)) or len(ids) != table.shape[1]:
        raise InputError(
            "the header and the first column must name the same donors once, but differ in "
            f"{format_names(unmatched, 4)}.",
            name,
        )
    with report_read_errors(name, "a matrix of numbers"):
        matrix = table[ids].to_numpy(float)
    _require_covariance(matrix, ids, name)
    kinship = pd.DataFrame((matrix + matrix.T) / 2, ids, ids)
    kinship.attrs = {"source": name, "complete": table.attrs.get("complete", True)}
    return kinship


def list_kinship_files(source: Path) -> list[pathlib.Path]:
    """List the files that `read_kinship` reads.

    Args:
        source: A file or a prefix.

    Returns:
        The file of the values, and then GCTA's or PLINK's file of ids, or KING's second table.
    """
    name = str(source)
    if not pathlib.Path(name).is_file():
        name = next(
            (name + suffix for suffix in _PREFIX_SUFFIXES if pathlib.Path(name + suffix).exists()), name
        )
    path = pathlib.Path(name)
    if KINSHIP_MATRIX in match_formats(path) and (parts := _MATRIX_NAME.fullmatch(name)):
        suffixes = [parts["suffix"]] if parts["suffix"] in _MATRIX_SUFFIXES else ["", *_MATRIX_SUFFIXES]
        existing = [file for suffix in suffixes if (file := pathlib.Path(parts["stem"] + suffix)).exists()]
        return [existing[0] if existing else path, pathlib.Path(parts["stem"] + ".id")]
    if KING in match_formats(path) and path.exists() and (parts := _KING_NAME.fullmatch(name)):
        names = [parts["stem"] + suffix + (parts["compression"] or "") for suffix in (".kin", ".kin0")]
        return [file for file in map(pathlib.Path, names) if file.exists()]
    return [path]


def read_relationship_matrix(path: pathlib.Path) -> pd.DataFrame:
    """Read the GCTA or PLINK matrix at `path`: a lower triangle, a square, or GCTA's sparse list."""
    id_path = list_kinship_files(path)[-1]
    ids = read_ids(id_path)
    rows, columns = np.tril_indices(len(ids))
    matrix = np.zeros((len(ids), len(ids)))
    with report_read_errors(path, "a kinship matrix with only numbers"):
        if path.suffix == ".sp":  # each line has two 0-based indices and a value
            entries = _read_text_numbers(path).reshape(-1, 3)
            rows, columns = entries[:, :2].T.astype(int)
            values = entries[:, 2]
        elif path.suffix == ".bin":
            float64_sizes = (8 * matrix.size, 8 * len(rows))
            is_double = path.name.endswith(".rel.bin") and path.stat().st_size in float64_sizes
            values = np.frombuffer(path.read_bytes(), "<f8" if is_double else "<f4")
        elif id_path.name.endswith(".grm.id"):  # each line has two indices, a variant count and a value
            values = _read_text_numbers(path)[3::4]
        else:
            values = _read_text_numbers(path)
        if len(values) not in (matrix.size, len(rows)):
            raise InputError(
                f"the file has {len(values):,} numbers, which is neither a triangle nor a square for the {len(ids):,} "
                f"donors of {id_path}. Check that both files are complete.",
                path,
            )
        if len(values) != len(rows):
            values = values.reshape(matrix.shape)[rows, columns]
        matrix[rows, columns] = values
        matrix[columns, rows] = values
    return pd.DataFrame(matrix, ids, ids)


def read_king(path: pathlib.Path) -> pd.DataFrame:
    """Read the pairs of `path` and of its companion. KING lists those within families in .kin, the rest in .kin0."""
    pairs = pd.concat(map(_read_king_pairs, list_kinship_files(path)), ignore_index=True)
    families = pd.concat([pairs.FID1, pairs.FID2], ignore_index=True)
    individuals = pd.concat([pairs.ID1, pairs.ID2], ignore_index=True)
    codes, ids = pd.factorize(combine_ids(families, individuals))
    first, second = codes.reshape(2, -1)
    matrix = np.eye(len(ids))
    matrix[first, second] = 2 * pairs.KINSHIP
    matrix[second, first] = 2 * pairs.KINSHIP
    table = pd.DataFrame(matrix, ids.tolist(), ids.tolist())
    # A list of relatives has every pair if they are one family. Only an unfiltered table also has estimates below 0.
    has_every_pair = len(pairs) >= len(ids) * (len(ids) - 1) / 2
    table.attrs["complete"] = bool(has_every_pair and (pairs.KINSHIP < 0).any())
    return table


def read_square_table(path: Path) -> pd.DataFrame:
    """Read the table at `path`, which has the donors in its header and in its first column."""
    rows = read_rows(path)
    header = next(rows)
    labels, values = zip(*parse_numeric_rows(header, rows, 1, path), strict=True)
    return pd.DataFrame(np.array(values), [label for (label,) in labels], header.values)


def _read_text_numbers(path: pathlib.Path) -> np.ndarray:
    return np.array(read_bytes(path).decode("utf-8-sig").split(), float)


def _read_king_pairs(path: pathlib.Path) -> pd.DataFrame:
    with report_read_errors(path, "KING's table"):
        lines = pd.concat(read_line_blocks(path)).str.replace('"', "")
        names = [re.sub("^IID", "ID", name) for name in lines.iloc[0].upper().lstrip("#").split()]
        if not {"ID1", "ID2", "KINSHIP"} <= {*names}:
            message = (
                f"the first line must be a header with ID1, ID2 and Kinship, but is {format_names(names)}."
            )
            raise InputError(f"{message} Remove any title.", path)
        lines = lines.iloc[1:]
        pairs = split_fields(lines, len(names)).set_axis(names, axis=1)
        require_valid_lines(lines, pairs[names[-1]].notna(), f"the header's {len(names)} fields", path)
        families = {name: pairs.get(name, pairs.get("FID", "0")) for name in ("FID1", "FID2")}
        ids = pairs[["ID1", "ID2"]].assign(**families).astype(ARROW_STRING)
        return ids.assign(KINSHIP=pairs.KINSHIP.astype(float))


def _require_covariance(matrix: np.ndarray, ids: pd.Index, source: str) -> None:
    if not len(ids):
        return
    diagonal = matrix.diagonal()
    is_valid = np.isfinite(matrix) & ~np.diag(diagonal <= 0)
    if is_valid.all():
        scales = np.sqrt(diagonal)
        is_symmetric = np.abs(matrix - matrix.T) <= 1e-3 * diagonal.mean()
        is_valid = is_symmetric & (np.abs(matrix) <= _MAX_CORRELATION * np.outer(scales, scales))
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        raise InputError(
            f"the entry for {ids[row]!r} and {ids[column]!r} is {matrix[row, column]:g}. A kinship matrix is "
            "symmetric, has no missing values, is positive on its diagonal and has its largest values there. "
            "Check that the file is complete.",
            source,
        )
