"""The time of warm screens whose kernels return at once, which bounds what any accelerator can gain.

A first call records the result of every kernel launch. The timed call replays them, so the host sees real results.
"""

import argparse
import tempfile
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import allelic_speed
import jax
import numpy as np
import pandas as pd
import peer_studies
from pyarrow import parquet
from timing import print_row

import jaxgen
from jaxgen.devices import DeviceProfile
from jaxgen.engine.scan import _Job

Launches = dict[int, deque[object]]
# The host plans its tasks as for this device.
GPU = DeviceProfile("gpu", "GPU", gigabytes=16, device_count=1)


@contextmanager
def intercept_launches(launches: Launches, *, replay: bool) -> Iterator[None]:
    """Record the results of each task's kernels in `launches`, or with `replay` return those in their place."""
    current = threading.local()
    run_task = _Job.__call__
    launch_kernel = jax.stages.Compiled.__call__

    def run_numbered_task(job: _Job, task: jaxgen.engine.Task) -> object:
        current.results = launches[task.number]
        return run_task(job, task)

    def replay_kernel(kernel: jax.stages.Compiled, *arguments: object) -> object:
        if replay:
            return current.results.popleft()
        current.results.append(launch_kernel(kernel, *arguments))
        return current.results[-1]

    with (
        patch.object(_Job, "__call__", run_numbered_task),
        patch.object(jax.stages.Compiled, "__call__", replay_kernel),
    ):
        yield


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_eqtl_files(directory: Path, run: Path) -> float:
    """Return the seconds to read the counts and all genotypes, and to write the pairs with Arrow's defaults."""
    pairs = parquet.read_table(run / "pairs.parquet")

    def read_and_write() -> None:
        jaxgen.io.read_counts(directory / "cells.h5ad")
        genotypes = jaxgen.io.read_genotypes(directory / "cells.bed")
        genotypes.read_compact(np.arange(len(genotypes.variants)))
        parquet.write_table(pairs, directory / "copy.parquet")

    return measure_seconds(read_and_write)


def time_allelic_files(path: Path, run: Path) -> float:
    table = pd.read_table(run / "features.tsv")
    return measure_seconds(lambda: (jaxgen.io.read_counts(path), table.to_csv(run / "copy.tsv", sep="\t")))


def print_comparison(name: str, screen: Callable[[], object], time_files: Callable[[], float]) -> None:
    launches: Launches = defaultdict(deque)
    with (
        patch.object(jax, "default_backend", lambda: "gpu"),
        patch("jaxgen.engine.config.get_device_profile", lambda: GPU),
    ):
        with intercept_launches(launches, replay=False):
            screen()
        with intercept_launches(launches, replay=True):
            host = measure_seconds(screen)
    screen()
    warm = measure_seconds(screen)
    files = time_files()
    print_row(
        name, f"{warm:.1f} s", f"{host:.1f} s", f"{warm / host:.1f}", f"{files:.1f} s", f"{host / files:.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genes", type=int, default=400)
    parser.add_argument("--features", type=int, default=10_000)
    args = parser.parse_args()
    print_row(
        "Screen", "Warm", "Host alone", "Bound on the gain", "Reading and writing", "Host alone over that"
    )
    print_row(*["---"] * 6)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run = directory / "run"
        output = {"out": run, "force": True, "quiet": True}
        peer_studies.write_cell_study(directory, args.genes)
        study = {"donor": "donor", "context": peer_studies.CONTEXTS, "size_factor": "size", "as_given": True}
        files = directory / "cells.h5ad", directory / "cells.bed"
        for function in jaxgen.eqtl.interaction, jaxgen.eqtl.association:
            screen = partial(function, *files, annotation=directory / "genes.bed", **study, **output)
            print_comparison(f"eQTL {function.__name__}", screen, partial(time_eqtl_files, directory, run))

        path = allelic_speed.write_simulation(directory / "allelic.h5ad", 10_000, args.features)
        screen = partial(jaxgen.allelic.screen, path, "X_state", base_rate=0.5, **output)
        print_comparison("allelic, all three tests", screen, partial(time_allelic_files, path, run))


if __name__ == "__main__":
    main()
