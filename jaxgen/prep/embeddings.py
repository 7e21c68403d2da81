"""The labels and two-dimensional embeddings of the cells that results keep for their plots."""

import os
import pathlib

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen.io.keyed_tables import read_keyed_table
from jaxgen.prep.annotations import make_storable, match_to_cells

UMAP_COLUMNS = ["umap1", "umap2"]
CLUSTER_COLUMN = "leiden"
STATES_FILE = "states.tsv"
CELLS_FILE = "cells.tsv"


def collect_cell_views(
    adata: AnnData, rows: np.ndarray, state: object
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Return the obs columns and the embeddings of some cells.

    Args:
        adata: The cells. Its embeddings are the obsm matrices with two columns, and `UMAP_COLUMNS` in obs.
        rows: The cells to keep.
        state: The user's state or context. If it is the table of `states fit`, that run's UMAP and clusters are added.
    """
    obs = adata.obs
    if isinstance(state, str | os.PathLike) and pathlib.Path(state).name == STATES_FILE:
        path = pathlib.Path(state).with_name(CELLS_FILE)
        if path.is_file():
            cells = match_to_cells(adata, read_keyed_table(path, [adata.obs_names]), "state")
            cells = cells.filter([*UMAP_COLUMNS, CLUSTER_COLUMN])
            obs = obs.assign(**{name: column.array for name, column in cells.items() if name not in obs})
    embeddings = {key: np.asarray(x)[rows] for key, x in adata.obsm.items() if x.shape[1:] == (2,)}
    if {*UMAP_COLUMNS} <= {*obs}:
        embeddings = {"umap": obs[UMAP_COLUMNS].to_numpy(float)[rows]} | embeddings
        obs = obs.drop(columns=UMAP_COLUMNS)
    return make_storable(obs.iloc[rows]).rename_axis(None), embeddings
