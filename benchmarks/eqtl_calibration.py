"""Calibration and power of the eQTL tests, on real counts with random genotypes."""

import argparse
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from timing import print_row

import jaxgen
from jaxgen.eqtl import Screen, association, interaction
from jaxgen.sim import draw_dosages, thin_counts

LEVELS = (0.05, 0.01, 1e-3, 1e-4)


class Trial:
    def __init__(self, adata: AnnData, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.counts = adata.X.toarray()
        self.obs = adata.obs.assign(size=self.counts.sum(1))
        self.codes, self.ids = pd.factorize(adata.obs.donor.astype(str))
        self.context = (adata.obsm["X_pca"] - adata.obsm["X_pca"].mean(0)) / adata.obsm["X_pca"].std(0)
        self.common = np.flatnonzero((self.counts > 0).mean(0) > 0.1)

    def draw_dosages(self, variants: int, **options: float) -> np.ndarray:
        return draw_dosages(len(self.ids), variants, self.rng, **{"maf": 0.05, **options})

    def run_screen(
        self,
        test: Any,
        counts: np.ndarray,
        dosages: np.ndarray,
        genes: np.ndarray | None = None,
        **options: Any,
    ) -> Screen:
        """Test each of `genes`, by default all, against an equal number of the variants.

        The context and size factors are those of the original counts, unless `options` replace them.
        """
        genes = np.arange(counts.shape[1]) if genes is None else genes
        variants = np.arange(len(dosages))
        pairs = pd.DataFrame(
            {"phenotype_id": genes[variants * len(genes) // len(variants)], "variant_id": variants}
        )
        defaults = {"context": self.context, "size_factor": "size", "as_given": True}
        genotypes = pd.DataFrame(dosages.T, self.ids)
        return test(
            AnnData(counts, self.obs), genotypes, donor="donor", pairs=pairs, quiet=True, **defaults | options
        )

    def run_pipeline(self, test: Any, counts: np.ndarray, dosages: np.ndarray, **options: Any) -> Screen:
        """Call `run_screen` with the default context and size factors, which are computed from `counts`."""
        return self.run_screen(
            test, counts, dosages, context=None, size_factor=None, as_given=False, **options
        )

    def plant_effects(self, by_donor: np.ndarray, slopes: np.ndarray | None) -> np.ndarray:
        """Return common genes, each thinned by its row of `by_donor`, times any `slopes` on the context."""
        genes = self.rng.choice(self.common, len(by_donor))
        return thin_counts(self.counts[:, genes], self._compute_effects(by_donor, slopes), self.rng)

    def plant_in_matrix(
        self, genes: np.ndarray, by_donor: np.ndarray, slopes: np.ndarray | None
    ) -> np.ndarray:
        """Return all counts, with `genes` thinned as by `plant_effects`."""
        counts = self.counts.copy()
        counts[:, genes] = thin_counts(counts[:, genes], self._compute_effects(by_donor, slopes), self.rng)
        return counts

    def _compute_effects(self, by_donor: np.ndarray, slopes: np.ndarray | None) -> np.ndarray:
        effects = (by_donor - by_donor.mean(1, keepdims=True))[:, self.codes].T
        return effects if slopes is None else effects * (self.context @ slopes.T)

    def draw_slopes(self, n: int, length: float) -> np.ndarray:
        slopes = self.rng.normal(size=(n, self.context.shape[1]))
        return length * slopes / np.linalg.norm(slopes, axis=1, keepdims=True)


def simulate_random_genotypes(trial: Trial, variants_per_gene: int) -> Iterator[tuple[str, pd.Series]]:
    """Yield the name and the p-values of each null with the counts unchanged."""
    counts = trial.counts
    dosages = trial.draw_dosages(counts.shape[1] * variants_per_gene)
    is_sparse = (pd.DataFrame(counts).groupby(trial.codes).sum() == 0).mean() >= 1 / 3
    logs = np.log1p(1e3 * counts / counts.sum(1, keepdims=True))
    for test in interaction, association:
        name = test.__name__
        pairs = trial.run_pipeline(test, counts, dosages).pairs
        yield name, pairs.pval_nominal
        sparse_pairs = pairs[pairs.phenotype_id.isin(np.flatnonzero(is_sparse).astype(str))]
        yield f"{name}, a third of donors without a count", sparse_pairs.pval_nominal
        for suffix, values, options in (
            ("gaussian on logs", logs, {"likelihood": "gaussian"}),
            ("cellregmap", counts, {"model": "cellregmap"}),
        ):
            yield f"{name}, {suffix}", trial.run_pipeline(test, values, dosages, **options).pairs.pval_nominal
        linked = (trial.draw_dosages(counts.shape[1] * 100, linkage=0.98) for _ in range(10))
        genes = pd.concat(trial.run_pipeline(test, counts, g).genes for g in linked)
        yield f"{name}, pval_acat of 100 variants in LD", genes.pval_acat

    sums = pd.DataFrame(counts).groupby(trial.ids[trial.codes]).sum().rename(columns=str)
    cpm = AnnData(1e6 * sums.div(sums.sum(axis=1), axis=0))
    genotypes = pd.DataFrame(dosages[:variants_per_gene].T, trial.ids)
    yield (
        "association, pseudobulk CPM",
        association(cpm, genotypes, all_pairs=True, quiet=True).pairs.pval_nominal,
    )


def simulate_planted_nulls(trial: Trial) -> Iterator[tuple[str, pd.Series]]:
    """Yield the name and the p-values of each null with effects planted that are not the tested ones."""
    rng = trial.rng
    donor_count = len(trial.ids)
    genes = trial.common[::2]
    for model, rounds in ("robust", 60), ("cellregmap", 6):
        tables = []
        for _ in range(rounds):
            dosages = trial.draw_dosages(len(genes))
            counts = trial.plant_in_matrix(genes, 0.5 * dosages, None)
            tables.append(trial.run_pipeline(interaction, counts, dosages, genes=genes, model=model).pairs)
        yield f"interaction, {model}, persistent effect 0.5", pd.concat(tables).pval_nominal

    # Pairs of twins, or two ancestries, that share both their expression and their alleles.
    family = np.arange(donor_count) // 2
    ancestry = np.arange(donor_count) % 2
    for name, dosages, by_donor in (
        (
            "twins",
            trial.draw_dosages(200_000)[:, family],
            rng.normal(size=(len(genes), donor_count))[:, family],
        ),
        (
            "two ancestries",
            rng.binomial(2, rng.uniform(0.1, 0.9, (200_000, 2))[:, ancestry]),
            np.tile(ancestry, (len(genes), 1)),
        ),
    ):
        for test in interaction, association:
            slopes = trial.draw_slopes(len(genes), 0.3) if test is interaction else None
            counts = trial.plant_in_matrix(genes, by_donor if test is interaction else 0.4 * by_donor, slopes)
            for label, options in (
                (f"{test.__name__}, {name}", {}),
                ("the same, with `--kinship none --genotype-pcs 0`", {"kinship": None, "genotype_pcs": 0}),
            ):
                yield (
                    label,
                    trial.run_pipeline(test, counts, dosages, genes=genes, **options).pairs.pval_nominal,
                )


def measure_power(trial: Trial, length: float) -> float:
    """Return the fraction of planted interactions with slopes of this `length` that reach p < 0.01."""
    tables = []
    for _ in range(25):
        genes = trial.rng.choice(trial.common, 40, replace=False)
        dosages = trial.rng.binomial(2, 0.35, (len(genes), len(trial.ids)))
        counts = trial.plant_in_matrix(genes, dosages, trial.draw_slopes(len(genes), length))
        tables.append(trial.run_pipeline(interaction, counts, dosages, genes=genes).pairs)
    return (pd.concat(tables).pval_nominal < 0.01).mean()


def print_rejection_rates(name: str, p: pd.Series, levels: Sequence[float] = LEVELS) -> None:
    """Print the rejections as multiples of each level's nominal rate, where at least 9 are expected."""
    ratios = (
        f"{(p < level).sum() / p.count() / level:.2f}" if level * p.count() >= 9 else "" for level in levels
    )
    print_row(name, f"{p.count():,}", *ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=Path, help="an .h5ad of raw counts, with obs donor and obsm X_pca")
    parser.add_argument("--variants", type=int, default=1000, help="the null variants of each gene")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    trial = Trial(jaxgen.io.read_counts(args.counts), args.seed)

    print_row("Length of the slopes", "Power at p < 0.01")
    print_row("---", "---")
    for length in 0.1, 0.2, 0.4:
        print_row(length, f"{measure_power(trial, length):.2f}")
    print()
    print_row("Null", "Tests", *LEVELS)
    print_row(*["---"] * (2 + len(LEVELS)))
    for name, p in chain(simulate_random_genotypes(trial, args.variants), simulate_planted_nulls(trial)):
        print_rejection_rates(name, p)


if __name__ == "__main__":
    main()
