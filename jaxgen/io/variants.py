"""The table of variants that every genotype format is read into."""

import pathlib
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from anndata.utils import make_index_unique

from jaxgen.io.text import ARROW_STRING

DosageReader = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From ascending variant indices and ascending donor indices to their dosages, variants by donors.

They are float32 with NaN for a missing call, or hard calls as int8 with a negative value for a missing one.
"""

VARIANT_STATUSES = {
    "ok": "The variant can be tested.",
    "failed_filter": "Its FILTER in the VCF or .pvar file reports a failure.",
    "placeholder_allele": "Its ALT is `*` (a spanning deletion), `<*>` or `<NON_REF>`.",
}
"""The meaning of each value of `Genotypes.variants["status"]`."""
PASSING_FILTERS = ("PASS", ".", "NA", "GENOTYPED", "PASS;GENOTYPED", "GENOTYPED_ONLY", "PASS;GENOTYPED_ONLY")
"""The values of FILTER that report no failure. R writes a missing one as NA, and Minimac marks typed variants."""
MAX_DOSAGE = 2.01
"""Two alleles, plus the rounding error of a dosage that was written as text."""

_PLACEHOLDER_ALLELES = ["*", "<*>", "<NON_REF>"]
# chr1:123:A:G, chr1_123_A_G_b38 or 1:123.
_POSITIONAL_ID = (
    r"(?i)^(?P<chrom>(?:chr)?(?:\d+|[XY]|MT?))[:_](?P<pos>\d+)"
    r"(?:[:_](?P<ref>[ACGT]+)[:_](?P<alt>[ACGT]+))?(?:_|$)"
)


class GenotypeReadOptions(NamedTuple):
    """The arguments of `read_genotypes`, which every reader of genotypes takes.

    Attributes:
        regions: A table of chrom, start and end. A reader may skip the variants outside them.
        variant_ids: A reader may skip the variants that have none of these ids.
        scratch_directory: The directory for the binary copy of a text format, or None for the system's.
        reads_phases: Whether a reader that makes such a copy must include the phases.
        is_phase_used: Whether those are compared between variants, so that they must be of one phase set.
    """

    regions: pd.DataFrame | None
    variant_ids: Collection[str] | None
    scratch_directory: pathlib.Path | None
    reads_phases: bool = False
    is_phase_used: bool = True


class GenotypeFile(NamedTuple):
    """One opened file.

    Attributes:
        donors: The donor ids.
        variants: A row for each ALT allele: name, chrom, pos, ref, alt, and failed_filter if the format has a FILTER.
        reader: Reads their dosages.
        summary: What the file holds, for the error message if no file has a selected variant.
        phase_reader: Reads the codes of `io.phases` as int8, if the file has them.
    """

    donors: pd.Index
    variants: pd.DataFrame
    reader: DosageReader
    summary: str = ""
    phase_reader: DosageReader | None = None


def to_float_dosages(dosages: np.ndarray) -> np.ndarray:
    """Return the result of a `DosageReader` as float32, with NaN for a missing call."""
    if dosages.dtype != np.int8:
        return dosages
    values = dosages.astype(np.float32)
    np.copyto(values, np.nan, where=dosages < 0)
    return values


def require_last_variant(reader: DosageReader, variant_count: int) -> None:
    """Read the last variant, so that a truncated file fails when it is opened and not at the end of a run."""
    reader(np.array([variant_count - 1]), np.arange(1))


def build_variant_table(variants: pd.DataFrame) -> pd.DataFrame:
    """Return `Genotypes.variants` for the `GenotypeFile.variants` of all files, in the same order."""
    dtypes = dict.fromkeys(["name", "chrom", "ref", "alt"], ARROW_STRING) | {"pos": pd.Int64Dtype()}
    table = variants[["chrom", "pos", "ref", "alt", "name"]].astype(dtypes)
    table.insert(0, "variant_id", _create_unique_ids(table))
    table["status"] = pd.Series("ok", table.index, pd.CategoricalDtype(list(VARIANT_STATUSES)))
    table.loc[table.alt.isin(_PLACEHOLDER_ALLELES), "status"] = "placeholder_allele"
    if "failed_filter" in variants:
        table.loc[variants.failed_filter.eq(True), "status"] = "failed_filter"
    return table


def list_variant_aliases(variants: pd.DataFrame) -> pd.Series:
    """List every id by which a user may name a variant.

    Args:
        variants: `Genotypes.variants`.

    Returns:
        Each variant's `variant_id`, its `name` and the parts of a name such as `rs1;rs2`, without repeats.
        The index holds the variant's row.
    """
    parts = variants.name[variants.name.str.contains(";", regex=False)].str.split(";").explode()
    names = variants.name[variants.name != variants.variant_id]
    return pd.concat([variants.variant_id, names, parts.astype(ARROW_STRING)]).rename("variant_id")


def parse_variant_ids(ids: Collection[str]) -> pd.DataFrame:
    """Return name, chrom, pos, ref and alt for `ids` such as chr1:123:A:G. What an id does not state is missing."""
    names = pd.Series(ids, dtype=str)
    variants = names.str.extract(_POSITIONAL_ID)
    return variants.assign(name=names, pos=pd.to_numeric(variants.pos))


def _create_unique_ids(variants: pd.DataFrame) -> pd.Series:
    """Name variants without an id by their position, and distinguish repeated ids by their alleles."""
    ids = variants.name.copy()
    unnamed = variants[ids.isin([".", ""]) & variants.pos.notna()]
    positions = unnamed.chrom + ":" + unnamed.pos.astype(ARROW_STRING)
    ids[unnamed.index] = positions + ":" + unnamed.ref + ":" + unnamed.alt
    if _are_distinct(ids):
        return ids
    has_alleles = variants.ref.notna() & variants.alt.notna()
    shared = variants[ids.duplicated(keep=False) & (ids == variants.name) & has_alleles]
    ids[shared.index] = shared.name + ":" + shared.ref + ":" + shared.alt
    if (is_repeated := ids.duplicated(keep=False)).any():
        ids[is_repeated] = make_index_unique(pd.Index(ids[is_repeated], dtype=object))
    return ids


def _are_distinct(ids: pd.Series) -> bool:
    return pc.count_distinct(pa.array(ids)).as_py() == len(ids)
