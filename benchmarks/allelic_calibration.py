"""The type I error of the allelic tests, as a multiple of the nominal level."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import jaxgen

LEVELS = (0.05, 0.01, 1e-3)
# For each null, the options of the simulation and of the screen.
SIMULATED: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "shallow": ({}, {}),
    "binomial counts": ({"dispersion": 0, "depth": 3}, {}),
    "θ = 5": ({"dispersion": 5, "depth": 5}, {}),
    "1,000 reads a cell": ({"dispersion": 0.1, "depth": 1000}, {}),
    "base rate 0.8": ({"base_rate": 0.8}, {"base_rate": 0.8}),
    "clusters as the state": ({}, {"state": "cluster"}),
    "5 donors with their own rates": ({"donors": 5, "donor_variance": 0.3}, {"donor": "donor"}),
    "base rate 0.95": ({"base_rate": 0.95}, {"base_rate": 0.95}),
    "50 small donors": ({"donors": 50, "depth": 3}, {"donor": "donor"}),
    "donors and a second category": ({"donors": 5}, {"donor": "donor", "covariates": "cluster"}),
    "10 to 99 covered cells": ({"coverage": 0.03}, {}),
    "the same, base rate 0.9": ({"coverage": 0.03, "base_rate": 0.9}, {"base_rate": 0.9}),
    "the same, deep": ({"coverage": 0.03, "dispersion": 0.1, "depth": 100}, {}),
    "the same, 10 donors": ({"coverage": 0.03, "depth": 5, "donors": 10}, {"donor": "donor"}),
    "20 donors, unphased": ({"donors": 20, "depth": 3, "dims": 3}, {"donor": "donor", "unphased": True}),
}


def swap_alleles(adata: AnnData, seed: int) -> AnnData:
    """Return a copy in which each entry's alleles are swapped with probability ½."""
    is_swapped = adata.X.copy()
    is_swapped.data = np.random.default_rng(seed).integers(0, 2, is_swapped.nnz)
    allele1 = adata.layers["allele1"]
    allele1 = allele1 + is_swapped.multiply(adata.X - 2 * allele1)
    return AnnData(
        adata.X, adata.obs, adata.var, obsm=adata.obsm, layers={"allele1": sparse.csr_array(allele1)}
    )


def iter_null_screens(
    test_count: int, organoid: Path | None, pattern: str
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the name and the screen of each null whose name matches `pattern`."""
    for seed, (name, (simulation, options)) in enumerate(SIMULATED.items()):
        if not re.search(pattern, name):
            continue
        adata = jaxgen.allelic.simulate(cells=1000, features=test_count, affected=0, seed=seed, **simulation)
        table = jaxgen.allelic.screen(adata, **{"state": "X_state", "base_rate": 0.5, **options}, quiet=True)
        yield name, table[(table.n_cells >= 100) != ("coverage" in simulation)]
    if organoid:
        adata = jaxgen.io.read_counts(organoid)
        for name, covariates in ("organoid, swapped", None), ("organoid, swapped, by clone", "clone"):
            if not re.search(pattern, name):
                continue
            copies = (swap_alleles(adata, seed) for seed in range(test_count // adata.n_vars))
            options = {"covariates": covariates, "base_rate": 0.5, "quiet": True}
            table = pd.concat(jaxgen.allelic.screen(copy, "X_pca", **options) for copy in copies)
            yield name, table[table.n_cells >= 100]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tests", type=int, default=120_000, help="the number of features drawn for each row"
    )
    parser.add_argument("--organoid", type=Path, help="the organoid data, as an allelic .h5ad")
    parser.add_argument("--only", default="", help="a pattern for the names of the rows to run")
    args = parser.parse_args()
    print(f"| Null | Tests | Het at {LEVELS} | Hom | Joint |\n" + "| --- " * 5 + "|")
    for name, table in iter_null_screens(args.tests, args.organoid, args.only):
        p_values = (table[f"p_{test}"].dropna() for test in ("het", "hom", "joint"))
        ratios = (", ".join(f"{(p < level).mean() / level:.2f}" for level in LEVELS) for p in p_values)
        print(f"| {name} | {table.p_hom.count():,} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
