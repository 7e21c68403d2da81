"""Counts or expression as text: a plain table in either orientation, and tensorQTL's phenotype BED."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from jaxgen.errors import InputError, format_names, report_read_errors
from jaxgen.io.feature_types import CountReadOptions
from jaxgen.io.formats import Path
from jaxgen.io.regular_matrices import read_regular_matrix
from jaxgen.io.rows import Row, parse_numeric_rows, parse_rows
from jaxgen.io.text import parse_positions, read_lines

FEATURE_COLUMN_PREFIXES = ("gene", "feature", "phenotype", "peak", "symbol", "variant", "snp", "region")
"""Prefixes of the first column's name that show the rows to be features."""

_CELL_WORDS = ("cell", "barcode", "donor", "sample")
_FEATURE_ID = re.compile(
    r"ENS[A-Z]*[GT]\d{6}|FBgn\d|WBGene\d|AT\dG\d{5}|(gene|feature|peak)[\W_]?\d|(chr\w+|\d\d?|[XY])[:_-]\d{3,}[:_-]\d{3,}$",
    re.IGNORECASE,
)
# Symbols have no pattern, so they are recognised by large families and by genes that every cell expresses.
_COMMON_SYMBOL = re.compile(
    r"(RP[LS]\d+[A-Z]?|MT-[A-Z]+\d?|SLC\d+A\d+|Z(NF|FP)\d+|TMEM\d+|ACTB|GAPDH|MALAT1)$", re.IGNORECASE
)
_CELL_ID = re.compile(r".*[ACGT]{12}|(cell|donor|sample|barcode)[\W_]?\d", re.IGNORECASE)
_SUMMARY_LABEL = re.compile(
    r"((grand|sub|row|col|column)[ _]?)?(total|sum|mean|average)s?([ _]counts)?:?", re.IGNORECASE
)
_THOUSANDS_POINTS = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")
# With fewer rows or fewer non-zero values, a row can equal the sum of the others by coincidence.
_MIN_SIZE_FOR_SUM = 5


def read_count_table(path: Path, options: CountReadOptions) -> AnnData:
    """Return the table at `path` as cells by features. `options.transpose` and its ids give its orientation."""
    separator, rows = parse_rows(read_lines(path), path)
    header = next(rows)
    if separator == ";":  # the CSV of locales that write 1200 as 1.200
        rows = _reject_thousands_separators(rows, path)
    matrix, labels = _read_matrix(header, separator, rows, 1, path)
    row_ids = labels[0].tolist()
    _require_no_summary(matrix, row_ids, "row", path)
    _require_no_summary(matrix.T, header.values, "column", path)

    has_feature_rows = _has_feature_rows(header, row_ids)
    if has_feature_rows and options.transpose is False:
        raise InputError(
            f"the rows are features ({format_names(row_ids, 3)}), but must be cells. Add `transpose=True`.",
            path,
        )
    adata = AnnData(matrix, pd.DataFrame(index=row_ids), pd.DataFrame(index=header.values))
    return adata.T if has_feature_rows or options.transpose else adata


def read_phenotype_bed(path: Path, options: CountReadOptions) -> AnnData:
    """Return the BED file at `path` as donors by phenotypes, with the positions in `var`. No `options` apply."""
    separator, rows = parse_rows(read_lines(path), path)
    header = next(rows)
    label_count = _count_label_columns([header.id, *header.values], path)
    matrix, labels = _read_matrix(header, separator, rows, label_count, path)
    return _build_phenotypes(matrix, labels, header.values[label_count - 1 :], path)


def read_phenotype_parquet(path: Path, options: CountReadOptions) -> AnnData:
    """Read the columns of `read_phenotype_bed` from the Parquet file at `path`. No `options` apply."""
    with report_read_errors(path, "a phenotype BED in Parquet"):
        table = pd.read_parquet(path)
        label_count = _count_label_columns(table.columns.tolist(), path)
        matrix = sparse.csr_array(table.iloc[:, label_count:].to_numpy(float))
    labels = table.iloc[:, :label_count].astype(str).set_axis(range(label_count), axis=1)
    return _build_phenotypes(matrix, labels, table.columns[label_count:].tolist(), path)


def _count_label_columns(names: list[str], path: Path) -> int:
    """Count the columns before the donors. tensorQTL has four, and QTLtools adds a group id and the strand."""
    if len(names) < 5 or names[1].isdigit():
        raise InputError(
            "a phenotype BED needs a header line of #chr, start, end, phenotype_id and then the donors, "
            f"but this starts with {format_names(names, 6)}.",
            path,
        )
    return 6 if len(names) > 6 and names[5].lower() == "strand" else 4


def _build_phenotypes(
    matrix: sparse.csr_array, labels: pd.DataFrame, donors: list[str], path: Path
) -> AnnData:
    labels = labels.apply(lambda column: column.str.strip()).set_index(3).rename_axis(None)
    var = pd.DataFrame(
        {"chrom": labels[0], "start": parse_positions(labels[1]) + 1, "end": parse_positions(labels[2])}
    )
    is_invalid = var.isna().any(axis=1) | (var.index == "")
    if is_invalid.any():
        raise InputError(
            f"the row that starts with {format_names(labels[is_invalid].iloc[0])} needs integers as its start and "
            "end, and then an id. Remove any footer.",
            path,
        )
    var = var.astype({"start": int, "end": int})
    if 5 in labels:
        var["strand"] = labels[5]
    _require_no_summary(matrix.T, donors, "column", path)
    return AnnData(matrix.T, pd.DataFrame(index=donors), var)


def _read_matrix(
    header: Row, separator: str, rows: Iterator[Row], label_count: int, path: Path
) -> tuple[sparse.csr_array, pd.DataFrame]:
    """Return the numbers of each row, and the `label_count` text fields before them."""
    if regular := read_regular_matrix(path, header, separator, label_count):
        return regular
    labels = []
    indices = []
    values = []
    for row_labels, numbers in parse_numeric_rows(header, rows, label_count, path):
        labels.append(row_labels)
        indices.append(np.flatnonzero(numbers))
        values.append(numbers[indices[-1]])
    offsets = np.cumsum([0, *map(len, indices)])
    shape = (len(labels), len(numbers))
    matrix = sparse.csr_array((np.concatenate(values), np.concatenate(indices), offsets), shape)
    return matrix, pd.DataFrame(labels)


def _reject_thousands_separators(rows: Iterator[Row], path: Path) -> Iterator[Row]:
    """Yield the rows, and then raise InputError if every point in them could be a thousands separator."""
    example = None
    for row in rows:
        yield row
        dotted = [text.strip() for text in row.values if "." in text.strip()[1:]]
        if not all(map(_THOUSANDS_POINTS.fullmatch, dotted)):
            yield from rows
            return
        if dotted and example is None:
            example = f"line {row.line} has {dotted[0]!r}"
    if example is not None:
        raise InputError(
            f"{example}, whose point may separate thousands. Write counts without it, or separate the columns by tabs.",
            path,
        )


def _has_feature_rows(header: Row, row_ids: list[str]) -> bool:
    if header.id.lower().startswith(FEATURE_COLUMN_PREFIXES):
        return True
    evidence = _score_feature_ids(row_ids) - _score_feature_ids(header.values)
    return evidence > (1 if header.id.lower().startswith(_CELL_WORDS) else 0)


def _score_feature_ids(ids: list[str]) -> int:
    """Return 1 for `ids` of features, −1 for those of cells or donors, and 0 if they match neither."""
    names = pd.Series(ids)
    if names.str.match(_FEATURE_ID).mean() > 0.5 or names.str.match(_COMMON_SYMBOL).mean() > 0.005:
        return 1
    return -1 if names.str.match(_CELL_ID).mean() > 0.5 else 0


def _require_no_summary(matrix: sparse.sparray, ids: list[str], axis_name: str, path: Path) -> None:
    """Reject a row that is labelled as a total, and a first or last row that is the sum of the others."""
    summaries = [name for name in ids if _SUMMARY_LABEL.fullmatch(name)]
    totals = matrix.sum(0)
    if min(len(ids), int(np.count_nonzero(totals.round(3)))) >= _MIN_SIZE_FOR_SUM:
        summaries += [ids[index] for index in (0, -1) if np.allclose(2 * matrix[[index]].toarray(), totals)]
    if summaries:
        raise InputError(f"{axis_name} {summaries[0]!r} is a total or mean of the others. Remove it.", path)
