"""Calibration and power of the whole default interaction pipeline, on real cells resampled to a large cohort.

Effects are planted in the raw counts first. Size factors and contexts are computed afterwards, as a user would.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from timing import map_in_processes, print_row

import jaxgen
from jaxgen.prep import principal_components

PERSISTENT_EFFECT = 0.5
NULL_CONTEXTS = ("default", "pca", "scvi", "pca as given")
POWER_CONTEXTS = ("default", "pca", "pca before planting", "scvi", "scvi before planting")


class ResampledCohort:
    """Cells drawn with replacement and dealt to donors. Common genes have a causal variant each."""

    def __init__(
        self, counts: np.ndarray, donor_count: int, cell_count: int, gene_step: int, seed: int
    ) -> None:
        self.rng = np.random.default_rng(seed)
        rows = self.rng.integers(len(counts), size=cell_count)
        self.counts = sparse.csr_array(counts)[rows].tocsc()
        self.donors = self.rng.integers(donor_count, size=cell_count)
        components = principal_components(sparse.csr_array(counts))[rows]
        self.context = (components - components.mean(0)) / components.std(0)
        common = np.flatnonzero((counts > 0).mean(0) > 0.1)
        self.genes = common[np.argsort(-counts[:, common].mean(0))][seed % gene_step :: gene_step]
        self.dosages = self.rng.binomial(2, 0.35, (donor_count, len(self.genes)))

    def plant_effects(self, slope_length: float) -> AnnData:
        """Thin each causal gene by a persistent effect, and by context slopes of this length in a random direction."""
        counts = self.counts.copy()
        for gene, dosages in zip(self.genes, self.dosages.T, strict=True):
            entries = slice(*counts.indptr[gene : gene + 2])
            cells = counts.indices[entries]
            dosage = dosages[self.donors[cells]]
            slopes = self.rng.normal(size=self.context.shape[1])
            interaction = (
                (dosage - 0.7) * (self.context[cells] @ slopes) * slope_length / np.linalg.norm(slopes)
            )
            # The margin leaves room for interactions that raise the expression.
            log_retained = interaction - PERSISTENT_EFFECT * dosage - 5 * slope_length
            counts.data[entries] = self.rng.binomial(
                counts.data[entries], np.exp(np.minimum(log_retained, 0))
            )
        obs = pd.DataFrame({"donor": self.donors, "size": self.counts.sum(1)}).rename(index=str)
        return AnnData(counts.tocsr(), obs)

    def test_interactions(self, adata: AnnData, context: str, **options: object) -> pd.DataFrame:
        """Return the table of genes, with the context of that name."""
        source = AnnData(self.counts.tocsr(), adata.obs) if context.endswith("before planting") else adata
        if context == "pca before planting":
            options["context"] = self.context
        elif context.startswith("pca"):
            options["context"] = principal_components(source.X)
        elif context.startswith("scvi"):
            options["context"] = jaxgen.states.fit(source, model="scvi", epochs=5, quiet=True).states
        if context.endswith(("before planting", "as given")):
            options |= {"size_factor": "size", "as_given": True}
        pairs = pd.DataFrame({"phenotype_id": self.genes, "variant_id": range(len(self.genes))})
        genotypes = pd.DataFrame(self.dosages)
        return jaxgen.eqtl.interaction(
            adata, genotypes, donor="donor", pairs=pairs, quiet=True, **options
        ).genes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=Path, help="an .h5ad of raw counts")
    parser.add_argument("--donors", type=int, default=500)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, default=16, help="the cohorts with persistent effects alone")
    parser.add_argument("--power-seeds", type=int, default=6, help="the cohorts with interactions too")
    parser.add_argument("--slope-length", type=float, default=0.05)
    parser.add_argument("--contexts", nargs="+", default=NULL_CONTEXTS, help="those of the null cohorts")
    parser.add_argument("--processes", type=int, default=1)
    args = parser.parse_args()
    jobs = [(args, seed, 0.0) for seed in range(args.seeds)]
    print_row("Context", "Null tests", 0.05, 0.01, "Smallest p", "Seeds with a q < 0.05")
    print_row(*["---"] * 6)
    for context, genes in pd.concat(map_in_processes(run_cohort, jobs, args.processes)).groupby(
        "context", sort=False
    ):
        ratios = (f"{(genes.pval_nominal < level).mean() / level:.2f}" for level in (0.05, 0.01))
        seeds = f"{genes[genes.qval < 0.05].seed.nunique()} of {args.seeds}"
        print_row(context, f"{len(genes):,}", *ratios, f"{genes.pval_nominal.min():.0e}", seeds)

    if not args.power_seeds:
        return
    jobs = [(args, seed, args.slope_length) for seed in range(args.power_seeds)]
    print()
    print_row("Context", "Interactions", "Power at p < 0.01", "Median −log₁₀ p")
    print_row(*["---"] * 4)
    for context, genes in pd.concat(map_in_processes(run_cohort, jobs, args.processes)).groupby(
        "context", sort=False
    ):
        power = (genes.pval_nominal < 0.01).mean()
        print_row(context, f"{len(genes):,}", f"{power:.3f}", f"{genes.mlog10p_acat.median():.2f}")


def run_cohort(args: argparse.Namespace, seed: int, slope_length: float) -> pd.DataFrame:
    """Return the tables of genes of one cohort, for each context."""
    counts = jaxgen.io.read_counts(args.counts).X.toarray()
    # Interactions in every common gene would distort the context itself, so they go into every second one.
    cohort = ResampledCohort(counts, args.donors, args.cells, 2 if slope_length else 1, seed)
    adata = cohort.plant_effects(slope_length)
    contexts = POWER_CONTEXTS if slope_length else args.contexts
    tables = [cohort.test_interactions(adata, name).assign(context=name) for name in contexts]
    return pd.concat(tables).assign(seed=seed)


if __name__ == "__main__":
    main()
