"""LIVI's hits for a cis-eQTL that is planted in the gene with the most reads of real counts."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from timing import print_row

import jaxgen
from jaxgen.livi.cis import MIN_CIS_FRACTION

EFFECT = -0.5
NULL_VARIANT_COUNT = 1000
CELLS_PER_DONOR = 60


def resample_donors(adata: AnnData, donor_count: int, rng: np.random.Generator) -> AnnData:
    """Return a cohort whose donors each have `CELLS_PER_DONOR` random cells of `adata`."""
    donors = np.arange(donor_count).repeat(CELLS_PER_DONOR).astype(str)
    rows = rng.integers(adata.n_obs, size=len(donors))
    obs = pd.DataFrame({"donor": donors}, np.arange(len(donors)).astype(str))
    return AnnData(adata.X[rows], obs, adata.var)


def plant_eqtl(adata: AnnData, gene_index: int, rng: np.random.Generator) -> tuple[AnnData, pd.DataFrame]:
    """Return the counts and random genotypes, of which the variant "0" thins one gene by `EFFECT` per allele."""
    donors = adata.obs.donor.astype("category").cat
    dosages = jaxgen.sim.draw_dosages(len(donors.categories), 1 + NULL_VARIANT_COUNT, rng, maf=0.3)
    counts = adata.X.toarray().astype(np.int32)
    counts[:, gene_index] = rng.binomial(counts[:, gene_index], np.exp(EFFECT * dosages[0, donors.codes]))
    return AnnData(sparse.csr_array(counts), adata.obs, adata.var), pd.DataFrame(dosages.T, donors.categories)


def measure_hits(adata: AnnData, donor_count: int, seed: int) -> dict[str, float]:
    """Count the planted variant's hits by the gene's fraction of their factors' information.

    A `donor_count` of 0 keeps the real donors.
    """
    rng = np.random.default_rng(seed)
    totals = np.asarray(adata.X.sum(0)).ravel()
    cohort = resample_donors(adata, donor_count, rng) if donor_count else adata
    cohort, genotypes = plant_eqtl(cohort, totals.argmax(), rng)
    model = jaxgen.livi.fit(cohort, "donor", seed=seed, quiet=True)
    pairs = jaxgen.livi.associate(model, genotypes, quiet=True).pairs
    planted = pairs[pairs.variant_id == "0"]
    fractions = model.information_fractions.iloc[totals.argmax()]
    is_flagged = planted.factor.map(fractions) >= MIN_CIS_FRACTION
    return {
        "fraction of reads": totals.max() / totals.sum(),
        "hits flagged as cis": (planted.qval[is_flagged] < 0.05).sum(),
        "unflagged hits": (planted.qval[~is_flagged] < 0.05).sum(),
        "largest unflagged −log₁₀ p": planted.mlog10p[~is_flagged].max(),
        "hits of null variants": (pairs.qval[pairs.variant_id != "0"] < 0.05).sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=Path, help="an .h5ad of real counts with obs donor")
    parser.add_argument("--donors", type=int, nargs="+", default=[0, 300], help="0 keeps the real donors")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    args = parser.parse_args()
    adata = jaxgen.io.read_counts(args.counts)
    for donor_count in args.donors:
        for seed in args.seeds:
            row = measure_hits(adata, donor_count, seed)
            print_row(f"{donor_count or 'real'} donors, seed {seed}", *(f"{x} {row[x]:.3g}" for x in row))


if __name__ == "__main__":
    main()
