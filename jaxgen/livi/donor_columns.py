"""Donor-level obs columns. A run directory does not store them, so they are read from the inputs of its fit."""

import pandas as pd

from jaxgen.errors import InputError
from jaxgen.prep.annotations import is_numeric, to_labels
from jaxgen.runs.counts_file import CountsFile
from jaxgen.runs.manifest import Manifest, restore_arguments

DONORS_FILE = "donors.parquet"
"""The donor-level obs columns, in run directories of release 0.3.0 and earlier."""


def select_donor_columns(obs: pd.DataFrame, donor: str) -> pd.DataFrame:
    """Return the columns of `obs` that are constant within each level of its column `donor`, indexed by donor."""
    groups = obs.drop(columns=donor).groupby(to_labels(obs[donor]).to_numpy())
    table = groups.first().loc[:, (groups.nunique() <= 1).all()]
    columns = {
        str(name): column if is_numeric(column) else to_labels(column) for name, column in table.items()
    }
    return pd.DataFrame(columns, table.index).rename_axis("donor")


def read_donor_columns(manifest: Manifest, donor: str, cell_donors: pd.Series) -> pd.DataFrame:
    """Read the donor-level obs columns from the input files of a fit.

    Args:
        manifest: The manifest of the fit, with the paths and checksums of its inputs.
        donor: The obs column of the donors.
        cell_donors: The donor of each fitted cell, indexed by cell id. Other cells of the input are ignored.

    Returns:
        Donors by columns.
    """
    if "counts" not in manifest.get("arguments", {}):
        raise InputError(
            "a saved model stores no obs columns, and its run.json names no counts file: the model was fitted to "
            "an AnnData in memory, or copied without run.json."
        )
    source = CountsFile(**restore_arguments(manifest, ["counts", "obs", "transpose", "feature_type"]))
    obs = source.read_counts(label_columns=[donor, *(manifest["arguments"].get("subset") or ())]).obs
    # Barcodes can repeat between donors, so a cell is identified by both.
    cells = pd.MultiIndex.from_arrays([obs.index, to_labels(obs[donor])])
    return select_donor_columns(obs[cells.isin([*cell_donors.items()])], donor)
