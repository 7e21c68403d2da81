"""Finding the layer of the other allele. Beside two allele layers, X often holds all UMIs and not their sum."""

import re

from anndata import AnnData
from scipy import sparse

from jaxgen.errors import InputError
from jaxgen.matrix.disk import DiskSparseMatrix
from jaxgen.matrix.operations import to_canonical
from jaxgen.memory import MemoryConfig
from jaxgen.prep.counts import get_layer_matrix, is_count_matrix

_ALLELE_PAIRS = (("1", "2"), ("alt", "ref"), ("maternal", "paternal"), ("mat", "pat"), ("a", "b"))
_COUNTERPARTS = dict(_ALLELE_PAIRS) | {second: first for first, second in _ALLELE_PAIRS}
_SAMPLE_CELLS = 2000


def find_allele2_layer(adata: AnnData, allele1: str, memory: MemoryConfig) -> str | None:
    """Return the layer named as the counterpart of the layer `allele1`, or None if X holds the totals.

    Raises InputError if no name matches, but another layer's counts suggest that X holds unassigned reads too.
    """
    others = [name for name in adata.layers if name not in (None, allele1)]
    counterparts = [name for name in others if _is_counterpart(allele1, name)]
    if len(counterparts) == 1:
        return counterparts[0]
    if others and adata.X is not None:
        _require_x_is_total(adata, allele1, others, memory)
    return None


def _is_counterpart(first: str, second: str) -> bool:
    """Return whether two names differ only in the allele that they name, as `alt_counts` and `ref_counts` do."""
    first_words, second_words = (re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name) for name in (first, second))
    if len(first_words) != len(second_words):
        return False
    differences = [(x.lower(), y.lower()) for x, y in zip(first_words, second_words, strict=True) if x != y]
    return len(differences) == 1 and differences[0] in _COUNTERPARTS.items()


def _require_x_is_total(adata: AnnData, allele1: str, others: list[str], memory: MemoryConfig) -> None:
    x = _read_first_cells(adata, None, memory)
    first = _read_first_cells(adata, allele1, memory)
    layers = {name: _read_first_cells(adata, name, memory) for name in others}
    if any(not (first + layer != x).nnz for layer in layers.values()):
        return
    for name, layer in layers.items():
        if not (is_count_matrix(layer) and 0 < layer.sum() < x.sum() and (layer != first).nnz):
            continue
        could_be_allele2 = not (first + layer > x).nnz
        could_be_total = not ((first > layer).nnz or (layer > x).nnz)
        if could_be_allele2 or could_be_total:
            raise InputError(
                f"X has more reads than the layers {allele1!r} and {name!r} account for, so it may include reads "
                f'assigned to neither allele. Give `allele2="{name}"` if that layer is the other allele, '
                f'`layer="{name}"` if it is the total of both, or `layer="X"` if X is.'
            )


def _read_first_cells(adata: AnnData, layer: str | None, memory: MemoryConfig) -> sparse.csr_array:
    """Read the first rows of `layer`, and no others unless it is stored by feature and has to be transposed."""
    matrix = DiskSparseMatrix.from_matrix(adata.X if layer is None else adata.layers[layer], memory)
    if matrix.format == "csc":
        matrix = to_canonical(get_layer_matrix(adata, layer, "layer", memory), "csr")
    return sparse.csr_array(matrix[: min(_SAMPLE_CELLS, adata.n_obs)], dtype=float)
