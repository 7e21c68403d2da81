"""Genotypes from one file or several: a table of the variants, and their dosages on demand."""

import glob
import os
import pathlib
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, format_names
from jaxgen.io import formats
from jaxgen.io.chromosomes import strip_chromosome_prefix
from jaxgen.io.dosage_tables import open_dosage_frame
from jaxgen.io.formats import Path
from jaxgen.io.plink import find_plink_files
from jaxgen.io.variants import (
    DosageReader,
    GenotypeFile,
    GenotypeReadOptions,
    build_variant_table,
    to_float_dosages,
)
from jaxgen.validation import require_unique

GenotypePaths: TypeAlias = Path | Sequence[Path]
"""A file, a PLINK prefix or a glob pattern; or a list of those."""


@dataclass(frozen=True)
class Genotypes:
    """Opened genotypes.

    Attributes:
        donors: The donor ids.
        variants: A row for each ALT allele: variant_id (unique), chrom, pos, ref, alt, name (the id as it was
            written) and status (a key of `VARIANT_STATUSES`).
        reader: A picklable function from ascending variant indices and donor indices to their ALT dosages.
        source: The name of the files in messages.
        phase_reader: The `reader` of `to_phases`, or None if the phases are absent or were not read.
    """

    donors: pd.Index
    variants: pd.DataFrame
    reader: DosageReader
    source: str
    phase_reader: DosageReader | None = None

    def read(self, variants: np.ndarray, donors: np.ndarray | None = None) -> np.ndarray:
        """Read ALT dosages.

        Args:
            variants: Indices into `self.variants`, in any order.
            donors: Indices into `self.donors`, in any order. By default, all.

        Returns:
            A float32 array of variants by donors, with NaN for a missing call.
        """
        values = self.read_compact(variants, donors)
        return values.astype(np.float32) if self.reader is self.phase_reader else to_float_dosages(values)

    def read_compact(self, variants: np.ndarray, donors: np.ndarray | None = None) -> np.ndarray:
        """Read ALT dosages in the type that their file gives, which for hard calls may be a quarter of the size.

        Args:
            variants: As for `read`.
            donors: As for `read`.

        Returns:
            What `read` returns; or an int8 array with a negative value for a missing call.
        """
        donors = np.arange(len(self.donors)) if donors is None else donors
        return _read_in_any_order(self.reader, variants, donors)

    def to_phases(self) -> "Genotypes":
        """Switch from the dosages to the phases of the heterozygous calls.

        Returns:
            The same variants and donors. In place of a dosage, `read` returns 1 if ALT is on the first haplotype,
            −1 if it is on the second, 2 for an unphased heterozygote, and otherwise 0.

        Raises:
            InputError: If the format has no phases, or a VCF was opened without `phased`.
        """
        if self.phase_reader is None:
            raise InputError(
                "allelic counts need phased `genotypes`, as a VCF, BCF or PLINK 2 (.pgen) file, and these have no "
                "phases.",
                self.source,
            )
        return replace(self, reader=self.phase_reader)


def read_genotypes(
    source: GenotypePaths | pd.DataFrame | Genotypes,
    *,
    regions: pd.DataFrame | None = None,
    names: Collection[str] | None = None,
    scratch_directory: pathlib.Path | None = None,
    phased: bool = False,
) -> Genotypes:
    """Open PLINK 1 or 2, BGEN, VCF or BCF files, or tables of dosages. No dosages stay in memory.

    Args:
        source: A file, a PLINK prefix or a glob pattern; a list of those; or a DataFrame of donors by variants.
            A `Genotypes` is returned unchanged.
        regions: A table of chrom, start and end. Variants outside them may be skipped.
        names: Variant ids. Other variants may be skipped.
        scratch_directory: The directory for a binary copy of text formats. By default, the system's.
        phased: Also copy the phases of a VCF or BCF file, for `Genotypes.to_phases`.

    Returns:
        The variants of all files in genome order, for the donors that every file has.
    """
    if isinstance(source, Genotypes):
        return source
    if isinstance(source, pd.DataFrame):
        return _combine_files({"`genotypes`": open_dosage_frame(source)})
    return _open_files(source, GenotypeReadOptions(regions, names, scratch_directory, phased))


def read_phases(
    path: GenotypePaths,
    *,
    is_phase_used: bool = True,
    regions: pd.DataFrame | None = None,
    names: Collection[str] | None = None,
    scratch_directory: pathlib.Path | None = None,
) -> Genotypes:
    """Open the heterozygous calls of VCF, BCF or PLINK 2 files, with their phase.

    Args:
        path: A file or a glob pattern, or a list of those.
        is_phase_used: Whether the phase is used. If so, a donor may have only one phase set on a chromosome.
        regions: As for `read_genotypes`.
        names: As for `read_genotypes`.
        scratch_directory: As for `read_genotypes`.

    Returns:
        The variants of all files, for the donors that every file has, as `Genotypes.to_phases` returns them.
    """
    options = GenotypeReadOptions(regions, names, scratch_directory, True, is_phase_used)
    return _open_files(path, options).to_phases()


def list_genotype_files(source: object) -> list[pathlib.Path]:
    """List the files that `read_genotypes` reads.

    Args:
        source: As for `read_genotypes`.

    Returns:
        Every file, including those of a PLINK fileset and BGEN's .sample. There are none for data in memory.
    """
    if not isinstance(source, str | os.PathLike | list | tuple):
        return []
    files = []
    for path in _expand_paths(source):
        files += find_plink_files(path) or [path]
        if formats.BGEN in formats.match_formats(path) and path.with_suffix(".sample").exists():
            files.append(path.with_suffix(".sample"))
    return files


def _open_files(source: GenotypePaths, options: GenotypeReadOptions) -> Genotypes:
    paths = _expand_paths(source)
    return _combine_files(
        {str(path): formats.load_reader(path, "genotypes")(path, options) for path in paths}
    )


def _expand_paths(source: GenotypePaths) -> list[pathlib.Path]:
    """Return one path for each distinct file or PLINK fileset."""
    patterns = list(source) if isinstance(source, Sequence) and not isinstance(source, str) else [source]
    if not patterns or not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        message = f"give a path, a list of paths or a DataFrame, not {type(source).__name__}."
        raise InputError(message, "`genotypes`")
    paths: dict[pathlib.Path, pathlib.Path] = {}
    for pattern in patterns:
        for match in _expand_pattern(pathlib.Path(pattern)):
            path = (find_plink_files(match) or [match])[0]
            paths.setdefault(path.resolve(), path)
    return list(paths.values())


def _expand_pattern(pattern: pathlib.Path) -> list[pathlib.Path]:
    if pattern.exists() or not re.search(r"[*?[]", str(pattern)):
        return [pattern]
    # Path.glob takes no absolute pattern. A pattern may also stand for PLINK prefixes.
    names = [name for end in ("", ".pgen", ".bed") for name in glob.glob(f"{pattern}{end}")]  # noqa: PTH207
    if not names:
        raise InputError("no file matches this pattern. Check its directory and spelling.", pattern)
    paths = [pathlib.Path(name) for name in sorted(names, key=_split_digits)]
    # A pattern such as chr* also matches indexes and logs.
    registered = [
        path for path in paths if any("genotypes" in x.readers for x in formats.match_formats(path))
    ]
    return registered or paths


def _split_digits(text: str) -> list[str | int]:
    """Return a sort key for `text`, under which chr2 precedes chr10."""
    return [int(file) if file.isdigit() else file for file in re.split(r"(\d+)", text)]


def _combine_files(files: dict[str, GenotypeFile]) -> Genotypes:
    first_name, *other_names = files
    source = first_name + (f" and {len(other_names):,} more" if other_names else "")
    donors = _find_shared_donors(files)
    non_empty = [file for file in files.values() if len(file.variants)]
    if not non_empty:
        raise InputError(
            f"none of the variants that the run needs is in the genotypes. {files[first_name].summary}",
            source,
        )
    if not other_names:
        file = non_empty[0]
        return Genotypes(donors, build_variant_table(file.variants), file.reader, source, file.phase_reader)

    non_empty.sort(key=_get_first_position)
    variants = pd.concat([file.variants for file in non_empty], ignore_index=True)
    offsets = np.cumsum([0, *(len(file.variants) for file in non_empty)])
    _require_disjoint(variants, offsets, source)
    donor_indices = [file.donors.get_indexer(donors) for file in non_empty]
    reader = _ConcatenatedReader([file.reader for file in non_empty], offsets, donor_indices)
    phase_readers = [file.phase_reader for file in non_empty if file.phase_reader is not None]
    phase_reader = replace(reader, readers=phase_readers) if len(phase_readers) == len(non_empty) else None
    return Genotypes(donors, build_variant_table(variants), reader, source, phase_reader)


def _find_shared_donors(files: dict[str, GenotypeFile]) -> pd.Index:
    shared = next(iter(files.values())).donors
    for name, file in files.items():
        is_shared = shared.isin(require_unique(file.donors, "donors", name))
        if not is_shared.any():
            raise InputError(
                f"none of its donors ({format_names(file.donors, 4)}) is in the other genotype files "
                f"({format_names(shared, 4)}). Each file must have other variants of the same donors.",
                name,
            )
        shared = shared[is_shared]
    return shared


def _get_first_position(file: GenotypeFile) -> tuple[list[str | int], int]:
    first = file.variants.iloc[0]
    if pd.isna(first.pos):
        return [], 0
    chrom = re.sub("^MT?$", "Z", strip_chromosome_prefix(first.chrom))  # sorts as 1, 2, ..., X, Y, MT
    return _split_digits(chrom), first.pos


def _require_disjoint(variants: pd.DataFrame, offsets: np.ndarray, source: str) -> None:
    """Reject a variant that is in two files, which would count twice in the multiple-testing correction."""
    keys = ["name", "chrom", "pos", "ref", "alt"]
    file_indices = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    repeated = variants.assign(file=file_indices)[variants.duplicated(keys, keep=False)]
    repeated = repeated.drop_duplicates([*keys, "file"])
    if len(overlap := repeated[repeated.duplicated(keys)]):
        ids = build_variant_table(overlap.head(5)).variant_id
        raise InputError(
            f"these variants are in several files: {format_names(ids, 4)}. Give each once.", source
        )


@dataclass(frozen=True)
class _ConcatenatedReader:
    readers: list[DosageReader]
    offsets: np.ndarray
    """The index of each file's first variant, and then the variant count."""
    donor_indices: list[np.ndarray]
    """For each file, the index in it of each shared donor."""

    def __call__(self, variants: np.ndarray, donors: np.ndarray) -> np.ndarray:
        groups = np.split(variants, variants.searchsorted(self.offsets[1:-1]))
        files = zip(self.readers, groups, self.offsets[:-1], self.donor_indices, strict=True)
        parts = [
            _read_in_any_order(reader, group - offset, indices[donors])
            for reader, group, offset, indices in files
            if len(group)
        ]
        has_one_dtype = len({part.dtype for part in parts}) == 1
        return np.concatenate(parts if has_one_dtype else [*map(to_float_dosages, parts)])


def _read_in_any_order(reader: DosageReader, variants: np.ndarray, donors: np.ndarray) -> np.ndarray:
    if not len(variants):
        return np.zeros((0, len(donors)), np.float32)
    rows, row_order = np.unique(variants, return_inverse=True)
    columns, column_order = np.unique(donors, return_inverse=True)
    dosages = reader(rows, columns)
    if not np.array_equal(rows, variants):
        dosages = dosages[row_order]
    return dosages if np.array_equal(columns, donors) else dosages.take(column_order, axis=1)
