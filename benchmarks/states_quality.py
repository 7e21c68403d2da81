"""The autoencoders' cell type accuracy and held-out ELBO, compared with scvi-tools; and the accuracy of latent time."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial import KDTree
from timing import print_header, print_row, run_peer, to_csr_arrays

import jaxgen

NEIGHBOUR_COUNT = 15
SEED_COUNT = 3
MIN_DETECTING_CELLS = 20


def find_neighbour_labels(states: ArrayLike, labels: pd.Series) -> np.ndarray:
    """Return a row for each cell, with the code of its label and then those of its nearest neighbours."""
    return pd.factorize(labels)[0][KDTree(states).query(states, 1 + NEIGHBOUR_COUNT)[1]]


def compute_accuracy(states: ArrayLike, labels: pd.Series) -> float:
    """Return the leave-one-out accuracy of a nearest-neighbour classifier of `labels`."""
    return np.mean([np.bincount(row[1:]).argmax() == row[0] for row in find_neighbour_labels(states, labels)])


def compute_batch_mixing(states: ArrayLike, batches: pd.Series) -> float:
    """Return the fraction of neighbours from another batch, divided by its expectation under perfect mixing."""
    codes = find_neighbour_labels(states, batches)
    return (codes[:, 1:] != codes[:, :1]).mean() / (1 - (batches.value_counts(normalize=True) ** 2).sum())


def compute_time_correlations(model: jaxgen.states.Model, obs: pd.DataFrame) -> pd.Series:
    """Return Spearman's correlation of latent and true time within each stage, and then among unlabelled cells."""
    stages = obs.assign(latent=model.cells.latent_time).groupby("stage", dropna=False)
    return stages[["latent", "time"]].corr("spearman").xs("time", level=1).latent


def run_scvi(python: Path | None, adata: AnnData, **options: object) -> dict[str, Any] | None:
    """Return the JSON result of peers/run_scvi.py, or None without an interpreter `python`."""
    return run_peer(python, "run_scvi.py", **to_csr_arrays(sparse.csr_array(adata.X)), **options)


def select_variable_genes(adata: AnnData, gene_count: int) -> AnnData:
    """Return the `gene_count` genes with the highest variance-to-mean ratio, among those detected in 20 cells."""
    counts = sparse.csr_array(adata.X, dtype=float)
    ratios = (counts**2).mean(0) / np.maximum(counts.mean(0), 1e-9) - counts.mean(0)
    is_detected = (counts > 0).sum(0) >= MIN_DETECTING_CELLS
    return adata[:, np.sort(np.argsort(-ratios * is_detected)[:gene_count])].copy()


def compare_with_peer(adata: AnnData, name: str, seed: int, python: Path | None) -> list[float]:
    """Return the accuracy of jaxgen and of scvi-tools, and then their held-out ELBOs, for the model `name`."""
    model = jaxgen.states.fit(adata, name, seed=seed, quiet=True)
    peer = run_scvi(python, adata, model=name, seed=seed, held_out=model.cells.held_out) or {}
    return [
        compute_accuracy(model.states, adata.obs.cell_type),
        compute_accuracy(peer["states"], adata.obs.cell_type) if peer else np.nan,
        model.history.held_out_elbo[model.run["kept_epoch"]],
        peer.get("elbo", np.nan),
    ]


def print_latent_time_table() -> None:
    adata = jaxgen.states.simulate()
    print_row("Batches", "Stage 1", "Stage 2", "Stage 3", "No label", "Mixing")
    print_row(*["---"] * 6)
    for batch in "batch", None:
        model = jaxgen.states.fit(adata, "atac", batch=batch, time="stage", quiet=True)
        values = [
            *compute_time_correlations(model, adata.obs),
            compute_batch_mixing(model.states, adata.obs.batch),
        ]
        print_row("given" if batch else "not given", *(f"{value:.2f}" for value in values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, help="an interpreter that can import scvi")
    parser.add_argument("--rna", type=Path, help="an .h5ad of raw counts, with obs cell_type")
    parser.add_argument("--atac", type=Path, help="an .h5ad of peaks, with obs cell_type")
    parser.add_argument("--genes", type=int, default=2000, help="the number of highly variable genes to use")
    args = parser.parse_args()
    print_header(["Model", "Accuracy", "scvi-tools", "Held-out ELBO", "scvi-tools"], args.peer_python)
    for name, path in ("scvi", args.rna), ("ldvae", args.rna), ("atac", args.atac):
        if path is None:
            continue
        adata = jaxgen.io.read_counts(path)
        if name != "atac":
            adata = select_variable_genes(adata, args.genes)
        means = np.mean(
            [compare_with_peer(adata, name, seed, args.peer_python) for seed in range(SEED_COUNT)], 0
        )
        print_row(name, *(f"{value:.{digits}f}" for value, digits in zip(means, (3, 3, 1, 1), strict=True)))
    print()
    print_latent_time_table()


if __name__ == "__main__":
    main()
