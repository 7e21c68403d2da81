"""Genotypes as a table of dosages: donors by variants, variants by donors, and PLINK's .raw and .traw."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.io.plink_ids import combine_ids
from jaxgen.io.rows import Row, parse_numeric_rows, read_rows
from jaxgen.io.variants import MAX_DOSAGE, GenotypeFile, GenotypeReadOptions, parse_variant_ids
from jaxgen.matrix.scratch import ScratchFile

_RAW_COLUMNS = ("FID", "IID", "SID", "PAT", "MAT", "SEX", "PHENOTYPE")
_TRAW_COLUMNS = ["CHR", "SNP", "(C)M", "POS", "COUNTED", "ALT"]
_VARIANT_ID = r"(?i)rs\d|snp|variant|marker|(chr)?(\d+|[XY])[:_]\d+[:_][ACGT]|(chr)?(\d+|[XY]):\d|chr\w+_\d"
# PLINK appends the counted allele to each id: rs1_A, or rs1_A(/G) with the other allele.
_COUNTED_ALLELE = r"^(?P<name>.+)_(?P<counted>[^_(]+)(?:\(/(?P<other>[^)]+)\))?$"


@dataclass(frozen=True)
class _ScratchDosageReader:
    """Reads the binary copy of a text table, which itself has no random access."""

    file: ScratchFile
    row_count: int
    has_variant_rows: bool
    counts_ref: np.ndarray
    """For each variant, whether the table counts its REF allele."""

    def __call__(self, variants: np.ndarray, donors: np.ndarray) -> np.ndarray:
        table = self.file.map_array().reshape(self.row_count, -1)
        dosages = _select_dosages(table if self.has_variant_rows else table.T, variants, donors)
        return np.where(self.counts_ref[variants, None], 2 - dosages, dosages)


def open_dosage_frame(table: pd.DataFrame) -> GenotypeFile:
    """Open a DataFrame with a row for each donor and a column for each variant."""
    if len(text := table.select_dtypes(exclude="number").columns):
        raise InputError(
            f"{format_names(text, 4)} must be numbers. The donors go in the index.", "`genotypes`"
        )
    dosages = np.ascontiguousarray(table.to_numpy(np.float32, na_value=np.nan).T)
    for donor, values in zip(table.index, dosages.T, strict=True):
        _require_dosages(values, donor, table.columns, "`genotypes`")
    variants, counts_ref = _parse_variant_names(table.columns.astype(str).tolist(), is_plink=False)
    if counts_ref.any():
        dosages = np.where(counts_ref[:, None], 2 - dosages, dosages)
    return GenotypeFile(table.index.astype(str), variants, partial(_select_dosages, dosages))


def open_dosage_table(path: Path, options: GenotypeReadOptions) -> GenotypeFile:
    """Open the table at `path`, whose ids determine its orientation. Every variant is read."""
    rows = read_rows(path)
    header = next(rows)
    names = [header.id.lstrip("#").upper(), *header.values]
    if names[: len(_TRAW_COLUMNS)] == _TRAW_COLUMNS:
        return _open_traw(header, rows, path, options)
    if names[:2] == ["FID", "IID"] or names[:2] == ["IID", "PAT"]:
        return _open_raw(header, rows, path, options)

    file, labels = _copy_dosages(header, rows, 1, path, options)
    row_ids = labels[0].tolist()
    row_evidence = max(_compute_variant_fraction([header.id]), _compute_variant_fraction(row_ids))
    has_variant_rows = row_evidence > max(_compute_variant_fraction(header.values), 0.5)
    donors, variant_names = (header.values, row_ids) if has_variant_rows else (row_ids, header.values)
    variants, counts_ref = _parse_variant_names(variant_names, is_plink=False)
    reader = _ScratchDosageReader(file, len(labels), has_variant_rows, counts_ref)
    return GenotypeFile(pd.Index(donors), variants, reader)


def _open_raw(header: Row, rows: Iterator[Row], path: Path, options: GenotypeReadOptions) -> GenotypeFile:
    if any(name.endswith("_HET") for name in header.values):
        raise InputError(
            "the table has dominance columns (_HET). Export it with PLINK's --export A, not AD.", path
        )
    label_count = 1 + sum(name in _RAW_COLUMNS for name in header.values)
    file, labels = _copy_dosages(header, rows, label_count, path, options)
    donors = combine_ids(labels[0], labels[1]) if header.values[0] == "IID" else labels[0]
    variants, counts_ref = _parse_variant_names(header.values[label_count - 1 :], is_plink=True)
    return GenotypeFile(
        pd.Index(donors.tolist()), variants, _ScratchDosageReader(file, len(labels), False, counts_ref)
    )


def _open_traw(header: Row, rows: Iterator[Row], path: Path, options: GenotypeReadOptions) -> GenotypeFile:
    file, labels = _copy_dosages(header, rows, len(_TRAW_COLUMNS), path, options)
    labels.columns = pd.Index(["chrom", "name", "morgans", "pos", "counted", "other"])
    # PLINK 2 counts REF. PLINK 1.9 counts the minor allele, which an id may show to be ALT.
    counts_ref = parse_variant_ids(labels.name).alt != labels.counted
    variants = labels[["name", "chrom"]].assign(
        pos=pd.to_numeric(labels.pos, errors="coerce"),
        ref=labels.counted.where(counts_ref, labels.other),
        alt=labels.other.where(counts_ref, labels.counted),
    )
    # The donors are FID_IID. A FID that is 0, or a copy of the IID, is not part of the id.
    donors = pd.Index(header.values[len(_TRAW_COLUMNS) - 1 :]).str.replace(
        r"^0_(.+)$|^(.+)_\2$", r"\1\2", regex=True
    )
    return GenotypeFile(
        donors, variants, _ScratchDosageReader(file, len(labels), True, counts_ref.to_numpy())
    )


def _copy_dosages(
    header: Row, rows: Iterator[Row], label_count: int, path: Path, options: GenotypeReadOptions
) -> tuple[ScratchFile, pd.DataFrame]:
    """Return the numbers of the `rows` in a temporary file, and their `label_count` text fields in a table."""
    file = ScratchFile(np.float32, options.scratch_directory)
    labels = []
    column_ids = header.values[label_count - 1 :]
    for row_labels, values in parse_numeric_rows(header, rows, label_count, path):
        _require_dosages(values, row_labels[0], column_ids, path)
        labels.append(row_labels)
        file.append(values)
    return file, pd.DataFrame(labels)


def _compute_variant_fraction(ids: list[str]) -> float:
    return pd.Series(ids).str.match(_VARIANT_ID).mean()


def _parse_variant_names(names: list[str], *, is_plink: bool) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the variants, and whether each is counted by its REF allele, as in 1:5:A:G_A."""
    suffixes = pd.Series(names, dtype=str).str.extract(_COUNTED_ALLELE)
    if suffixes.counted.isna().any():
        return parse_variant_ids(names), np.zeros(len(names), bool)
    variants = parse_variant_ids(suffixes.name)
    counts_ref = suffixes.counted == variants.ref
    is_allele = counts_ref | (suffixes.counted == variants.alt)
    is_allele |= suffixes.name.str.fullmatch(r"rs\d+") & suffixes.counted.str.fullmatch("[ACGT]+")
    # chr1_5_A_G and chr1_5_A_G_b38 end like a counted allele, but have none.
    if not is_allele.any() and not (is_plink and parse_variant_ids(names).alt.isna().all()):
        return parse_variant_ids(names), np.zeros(len(names), bool)
    variants["alt"] = variants.alt.where(counts_ref, suffixes.counted)
    variants["ref"] = variants.ref.where(variants.ref.notna(), suffixes.other)
    return variants, counts_ref.to_numpy()


def _require_dosages(
    values: np.ndarray, row_id: str, column_ids: "list[str] | pd.Index", source: object
) -> None:
    is_invalid = (values < 0) | (values > MAX_DOSAGE)
    if is_invalid.any():
        index = is_invalid.argmax()
        raise InputError(
            f"{column_ids[index]!r} is {values[index]:g} for {row_id!r}. Beside its ids, the table must hold only "
            "dosages from 0 to 2. Leave missing calls empty.",
            source,
        )


def _select_dosages(dosages: np.ndarray, variants: np.ndarray, donors: np.ndarray) -> np.ndarray:
    rows = np.ascontiguousarray(dosages[variants])
    return rows if len(donors) == rows.shape[1] else rows.take(donors, axis=1)
