"""Timing jaxgen in a fresh process, and a peer in its own interpreter. Memory is read from Linux's /proc."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:  # a timed process must not start with SciPy imported
    from scipy import sparse

Result = TypeVar("Result")


class Timing(NamedTuple):
    cold: float
    """Seconds for the first call, compiling included."""
    warm: float
    gigabytes: float
    """The peak memory of the first call, beyond what the process held before it."""


def time_call(
    prepare: Callable[..., Callable[[], object]], *args: object, repeats: int = 3, warm: bool = True
) -> Timing:
    """Time the call that `prepare(*args)` returns, as the medians over `repeats` fresh processes."""
    return Timing(
        *np.median([run_in_process(_measure_call, prepare, args, warm) for _ in range(repeats)], axis=0)
    )


def run_in_process(function: Callable[..., Result], *args: object) -> Result:
    """Return `function(*args)` from a fresh process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def run_command(*arguments: object, cache: Path | None = None, out: Path | None = None) -> dict[str, float]:
    """Return a command's seconds, peak gigabytes and stage times.

    Without `cache`, the compile cache is empty. Without `out`, the results are discarded.
    """
    with tempfile.TemporaryDirectory() as directory:
        command = [
            Path(sys.executable).with_name("jaxgen"),
            *map(str, arguments),
            "--quiet",
            "--out",
            str(out or directory),
            "--force",
        ]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{cache or directory}/cache"}
        start = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(command[0], command, environment), 0)
        if status:
            raise subprocess.CalledProcessError(status, command)
        totals = {"seconds": time.perf_counter() - start, "gigabytes": usage.ru_maxrss * 1024 / 1e9}
        return totals | json.loads(Path(out or directory, "run.json").read_text("utf-8"))["seconds"]


def time_command(arguments: Sequence[object], output_directory: Path) -> tuple[float, float]:
    """Return a command's seconds with an empty compile cache, and then with a warm one."""
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (
            run_command(*arguments, cache=Path(cache), out=output_directory)["seconds"] for _ in range(2)
        )
    return cold, warm


def run_peer(python: Path | None, script: str, **arrays: ArrayLike | None) -> dict[str, Any] | None:
    """Run a `script` of peers/ on the `arrays`, and return the JSON that it prints; None if `python` is None."""
    if python is None:
        return None
    with tempfile.TemporaryDirectory() as directory:
        np.savez(
            path := Path(directory, "input.npz"),
            **{name: array for name, array in arrays.items() if array is not None},
        )
        output = subprocess.check_output([python, Path(__file__).parent / "peers" / script, path], text=True)
    return json.loads(output.splitlines()[-1])


def to_csr_arrays(matrix: "sparse.csr_array") -> dict[str, ArrayLike]:
    """Return the components of a CSR `matrix`, for `run_peer`."""
    return {"values": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": matrix.shape}


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(names: Sequence[str], peer: Path | None) -> None:
    if peer is None:
        print("No --peer-python was given, so the peer is not timed.\n")
    print_row(*names)
    print_row(*["---"] * len(names))


def _measure_call(
    prepare: Callable[..., Callable[[], object]], args: tuple[object, ...], warm: bool
) -> Timing:
    call = prepare(*args)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    baseline = _read_gigabytes("VmRSS")
    start = time.perf_counter()
    call()
    peak = _read_gigabytes("VmHWM")
    cold_end = time.perf_counter()
    if warm:
        call()
    return Timing(cold_end - start, time.perf_counter() - cold_end if warm else np.nan, peak - baseline)


def _read_gigabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def map_in_processes(
    function: Callable[..., Result], jobs: list[tuple[object, ...]], processes: int
) -> list[Result]:
    """Return `function(*job)` of each job, from this many fresh processes: JAX does not survive a fork."""
    with ProcessPoolExecutor(processes, get_context("spawn")) as pool:
        return [*pool.map(function, *zip(*jobs, strict=True))]
