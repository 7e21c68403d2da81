"""Allelic counts as two matrices of cells by features: the reads of both alleles, and those of allele 1."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from jaxgen.errors import InputError
from jaxgen.matrix.operations import Matrix, iter_chunks, map_chunks, to_canonical
from jaxgen.memory import MemoryConfig
from jaxgen.messages import logger
from jaxgen.prep.allele_layers import find_allele2_layer
from jaxgen.prep.counts import find_first_entry, get_layer_matrix, require_counts


class AlleleMatrices(NamedTuple):
    """The reads of both alleles, and those of allele 1."""

    total: Matrix
    allele1: Matrix


def get_allele_matrices(
    adata: AnnData,
    allele1_layer: str,
    allele2_layer: str | None,
    total_layer: str | None,
    memory: MemoryConfig,
) -> AlleleMatrices:
    """Take these layers of `adata`, or find the one beside `allele1_layer`. They stay on disk beyond `memory`."""
    allele1 = get_layer_matrix(adata, allele1_layer, "allele1", memory)
    if allele2_layer is None and total_layer is None:
        allele2_layer = find_allele2_layer(adata, allele1_layer, memory)
    if allele2_layer is None:
        return AlleleMatrices(get_layer_matrix(adata, total_layer, "layer", memory), allele1)
    allele1 = to_canonical(allele1, "csr")
    allele2 = to_canonical(get_layer_matrix(adata, allele2_layer, "allele2", memory), "csr")
    logger.info(f"Totals: the sum of the layers {allele1_layer!r} and {allele2_layer!r}.")
    # The sum may overflow the dtype of each allele.
    total = map_chunks(lambda x, y, _: x.astype(np.promote_types(x.dtype, np.int32)) + y, allele1, allele2)
    return AlleleMatrices(total, allele1)


def validate_allele_matrices(matrices: AlleleMatrices, adata: AnnData) -> AlleleMatrices:
    """Return the `matrices` of `adata` as CSR. Raise InputError unless they are counts, with allele 1 in the total."""
    total, allele1 = (to_canonical(matrix, "csr") for matrix in matrices)
    require_allele_counts(total, allele1, adata.obs_names, adata.var_names)
    for chunk, rows, _ in iter_chunks(total):
        require_within_total(chunk, allele1[rows], adata.obs_names[rows], adata.var_names)
    return AlleleMatrices(total, allele1)


def require_allele_counts(total: Matrix, allele1: Matrix, cells: pd.Index, features: pd.Index) -> None:
    """Raise InputError at the first entry that is not a count. `cells` and `features` name its position."""
    require_counts(total, cells, features, "the total", "layer")
    require_counts(allele1, cells, features, "allele 1", "allele1")


def require_within_total(
    total: sparse.csr_array, allele1: sparse.csr_array, cells: pd.Index, features: pd.Index
) -> None:
    """Raise InputError at the first entry where `allele1` exceeds `total`."""
    if (is_excess := allele1 > total).nnz:
        reads, position = find_first_entry(allele1.multiply(is_excess), lambda x: x > 0, cells, features)
        excess, _ = find_first_entry((allele1 - total).multiply(is_excess), lambda x: x > 0, cells, features)
        raise InputError(
            f"allele 1 has {reads:.0f} reads for {position}, more than the total of {reads - excess:.0f}. "
            "If you have both alleles' counts and no totals, use `allele2`."
        )
