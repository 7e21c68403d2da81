"""A UMAP and Leiden clusters of the cells' states, through scanpy."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen.messages import logger
from jaxgen.prep.embeddings import CLUSTER_COLUMN, UMAP_COLUMNS

_NEIGHBOUR_COUNT = 15
_MIN_CELLS = 50
_UMAP_EPOCHS = 200
# No plot shows more cells. Each further cell takes the values of the nearest of these.
_MAX_CELLS = 20_000
_BLOCK_CELLS = 1024


def compute_umap_and_clusters(states: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return `UMAP_COLUMNS` and `CLUSTER_COLUMN` for each row of `states`; or no column without scanpy."""
    if len(states) < _MIN_CELLS or not (find_spec("scanpy") and find_spec("igraph")):
        return states[[]]
    logger.info(
        "Computing a UMAP and Leiden clusters, which `umap=False` skips. Their first use compiles for minutes."
    )
    import scanpy

    points = states.to_numpy(np.float32)
    rows = np.sort(np.random.default_rng(seed).permutation(len(points))[:_MAX_CELLS])
    sample = AnnData(points[rows])
    scanpy.pp.neighbors(sample, _NEIGHBOUR_COUNT, use_rep="X", transformer="sklearn", random_state=seed)
    scanpy.tl.umap(sample, maxiter=_UMAP_EPOCHS, random_state=seed)
    scanpy.tl.leiden(sample, flavor="igraph", n_iterations=2, directed=False, random_state=seed)

    # Clusters are named by text, so that no command reads them as a number.
    table = pd.DataFrame(sample.obsm["X_umap"], columns=UMAP_COLUMNS)
    table[CLUSTER_COLUMN] = [f"c{int(label):02}" for label in sample.obs.leiden]
    nearest = rows if len(rows) == len(points) else _find_nearest_rows(points, points[rows])
    return table.iloc[nearest].set_axis(states.index)


def _find_nearest_rows(points: np.ndarray, references: np.ndarray) -> np.ndarray:
    half_norms = (references**2).sum(1) / 2
    blocks = np.array_split(points, 1 + len(points) // _BLOCK_CELLS)
    return np.concatenate([(block @ references.T - half_norms).argmax(1) for block in blocks])
