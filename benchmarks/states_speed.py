"""The cells per second of each autoencoder, compared with scvi-tools at the same widths, batch size and samples."""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from anndata import AnnData
from states_quality import run_scvi
from timing import print_header, print_row, time_call

import jaxgen

WIDTH = 128


class Workload(NamedTuple):
    model: str
    cells: int
    features: int
    reads: int
    hidden_layers: int
    epochs: int


WORKLOADS = [
    Workload("scvi", cells=10_000, features=2000, reads=400, hidden_layers=1, epochs=100),
    Workload("ldvae", cells=10_000, features=2000, reads=400, hidden_layers=1, epochs=100),
    Workload("atac", cells=5000, features=25_000, reads=1500, hidden_layers=2, epochs=20),
]


def prepare_fit(path: Path, model: str, options: Mapping[str, object]) -> Callable[[], object]:
    """Read the counts at `path`, and return the fit to be timed."""
    return partial(
        jaxgen.states.fit, jaxgen.io.read_counts(path), model, **options, early_stopping=False, quiet=True
    )


def measure_peer_rate(python: Path | None, adata: AnnData, workload: Workload) -> float:
    """Return the cells per second of scvi-tools over a sixth of the epochs, or NaN without `python`."""
    epochs = workload.epochs // 6
    is_held_out = np.arange(adata.n_obs) < adata.n_obs // 10
    peer = run_scvi(
        python, adata, model=workload.model, seed=0, held_out=is_held_out, width=WIDTH, epochs=epochs
    )
    return (~is_held_out).sum() * epochs / peer["seconds"] if peer else np.nan


def print_comparison_header(python: Path | None) -> None:
    print_header(["Model", "Cells x features", "Epochs", "scvi-tools", "jaxgen", "Ratio", "Memory"], python)


def print_comparison(workload: Workload, path: Path, python: Path | None) -> None:
    """Time `workload` on counts written to `path`. The peer runs before and after, since the machine's speed drifts."""
    adata = jaxgen.states.simulate(cells=workload.cells, features=workload.features, reads=workload.reads)
    jaxgen.io.write_counts(adata, path)
    options = {
        "hidden": [WIDTH] * workload.hidden_layers,
        "latent": 10,
        "samples": 1,
        "epochs": workload.epochs,
    }
    first_peer_rate = measure_peer_rate(python, adata, workload)
    seconds, _, gigabytes = time_call(prepare_fit, path, workload.model, options, repeats=1, warm=False)
    peer_rate = (first_peer_rate + measure_peer_rate(python, adata, workload)) / 2
    rate = 0.9 * workload.cells * workload.epochs / seconds
    print_row(
        workload.model,
        f"{workload.cells:,} x {workload.features:,}",
        workload.epochs,
        f"{peer_rate:,.0f}",
        f"{rate:,.0f}",
        f"{rate / peer_rate:.1f}",
        f"{gigabytes:.2f} GB",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, help="an interpreter that can import scvi")
    python = parser.parse_args().peer_python
    print_comparison_header(python)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "counts.h5ad")
        for workload in WORKLOADS:
            print_comparison(workload, path, python)

        jaxgen.io.write_counts(jaxgen.states.simulate(cells=35_000, features=25_000, reads=1500), path)
        seconds, _, gigabytes = time_call(prepare_fit, path, "atac", {"epochs": 1}, repeats=1, warm=False)
        print_row(
            "atac, defaults", "35,000 x 25,000", 1, "", f"{31_500 / seconds:,.0f}", "", f"{gigabytes:.2f} GB"
        )


if __name__ == "__main__":
    main()
