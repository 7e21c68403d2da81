"""The calibration, power and cost of the RBF screens beside the linear ones, on real counts."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from eqtl_alleles import format_ratios
from scipy import sparse
from scipy.special import expit
from timing import print_row

import jaxgen

KERNELS = "linear", "rbf"
# The peak is a normal density of the pseudotime's rank, with this sd.
PEAK_WIDTH = 0.12
THRESHOLD = 1e-3


def compute_peak(adata: AnnData) -> np.ndarray:
    peak = np.exp(-(((adata.obs.pseudotime.rank(pct=True) - 0.5) / PEAK_WIDTH) ** 2) / 2)
    return (peak - peak.mean()).to_numpy()


def swap_alleles(adata: AnnData, copy_count: int, rng: np.random.Generator) -> AnnData:
    """Return copies of all features, with the alleles of each entry swapped at random."""
    total, first = (sparse.hstack([x] * copy_count, "coo") for x in (adata.X, adata.layers["allele1"]))
    values = first.tocsr()[total.row, total.col].view(np.ndarray).ravel()
    swapped = np.where(rng.integers(2, size=total.nnz), values, total.data - values)
    layers = {"allele1": sparse.csr_array((swapped, (total.row, total.col)), total.shape)}
    return AnnData(total.tocsr(), adata.obs, obsm=dict(adata.obsm), layers=layers)


def screen_alleles(adata: AnnData, state: str, kernel: str) -> pd.Series:
    return jaxgen.allelic.screen(adata, state, kernel=kernel, tests="het", quiet=True).p_het


def screen_pairs(simulation: jaxgen.eqtl.Simulation, context: str | None, kernel: str) -> pd.Series:
    options = {"donor": "donor", "annotation": simulation.annotation, "context": context, "kernel": kernel}
    return jaxgen.eqtl.interaction(*simulation[:2], **options, quiet=True).pairs.pval_nominal


def print_calibration(name: str, screen: Callable[[str], pd.Series]) -> None:
    """Print each kernel's rejections over the nominal rate, and the time of its call with compilation."""
    cells = []
    for kernel in KERNELS:
        start = time.perf_counter()
        p = screen(kernel)
        cells += [format_ratios(p, (0.05, 0.01, 1e-3)), f"{time.perf_counter() - start:.0f} s"]
    print_row(name, f"{p.count():,}", *cells)


def compare_allelic(organoid: AnnData, rng: np.random.Generator) -> None:
    null = swap_alleles(organoid, 12, rng)
    for state in "pseudotime", "X_pca":
        print_calibration(f"Het, {state}", partial(screen_alleles, null, state))
    planted = organoid[organoid.obs.pseudotime.notna()].copy()
    total = planted.X.toarray()
    for name, shape in (
        ("a peak", compute_peak(planted)),
        ("a trend", planted.obs.pseudotime.rank(pct=True) - 0.5),
    ):
        rates = expit(0.5 * np.asarray(shape)[:, None] * rng.choice([-1, 1], planted.n_vars))
        planted.layers["allele1"] = rng.binomial(total, rng.beta(5 * rates, 5 * (1 - rates)))
        print_row(
            f"Het, {name}", *((screen_alleles(planted, "pseudotime", x) < THRESHOLD).sum() for x in KERNELS)
        )


def compare_eqtl(organoid: AnnData, blood: AnnData, rng: np.random.Generator) -> None:
    options = {"affected": 1, "rho": 0, "variance": 0.1, "linkage": 0.5}
    simulation = jaxgen.eqtl.simulate(blood, context="X_pca", variants=60, **options)
    print_calibration("interaction, 10 PCs, 40 donors", partial(screen_pairs, simulation, None))

    cells = organoid[organoid.obs.pseudotime.notna()]
    rows = rng.integers(cells.n_obs, size=20_000)
    obs = pd.DataFrame(
        {"donor": np.arange(len(rows)) // 100, "pseudotime": cells.obs.pseudotime.to_numpy()[rows]}
    )
    cohort = AnnData(cells.X[rows][:, :600], obs.rename(index=str))
    simulation = jaxgen.eqtl.simulate(cohort, context="pseudotime", variants=100, **options)
    print_calibration("interaction, pseudotime, 200 donors", partial(screen_pairs, simulation, "pseudotime"))

    simulation = jaxgen.eqtl.simulate(cohort, context="pseudotime", variants=1, affected=0)
    adata = simulation.adata
    counts = adata.X.toarray()
    dosages = (simulation.genotypes - simulation.genotypes.mean()).to_numpy()[adata.obs.donor.cat.codes]
    is_affected = np.arange(adata.n_vars) % 3 == 0
    for name, shape in (
        ("a peak", compute_peak(adata)),
        ("a trend", adata.obs.pseudotime.rank(pct=True) - 0.5),
    ):
        effects = 0.4 * np.asarray(shape)[:, None] * dosages * is_affected
        adata.X = sparse.csr_array(jaxgen.sim.thin_counts(counts, effects, rng))
        hits = ((screen_pairs(simulation, "pseudotime", x)[is_affected] < THRESHOLD).sum() for x in KERNELS)
        print_row(f"interaction, {name}", *hits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of the public data sets")
    parser.add_argument("methods", nargs="*", default=["allelic", "eqtl"])
    args = parser.parse_args()
    organoid = jaxgen.io.read_counts(args.data / "organoid-ase/organoid.h5ad")
    rng = np.random.default_rng(0)
    if "allelic" in args.methods:
        compare_allelic(organoid, rng)
    if "eqtl" in args.methods:
        compare_eqtl(organoid, jaxgen.io.read_counts(args.data / "onek1k-cells/pbmc.h5ad"), rng)


if __name__ == "__main__":
    main()
