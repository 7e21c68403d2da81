"""Reading a fine-mapping run: its signals, and the variants of the loci that have any, one row group at a time."""

import pathlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import pandas as pd
import pyarrow.compute as pc
from pyarrow import parquet

from jaxgen.eqtl.fine_mapping.api import COMMAND
from jaxgen.eqtl.fine_mapping.columns import CONTEXTS_FILE, SIGNALS_FILE, VARIANTS_FILE
from jaxgen.errors import InputError, report_read_errors
from jaxgen.io.chromosomes import match_chromosome_names, merge_pseudoautosomal
from jaxgen.io.formats import Path
from jaxgen.io.rows import FORMULA_ESCAPE
from jaxgen.io.tables import to_dataframe
from jaxgen.runs.follow_up import read_parent_manifest

# In a narrower window, the flank of a GWAS signal would seem to be its peak.
_MIN_SPAN = 200_000


@dataclass(frozen=True)
class MappedRun:
    """A fine-mapping run.

    Attributes:
        path: Its variants.parquet, in which each row group has entire genes.
        signals: Its table of signals.
        contexts: Its table of contexts, or None.
        regions: For each gene with a signal: the `row_group` that has it, and its window's chrom, start and end.
    """

    path: pathlib.Path
    signals: pd.DataFrame
    contexts: pd.DataFrame | None
    regions: pd.DataFrame

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Open the run in `directory`. Raise InputError if its variants cannot be matched to a GWAS."""
        manifest = read_parent_manifest(directory, [COMMAND])
        path = pathlib.Path(directory, VARIANTS_FILE)
        signals = _read_result(pathlib.Path(directory, SIGNALS_FILE))
        contexts = None
        if CONTEXTS_FILE in manifest["files"]:
            contexts = _read_result(pathlib.Path(directory, CONTEXTS_FILE))
        if (signals[["chrom", "pos", "ref", "alt"]].isna().any(axis=1)).any():
            raise InputError(
                "a GWAS is matched by position and alleles, which these genotypes lack. Run the screen on PLINK, BGEN "
                "or VCF files, or name the variants like chr1:12345:A:G.",
                directory,
            )
        regions = (
            pd.DataFrame()
            if signals.empty
            else _widen_regions(pd.concat(_list_regions(path), ignore_index=True))
        )
        return cls(path, signals, contexts, regions)

    @property
    def locus_key(self) -> list[str]:
        """The columns that identify a locus."""
        return [name for name in ("phenotype_id", "group") if name in self.signals]

    def read_variants(self, row_group: int) -> pd.DataFrame:
        """Return the variants in `row_group` of the loci that have a signal."""
        with report_read_errors(self.path, "Parquet"), parquet.ParquetFile(self.path) as file:
            table = file.read_row_group(row_group, [name for name in file.schema_arrow.names if name != "ld"])
        variants = to_dataframe(table.filter(pc.field("nearest_set").is_valid()))
        return variants.assign(chrom=match_chromosome_names(variants.chrom, self.regions.chrom.unique()))


def _read_result(path: pathlib.Path) -> pd.DataFrame:
    """Read a table that `io.format_table` wrote, which may have no rows. Only the text NaN is missing."""
    labels = ["phenotype_id", "group", "context", "gene_name", "variant_id", "chrom", "ref", "alt"]
    dtypes = dict.fromkeys(labels, "string[python]")
    with report_read_errors(path, "a result of `finemap`"):
        table = pd.read_table(path, dtype=dtypes, na_values="NaN", keep_default_na=False)
    return table.replace(FORMULA_ESCAPE, r"\1", regex=True)


def _widen_regions(regions: pd.DataFrame) -> pd.DataFrame:
    margins = (_MIN_SPAN - (regions.end - regions.start)).clip(lower=0) // 2
    return regions.assign(
        chrom=merge_pseudoautosomal(regions.chrom), start=regions.start - margins, end=regions.end + margins
    )


def _list_regions(path: pathlib.Path) -> Iterator[pd.DataFrame]:
    columns = ["phenotype_id", "chrom", "pos", "nearest_set"]
    with report_read_errors(path, "Parquet"), parquet.ParquetFile(path, read_dictionary=columns[:2]) as file:
        for row_group in range(file.num_row_groups):
            variants = file.read_row_group(row_group, columns).drop_null().to_pandas()
            spans = variants.groupby(columns[:2], observed=True).pos.agg(start="min", end="max").reset_index()
            yield spans.astype(dict.fromkeys(columns[:2], str)).assign(row_group=row_group)
