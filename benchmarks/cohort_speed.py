"""Time commands on a million cells from disk, with their scaling and the speed-up from a second worker."""

import argparse
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import eqtl_speed
import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.figure import Figure
from scipy import sparse
from timing import print_row, run_command, run_in_process

import jaxgen

FULL = {"cells": 1_000_000, "donors": 1000, "genes": 1000}
MEDIUM = FULL | {"cells": 100_000}
# Each size is varied over two orders of magnitude, down from these.
AXES = {"cells": FULL, "donors": MEDIUM, "genes": FULL}
VARIANTS = 2000
FEATURES = 20_000
DISTINCT_FEATURES = 200
PINNED_GENES = 256
# The matrix products of one gene of the full cohort.
FLOP = 1.2e9


def iter_sizes() -> Iterator[tuple[str, dict[str, int]]]:
    return ((axis, base | {axis: base[axis] // n}) for axis, base in AXES.items() for n in (100, 10, 1))


def get_counts_path(directory: Path, cells: int, donors: int, genes: int) -> Path:
    return directory / "eqtl" / f"{cells}-{donors}-{genes}.h5ad"


def simulate_eqtl(directory: Path) -> None:
    cells_per_donor = FULL["cells"] // FULL["donors"]
    eqtl_speed.write_cohort(directory / "eqtl", **FULL | {"cells": cells_per_donor}, variants=VARIANTS)
    full = jaxgen.io.read_counts((directory / "eqtl/counts.h5ad").rename(get_counts_path(directory, **FULL)))
    for _, sizes in iter_sizes():
        if not (path := get_counts_path(directory, **sizes)).exists():
            subset = full[:: FULL["cells"] // sizes["cells"], : sizes["genes"]].copy()
            subset.obs["donor"] = subset.obs.donor.cat.categories[
                subset.obs.donor.cat.codes % sizes["donors"]
            ]
            jaxgen.io.write_counts(subset, path)


def simulate_allelic(directory: Path) -> None:
    """Write allelic counts that repeat a few features, as simulating all would take far longer than testing them."""
    distinct = jaxgen.allelic.simulate(cells=FULL["cells"], features=DISTINCT_FEATURES, coverage=0.02)
    total, allele1 = (
        sparse.hstack([x] * (FEATURES // distinct.n_vars), "csr")
        for x in (distinct.X, distinct.layers["allele1"])
    )
    jaxgen.io.write_counts(
        AnnData(total, distinct.obs, obsm=distinct.obsm, layers={"allele1": allele1}),
        directory / "allelic.h5ad",
    )


def time_interaction(directory: Path, sizes: dict[str, int]) -> dict[str, float]:
    flags = (f"--{key}={value}" for key, value in eqtl_speed.get_file_options(directory / "eqtl").items())
    return run_command("eqtl", "interaction", get_counts_path(directory, **sizes), *flags)


def time_matrix_products() -> float:
    square = np.random.default_rng(0).random((3000, 3000))
    times = []
    for _ in range(3):
        start = time.perf_counter()
        square @ square
        times.append(time.perf_counter() - start)
    return min(times) * FLOP * FULL["genes"] / (2 * len(square) ** 3)


def time_commands(directory: Path) -> None:
    print(f"The eQTL screen's matrix products alone would take {time_matrix_products():.1f} s.\n")
    jobs = {
        "eqtl interaction": lambda: time_interaction(directory, FULL),
        "allelic screen": lambda: run_command(
            "allelic", "screen", directory / "allelic.h5ad", "--state=X_state"
        ),
        "livi fit": lambda: run_command(
            "livi", "fit", get_counts_path(directory, **FULL), "--donor=donor", "--epochs=1"
        ),
    }
    for name, job in jobs.items():
        print_row(name, *(f"{key} {value:.1f}" for key, value in job().items()))


def plot_scaling(directory: Path) -> None:
    runs = {json.dumps(sizes): sizes for _, sizes in iter_sizes()}
    runs = {key: sizes | time_interaction(directory, sizes) for key, sizes in runs.items()}
    table = pd.DataFrame(runs[json.dumps(sizes)] | {"axis": axis} for axis, sizes in iter_sizes())
    print(table.round(1).to_string())
    figure = Figure((9, 5), layout="constrained")
    for column, axis in zip(figure.subplots(2, 3, sharex="col", sharey="row").T, AXES, strict=True):
        rows = table[table.axis == axis]
        for ax, name in zip(column, ("seconds", "gigabytes"), strict=True):
            ax.plot(rows[axis], rows[name], "o-")
            ax.set(xscale="log", yscale="log" if name == "seconds" else "linear", xlabel=axis, ylabel=name)
            ax.label_outer()
        column[0].set_title(
            ", ".join(f"{n:,} {name}" for name, n in AXES[axis].items() if name != axis), size=10
        )
    column[1].set_ylim(0)
    figure.savefig(directory / "scaling.png", dpi=90)


def time_pinned_workers(directory: Path, workers: int) -> pd.Series:
    """Return the minimum stage times of three warm runs, with each of the `workers` pinned to a core."""
    adata = jaxgen.io.read_counts(get_counts_path(directory, **MEDIUM), backed=True)
    cores = sorted(os.sched_getaffinity(0))
    options = eqtl_speed.get_file_options(directory / "eqtl")
    options["genotypes"] = jaxgen.io.read_genotypes(options["genotypes"])
    stage_times = []
    options["annotation"] = pd.read_csv(options["annotation"]).head(PINNED_GENES)
    os.sched_setaffinity(0, cores[:workers])  # which also leaves each worker one thread
    with jaxgen.engine.cluster(workers) as client:
        for address, core in zip(client.nthreads(), cores, strict=False):
            client.run(_set_affinity, core, workers=[address])
        for _ in range(4):
            stage_times.append(
                jaxgen.eqtl.interaction(adata, **options, max_p=0.001, quiet=True).run["seconds"]
            )
    return pd.DataFrame(stage_times[1:]).assign(call=lambda x: x.sum(axis=1)).min()


def _set_affinity(core: int) -> None:
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), [core])


def compare_workers(directory: Path) -> None:
    one, two = (run_in_process(time_pinned_workers, directory, n) for n in (1, 2))
    print(pd.DataFrame({"one worker": one, "two": two, "ratio": one / two}).round(2))


def main() -> None:
    studies = {"commands": time_commands, "scaling": plot_scaling, "workers": compare_workers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", type=Path, help="for 12 GB of data; simulating them takes 16 GB of memory"
    )
    parser.add_argument("--studies", nargs="*", default=studies, choices=studies)
    args = parser.parse_args()
    args.directory.mkdir(exist_ok=True)
    for name, simulate in {"eqtl": simulate_eqtl, "allelic.h5ad": simulate_allelic}.items():
        if not (args.directory / name).exists():
            run_in_process(simulate, args.directory)
    for name in args.studies:
        studies[name](args.directory)


if __name__ == "__main__":
    main()
