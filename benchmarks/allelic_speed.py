"""The time and memory of the allelic screen, beside scdali on a sample of the same features."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from timing import print_header, print_row, run_command, run_peer, time_call

import jaxgen

DEEP = {"depth": 2000, "dispersion": 0.1}
ADJUSTED = {"donor": "group", "covariates": "covariates"}
# Each job: its data, its test and its further options.
JOBS: dict[str, tuple[str, str, dict[str, str]]] = {
    "Het": ("shallow", "het", {}),
    "Joint": ("shallow", "joint", {}),
    "Het, 5 covariates and 50 donors": ("shallow", "het", ADJUSTED),
    "Het, 2,000 reads a cell": ("deep", "het", {}),
    "Het, both": ("deep", "het", ADJUSTED),
    "Het, organoids": ("organoid", "het", {"state": "X_pca"}),
}


def write_simulation(path: Path, cells: int, features: int, **settings: Any) -> Path:
    """Write a simulation with 50 donors and 5 covariates to `path`, and return `path`."""
    adata = jaxgen.allelic.simulate(cells=cells, features=features, donors=50, variance=0.02, **settings)
    # Under a name that the screen does not recognise, so that only the adjusted jobs have donors.
    adata.obs["group"] = adata.obs.pop("donor")
    adata.obsm["covariates"] = np.random.default_rng(1).normal(size=(cells, 5))
    jaxgen.io.write_counts(adata, path)
    return path


def prepare_screen(path: Path, options: dict[str, Any]) -> Callable[[], pd.DataFrame]:
    """Read the counts, and return the screen that is timed."""
    return partial(jaxgen.allelic.screen, jaxgen.io.read_counts(path), **options, quiet=True)


def compare_with_scdali(python: Path | None, path: Path, options: dict[str, Any]) -> tuple[float, float]:
    """Return scdali's seconds for all features, and the 95th percentile of its difference from jaxgen in log₁₀ p."""
    adata = jaxgen.io.read_counts(path)
    test = options["tests"]
    sample = adata[:, :: max(1, adata.n_vars // (100 if test == "joint" else 400))].copy()
    design = None
    if "donor" in options:
        design = pd.get_dummies(adata.obs[options["donor"]], dtype=float).to_numpy()
    if "covariates" in options:
        design = np.column_stack([design, adata.obsm["covariates"]])
    state = jaxgen.stats.normalise_kernel(adata.obsm[options["state"]].astype(float))
    counts = {"total": sample.X.toarray(), "allele1": sample.layers["allele1"].toarray()}
    peer = run_peer(python, "time_scdali.py", test=test, state=state, design=design, **counts)
    if peer is None:
        return np.nan, np.nan
    peer_p_values = np.array(peer["p"], float)
    table = jaxgen.allelic.screen(sample, **options, quiet=True)
    differences = (table[f"mlog10p_{test}"] + np.log10(peer_p_values))[peer_p_values > 1e-3].abs()
    return peer["seconds"] * adata.n_vars, differences.quantile(0.95)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, help="an interpreter that can import scdali")
    parser.add_argument("--organoid", type=Path, help="the organoid data, as an allelic .h5ad")
    parser.add_argument("--cells", type=int, default=10_000)
    parser.add_argument("--features", type=int, default=40_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print_header(
        ["Job", "scdali", "jaxgen", "Ratio", "Warm", "Ratio", "Command", "Memory", "Gap"], args.peer_python
    )
    with tempfile.TemporaryDirectory() as directory:
        paths = {
            "shallow": write_simulation(Path(directory, "shallow.h5ad"), args.cells, args.features),
            "deep": write_simulation(Path(directory, "deep.h5ad"), args.cells, args.features, **DEEP),
            "organoid": args.organoid,
        }
        for name, (data, test, extra_options) in JOBS.items():
            if path := paths[data]:
                options = {"state": "X_state", "tests": test, "base_rate": 0.5, **extra_options}
                cold, warm, gigabytes = time_call(prepare_screen, path, options, repeats=args.repeats)
                flags = (f"--{key.replace('_', '-')}={value}" for key, value in options.items())
                command_seconds = run_command("allelic", "screen", path, *flags)["seconds"]
                peer_seconds, difference = compare_with_scdali(args.peer_python, path, options)
                times = (
                    cell
                    for seconds in (cold, warm)
                    for cell in (f"{seconds:.2f} s", f"{peer_seconds / seconds:.0f}")
                )
                print_row(
                    name,
                    f"{peer_seconds:.0f} s",
                    *times,
                    f"{command_seconds:.1f} s",
                    f"{gigabytes:.2f} GB",
                    f"{difference:.3f}",
                )


if __name__ == "__main__":
    main()
