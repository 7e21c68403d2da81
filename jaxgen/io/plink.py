"""PLINK 1 and PLINK 2 genotypes. The dosages are read through pgenlib."""

import pathlib
from itertools import chain, takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.errors import InputError, report_read_errors
from jaxgen.io.formats import Path
from jaxgen.io.pgen import PgenDosageReader
from jaxgen.io.plink_ids import read_ids
from jaxgen.io.tables import to_dataframe
from jaxgen.io.text import (
    ARROW_STRING,
    parse_positions,
    read_line_blocks,
    read_lines,
    read_tab_separated,
    require_valid_lines,
    split_fields,
)
from jaxgen.io.variants import PASSING_FILTERS, GenotypeFile, GenotypeReadOptions, require_last_variant

# For PLINK 2 and PLINK 1: the suffixes of the files of dosages, of variants and of donors.
_SUFFIXES = ((".pgen",), (".pvar", ".pvar.zst"), (".psam",)), ((".bed",), (".bim",), (".fam",))
# A space in an id shifts the fields: the position becomes the fifth, and two alleles follow it.
_SHIFTED_BIM_LINE = r"\s*(?:\S+\s+){4}\d+\s+\S+\s+\S"
_BIM_COLUMNS = ["CHROM", "ID", "CM", "POS", "ALT", "REF"]
_RECORD_COLUMNS = {"ID": "name", "CHROM": "chrom", "POS": "pos", "REF": "ref", "ALT": "alt"}
_BED_HEADER_BYTES = 3
_PADDING_SAMPLE_SIZE = 10_000
# No real donor is homozygous for allele 1 at all of this many variants.
_MIN_VARIANTS_FOR_EXTRA_DONOR = 100


def find_plink_files(path: Path) -> list[pathlib.Path] | None:
    """Return the files of the dosages, variants and donors, if `path` is one of them or their prefix."""
    for fileset in _SUFFIXES:
        path_suffix = next((suffix for suffix in chain(*fileset) if str(path).endswith(suffix)), "")
        prefix = str(path).removesuffix(path_suffix)
        files = [_find_existing_file(prefix, suffixes) for suffixes in fileset]
        if path_suffix or (files[0].exists() and not pathlib.Path(path).is_file()):
            if absent := [str(file) for file in files if not file.exists()]:
                raise InputError(f"PLINK genotypes are three files. Missing: {', '.join(absent)}.", path)
            return files
    return None


def _find_existing_file(prefix: str, suffixes: tuple[str, ...]) -> pathlib.Path:
    """Return `prefix` with the first of the `suffixes` for which a file exists, or else with the first."""
    paths = [pathlib.Path(prefix + suffix) for suffix in suffixes]
    return next(filter(pathlib.Path.exists, paths), paths[0])


def open_plink(path: Path, options: GenotypeReadOptions) -> GenotypeFile:
    """Open the fileset of `path`. It has random access, so all variants are listed and no `options` apply."""
    files = find_plink_files(path)
    if files is None:
        raise InputError(
            "PLINK files must be uncompressed, with lower-case suffixes. Decompress or rename it.", path
        )
    dosage_path, variant_path, donor_path = files
    donors = read_ids(donor_path)
    records = _read_regular_records(variant_path)
    if records is None:
        records = _read_variant_records(variant_path)
    variants = records
    alt_counts = np.ones(len(records), np.int32)
    if records.alt.str.contains(",", regex=False).any():
        alleles = pc.split_pattern(pa.array(records.alt), ",")
        alt_counts = np.asarray(pc.list_value_length(alleles))
        variants = records.loc[records.index.repeat(alt_counts)].reset_index(drop=True)
        variants["alt"] = pd.array(pc.list_flatten(alleles), ARROW_STRING)

    if dosage_path.suffix == ".bed":
        _require_bed_shape(dosage_path, len(records), len(donors))
    reader = PgenDosageReader(dosage_path.absolute(), len(donors), alt_counts)
    require_last_variant(reader, len(variants))
    phase_reader = reader.read_phases if dosage_path.suffix == ".pgen" else None
    return GenotypeFile(donors, variants, reader, phase_reader=phase_reader)


def _read_regular_records(path: pathlib.Path) -> pd.DataFrame | None:
    """Return what `_read_variant_records` does, if the fields are separated by single tabs and not padded."""
    header = [*takewhile(lambda line: line.startswith("#"), read_lines(path))]
    names = header[-1].removeprefix("#").split() if header else _BIM_COLUMNS
    columns = [*_RECORD_COLUMNS, *({"FILTER"} & {*names})]
    types = dict.fromkeys(columns, pa.large_string()) | {"POS": pa.int64()}
    table = read_tab_separated(path, len(header), names, types)
    if table is None or not len(table):
        return None
    fields = to_dataframe(table)
    for name in columns:
        if name != "POS" and _has_whitespace_or_empty_field(table[name]):
            return None
    return _build_records(fields, fields["POS"])


def _has_whitespace_or_empty_field(column: pa.ChunkedArray) -> bool:
    has_whitespace = any(b" " in chunk.buffers()[-1].to_pybytes() for chunk in column.chunks)
    return has_whitespace or pc.min(pc.binary_length(column)).as_py() == 0


def _build_records(fields: pd.DataFrame, positions: pd.Series) -> pd.DataFrame:
    records = fields[[*_RECORD_COLUMNS]].rename(columns=_RECORD_COLUMNS)
    failed_filter = ~fields["FILTER"].isin(PASSING_FILTERS) if "FILTER" in fields else False
    return records.assign(pos=positions.astype(int), failed_filter=failed_filter)


def _read_variant_records(path: pathlib.Path) -> pd.DataFrame:
    """Return a row for each line of a .bim or .pvar file. A .pvar without a header has the columns of a .bim."""
    names = _BIM_COLUMNS
    parts = []
    for block in read_line_blocks(path):
        for header in block[block.str.startswith("#CHROM")]:
            names = header.removeprefix("#").split()
        lines = block[~block.str.startswith("#")]
        with report_read_errors(path, "PLINK variants"):
            fields = split_fields(lines, len(names)).set_axis(names, axis=1)
            positions = parse_positions(fields["POS"])
            is_valid = fields[names[-1]].notna() & positions.notna()
            if names is _BIM_COLUMNS:
                is_valid &= ~lines.str.match(_SHIFTED_BIM_LINE)
            require_valid_lines(lines, is_valid, f"the fields {', '.join(names)}", path)
            parts.append(_build_records(fields, positions))
    if not sum(map(len, parts)):
        raise InputError("the file lists no variants. Check that the file is complete.", path)
    return pd.concat(parts, ignore_index=True)


def _require_bed_shape(path: pathlib.Path, variant_count: int, donor_count: int) -> None:
    """Check the counts against the .bed's size and padding: each byte has four 2-bit calls, padded with zeros."""
    row_bytes = -(-donor_count // 4)
    advice = "Check that the three files are complete and belong together."
    if path.stat().st_size != _BED_HEADER_BYTES + variant_count * row_bytes:
        raise InputError(
            f"the file size does not match the {variant_count:,} variants of the .bim and the {donor_count:,} donors "
            f"of the .fam. {advice}",
            path,
        )
    rows = np.memmap(path, np.uint8, "r", _BED_HEADER_BYTES, (variant_count, row_bytes))
    last_bytes = rows[:: 1 + variant_count // _PADDING_SAMPLE_SIZE, -1].astype(int)
    from_last_donor = last_bytes >> 2 * ((donor_count - 1) % 4)
    if (from_last_donor >> 2).any():
        raise InputError(
            f"the file has calls for more than the {donor_count:,} donors of the .fam. {advice}", path
        )
    if variant_count >= _MIN_VARIANTS_FOR_EXTRA_DONOR and last_bytes.any() and not from_last_donor.any():
        raise InputError(
            f"the file has calls for fewer than the {donor_count:,} donors of the .fam. {advice}", path
        )
