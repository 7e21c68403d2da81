"""Restoring the order of the genes in results that arrive fold by fold."""

import pathlib
from collections.abc import Iterator

import numpy as np

from jaxgen.matrix.scratch import ScratchFile
from jaxgen.runs.checkpoint import Arrays

_ROWS_PER_PART = 2**18


def sort_by_gene(
    parts: Iterator[Arrays], gene_count: int, scratch_directory: pathlib.Path | None
) -> Iterator[Arrays]:
    """Yield the rows of `parts` in the order of their genes, through a temporary file in `scratch_directory`.

    Each of the `gene_count` genes must have consecutive rows.
    """
    file = None
    stops = np.zeros(gene_count, int)
    row_counts = np.zeros(gene_count, int)
    for part in parts:
        records = np.rec.fromarrays(
            [*part.values()], [(name, x.dtype, x.shape[1:]) for name, x in part.items()]
        )
        file = file or ScratchFile(records.dtype, scratch_directory)
        np.maximum.at(stops, part["gene"], file.size + 1 + np.arange(len(records)))
        row_counts += np.bincount(part["gene"], minlength=gene_count)
        file.append(records)

    assert file is not None
    part_indices = (np.cumsum(row_counts) - row_counts) // _ROWS_PER_PART
    for genes in np.split(np.arange(gene_count), np.flatnonzero(np.diff(part_indices)) + 1):
        sorted_records = file.read(stops[genes] - row_counts[genes], stops[genes])
        yield {name: np.ascontiguousarray(sorted_records[name]) for name in file.dtype.names or ()}
