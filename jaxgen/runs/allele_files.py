"""Choosing the reader of allelic counts from the file's suffix and from the options that name the alleles."""

import os
import pathlib
from collections.abc import Sequence
from typing import NamedTuple

from anndata import AnnData

from jaxgen import io
from jaxgen.io.formats import Path
from jaxgen.runs.counts_file import CountsFile, CountsSource

ALLELE1_LAYER = "allele1"
_ANNDATA_SUFFIXES = (".h5ad", ".zarr")


class AlleleNames(NamedTuple):
    """The layer, the column of a long table or the file of each allele, and of their total."""

    allele1: Path = ALLELE1_LAYER
    allele2: Path | None = None
    total: str | None = None


def list_allele_file(value: object) -> list[pathlib.Path]:
    """Return the file that `allele1` or `allele2` names. An existing name without a suffix may be a layer."""
    if not isinstance(value, str | os.PathLike) or not os.access(value, os.F_OK):
        return []
    path = pathlib.Path(value)
    return [path] if path.suffix or path.is_file() else []


def open_alleles(
    source: CountsSource,
    names: AlleleNames,
    label_columns: Sequence[str] = (),
    *,
    detect_orientation: bool = False,
) -> tuple[AnnData, AlleleNames]:
    """Open `source` if it is a file.

    Args:
        source: The counts.
        names: Where the alleles are.
        label_columns: The obs columns to read as text.
        detect_orientation: As for `CountsFile.read_counts`.

    Returns:
        The counts, and the names of their layers.
    """
    if not isinstance(source, CountsFile):
        return source, names
    has_second_file = any(path.suffix for name in names[:2] for path in list_allele_file(name))
    if pathlib.Path(source.counts).suffix.lower() in _ANNDATA_SUFFIXES and not has_second_file:
        adata = io.read_counts(
            source.counts, transpose=source.transpose, backed=True, feature_type=source.feature_type
        )
        return source.add_obs_columns(adata, label_columns), names
    adata = io.read_allelic(
        source.counts,
        allele1=None if names.allele1 == ALLELE1_LAYER else os.fspath(names.allele1),
        allele2=None if names.allele2 is None else os.fspath(names.allele2),
        total=names.total,
        barcodes=source.barcodes,
        variants=source.variants,
        transpose=source.transpose or (None if detect_orientation else False),
        text=label_columns,
    )
    return source.add_obs_columns(adata, label_columns), AlleleNames()
