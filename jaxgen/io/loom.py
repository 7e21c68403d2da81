"""Loom files: HDF5 with a dense matrix of genes by cells, and an array for each row and column attribute."""

import h5py
import pandas as pd
from anndata import AnnData
from scipy import sparse

from jaxgen.errors import InputError, format_names, report_read_errors
from jaxgen.io.feature_types import CountReadOptions
from jaxgen.io.formats import Path
from jaxgen.matrix.disk import DiskSparseMatrix
from jaxgen.matrix.operations import load_into_memory

# The conventions of loompy and velocyto, and of anndata.
_CELL_ID_ATTRIBUTES = ("CellID", "obs_names")
_GENE_ID_ATTRIBUTES = ("Gene", "var_names", "Accession")


def read_loom(path: Path, options: CountReadOptions) -> AnnData:
    """Read the file at `path` into sparse matrices, with its layers and attributes. No `options` apply."""
    with report_read_errors(path, "Loom", RuntimeError), h5py.File(path) as file:
        obs = _read_attributes(file["col_attrs"], _CELL_ID_ATTRIBUTES, path)
        var = _read_attributes(file["row_attrs"], _GENE_ID_ATTRIBUTES, path)
        obsm = {name: array[:] for name, array in file["col_attrs"].items() if array.ndim == 2}
        layers = {name: _read_matrix(array) for name, array in file.get("layers", {}).items()}
        return AnnData(_read_matrix(file["matrix"]), obs, var, obsm=obsm, layers=layers)


def _read_matrix(array: h5py.Dataset) -> sparse.csr_array:
    return sparse.csr_array(load_into_memory(DiskSparseMatrix.from_matrix(array)).T)


def _read_attributes(group: h5py.Group, id_attributes: tuple[str, ...], path: Path) -> pd.DataFrame:
    columns = {
        name: (array.asstr("utf-8") if h5py.check_string_dtype(array.dtype) else array)[:]
        for name, array in group.items()
        if array.ndim == 1 and array.dtype.names is None
    }
    id_attribute = next((name for name in id_attributes if name in columns), None)
    if id_attribute is None:
        raise InputError(
            f"the group {group.name} needs one of {format_names(id_attributes)}, but has {format_names(group)}.",
            path,
        )
    ids = columns.pop(id_attribute).astype(str)
    return pd.DataFrame(columns, ids)
