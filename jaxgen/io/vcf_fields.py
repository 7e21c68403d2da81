"""Decoding the FORMAT fields of a VCF record into one row of values for each ALT allele."""

from collections.abc import Callable, Iterable, Iterator

import cyvcf2
import numpy as np
import pandas as pd

from jaxgen.errors import InputError
from jaxgen.io.formats import Path
from jaxgen.io.phases import encode_phases
from jaxgen.io.probabilities import compute_expected_dosages
from jaxgen.io.variants import MAX_DOSAGE

# In cyvcf2's array of calls: a missing allele, and the padding after a call of lower ploidy.
_MISSING_ALLELE = -1
_PADDING = -2
_MAX_HAPLOID_DOSAGE = MAX_DOSAGE - 1
# This many haploid DS near 1, with none above, establish the scale from 0 to 1.
_CONCLUSIVE_CALL_COUNT = 10_000


class DosageDecoder:
    """Decodes each donor's first available field of DS, HDS, GP and GT to a dosage from 0 to 2.

    Args:
        path: The file, for error messages.
        scan_records: From a chromosome to a new iterator over all of the file's records that may be haploid.
    """

    def __init__(self, path: Path, scan_records: Callable[[str], Iterable[cyvcf2.Variant]]) -> None:
        self.path = path
        self.scan_records = scan_records
        self.haploid_maximum: int | None = None

    def __call__(self, record: cyvcf2.Variant) -> np.ndarray:
        estimates = self._decode_fields(record)
        dosages = next(estimates, None)
        if dosages is None:
            message = (
                f"the record at {record.CHROM}:{record.POS} has no GT, GP or HDS, nor a DS for each ALT."
            )
            raise InputError(message, self.path)
        while np.isnan(dosages).any() and (estimate := next(estimates, None)) is not None:
            dosages = np.where(np.isnan(dosages), estimate, dosages)
        if (dosages > MAX_DOSAGE).any():
            raise InputError(
                f"the record at {record.CHROM}:{record.POS} has the dosage {np.nanmax(dosages):g}. "
                "Dosages must be from 0 to 2: write a missing one as '.'.",
                self.path,
            )
        return np.minimum(dosages, 2).astype(np.float32)

    def _decode_fields(self, record: cyvcf2.Variant) -> Iterator[np.ndarray]:
        """Yield the dosages from each field that the record has, in the order of preference."""
        calls = _read_calls(record)
        fields = _read_dosage_fields(record)
        alt_count = max(len(record.ALT), 1)
        ploidy = _infer_ploidy(calls, fields, alt_count)
        if "DS" in fields and fields["DS"].shape[1] == alt_count:
            yield self._scale_dosages(fields["DS"].T, ploidy, record.CHROM)
        if "HDS" in fields and alt_count == 1:
            is_complete = np.isfinite(fields["HDS"]).sum(1) == ploidy
            yield np.where(is_complete, np.nansum(fields["HDS"], 1) * 2 / ploidy, np.nan)[None]
        if "GP" in fields:
            yield compute_expected_dosages(fields["GP"], ploidy, alt_count + 1)[1:]
        if calls is not None:
            counts = (calls == np.arange(1, alt_count + 1)[:, None, None]).sum(1)
            yield np.where((calls == _MISSING_ALLELE).any(0), np.nan, counts * 2 / ploidy)

    def _scale_dosages(self, dosages: np.ndarray, ploidy: np.ndarray, chrom: str) -> np.ndarray:
        """Scale DS to the range 0 to 2. Minimac4 writes a haploid DS from 0 to 1, and other programs from 0 to 2."""
        if self.haploid_maximum is None and (ploidy == 1).any():
            self.haploid_maximum = _find_haploid_maximum(self.scan_records(chrom))
        return dosages * 2 / np.where(ploidy == 1, self.haploid_maximum or 1, ploidy)


class PhaseDecoder:
    """Decodes GT to the codes of `io.phases`. With `is_phase_used`, it checks the phase sets."""

    def __init__(self, path: Path, is_phase_used: bool) -> None:
        self.path = path
        self.is_phase_used = is_phase_used
        self.phase_sets: dict[str, np.ndarray] = {}

    def __call__(self, record: cyvcf2.Variant) -> np.ndarray:
        if "GT" not in record.FORMAT:
            raise InputError(f"the record at {record.CHROM}:{record.POS} has no GT.", self.path)
        *calls, phased = record.genotype.array().T
        first = calls[0]
        second = calls[min(1, len(calls) - 1)]
        alleles = np.arange(1, max(len(record.ALT), 1) + 1)[:, None]
        codes = encode_phases(first, second, phased > 0, alleles)
        if self.is_phase_used and "PS" in record.FORMAT:
            self._require_one_phase_set(record, codes.any(0) & (phased > 0))
        return codes

    def _require_one_phase_set(self, record: cyvcf2.Variant, is_used: np.ndarray) -> None:
        """Reject a donor's second phase set on a chromosome. Each set numbers its haplotypes independently."""
        current = record.format("PS").reshape(len(is_used)).astype(str)
        previous = self.phase_sets.setdefault(record.CHROM, np.full(len(current), "", object))
        if (is_used & (previous != "") & (previous != current)).any():
            message = f"a donor has several phase sets (PS) on {record.CHROM}. Phase entire chromosomes."
            raise InputError(message, self.path)
        previous[is_used] = current[is_used]


def _read_calls(record: cyvcf2.Variant) -> np.ndarray | None:
    """Return the alleles of GT as haplotypes by donors, or None if `record` has no GT."""
    return record.genotype.array()[:, :-1].T if "GT" in record.FORMAT else None


def _read_dosage_fields(record: cyvcf2.Variant) -> dict[str, np.ndarray]:
    return {name: _read_numbers(record, name) for name in ("DS", "HDS", "GP") if name in record.FORMAT}


def _read_numbers(record: cyvcf2.Variant, name: str) -> np.ndarray:
    """Return the field `name` as donors by values. Negative values, which mark missing or padding, become NaN."""
    values = record.format(name)
    if values.dtype.kind in "SU":  # htslib takes a field that the header does not declare for text
        values = (
            pd.Series(values.astype(str))
            .str.split(",", expand=True)
            .replace([".", ""], np.nan)
            .to_numpy(float)
        )
    return np.where(values >= 0, values, np.nan)


def _infer_ploidy(calls: np.ndarray | None, fields: dict[str, np.ndarray], alt_count: int) -> np.ndarray:
    """Infer each donor's ploidy from GT, or else from the length of HDS or GP. The default is 2."""
    ploidy: np.ndarray = np.array(0)
    is_lone_dot: np.ndarray = np.array(False)
    if calls is not None:
        ploidy = (calls != _PADDING).sum(0)
        is_lone_dot = (ploidy <= 1) & (calls[0] < 0)
        ploidy[is_lone_dot] = 0
        if ploidy.all():
            return ploidy
    if "HDS" in fields and alt_count == 1:
        ploidy = np.where(ploidy == 0, np.isfinite(fields["HDS"]).sum(1), ploidy)
    if "GP" in fields:
        value_counts = np.isfinite(fields["GP"]).sum(1)
        ploidy = np.where(
            (ploidy == 0) & (value_counts > 0), np.where(value_counts == alt_count + 1, 1, 2), ploidy
        )
    if "DS" in fields and (ploidy == 1).any():
        # Programs write "." for a missing call of any ploidy. It is haploid only beside other haploid calls.
        fits_haploid = ~(fields["DS"] > _MAX_HAPLOID_DOSAGE).any(1)
        ploidy = np.where((ploidy == 0) & is_lone_dot & fits_haploid, 1, ploidy)
    return np.where(ploidy == 0, 2, ploidy)


def _find_haploid_maximum(records: Iterable[cyvcf2.Variant]) -> int:
    """Return the DS of a haploid ALT call in these records: 1 or 2."""
    call_count = 0
    for record in records:
        if "DS" not in record.FORMAT:
            continue
        fields = _read_dosage_fields(record)
        is_haploid = _infer_ploidy(_read_calls(record), fields, max(len(record.ALT), 1)) == 1
        dosages = np.where(is_haploid, fields["DS"].T, 0)
        if (dosages > _MAX_HAPLOID_DOSAGE).any():
            return 2
        call_count += (dosages > 0.9).sum()
        if call_count >= _CONCLUSIVE_CALL_COUNT:
            break
    return 1
