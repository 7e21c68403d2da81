"""A file of counts with the options for reading it, which every command accepts in place of an AnnData."""

import os
import pathlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from anndata import AnnData

from jaxgen import io
from jaxgen.io.formats import Path
from jaxgen.prep.annotations import add_obs
from jaxgen.prep.counts import require_anndata
from jaxgen.runs.checksums import MANIFEST
from jaxgen.runs.options import Options, declare_input


def _list_path(value: Path | None) -> list[pathlib.Path]:
    return [] if value is None else [pathlib.Path(value)]


def _list_manifest(directory: Path | None) -> list[pathlib.Path]:
    return [] if directory is None else [pathlib.Path(directory, MANIFEST)]


@dataclass(frozen=True)
class CountsFile(Options):
    """Counts that a call reads from disk. Its run.json then names them, so that later commands find them.

    Attributes:
        counts: Any file or directory that `io.read_counts` or, under `allelic`, `io.read_allelic` opens.
        obs: A table keyed by cell, whose columns are added to obs.
        transpose: Whether the file has features in rows and cells in columns.
        feature_type: The features to read from a file with several types.
        barcodes: The cells that VarTrix was given.
        variants: The VCF that VarTrix was given.
        parent_run: The run directory whose manifest named these counts, for a follow-up command.
    """

    counts: Path = field(metadata={"list_files": _list_path})
    obs: Path | None = declare_input(_list_path)
    transpose: bool = False
    feature_type: str | None = None
    barcodes: Path | None = declare_input(_list_path)
    variants: Path | None = declare_input(_list_path)
    parent_run: Path | None = declare_input(_list_manifest)

    def read_counts(
        self,
        *,
        layer: str | None = None,
        label_columns: Iterable[str | None] = (),
        default_type: str = "genes",
        detect_orientation: bool = False,
    ) -> AnnData:
        """Open the counts, leaving their matrices on disk where the format allows it.

        Args:
            layer: The layer that will be used. "raw" selects `.raw`.
            label_columns: As for `add_obs_columns`.
            default_type: The features to read without `feature_type`, if the file has several types.
            detect_orientation: Transpose a table whose ids show its rows to be features, and do not refuse it.

        Returns:
            Cells by features, with the columns of `obs`.
        """
        adata = io.read_counts(
            self.counts,
            transpose=self.transpose or (None if detect_orientation else False),
            backed=True,
            feature_type=self.feature_type,
            default_type=default_type,
        )
        return self.add_obs_columns(io.extract_raw(adata) if layer == io.RAW_LAYER else adata, label_columns)

    def add_obs_columns(self, adata: AnnData, label_columns: Iterable[str | None]) -> AnnData:
        """Add the columns of `obs` to `adata`, in place.

        Args:
            adata: The opened counts.
            label_columns: The columns that are text even if they look like numbers. None is ignored.

        Returns:
            `adata`.
        """
        if self.obs is not None:
            add_obs(adata, self.obs, text=[*label_columns])
        return adata


Counts: TypeAlias = AnnData | CountsFile | Path
"""What a command accepts as its `adata`."""
CountsSource: TypeAlias = AnnData | CountsFile


def to_counts_source(adata: Counts) -> CountsSource:
    """Return a path as a `CountsFile`, and a `CountsFile` or an AnnData unchanged."""
    if isinstance(adata, str | os.PathLike):
        return CountsFile(adata)
    if not isinstance(adata, CountsFile):
        require_anndata(adata)
    return adata
