"""Bias and coverage of association slopes, with a known effect planted in every cell of a real cohort."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from timing import print_row

import jaxgen

EFFECT = -0.5


def estimate_planted_slopes(directory: Path, copies: int, seed: int) -> pd.DataFrame:
    """Return the pairs of each cell type, with `copies` of each gene thinned by a permuted real variant each.

    `directory` holds cells.h5ad, with depth-corrected counts and obs donor and cell_type, and genotypes.bed.
    """
    rng = np.random.default_rng(seed)
    adata = jaxgen.io.read_counts(directory / "cells.h5ad")
    genotypes = jaxgen.io.read_genotypes(directory / "genotypes.bed")
    dosages = np.nan_to_num(genotypes.read(np.arange(len(genotypes.variants))))
    common = np.flatnonzero((dosages.mean(1) > 0.2) & (dosages.mean(1) < 1))
    dosages = rng.permuted(dosages[rng.choice(common, copies * adata.n_vars)], axis=1)

    counts = sparse.hstack([adata.X] * copies, "coo")
    donors = genotypes.donors.get_indexer(adata.obs.donor.astype(str))
    counts.data = rng.binomial(
        counts.data.astype(int), np.exp(EFFECT * dosages[counts.col, donors[counts.row]])
    )
    planted = AnnData(counts.tocsr(), adata.obs.assign(size=1.0))
    options = {
        "genotypes": pd.DataFrame(dosages.T, genotypes.donors),
        "pairs": pd.DataFrame({"phenotype_id": range(len(dosages)), "variant_id": range(len(dosages))}),
        "donor": "donor",
        "context": "none",
        "size_factor": "size",
        "quiet": True,
    }
    return pd.concat(
        jaxgen.eqtl.association(planted, subset={"cell_type": name}, **options).pairs.assign(cell_type=name)
        for name in adata.obs.cell_type.unique()
    ).query("status == 'ok'")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds cells.h5ad and genotypes.bed")
    parser.add_argument("--copies", type=int, default=25, help="the planted effects of each gene")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print_row("Cell type", "Pairs", "Median slope", "Coverage of 95% intervals", "Power at p < 0.001")
    print_row(*["---"] * 5)
    for name, pairs in estimate_planted_slopes(args.directory, args.copies, args.seed).groupby("cell_type"):
        coverage = ((pairs.slope - EFFECT).abs() < 1.96 * pairs.slope_se).mean()
        power = (pairs.pval_nominal < 0.001).mean()
        print_row(name, len(pairs), f"{pairs.slope.median():.3f}", f"{coverage:.3f}", f"{power:.2f}")


if __name__ == "__main__":
    main()
