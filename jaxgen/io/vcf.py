"""VCF and BCF genotypes, through cyvcf2.

Text is slow to parse and windows overlap, so the records that a run needs are read once, into a temporary file.
"""

import pathlib
import zlib
from array import array
from bisect import bisect
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cache, partial

import cyvcf2
import numpy as np
import pandas as pd
from xopen import xopen

from jaxgen.errors import InputError, format_names, report_read_errors
from jaxgen.io.chromosomes import is_autosome, match_chromosome_names
from jaxgen.io.formats import Path
from jaxgen.io.text import require_bgzf_end
from jaxgen.io.variants import PASSING_FILTERS, GenotypeFile, GenotypeReadOptions
from jaxgen.io.vcf_fields import DosageDecoder, PhaseDecoder
from jaxgen.matrix.scratch import ScratchFile

_COLUMNS = ["name", "chrom", "pos", "ref", "alt", "failed_filter"]


@dataclass(frozen=True)
class _CompressedDosageFile:
    """Each variant's dosages or phases, compressed one by one so that any can be read back."""

    file: ScratchFile
    dtype: type[np.generic]
    offsets: array = field(default_factory=lambda: array("q", [0]), compare=False)

    def append_variant(self, dosages: np.ndarray) -> None:
        self.file.append(np.frombuffer(zlib.compress(dosages.tobytes(), 1), np.uint8))
        self.offsets.append(self.file.size)

    def __call__(self, variants: np.ndarray, donors: np.ndarray) -> np.ndarray:
        starts, stops = np.asarray(self.offsets)[[variants, variants + 1]]
        records = np.split(self.file.read(starts, stops), np.cumsum(stops - starts)[:-1])
        return np.stack([np.frombuffer(zlib.decompress(x.data), self.dtype)[donors] for x in records])


def open_vcf(path: Path, options: GenotypeReadOptions) -> GenotypeFile:
    """Read the dosages, and any phases, of the records of `path` that `options` select."""
    dosage_file = _CompressedDosageFile(ScratchFile(np.uint8, options.scratch_directory), np.float32)
    outputs: list[tuple[Callable[[cyvcf2.Variant], np.ndarray], _CompressedDosageFile]] = [
        (DosageDecoder(path, partial(_scan_haploid_records, path)), dosage_file)
    ]
    phase_file = None
    if options.reads_phases:
        phase_file = _CompressedDosageFile(ScratchFile(np.uint8, options.scratch_directory), np.int8)
        outputs.append((PhaseDecoder(path, options.is_phase_used), phase_file))
    rows = []
    first_ids: list[str] = []
    with report_read_errors(path, "VCF or BCF", Exception):  # cyvcf2 raises bare Exceptions
        require_bgzf_end(path)
        vcf = _open_file(path)
        if not vcf.samples:
            raise InputError(
                "the file has no samples. Give the one with the genotypes, not the sites alone.", path
            )
        is_indexed = options.regions is not None and _has_current_index(path)
        if is_indexed:
            _verify_blocks(path)
        records = (
            vcf if options.regions is None else _iter_records_in_regions(vcf, options.regions, is_indexed)
        )
        for record in records:
            name = record.ID or "."
            if len(first_ids) < 5:
                first_ids.append(name)
            if options.variant_ids is not None and not _has_any_name(record, options.variant_ids):
                continue
            failed_filter = (record.FILTER or "PASS") not in PASSING_FILTERS
            for decode, file in outputs:
                for values in decode(record):
                    file.append_variant(values)
            rows += [
                (name, record.CHROM, record.POS, record.REF, alt, failed_filter)
                for alt in record.ALT or ["."]
            ]
        summary = "" if rows else _summarise_file(vcf, first_ids)
    variants = pd.DataFrame(rows, columns=_COLUMNS)
    return GenotypeFile(pd.Index(vcf.samples), variants, dosage_file, summary, phase_file)


def _open_file(path: Path) -> cyvcf2.VCF:
    # An absolute path keeps htslib from taking the name for a URL.
    return cyvcf2.VCF(str(pathlib.Path(path).absolute()))


def _has_current_index(path: Path) -> bool:
    """Return whether `path` has an index that is as new as it is. With a stale one, htslib silently skips records."""
    modified = int(pathlib.Path(path).stat().st_mtime)
    indexes = [index for suffix in (".tbi", ".csi") if (index := pathlib.Path(f"{path}{suffix}")).exists()]
    return bool(indexes) and all(index.stat().st_mtime >= modified for index in indexes)


def _verify_blocks(path: Path) -> None:
    """Decompress the file, which checks each block's CRC. cyvcf2 ends a region query at a corrupt block silently."""
    with xopen(path, "rb", threads=0, format="gz") as file:
        while file.read(2**20):
            pass


def _has_any_name(record: cyvcf2.Variant, names: Collection[str]) -> bool:
    name = record.ID or "."
    prefixes = name, f"{record.CHROM}:{record.POS}"
    generated_ids = [f"{prefix}:{record.REF}:{alt}" for prefix in prefixes for alt in record.ALT]
    return any(alias in names for alias in (name, *name.split(";"), *generated_ids))


def _summarise_file(vcf: cyvcf2.VCF, first_ids: list[str]) -> str:
    ids = f", and its first ids {format_names(first_ids, 4)}" if first_ids else ""
    return f"The file's chromosomes are {format_names(vcf.seqnames, 4)}{ids}."


def _scan_haploid_records(path: Path, chrom: str) -> Iterator[cyvcf2.Variant]:
    """Yield every record of `path`; with an index, those of `chrom`, the sex chromosomes and the mitochondrion."""
    vcf = _open_file(path)
    if not _has_current_index(path):
        yield from vcf
        return
    names = pd.Series(vcf.seqnames)
    for name in names[~is_autosome(names) | (names == chrom)]:
        yield from vcf(name)


def _iter_records_in_regions(
    vcf: cyvcf2.VCF, regions: pd.DataFrame, is_indexed: bool
) -> Iterator[cyvcf2.Variant]:
    """Yield the records that start in the `regions`, each once."""

    @cache
    def compute_boundaries(chrom: str) -> list[int]:
        """Merge the overlapping regions of `chrom`, and list the first base of each and the base after its last."""
        intervals = regions[match_chromosome_names(regions.chrom, [chrom]).notna()].sort_values("start")
        merged = intervals.groupby((intervals.start > intervals.end.cummax().shift() + 1).cumsum())
        return np.column_stack([merged.start.min().clip(1), merged.end.max() + 1]).ravel().tolist()

    if not is_indexed:
        yield from (record for record in vcf if bisect(compute_boundaries(record.CHROM), record.POS) % 2)
        return
    for chrom in vcf.seqnames:
        boundaries = compute_boundaries(chrom)
        for start, stop in zip(boundaries[::2], boundaries[1::2], strict=True):
            yield from (record for record in vcf(f"{chrom}:{start}-{stop - 1}") if start <= record.POS)
