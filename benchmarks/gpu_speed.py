"""Time each large job on one GPU and on two CPU cores, compare their results, and time two peers on the same GPU.

The CPU jobs run meanwhile, each on two cores of its own. That needs 16 cores, to end within 10 minutes.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import allelic_rates
import allelic_speed
import eqtl_peers
import eqtl_speed
import jax
import numpy as np
import states_speed
from numpy.typing import ArrayLike
from peer_studies import write_bulk_study
from timing import Timing, print_row, run_in_process, time_call

import jaxgen


class Job(NamedTuple):
    data: str
    prepare: Callable[..., Callable[[], object]]
    options: tuple[object, ...]
    extract_values: Callable[[Any], ArrayLike]
    """Returns the values to compare from the job's result."""


def create_allelic_job(data: str, test: str, **extra_options: str) -> Job:
    options = {"state": "X_state", "tests": test, "base_rate": 0.5, **extra_options}
    return Job(data, allelic_speed.prepare_screen, (options,), lambda table: table[f"mlog10p_{test}"])


def create_rates_job() -> Job:
    options = {"state": "X_state", "kernel": "rbf"}
    return Job("rates", allelic_rates.prepare_call, ("rates", options), lambda rates: rates.var.qdiff10)


def create_eqtl_job(command: str, model: str) -> Job:
    return Job("cohort", eqtl_speed.prepare_call, (command, model), lambda result: result.pairs.mlog10p)


def create_training_job(data: str, model: str, epochs: int) -> Job:
    options = model, {"epochs": epochs}
    return Job(data, states_speed.prepare_fit, options, get_final_elbo)


def get_final_elbo(fitted: "jaxgen.states.Model") -> ArrayLike:
    return fitted.history.held_out_elbo.iloc[-1:]


def simulate_counts(path: Path, **sizes: int) -> None:
    jaxgen.io.write_counts(jaxgen.states.simulate(**sizes), path)


DATA = {
    "shallow": partial(allelic_speed.write_simulation, cells=10_000, features=40_000),
    "deep": partial(allelic_speed.write_simulation, cells=10_000, features=40_000, **allelic_speed.DEEP),
    "rates": partial(allelic_speed.write_simulation, cells=10_000, features=500, dims=2),
    "cohort": partial(eqtl_speed.write_cohort, donors=500, cells=200, genes=500, variants=2000),
    "rna": partial(simulate_counts, cells=50_000, features=2000, reads=400),
    "peaks": partial(simulate_counts, cells=10_000, features=25_000, reads=1500),
}
JOBS = {
    "joint": create_allelic_job("shallow", "joint"),
    "het-adjusted": create_allelic_job("deep", "het", **allelic_speed.ADJUSTED),
    "gaussian-process": create_rates_job(),
    "interaction": create_eqtl_job("interaction", "robust"),
    "cellregmap": create_eqtl_job("interaction", "cellregmap"),
    "scvi": create_training_job("rna", "scvi", 20),
    "atac": create_training_job("peaks", "atac", 5),
}


def prepare_job(platform: str, name: str, path: Path, cores: list[int]) -> Callable[[], None]:
    jax.config.update("jax_platforms", platform)
    os.sched_setaffinity(0, cores)
    call = JOBS[name].prepare(path, *JOBS[name].options)
    jax.devices()
    return lambda: np.save(path.with_name(f"{name}-{platform}"), JOBS[name].extract_values(call()))


def time_job(platform: str, name: str, directory: Path, cores: list[int]) -> Timing:
    return time_call(prepare_job, platform, name, directory / f"{JOBS[name].data}.h5ad", cores, repeats=1)


def compare_with_cpu(names: list[str], platform: str, directory: Path) -> None:
    """Print a row for each job. With too few cores to run the CPU jobs concurrently, they run first."""
    cores = sorted(os.sched_getaffinity(0))
    is_concurrent = len(cores) >= 2 * len(names) + 2
    print_row("Job", "Two cores", "GPU", "Ratio", "Two cores, warm", "GPU, warm", "Ratio", "Max difference")
    print_row(*["---"] * 8)
    with ThreadPoolExecutor(len(names) if is_concurrent else 1) as pool:
        data_names = {JOBS[name].data for name in names}
        [*pool.map(lambda data: run_in_process(DATA[data], directory / f"{data}.h5ad"), data_names)]
        cpu_timings = [
            pool.submit(time_job, "cpu", name, directory, cores[2 * index * is_concurrent :][:2])
            for index, name in enumerate(names)
        ]
        if not is_concurrent:
            pool.shutdown()
        timings = [
            time_job(platform, name, directory, cores[2 * len(names) * is_concurrent :]) for name in names
        ]
    for name, cpu_timing, timing in zip(names, cpu_timings, timings, strict=True):
        cpu, gpu = (np.load(directory / f"{name}-{x}.npy") for x in ("cpu", platform))
        pairs = zip(cpu_timing.result()[:2], timing[:2], strict=True)
        times = (f"{a:.1f} s | {b:.1f} s | {a / b:.1f}" for a, b in pairs)
        print_row(name, *times, f"{np.nanmax(abs(gpu - cpu) / np.maximum(abs(cpu), 1)):.0e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*JOBS], help=f"some of {', '.join(JOBS)}")
    parser.add_argument("--platform", default="cuda", help="JAX's name of the accelerator")
    parser.add_argument("--tensorqtl-python", type=Path, help="an interpreter that can import tensorqtl")
    parser.add_argument("--scvi-python", type=Path, help="an interpreter that can import scvi")
    args = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers need the GPU too
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        compare_with_cpu(args.jobs, args.platform, directory)
        if args.tensorqtl_python:
            eqtl_peers.print_bulk_header()
            eqtl_peers.compare_bulk(
                "simulated", write_bulk_study(directory, 2000), args.tensorqtl_python, directory
            )
        if args.scvi_python:
            states_speed.print_comparison_header(args.scvi_python)
            states_speed.print_comparison(
                states_speed.WORKLOADS[0], directory / "scvi.h5ad", args.scvi_python
            )


if __name__ == "__main__":
    main()
