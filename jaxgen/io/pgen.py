"""The dosages and phases of a .pgen or .bed file, through pgenlib."""

import os
import pathlib
import threading
from functools import cached_property

import numpy as np
import pgenlib

from jaxgen.errors import report_read_errors
from jaxgen.io.phases import encode_phases
from jaxgen.io.variants import to_float_dosages

# The dosages that are decoded at a time, so that they stay in cache.
_BLOCK_VALUES = 2**16
# A PgenReader has one file position and one subset of donors.
_READER_LOCK = threading.Lock()


class PgenDosageReader:
    """A `DosageReader`, in which each ALT allele counts as a variant.

    Args:
        path: The .pgen or .bed file.
        donor_count: The number of its donors.
        alt_counts: The number of ALT alleles of each record.
    """

    def __init__(self, path: pathlib.Path, donor_count: int, alt_counts: np.ndarray) -> None:
        self._path = path
        self._donor_count = donor_count
        self._alt_counts = alt_counts
        self._first_variants = np.cumsum(np.r_[0, alt_counts])

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._path, self._donor_count, self._alt_counts)

    def __call__(self, variants: np.ndarray, donors: np.ndarray) -> np.ndarray:
        records = self._find_records(variants)
        is_biallelic = self._alt_counts[records] == 1
        calls = np.empty((len(variants), len(donors)), np.int8)
        with report_read_errors(self._path, "PLINK genotypes", RuntimeError), _READER_LOCK:
            self._file.change_sample_subset(donors.astype(np.uint32))
            biallelic = self._read_biallelic(records[is_biallelic], len(donors))
            if is_biallelic.all():
                return biallelic
            for row in np.flatnonzero(~is_biallelic):  # multiallelic records store only hard calls
                allele = variants[row] - self._first_variants[records[row]] + 1
                self._file.read(records[row], calls[row], allele)
        dosages = calls if biallelic.dtype == np.int8 else to_float_dosages(calls)
        dosages[is_biallelic] = biallelic
        return dosages

    def read_phases(self, variants: np.ndarray, donors: np.ndarray) -> np.ndarray:
        """Return the codes of `io.phases`, as a `DosageReader` does the dosages."""
        records = self._find_records(variants)
        alts = (variants - self._first_variants[records] + 1).astype(np.int16)[:, None]
        codes = np.empty((len(variants), len(donors)), np.int8)
        block_size = 1 + _BLOCK_VALUES // len(donors)
        with report_read_errors(self._path, "PLINK genotypes", RuntimeError), _READER_LOCK:
            self._file.change_sample_subset(donors.astype(np.uint32))
            for start in range(0, len(records), block_size):
                rows = slice(start, start + block_size)
                alleles = np.empty((len(records[rows]), 2 * len(donors)), np.int32)
                is_phased = np.empty_like(codes[rows], bool)
                self._file.read_alleles_and_phasepresent_list(records[rows], alleles, is_phased)
                first, second = (alleles[:, offset::2].astype(np.int16) for offset in (0, 1))
                codes[rows] = encode_phases(first, second, is_phased, alts[rows])
        return codes

    def _find_records(self, variants: np.ndarray) -> np.ndarray:
        return (self._first_variants.searchsorted(variants, "right") - 1).astype(np.uint32)

    @cached_property
    def _file(self) -> pgenlib.PgenReader:
        """It stays open, because opening reads the index of all records."""
        allele_offsets = self._first_variants + np.arange(len(self._first_variants))  # with REF
        return pgenlib.PgenReader(
            os.fsencode(self._path),
            self._donor_count,
            len(self._alt_counts),
            allele_idx_offsets=allele_offsets.astype(np.uintp),
        )

    def _read_biallelic(self, records: np.ndarray, donor_count: int) -> np.ndarray:
        """Return int8 if all `records` are hard calls, which a .pgen shows only when they are read."""
        calls = np.empty((len(records), donor_count), np.int8)
        if self._path.suffix == ".bed":
            self._file.read_list(records, calls)
            return calls
        block_size = 1 + _BLOCK_VALUES // donor_count
        for start in range(0, len(records), block_size):
            rows = slice(start, start + block_size)
            dosages = self._read_floats(records[rows], donor_count)
            calls[rows] = dosages
            if not np.array_equal(calls[rows], dosages):
                dosages = self._read_floats(records, donor_count)
                np.copyto(dosages, np.nan, where=dosages < 0)
                return dosages
        return calls

    def _read_floats(self, records: np.ndarray, donor_count: int) -> np.ndarray:
        dosages = np.empty((len(records), donor_count), np.float32)
        self._file.read_dosages_list(records, dosages)
        return dosages
