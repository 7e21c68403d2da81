"""Running susieR on inverse-normal pseudobulk, as users do today."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from eqtl_peers import time_processes
from scipy import sparse, stats

_SCRIPT = Path(__file__).parent / "peers/run_susie.R"
_PROCESS_COUNT = 2


def compute_pseudobulk(counts: sparse.sparray, donors: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return genes by donors: normal quantiles of total counts over total `sizes`. Donors without cells get 0."""
    membership = sparse.csr_array((np.ones(len(donors)), (donors, np.arange(len(donors)))))
    totals = membership @ sizes
    means = (membership @ counts).toarray().T / np.where(totals > 0, totals, np.nan)
    ranks = stats.rankdata(means, axis=1, nan_policy="omit")
    return np.nan_to_num(stats.norm.ppf(ranks / ((totals > 0).sum() + 1)))


def run_susier(rscript: Path, traits: np.ndarray, windows: np.ndarray) -> tuple[float, pd.DataFrame]:
    """Return the seconds of two processes, and gene, credible_set and variant for each variant of a set."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        np.savetxt(directory / "traits.tsv", traits, delimiter="\t")
        windows.astype(np.int8).tofile(directory / "dosages.bin")
        command = ["env", "OPENBLAS_NUM_THREADS=1", rscript, _SCRIPT, directory]
        seconds = time_processes([[*command, x + 1, _PROCESS_COUNT] for x in range(_PROCESS_COUNT)])
        return seconds, pd.concat(map(pd.read_csv, directory.glob("sets*.csv")))
