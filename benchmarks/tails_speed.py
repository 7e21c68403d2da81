"""Time the tail probability of a χ² mixture with 10 weights, and compare it with chiscore."""

import argparse
import timeit
from pathlib import Path

import jax
import numpy as np
from timing import print_header, print_row, run_peer

from jaxgen.engine import map_features
from jaxgen.stats import chi2_mixture_logsf

MIXTURE_COUNT = 100_000
PEER_MIXTURE_COUNT = 5000
REPEAT_COUNT = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, help="an interpreter that can import chiscore")
    peer_python = parser.parse_args().peer_python
    rng = np.random.default_rng(0)
    weights = rng.exponential(size=(MIXTURE_COUNT, 10))
    statistics = weights.sum(1) * rng.uniform(0.5, 4, MIXTURE_COUNT)
    compute_log_tail = jax.tree_util.Partial(chi2_mixture_logsf)

    def compute_log_p() -> np.ndarray:
        return map_features(compute_log_tail, statistics, weights, block=100)

    with jax.enable_x64(True):
        log_p = compute_log_p()
        seconds = timeit.timeit(compute_log_p, number=REPEAT_COUNT) / REPEAT_COUNT / MIXTURE_COUNT
    print_header(["jaxgen, warm", "chiscore", "Ratio", "Maximum difference in log p"], peer_python)
    subset = slice(PEER_MIXTURE_COUNT)
    if peer := run_peer(peer_python, "time_chiscore.py", q=statistics[subset], weights=weights[subset]):
        max_difference = np.abs(np.log(peer["p"]) - log_p[subset]).max()
        print_row(
            f"{seconds * 1e6:.1f} µs",
            f"{peer['seconds'] * 1e6:.0f} µs",
            f"{peer['seconds'] / seconds:.0f}",
            f"{max_difference:.1g}",
        )
    else:
        print_row(f"{seconds * 1e6:.1f} µs", "", "", "")


if __name__ == "__main__":
    main()
