"""AnnData (.h5ad and .zarr) and MuData (.h5mu) files."""

import pathlib
import warnings
from collections.abc import Iterable
from typing import TypeAlias, cast

import anndata
import h5py
import zarr
from anndata import AnnData

from jaxgen.errors import InputError, report_read_errors
from jaxgen.io.counts import require_shape
from jaxgen.io.feature_types import TYPE_COLUMN, CountReadOptions, choose_feature_type
from jaxgen.io.formats import Path

_Node: TypeAlias = h5py.Group | h5py.Dataset | zarr.Group | zarr.Array


def read_anndata(path: Path, options: CountReadOptions) -> AnnData:
    """Read the .h5ad file or .zarr directory at `path`."""
    is_hdf5 = not pathlib.Path(path).is_dir()
    with report_read_errors(path, "AnnData", RuntimeError):
        # A Zarr group has the interface of an HDF5 group.
        root: h5py.Group = h5py.File(path) if is_hdf5 else zarr.open_group(path, mode="r")
        nodes = {f"layers/{name}": root["layers"][name] for name in root.get("layers", ())}
        nodes |= {name: root[name] for name in ("X", "raw/X") if name in root}
        if not is_hdf5:
            _require_chunks(nodes.values())
        # Before anndata 0.8, files did not say how their elements are encoded.
        if options.backed and not options.transpose and root.attrs.get("encoding-type") == "anndata":
            return _open_backed(root, nodes, path)
        adata = anndata.read_h5ad(path) if is_hdf5 else anndata.read_zarr(path)
    return adata.T if options.transpose else adata


def read_mudata(path: Path, options: CountReadOptions) -> AnnData:
    """Read one modality of the .h5mu file at `path`, with the obs columns that the modalities share."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import mudata

    with report_read_errors(path, "MuData", RuntimeError):
        with h5py.File(path) as file:
            modalities = list(file["mod"])
            shared_obs = anndata.io.read_elem(file["obs"])
        modality = choose_feature_type(modalities, options.feature_type, options.default_type, path)
        adata = mudata.read_h5ad(path, modality)
    shared_obs = shared_obs.drop(columns=adata.obs.columns, errors="ignore")
    if len(shared_obs.columns) and not shared_obs.index.equals(adata.obs_names):
        if shared_obs.index.has_duplicates:
            raise InputError("cell ids repeat, so the shared obs cannot be matched. Make them unique.", path)
        shared_obs = shared_obs.reindex(adata.obs_names)
    adata.obs = adata.obs.assign(**{name: column.array for name, column in shared_obs.items()})
    adata.var[TYPE_COLUMN] = modality
    adata.uns[TYPE_COLUMN] = modalities
    return adata


def _open_backed(root: h5py.Group, nodes: dict[str, _Node], path: Path) -> AnnData:
    matrices = {name: x if hasattr(x, "shape") else anndata.io.sparse_dataset(x) for name, x in nodes.items()}
    for matrix in matrices.values():
        require_shape(matrix.shape, path)
    elements = {name: anndata.io.read_elem(root[name]) for name in ("obs", "var", "obsm") if name in root}
    if "raw/X" in matrices:
        elements["raw"] = {"X": matrices.pop("raw/X"), "var": anndata.io.read_elem(root["raw/var"])}
    elements["X"] = matrices.pop("X", None)
    return AnnData(**elements, layers={name.removeprefix("layers/"): x for name, x in matrices.items()})


def _require_chunks(matrices: Iterable[_Node]) -> None:
    """Raise EOFError if a sparse matrix lacks a chunk, as after an interrupted copy. Zarr would read zeros."""
    for matrix in matrices:
        if isinstance(matrix, zarr.Group) and min(cast(list[int], matrix.attrs["shape"])) > 1:
            for _, array in matrix.arrays():
                if array.basename != "indptr" and array.size and array.nchunks_initialized < array.nchunks:
                    raise EOFError(f"chunks of {array.path} are missing")
