"""GWAS summary statistics, streamed so that only the rows in some regions are held in memory."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxgen.errors import InputError, format_names
from jaxgen.io.chromosomes import is_in_regions, match_chromosome_names
from jaxgen.io.formats import Path
from jaxgen.io.rows import MISSING_VALUES, find_header
from jaxgen.io.tables import find_columns
from jaxgen.io.text import ARROW_STRING, parse_positions, read_lines, stream_columns

# The spellings of GWAS-SSF, PLINK 2, regenie, BOLT-LMM, fastGWA and FinnGen, without case and punctuation. GENPOS is
# regenie's position, but BOLT's genetic distance, so it comes last.
_SPELLINGS = {
    "chrom": ("chromosome", "chrom", "chr"),
    "pos": ("basepairlocation", "pos", "bp", "position", "genpos"),
    "slope": ("beta",),
    "ratio": ("oddsratio", "or", "hazardratio"),
    "slope_se": ("standarderror", "se", "logorse", "sebeta"),
    "sample_size": ("n", "obsct"),
    "test": ("test",),
    "case_evidence": ("logorse", "pnospa", "afaltcases"),
}
# The effect allele and the other one. ALLELE1 with ALLELE2 is absent: SAIGE counts the second, and METAL the first.
_ALLELE_SPELLINGS = (("effectallele", "otherallele"), ("ea", "nea"), ("allele1", "allele0"), ("a1", "a2"))
_PLINK_ALLELES = {"alt": ("effectallele", "ea", "a1"), "ref": ("ref",), "listed_alt": ("alt",)}
_NUMERIC = ("slope", "ratio", "slope_se", "sample_size")
_ADDITIVE_TESTS = ("ADD", "ADD-CONDTL")


class Gwas(NamedTuple):
    """The result of `read_gwas`.

    Attributes:
        variants: The rows with a result: chrom, pos, ref, alt (the effect allele), slope (for a ratio, its log),
            slope_se and sample_size, which may be NaN.
        is_case_control: Whether the columns show that the slopes are log odds or hazard ratios.
        source: The name of the file in messages.
    """

    variants: pd.DataFrame
    is_case_control: bool
    source: str


def read_gwas(source: Path | pd.DataFrame, regions: pd.DataFrame | None = None) -> Gwas:
    """Read summary statistics in the layout of GWAS-SSF, PLINK 2, regenie, BOLT-LMM, fastGWA or FinnGen.

    Args:
        source: A text file, which may be compressed; or a table with the same columns.
        regions: A table of chrom, start and end, both inclusive. Only the rows within them are kept, and their
            chromosomes are spelled as there. By default, all rows.

    Returns:
        The additive test of each variant, in the order of the file.
    """
    blocks: Iterable[pd.DataFrame]
    if isinstance(source, pd.DataFrame):
        name = "`gwas`"
        columns = _find_gwas_columns([*source.columns], name)
        selected = source.iloc[:, [*columns.values()]].reset_index(drop=True)
        blocks = [selected.astype(ARROW_STRING).set_axis([*columns], axis=1)]
    else:
        name = str(source)
        columns, blocks = _open_file(source)
    table = pd.concat([_select_rows(block, regions, name) for block in blocks], ignore_index=True)
    if "test" in table and len(table):
        tests = table.test.unique()
        table = table[table.test.str.upper().isin(_ADDITIVE_TESTS)]
        if table.empty:
            raise InputError(f"no row has the additive test, ADD. The tests are {format_names(tests)}.", name)
    values = pd.DataFrame({x: _parse_numbers(table[x], name) for x in _NUMERIC if x in table}, table.index)
    values = values.reindex(columns=_NUMERIC)
    is_case_control = "case_evidence" in columns or bool(values.ratio.notna().any())
    return Gwas(_build_variants(table, values, name), is_case_control, name)


def _open_file(path: Path) -> tuple[dict[str, int], Iterator[pd.DataFrame]]:
    """Return the index of each column, and the blocks of rows after the header and any ## lines before it."""
    lines = ("\n" if line.startswith("##") else line for line in read_lines(path))
    header_line, header, separator = find_header(lines, path)
    first_row = next((line for line in lines if line.strip(",;\t\n ")), None)
    if first_row is None:
        raise InputError("the table has no rows. It needs a header line, then a row for each variant.", path)
    names, fields = (next(csv.reader([line], delimiter=separator)) for line in (header, first_row))
    if separator == " " and "  " in first_row:
        raise InputError(
            "its columns are aligned with several spaces. Put one tab or space between them.", path
        )
    if len(fields) == len(names) + 1 and fields[-1].strip():
        names = ["", *names]  # R writes no name for its row names
    columns = _find_gwas_columns(names, path)
    column_count = len(names) if any(fields[len(names) :]) else max(len(names), len(fields))
    return columns, stream_columns(path, separator, header_line, column_count, columns)


def _find_gwas_columns(names: Sequence[object], source: object) -> dict[str, int]:
    columns = find_columns(names, _SPELLINGS)
    layouts: list[dict[str, tuple[str, ...]]]
    layouts = [{"alt": (effect,), "ref": (other,)} for effect, other in _ALLELE_SPELLINGS]
    layouts += [_PLINK_ALLELES, {"alt": ("alt",), "ref": ("ref",)}]
    columns |= next((x for layout in layouts if len(x := find_columns(names, layout)) == len(layout)), {})
    required = {
        "chromosome": "chrom" in columns,
        "base_pair_location": "pos" in columns,
        "effect_allele and other_allele": "alt" in columns,
        "beta or odds_ratio": "slope" in columns or "ratio" in columns,
        "standard_error": "slope_se" in columns,
    }
    if absent := [name for name, is_found in required.items() if not is_found]:
        raise InputError(
            f"a GWAS needs columns for {'; '.join(absent)}. Its columns are {format_names(names, 30)}. "
            "Rename them to those names.",
            source,
        )
    return columns


def _select_rows(block: pd.DataFrame, regions: pd.DataFrame | None, source: str) -> pd.DataFrame:
    """Parse the positions of a `block` of text, and return its rows within the `regions`."""
    sites = pd.DataFrame({"chrom": block.chrom.str.strip(), "pos": parse_positions(block.pos.str.strip())})
    invalid = block.pos[sites.pos.isna()].dropna()
    if len(invalid := invalid[~invalid.str.strip().str.lower().isin(MISSING_VALUES)]):
        raise InputError(
            f"the position {invalid.iloc[0]!r} is not an integer. Remove any thousands separator, repeated header "
            "or footer.",
            source,
        )
    sites = sites.dropna()
    if regions is not None:
        sites = sites[is_in_regions(sites, regions)]
        sites = sites.assign(chrom=match_chromosome_names(sites.chrom, regions.chrom.unique()))
    rows = block.loc[sites.index].apply(lambda column: column.str.strip())
    return rows.assign(chrom=sites.chrom.astype(ARROW_STRING), pos=sites.pos.astype(int))


def _build_variants(table: pd.DataFrame, values: pd.DataFrame, source: str) -> pd.DataFrame:
    if (values.ratio < 0).any() or (values.slope_se < 0).any():
        raise InputError(
            "an odds ratio or a standard error is negative. Name a column of log odds beta.", source
        )
    alleles = table.filter(["ref", "alt", "listed_alt"]).apply(lambda column: column.str.upper())
    if "listed_alt" in alleles:  # the effect allele may be REF or ALT
        alleles["ref"] = alleles.ref.mask(alleles.ref == alleles.alt, alleles.listed_alt)
    variants = table[["chrom", "pos"]].assign(
        ref=alleles.ref,
        alt=alleles.alt,
        slope=values.slope.fillna(np.log(values.ratio.where(values.ratio > 0))),
        slope_se=values.slope_se,
        sample_size=values.sample_size,
    )
    has_result = np.isfinite(variants.slope) & np.isfinite(variants.slope_se) & (variants.slope_se > 0)
    return variants[has_result].dropna(subset=["ref", "alt"]).reset_index(drop=True)


def _parse_numbers(column: pd.Series, source: str) -> np.ndarray:
    text = column.mask(column.str.lower().isin([*MISSING_VALUES, "#na"]))
    try:
        return np.asarray(pa.array(text, pa.large_string()).cast(pa.float64()))
    except pa.ArrowInvalid as error:
        message = (
            f"a {column.name} is not a number ({error}). Write it with a decimal point, and without units."
        )
        raise InputError(message, source) from None
