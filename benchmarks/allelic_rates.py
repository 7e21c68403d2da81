"""The accuracy and the time of each cell's allelic rate, beside the Het screen and scdali's Gaussian process."""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from anndata import AnnData
from scipy import sparse
from scipy.special import expit
from timing import print_header, print_row, run_peer, time_call

import jaxgen
from jaxgen.allelic import rates, simulate

PEER_FEATURES = 4


def simulate_sine_rates(
    cells: int, features: int, dims: int, coverage: float = 0.5, dispersion: float = 0.5
) -> AnnData:
    """Simulate logit rates of 0.8 sin(2.5 x + phase), where x is a random direction of the state."""
    adata = simulate(cells=cells, features=features, dims=dims, coverage=coverage, depth=3)
    rng = np.random.default_rng(1)
    x = adata.obsm["X_state"] @ rng.normal(size=(dims, features))
    rate = expit(0.8 * np.sin(2.5 * x / x.std(0) + rng.uniform(0, 7, features)))
    allele1 = rng.binomial(adata.X.toarray(), rng.beta(rate / dispersion, (1 - rate) / dispersion))
    adata.layers.update({"rate": rate, "allele1": sparse.csr_array(allele1)})
    return adata


def compute_rmse(result: AnnData, truth: AnnData) -> float:
    return np.sqrt(np.mean((result.X - truth.layers["rate"]) ** 2))


def compute_interval_coverage(result: AnnData, truth: AnnData) -> float:
    """Return the fraction of the true rates that lie in their 90% posterior intervals."""
    return np.mean(np.abs(result.X - truth.layers["rate"]) < 1.645 * result.layers["sd"])


def format_accuracy(result: AnnData, truth: AnnData) -> tuple[str, str]:
    return f"{compute_rmse(result, truth):.4f}", f"{compute_interval_coverage(result, truth):.2f}"


def prepare_call(path: Path, command: str, options: Mapping[str, object]) -> Callable[[], object]:
    """Read the counts, and return the call that is timed."""
    function = getattr(jaxgen.allelic, command)
    return partial(function, jaxgen.io.read_counts(path), "X_state", **options, quiet=True)


def print_accuracy() -> None:
    print_row("θ", "Reads a cell", "σ²", "Coverage", "Error", "Error, gaussian")
    print_row(*["---"] * 6)
    for (depth, variance), theta in product([(1.5, 0.1), (10, 0.1), (10, 1)], [0.1, 2, 5]):
        adata = simulate(
            features=500, depth=depth, dispersion=theta, affected=1, variance=2 * variance, keep_rates=True
        )
        results = [rates(adata, "X_state", likelihood=x, quiet=True) for x in ("beta-binomial", "gaussian")]
        errors = (f"{compute_rmse(result, adata):.4f}" for result in results)
        print_row(theta, depth, variance, f"{compute_interval_coverage(results[0], adata):.3f}", *errors)


def print_linear_speed(path: Path) -> None:
    jaxgen.io.write_counts(simulate(cells=10_000, features=1000, affected=1), path)
    het_timing = time_call(prepare_call, path, "screen", {"tests": "het"})
    rates_timing = time_call(prepare_call, path, "rates", {})
    print_row("", "Het", "Linear rates", "Ratio")
    print_row(*["---"] * 4)
    for name, het, linear in zip(("cold, s", "warm, s", "memory, GB"), het_timing, rates_timing, strict=True):
        print_row(name, f"{het:.2f}", f"{linear:.2f}", f"{linear / het:.1f}")


def print_gp_speed(path: Path, python: Path | None, feature_count: int, dimensions: list[int]) -> None:
    print_header(["Dimensions", "Fit", "Time", "Ratio", "Warm", "Error", "Coverage"], python)
    for dims in dimensions:
        adata = simulate_sine_rates(10_000, feature_count, dims, coverage=0.19)
        jaxgen.io.write_counts(adata, path)
        sample = adata[:, :PEER_FEATURES].copy()
        counts = {"total": sample.X.toarray(), "allele1": sample.layers["allele1"].toarray()}
        peer_seconds = np.nan
        if peer := run_peer(python, "time_scdali_gp.py", state=sample.obsm["X_state"], **counts):
            peer_result = AnnData(np.array(peer["mean"]), layers={"sd": np.array(peer["sd"])})
            peer_seconds = peer["seconds"] * feature_count
            print_row(
                dims, "scdali, RBF", f"{peer_seconds:.0f} s", "", "", *format_accuracy(peer_result, sample)
            )
        for kernel, likelihood in ("rbf", "beta-binomial"), ("rbf", "gaussian"), ("linear", "beta-binomial"):
            options = {"kernel": kernel, "likelihood": likelihood}
            cold, warm, _ = time_call(prepare_call, path, "rates", options, repeats=1)
            result = rates(sample, "X_state", **options, quiet=True)
            times = (f"{cold:.1f} s", f"{peer_seconds / cold:.0f}", f"{warm:.1f} s")
            print_row(dims, f"{kernel}, {likelihood}", *times, *format_accuracy(result, sample))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, help="an interpreter that can import scdali and GPflow")
    parser.add_argument("--features", type=int, default=500, help="the number of features of the GPs")
    parser.add_argument("--dims", type=int, nargs="+", default=[2], help="the dimensions of their state")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "counts.h5ad")
        print_accuracy()
        print()
        print_linear_speed(path)
        print()
        print_gp_speed(path, args.peer_python, args.features, args.dims)


if __name__ == "__main__":
    main()
