"""The far tails of the eQTL tests: against importance sampling, and in ten million tests of permuted donors."""

import argparse
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from anndata import AnnData
from eqtl_calibration import print_rejection_rates
from flip_oracle import estimate_flip_tail
from scipy import optimize
from timing import map_in_processes, print_row

import jaxgen
from jaxgen.eqtl import InteractionTest, StudyArrays
from jaxgen.stats import acat, sign_flip_test
from jaxgen.stats.multiple import adjust_acat_for_linkage

LEVELS = (0.05, 0.01, 1e-3, 1e-4, 1e-5, 1e-6)
# The command, the donors (None for the real ones) and the cell type (None for all) of each permutation null.
NULLS = [
    ("association", 2000, None),
    ("association", None, None),
    ("association", None, "Mono_NC"),
    ("association", 300, None),
    ("association", 100, None),
    ("interaction", None, None),
    ("interaction", 300, None),
    ("interaction", 100, None),
]


def compute_donor_scores(path: Path, gene_count: int) -> np.ndarray:
    """Return genes by donors by contexts: the real donors' residual scores in randomly chosen genes."""
    adata = jaxgen.io.read_counts(path)
    counts = adata.X.toarray().astype(float)
    context = adata.obsm["X_pca"] / adata.obsm["X_pca"].std(0)
    genes = np.random.default_rng(0).permutation(np.flatnonzero((counts > 0).mean(0) > 0.03))[:gene_count]
    study = StudyArrays.from_cells(pd.factorize(adata.obs.donor)[0], context, size_factors=counts.sum(1))
    test = jax.device_put(InteractionTest.from_study(study))
    return np.asarray(
        jax.jit(jax.vmap(lambda y: test.fit_null(y).parts["within"].residuals))(counts[:, genes].T)
    )


def compare_with_oracle(scores: np.ndarray, level: float, rng: np.random.Generator) -> tuple[float, float]:
    """Return true p over reported p, with and without refinement, for a flip of these donors with p near `level`."""
    dosages = rng.binomial(2, rng.uniform(0.1, 0.5), len(scores))
    g = dosages - dosages.mean()
    terms = g[:, None] * scores
    # Flip the donors towards a random direction one at a time, until the reported p reaches the level.
    aligned = np.sign(terms @ (rng.normal(size=len(terms)) @ terms))
    start = rng.choice([-1.0, 1.0], len(terms))
    order = rng.permutation(len(terms))

    def flip_signs(count: float) -> np.ndarray:
        return (np.where(order < count, aligned, start) * g)[None]

    def compute_excess(count: float) -> float:
        return float(_test(flip_signs(count), scores)[0]) - np.log(level)

    if compute_excess(len(terms)) > 0:
        return np.nan, np.nan
    flipped = flip_signs(optimize.bisect(compute_excess, 0, len(terms), xtol=0.5))
    true_p = estimate_flip_tail(terms, ((flipped @ scores) ** 2).sum(), rng)[0]
    return tuple(true_p / np.exp(float(_test(flipped, scores, refine=x)[0])) for x in (True, False))


_test = jax.jit(sign_flip_test, static_argnames="refine")


def measure_flip_tail(path: Path, donor_count: int, level: float, gene_count: int) -> np.ndarray:
    """Return genes by the two ratios of `compare_with_oracle`, for real donors resampled to `donor_count`."""
    rng = np.random.default_rng(donor_count)
    with jax.enable_x64(True):
        genes = compute_donor_scores(path, gene_count)
        return np.array([compare_with_oracle(rng.choice(x, donor_count), level, rng) for x in genes])


def run_permutations(
    directory: Path, command: str, donor_count: int | None, cell_type: str | None, test_count: int
) -> tuple[pd.Series, pd.Series]:
    """Return the p-values of pairs, and of genes against a chromosome's variants, under permutations of the donors."""
    rng = np.random.default_rng(0)
    adata = jaxgen.io.read_counts(directory / "cells.h5ad")
    adata = adata if cell_type is None else adata[adata.obs.cell_type == cell_type]
    cells = [*adata.obs.groupby("donor", observed=True).indices.values()]
    if donor_count is not None:
        cells = [cells[i] for i in rng.choice(len(cells), donor_count, replace=donor_count > len(cells))]
    rows = np.concatenate(cells)
    obs = pd.DataFrame({"donor": np.repeat(np.arange(len(cells)), [*map(len, cells)])}).rename(index=str)
    adata = AnnData(adata.X[rows], obs.assign(cell_type=adata.obs.cell_type.array[rows]))
    genotypes = jaxgen.io.read_genotypes(directory / "genotypes.bed")
    dosages = genotypes.read(np.arange(len(genotypes.variants))).T
    chromosomes = pd.factorize(genotypes.variants.chrom)[0]
    copies = 20
    loci = (chromosomes + np.arange(copies)[:, None] * (chromosomes.max() + 1)).ravel()

    pair_values = []
    gene_values = []
    while sum(map(len, pair_values)) < test_count:
        replace = len(cells) > len(dosages)
        permuted = pd.DataFrame(np.hstack([rng.choice(dosages, len(cells), replace) for _ in range(copies)]))
        context = "cell_type" if cell_type is None else "none"
        screen = getattr(jaxgen.eqtl, command)(
            adata, permuted, donor="donor", context=context, all_pairs=True, quiet=True
        )
        log_p = -np.log(10) * screen.pairs.mlog10p.to_numpy().reshape(adata.n_vars, -1)
        pair_values.append(np.exp(log_p[np.isfinite(log_p)]))
        windows = [x for gene in log_p for x in np.split(gene, np.flatnonzero(np.diff(loci)) + 1)]
        counts = np.array([np.isfinite(x).sum() for x in windows])
        gene_values.append(np.exp(adjust_acat_for_linkage(np.array([acat(x) for x in windows]), counts)))
    return pd.Series(np.concatenate(pair_values)), pd.Series(np.concatenate(gene_values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=Path, help="for the oracle: an .h5ad with obs donor and obsm X_pca")
    parser.add_argument("--cohort", type=Path, help="for permutations: holds cells.h5ad and genotypes.bed")
    parser.add_argument("--genes", type=int, default=24)
    parser.add_argument("--tests", type=int, default=10_000_000)
    parser.add_argument("--processes", type=int, default=1)
    args = parser.parse_args()
    if args.cells:
        print_row("Donors", "Level", "Genes", "Median", "Range", "Median of three cumulants alone")
        print_row(*["---"] * 6)
        jobs = [
            (args.cells, n, level, args.genes) for n in (40, 100, 300, 1000, 2000) for level in (1e-6, 1e-8)
        ]
        for job, ratios in zip(jobs, map_in_processes(measure_flip_tail, jobs, args.processes), strict=True):
            refined, plain = ratios[np.isfinite(ratios[:, 0])].T
            if len(refined):
                spread = f"{refined.min():.2f} to {refined.max():.2f}"
                print_row(
                    *job[1:3], len(refined), f"{np.median(refined):.2f}", spread, f"{np.median(plain):.2f}"
                )
    if args.cohort:
        print_row("Null", "Tests", *LEVELS)
        print_row(*["---"] * (2 + len(LEVELS)))
        results = map_in_processes(
            run_permutations, [(args.cohort, *x, args.tests) for x in NULLS], args.processes
        )
        for (command, donor_count, cell_type), (pairs, genes) in zip(NULLS, results, strict=True):
            print_rejection_rates(
                f"{command}, {cell_type or 'all cells'}, {donor_count or 'all'} donors", pairs, LEVELS
            )
            print_rejection_rates("the same, `pval_acat`", genes, LEVELS)


if __name__ == "__main__":
    main()
