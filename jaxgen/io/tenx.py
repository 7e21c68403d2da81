"""Cell Ranger's counts (RNA, ATAC or multiome): a directory of three files, or one .h5 file."""

import pathlib

import h5py
import pandas as pd
from anndata import AnnData
from scipy import io, sparse

from jaxgen.errors import InputError, format_names, report_read_errors
from jaxgen.io.feature_types import TYPE_COLUMN, CountReadOptions, choose_feature_type
from jaxgen.io.formats import Path
from jaxgen.io.text import read_line_blocks, require_bgzf_end, split_fields

_FEATURE_COLUMNS = ["id", "symbol", TYPE_COLUMN]


def read_10x(path: Path, options: CountReadOptions) -> AnnData:
    """Return the cells of `path` by its features of one type. They are named by id, with `var["symbol"]`."""
    path = pathlib.Path(path)
    with report_read_errors(path, "Cell Ranger's output", RuntimeError):
        matrix, barcodes, features = _read_directory(path) if path.is_dir() else _read_h5(path)
    if matrix.shape != (len(features), len(barcodes)):
        raise InputError(
            f"the matrix is {matrix.shape[0]:,} x {matrix.shape[1]:,}, but there are {len(features):,} features and "
            f"{len(barcodes):,} barcodes. Check that the lists are complete and have no header or title.",
            path,
        )
    var = features.reindex(columns=_FEATURE_COLUMNS).astype(object).set_index("id").rename_axis(None)
    var["symbol"] = var.symbol.where(var.symbol.notna(), var.index)
    var[TYPE_COLUMN] = var[TYPE_COLUMN].where(var[TYPE_COLUMN].notna(), "Gene Expression")
    types = var[TYPE_COLUMN].unique().tolist()
    chosen_type = choose_feature_type(types, options.feature_type, options.default_type, path)
    is_chosen = (var[TYPE_COLUMN] == chosen_type).to_numpy()
    counts = sparse.csr_array(matrix.T)
    counts = counts if is_chosen.all() else counts[:, is_chosen]
    return AnnData(counts, pd.DataFrame(index=barcodes), var[is_chosen].copy(), {TYPE_COLUMN: types})


def _read_directory(directory: pathlib.Path) -> tuple[sparse.sparray, list[str], pd.DataFrame]:
    barcodes = _read_fields(_find_file(directory, "barcodes.tsv"))[0].tolist()
    feature_path = _find_file(directory, "features.tsv", "genes.tsv", "peaks.bed")
    features = _read_fields(feature_path)
    if "peaks.bed" in feature_path.name:  # named as in Cell Ranger ATAC's .h5 file
        features = pd.DataFrame(
            {"id": features[0] + ":" + features[1] + "-" + features[2], TYPE_COLUMN: "Peaks"}
        )
    else:
        features = features.set_axis(_FEATURE_COLUMNS, axis=1)
    matrix_path = _find_file(directory, "matrix.mtx")
    require_bgzf_end(matrix_path)
    return io.mmread(matrix_path, spmatrix=False), barcodes, features


def _find_file(directory: pathlib.Path, *names: str) -> pathlib.Path:
    """Return the file of the first of the `names` that exists in `directory`. GEO adds a prefix to each name."""
    for name in names:
        found = [file for suffix in ("", ".gz") for file in directory.glob(f"*{name}{suffix}")]
        if len({file.name.removesuffix(".gz") for file in found}) == 1:
            return found[0]
    present = format_names(sorted(file.name for file in directory.iterdir()))
    raise InputError(
        f"a Cell Ranger directory holds one {' or '.join(names)}, but this holds {present}.", directory
    )


def _read_fields(path: pathlib.Path) -> pd.DataFrame:
    lines = pd.concat(read_line_blocks(path))
    return split_fields(lines[~lines.str.startswith("#")], 3, "\t")


def _read_h5(path: pathlib.Path) -> tuple[sparse.sparray, list[str], pd.DataFrame]:
    with h5py.File(path) as file:
        # Before version 3 the group has the genome's name, and the features are genes.
        group = file["matrix" if "matrix" in file else next(iter(file))]
        if not (
            isinstance(group, h5py.Group) and "barcodes" in group and ("matrix" in file or len(file) == 1)
        ):
            raise InputError(
                f"this HDF5 file is not Cell Ranger's matrix of one genome: it holds {format_names(file)}. "
                "Give an AnnData file the suffix .h5ad.",
                path,
            )
        keys = ["features/id", "features/name", "features/feature_type"]
        if "features" not in group:
            keys = ["genes", "gene_names"]
        columns = {
            name: group[key].asstr("utf-8")[:] for name, key in zip(_FEATURE_COLUMNS, keys, strict=False)
        }
        arrays = tuple(group[key][:] for key in ("data", "indices", "indptr"))
        matrix = sparse.csc_array(arrays, tuple(group["shape"]))
        return matrix, group["barcodes"].asstr()[:].tolist(), pd.DataFrame(columns)
