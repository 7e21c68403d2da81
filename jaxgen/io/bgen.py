"""BGEN genotypes, through the bgen package.

BGEN does not say which allele is the reference. Like PLINK 2 when it writes one, this module takes the last,
unless a variant's id (1:123:A:G) names the first.
"""

import pathlib
import threading
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from bgen import BgenReader
from bgen.reader import BgenVar

from jaxgen.errors import InputError, report_read_errors
from jaxgen.io.formats import Path
from jaxgen.io.plink_ids import combine_ids
from jaxgen.io.probabilities import compute_expected_dosages
from jaxgen.io.text import read_line_blocks, split_fields
from jaxgen.io.variants import GenotypeFile, GenotypeReadOptions, parse_variant_ids, require_last_variant

# The records of a BgenReader share one file position.
_FILE_POSITION_LOCK = threading.Lock()


@dataclass(frozen=True)
class _BgenDosageReader:
    path: pathlib.Path
    records: np.ndarray
    """For each variant, the index of its record in the file."""
    alleles: np.ndarray
    """For each variant, the index of its ALT among the alleles of that record."""

    def __call__(self, variants: np.ndarray, donors: np.ndarray) -> np.ndarray:
        dosages = np.empty((len(variants), len(donors)), np.float32)
        with report_read_errors(self.path, "BGEN", RuntimeError), _FILE_POSITION_LOCK:
            file = _open_cached(self.path, self.path.stat().st_ctime_ns)
            for row, variant in enumerate(variants):
                dosages[row] = _decode_dosages(file[self.records[variant]])[self.alleles[variant], donors]
        return dosages


def open_bgen(path: Path, options: GenotypeReadOptions) -> GenotypeFile:
    """Open the file at `path`. It has random access, so all variants are listed and no `options` apply."""
    path = pathlib.Path(path)
    with (
        report_read_errors(path, "BGEN", RuntimeError),
        BgenReader(str(path.absolute()), delay_parsing=True) as file,
    ):
        donors = pd.Index(file.samples) if file.header.has_sample_ids else _read_sample_ids(path)
        if len(donors) != file.header.nsamples:
            raise InputError(
                f"the file has {file.header.nsamples:,} donors, but its .sample file has {len(donors):,}.",
                path,
            )
        rows = [(record.rsid, record.varid, record.chrom, record.pos, record.alleles) for record in file]
        if not rows or len(rows) != file.header.nvariants:
            raise EOFError(f"found {len(rows):,} of {file.header.nvariants:,} variants")
    variants = _split_alleles(pd.DataFrame(rows, columns=["rsid", "varid", "chrom", "pos", "alleles"]))
    reader = _BgenDosageReader(path.absolute(), variants.index.to_numpy(), variants.pop("allele").to_numpy())
    require_last_variant(reader, len(variants))
    return GenotypeFile(donors, variants.reset_index(drop=True), reader)


def _split_alleles(records: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each ALT allele, indexed by record. `allele` is its index within the record."""
    first = records.alleles.str[0]
    is_ref_first = (parse_variant_ids(records.rsid).ref == first) | (
        parse_variant_ids(records.varid).ref == first
    )
    variants = pd.DataFrame(
        {
            "name": records.rsid.mask(records.rsid.isin(["", "."]), records.varid),
            "chrom": records.chrom.str.replace(r"^0(\d)$", r"\1", regex=True),  # QCTOOL writes 01 for 1
            "pos": records.pos,
            "ref": first.where(is_ref_first, records.alleles.str[-1]),
            "alt": records.alleles,
        }
    ).explode("alt")
    variants["allele"] = variants.groupby(level=0).cumcount().to_numpy()
    ref_indices = (records.alleles.str.len() - 1).mask(is_ref_first, 0)
    return variants[variants.allele.to_numpy() != ref_indices[variants.index].to_numpy()].copy()


def _read_sample_ids(path: pathlib.Path) -> pd.Index:
    """Read the .sample file beside `path`, which has column names, column types and then a line for each donor."""
    sample_path = path.with_suffix(".sample")
    if not sample_path.exists():
        raise InputError(f"the file stores no donor ids. Put its .sample file at {sample_path}.", path)
    fields = split_fields(pd.concat(read_line_blocks(sample_path)), 2)
    has_two_ids = fields[1].iloc[:1].str.upper().isin(["ID_2", "IID"]).all()
    ids = combine_ids(fields[0].iloc[2:], fields[1].iloc[2:]) if has_two_ids else fields[0].iloc[2:]
    return pd.Index(ids.tolist())


@lru_cache(maxsize=32)
def _open_cached(path: pathlib.Path, change_time: int) -> BgenReader:
    """Open `path` once for each `change_time`. Without a .bgi index, the first access to a record scans the file."""
    return BgenReader(str(path), delay_parsing=True)


def _decode_dosages(record: BgenVar) -> np.ndarray:
    """Return the dosages of `record` as alleles by donors, from 0 to 2 whatever the ploidy."""
    probabilities = record.probabilities
    allele_count = len(record.alleles)
    if not record.is_phased:
        return compute_expected_dosages(probabilities, record.ploidy, allele_count)
    haplotypes = probabilities.reshape(len(probabilities), -1, allele_count)
    dosages = np.nansum(haplotypes, 1).T * 2 / np.maximum(record.ploidy, 1)
    return np.where(np.isnan(probabilities[:, 0]), np.nan, dosages)
