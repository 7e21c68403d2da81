"""Count matrices, as AnnData: cells by features."""

import warnings

import anndata
from anndata import AnnData

from jaxgen.errors import InputError
from jaxgen.io.feature_types import CountReadOptions, choose_feature_type, get_feature_types
from jaxgen.io.formats import Path, load_reader
from jaxgen.io.hdf5 import create_hdf5

MAX_AXIS_LENGTH = 10**8
"""The maximum number of cells, and of features."""
RAW_LAYER = "raw"
"""The name by which `layer` selects an AnnData's `.raw`."""


def read_counts(
    path: Path,
    *,
    transpose: bool | None = False,
    backed: bool = False,
    feature_type: str | None = None,
    default_type: str = "genes",
) -> AnnData:
    """Read counts, or normalised expression.

    Args:
        path: An .h5ad, .zarr, .h5mu or .loom file, Cell Ranger's directory or .h5 file, a phenotype BED or a table.
        transpose: Whether a table or an AnnData has features in rows. With None, a table's ids decide.
            The other formats define their orientation.
        backed: Leave the matrices of an .h5ad or .zarr on disk, and read only obs, var and obsm.
        feature_type: The features to read: "genes", "peaks", a Cell Ranger feature type or a MuData modality.
        default_type: The features to read without `feature_type`, if Cell Ranger output or MuData has several types.

    Returns:
        Cells by features. A phenotype BED's positions are in `var`, as chrom, start and end, 1-based and inclusive.
    """
    options = CountReadOptions(transpose, backed, feature_type, default_type)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Variable|Observation) names are not unique")
        warnings.filterwarnings("ignore", "Moving element from .uns")
        warnings.simplefilter("ignore", anndata.OldFormatWarning)
        adata = load_reader(path, "counts")(path, options)
        if feature_type is None:
            return adata
        types = get_feature_types(adata.var)
        is_chosen = types == choose_feature_type(types, feature_type, default_type, path)
        return adata if is_chosen.all() else adata.to_memory()[:, is_chosen].copy()


def extract_raw(adata: AnnData) -> AnnData:
    """Return the cells with every feature of `.raw`, whose matrix becomes both X and the layer "raw".

    Args:
        adata: An AnnData. It is not changed, and no matrix is copied.

    Returns:
        A new AnnData; or `adata` itself if it has no `.raw`, or has a layer named "raw".
    """
    if adata.raw is None or RAW_LAYER in adata.layers:
        return adata
    var = adata.raw.var
    if "_index" in var:  # SeuratDisk stores the names as a column
        var = var.set_index("_index").rename_axis(None)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about repeated names
        return AnnData(
            adata.raw.X, adata.obs, var, adata.uns, obsm=dict(adata.obsm), layers={RAW_LAYER: adata.raw.X}
        )


def write_counts(adata: AnnData, path: Path) -> None:
    """Write an .h5ad file that older releases of anndata can read too.

    Args:
        adata: The data. As in `AnnData.write_h5ad`, its columns of repeated strings become categorical in place.
        path: The file, which is overwritten if it exists.
    """
    adata.strings_to_categoricals()
    with anndata.settings.override(allow_write_nullable_strings=False), create_hdf5(path) as root:
        anndata.io.write_elem(root, "/", adata)
        if adata.raw is None:  # which is written as a null element, unknown to older releases
            root.pop("raw", None)


def require_shape(shape: tuple[int, ...], source: object = None) -> None:
    """Raise InputError, naming `source`, if a matrix of this `shape` is empty or too large."""
    if 0 in shape or max(shape) > MAX_AXIS_LENGTH:
        problem = (
            "but needs at least one of each"
            if 0 in shape
            else f"and the limit is {MAX_AXIS_LENGTH:,} of each"
        )
        raise InputError(f"the matrix has {shape[0]:,} cells and {shape[1]:,} features, {problem}.", source)
