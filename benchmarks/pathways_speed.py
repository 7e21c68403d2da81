"""The time of f-scLVM and slalom on the same genes and factors, and its time and memory by the number of cells."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse
from timing import print_header, print_row, run_peer, time_call

import jaxgen

# These options give the genes and factors of slalom's defaults.
SLALOM_OPTIONS = {"annotated_only": True, "min_genes": 21, "sparse": 0}
GENE_COUNT = 5000
SET_COUNT = 50
LIBRARY_SIZE = 600
STEP_COUNT = 20


def prepare_fit(
    path: Path, gene_sets: Path | dict[str, list[str]], options: dict[str, Any]
) -> Callable[[], jaxgen.pathways.Model]:
    """Read the expression at `path`, and return the call to time."""
    return partial(jaxgen.pathways.fit, jaxgen.io.read_counts(path), gene_sets, **options, quiet=True)


def write_counts(path: Path, cell_count: int) -> dict[str, list[str]]:
    """Write Poisson counts from a simulation, of which about a tenth are non-zero, and return its gene sets."""
    rng = np.random.default_rng(0)
    adata, gene_sets, _ = jaxgen.pathways.simulate(
        cells=5000, genes=GENE_COUNT, active=20, inactive=SET_COUNT - 20, confounders=3
    )
    rates = np.exp(adata.X.toarray() / 2)
    rates *= LIBRARY_SIZE / rates.sum(1, keepdims=True)
    blocks = [sparse.csr_array(rng.poisson(rates).astype(np.int32)) for _ in range(cell_count // len(rates))]
    jaxgen.io.write_counts(AnnData(sparse.vstack(blocks), var=adata.var), path)
    return gene_sets


def run_slalom(python: Path | None, path: Path, gmt_path: Path) -> dict[str, Any] | None:
    """Return the result of peers/time_slalom.py in the interpreter `python`, or None without one."""
    adata = jaxgen.io.read_counts(path)
    gene_sets = jaxgen.io.read_gene_sets(gmt_path)
    symbols = adata.var_names.str.upper()
    membership = np.array([symbols.isin([*map(str.upper, genes)]) for genes in gene_sets.values()]).T
    arrays = {"values": adata.to_df().to_numpy(float), "names": [*gene_sets], "membership": membership}
    return run_peer(python, "time_slalom.py", **arrays, min_genes=SLALOM_OPTIONS["min_genes"])


def compare_with_slalom(python: Path | None, path: Path, gmt_path: Path) -> None:
    """Print both tools' times, and the correlation of their states for slalom's most relevant set."""
    peer = run_slalom(python, path, gmt_path)
    timing = time_call(prepare_fit, path, gmt_path, SLALOM_OPTIONS)
    peer_seconds = np.nan
    correlation = np.nan
    if peer:
        peer_seconds = peer["seconds"]
        states = prepare_fit(path, gmt_path, SLALOM_OPTIONS)().states[peer["leading_set"]]
        correlation = np.corrcoef(states, peer["states"])[0, 1]
    print_header(["slalom", "jaxgen", "Ratio", "Warm", "Ratio", "Memory", "Correlation"], python)
    print_row(
        f"{peer_seconds:.0f} s",
        *(f"{seconds:.1f} s | {peer_seconds / seconds:.0f}" for seconds in (timing.cold, timing.warm)),
        f"{timing.gigabytes:.2f} GB",
        f"{abs(correlation):.3f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, help="an interpreter that can import slalom")
    parser.add_argument("--data", type=Path, nargs=2, help="an .h5ad of log expression, and a GMT file")
    parser.add_argument("--cells", type=int, nargs="*", default=[10_000, 100_000])
    arguments = parser.parse_args()
    if arguments.data:
        compare_with_slalom(arguments.peer_python, *arguments.data)
    print()
    print_row("Cells", "gaussian", f"hurdle, {STEP_COUNT} steps", f"poisson, {STEP_COUNT} steps")
    print_row(*["---"] * 4)
    jobs = [{}, *({"noise": noise, "iterations": STEP_COUNT} for noise in ("hurdle", "poisson"))]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "counts.h5ad")
        for cell_count in arguments.cells:
            gene_sets = write_counts(path, cell_count)
            timings = [time_call(prepare_fit, path, gene_sets, job, repeats=1, warm=False) for job in jobs]
            print_row(
                f"{cell_count:,}", *(f"{timing.cold:.0f} s, {timing.gigabytes:.1f} GB" for timing in timings)
            )


if __name__ == "__main__":
    main()
