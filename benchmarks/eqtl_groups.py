"""Calibration and power of the tests by cell type and of the interaction tests, on a real cohort.

The cohort's directory holds cells.h5ad, with obs donor, cell_type and lineage, and genotypes.bed. Effects are planted
by thinning, and the real genotypes are permuted among the donors. The counts are corrected for library size already.
"""

import argparse
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from anndata import AnnData
from eqtl_calibration import LEVELS, print_rejection_rates
from scipy import sparse
from timing import print_row

import jaxgen
from jaxgen.eqtl import Screen, association, interaction
from jaxgen.eqtl.contrasts import build_level_contrasts
from jaxgen.eqtl.models.groups import GroupedAssociationTest
from jaxgen.eqtl.models.study_arrays import Groups
from jaxgen.sim import thin_counts
from jaxgen.sim.counts import BASELINE_RETENTION

EffectFunction = Callable[[int, np.ndarray], np.ndarray]
"""Maps the index of a gene and some cells to the effect of one allele in those cells."""
PValues = Iterator[tuple[str, pd.Series]]
WINDOW = 100
# The counts are corrected for library size, and windows of permuted or other people have no ancestry to detect.
SCREEN_DEFAULTS = {
    "context": "none",
    "size_factor": "size",
    "kinship": None,
    "genotype_pcs": 0,
    "as_given": True,
}


class RealCohort:
    """Copies of the real genes, each with a window of real variants under its own permutation of the donors."""

    def __init__(self, directory: Path, seed: int) -> None:
        adata = jaxgen.io.read_counts(directory / "cells.h5ad")
        genotypes = jaxgen.io.read_genotypes(directory / "genotypes.bed")
        self.rng = np.random.default_rng(seed)
        self.counts = sparse.csc_array(adata.X)
        self.donors, self.donor_ids = pd.factorize(adata.obs.donor.astype(str))
        self.types = adata.obs.cell_type.cat.codes.to_numpy()
        self.is_case = self.rng.permutation(len(self.donor_ids)) < 0.1 * len(self.donor_ids)
        self.obs = adata.obs.assign(size=1.0, disease=np.where(self.is_case, "case", "control")[self.donors])
        dosages = genotypes.read(np.arange(len(genotypes.variants)))
        dosages = np.nan_to_num(dosages) + np.isnan(dosages) * np.nanmean(dosages, 1, keepdims=True).round()
        self.dosages = dosages[np.abs(dosages.mean(1) - 1) < 0.89].astype(np.int8)

    def draw_windows(self, gene_count: int, width: int = WINDOW) -> np.ndarray:
        """Return genes by variants by donors. The middle variant is the one that effects are planted for."""
        starts = self.rng.integers(len(self.dosages) - width, size=gene_count)
        orders = (self.rng.permutation(self.dosages.shape[1])[: len(self.donor_ids)] for _ in starts)
        return np.array([self.dosages[x : x + width, order] for x, order in zip(starts, orders, strict=True)])

    def plant_effects(
        self, windows: np.ndarray, effect: EffectFunction | None, spread: float = 0.0
    ) -> AnnData:
        """Return a gene for each of the `windows`. Controls' log levels get the sd `spread`, and cases' twice that."""
        counts = self.counts[:, np.arange(len(windows)) % self.counts.shape[1]]
        for gene, entries in enumerate(map(slice, counts.indptr[:-1], counts.indptr[1:])):
            cells = counts.indices[entries]
            if spread:
                levels = self.rng.normal(0, spread * (1 + self.is_case))
                counts.data[entries] = thin_counts(counts.data[entries], levels[self.donors[cells]], self.rng)
            if effect is not None:
                dosage = windows[gene, windows.shape[1] // 2]
                effects = (dosage - dosage.mean())[self.donors[cells]] * effect(gene, cells)
                # Thinning cannot raise a count, so the largest effect must not exceed its headroom.
                effects -= max(effects.max() + np.log(BASELINE_RETENTION), 0)
                counts.data[entries] = thin_counts(counts.data[entries], effects, self.rng)
        counts.eliminate_zeros()
        return AnnData(counts, self.obs)

    def run_screen(self, test: Any, adata: AnnData, windows: np.ndarray, **options: Any) -> Screen:
        variants = np.arange(windows.shape[0] * windows.shape[1])
        pairs = pd.DataFrame({"phenotype_id": variants // windows.shape[1], "variant_id": variants})
        genotypes = pd.DataFrame(windows.reshape(len(variants), -1).T, self.donor_ids)
        return test(adata, genotypes, donor="donor", pairs=pairs, quiet=True, **SCREEN_DEFAULTS | options)


def plant_constant(size: float) -> EffectFunction:
    return lambda gene, cells: np.full(len(cells), size * (-1) ** (gene // 20))


def draw_independent_windows(cohort: RealCohort, gene_count: int, width: int) -> np.ndarray:
    """Return `draw_windows` with a new permutation for each 10 variants, so that the tests are less dependent."""
    return cohort.draw_windows(gene_count * width // 10, 10).reshape(gene_count, width, -1)


def simulate_interaction_nulls(cohort: RealCohort, rounds: int) -> PValues:
    for name, context, spread in (
        ("five types", "cell_type", 0),
        ("two lineages", "lineage", 0),
        ("10% cases with twice the spread", "disease", 0.3),
        ("those cases, and five types", "disease,cell_type", 0.3),
    ):
        run = partial(cohort.run_screen, interaction, context=context)
        tables = []
        for _ in range(rounds):
            windows = draw_independent_windows(cohort, 40, 2000)
            tables.append(run(cohort.plant_effects(windows, None, spread), windows).pairs)
        yield f"interaction, {name}", pd.concat(tables).pval_nominal
        yield "the same, `pval_joint`", pd.concat(tables).pval_joint
        tables = []
        for _ in range(rounds):
            windows = cohort.draw_windows(1000, 1)
            tables.append(run(cohort.plant_effects(windows, plant_constant(0.4), spread), windows).pairs)
        yield "the same, beside a persistent effect of 0.4", pd.concat(tables).pval_nominal


def simulate_group_nulls(cohort: RealCohort, rounds: int) -> PValues:
    run = partial(cohort.run_screen, association, by="cell_type")
    for width, effect in (WINDOW, None), (WINDOW, plant_constant(0.4)):
        screens = []
        for _ in range(rounds):
            windows = cohort.draw_windows(1000, width)
            screens.append(run(cohort.plant_effects(windows, effect), windows))
        egenes = pd.concat(screen.egenes for screen in screens)
        if effect is None:
            yield "by type, pairs", pd.concat(screen.pairs for screen in screens).pval_nominal
            yield f"`pval_any` of {width} variants", egenes.pval_any
        suffix = ", beside a persistent effect of 0.4" if effect else ""
        yield f"`pval_heterogeneity` of {width} variants{suffix}", egenes.pval_heterogeneity


def simulate_group_tails(cohort: RealCohort, rounds: int) -> PValues:
    """Yield the p-values of single variants, which reach further into the tail than a table of genes can."""
    contrasts = build_level_contrasts(cohort.types.max() + 1, cohort.types, cohort.counts, True)
    study = jaxgen.eqtl.StudyArrays.from_cells(cohort.donors, size_factors=np.ones(len(cohort.donors)))
    study = replace(study, groups=Groups(cohort.types.astype(int), contrasts, 0.1), has_missing_values=False)
    with jax.enable_x64(True):
        test = jax.device_put(GroupedAssociationTest.from_study(study))
        results = [
            test.test_gene(gene, draw_independent_windows(cohort, 1, 5000)[0])
            for gene in cohort.counts.T.toarray()
            for _ in range(2 * rounds)
        ]
    for name in "any", "heterogeneity":
        yield (
            f"{name}, single variants",
            pd.Series(np.exp(np.concatenate([x[f"log_p_{name}"] for x in results]))),
        )


def print_interaction_power(cohort: RealCohort, gene_count: int) -> None:
    """Print the planted effects that each test finds at p < 0.001."""

    class IsotropicTest(jaxgen.eqtl.InteractionTest):
        def _combine_results(self, parts: Any) -> Any:
            return super()._combine_results(parts) | {"log_p": parts["within"]["log_p_isotropic"]}

    def count_hits(adata: AnnData, windows: np.ndarray, context: object, model: Any = "robust") -> int:
        pairs = cohort.run_screen(interaction, adata, windows, context=context, model=model).pairs
        return (pairs.pval_nominal < 1e-3).sum()

    print_row("Effect", "Genes", "Adaptive", "Isotropic", "Known contrast")
    print_row(*["---"] * 5)
    windows = cohort.draw_windows(gene_count, 1)
    is_monocyte = cohort.obs.cell_type.str.startswith("Mono").to_numpy()
    for size in 0.2, 0.4:
        adata = cohort.plant_effects(windows, lambda _, cells, size=size: size * is_monocyte[cells])
        counts = (count_hits(adata, windows, "cell_type", model) for model in ("robust", IsotropicTest))
        print_row(f"{size} in monocytes", gene_count, *counts, count_hits(adata, windows, "lineage"))
    for dimension_count in 3, 10:
        context = cohort.rng.normal(size=(len(cohort.donors), dimension_count))
        slopes = cohort.rng.normal(size=(gene_count, dimension_count))
        slopes *= 0.08 / np.linalg.norm(slopes, axis=1, keepdims=True)
        adata = cohort.plant_effects(windows, lambda gene, cells, x=context, b=slopes: x[cells] @ b[gene])
        counts = (count_hits(adata, windows, context, model) for model in ("robust", IsotropicTest))
        print_row(f"0.08 in a random direction of {dimension_count}", gene_count, *counts, "")


def print_any_type_power(cohort: RealCohort, gene_count: int) -> None:
    """Print the eGenes at an FDR of 5%, if half of the genes have an effect that all types share."""
    print_row("Shared effect", "Genes with it", "Any type", "Each type, with Bonferroni")
    print_row(*["---"] * 4)
    windows = cohort.draw_windows(gene_count)
    for size in 0.05, 0.1, 0.2:
        adata = cohort.plant_effects(windows, lambda gene, _, size=size: size * (gene < gene_count // 2))
        screen = cohort.run_screen(association, adata, windows, by="cell_type")
        by_gene = screen.genes.groupby("phenotype_id", sort=False).pval_acat
        q_values = jaxgen.stats.benjamini_hochberg((by_gene.min() * by_gene.count()).clip(upper=1).to_numpy())
        counts = ((q[: gene_count // 2] < 0.05).sum() for q in (screen.egenes.qval, q_values))
        print_row(size, gene_count // 2, *counts)


def print_shrinkage(cohort: RealCohort, gene_count: int, rscript: Path | None) -> None:
    """Print the calls with lfsr < 0.05 and the errors, for a mixture of patterns of sharing."""
    print_row("Variants a gene", "Method", "Calls", "Wrong sign or no effect", "Root mean squared error")
    print_row(*["---"] * 5)
    rng = cohort.rng
    names = cohort.obs.cell_type.cat.categories
    is_monocyte = names.str.startswith("Mono")
    patterns = [
        *[np.zeros((gene_count, len(names)))] * 5,
        np.ones((gene_count, len(names))),
        rng.normal(1, 0.4, (gene_count, len(names))),
        np.tile(is_monocyte, (gene_count, 1)),
        np.tile(~is_monocyte, (gene_count, 1)),
        np.eye(len(names))[rng.integers(len(names), size=gene_count)],
    ]
    effects = np.array(patterns)[rng.integers(len(patterns), size=gene_count), np.arange(gene_count)]
    effects *= rng.normal(0, 0.25, (gene_count, 1))
    for width in 1, WINDOW:
        windows = cohort.draw_windows(gene_count, width)
        adata = cohort.plant_effects(windows, lambda gene, cells: effects[gene, cohort.types[cells]])
        screen = cohort.run_screen(association, adata, windows, by="cell_type")
        # The true effect of a lead variant is that of the causal one, times their regression coefficient.
        leads = windows.reshape(-1, windows.shape[2])[screen.egenes.variant_id.fillna("0").astype(int)]
        leads = leads - leads.mean(1, keepdims=True)
        truth = effects * ((leads * windows[:, width // 2]).sum(1) / (leads**2).sum(1))[:, None]
        table = {name: x.to_numpy().reshape(truth.shape) for name, x in screen.sharing.items()}
        methods = {
            "unshrunk": (table["slope"], np.ones(truth.shape)),
            "jaxgen": (table["posterior_slope"], table["lfsr"]),
        }
        if rscript is not None:
            methods["mashr"] = run_mashr(rscript, screen)
        for name, (means, lfsr) in methods.items():
            is_called = (lfsr < 0.05) & ~np.isnan(table["slope"])
            errors = (means - truth)[~np.isnan(table["slope"])]
            wrong = f"{(means * truth <= 0)[is_called].mean():.3f}" if is_called.any() else ""
            print_row(width, name, is_called.sum(), wrong, f"{np.sqrt((errors**2).mean()):.4f}")


def run_mashr(rscript: Path, screen: Screen) -> tuple[np.ndarray, ...]:
    """Return mashr's posterior means and lfsr at the lead variants, with weights from up to 20,000 pairs."""
    group_count = screen.genes.group.nunique()
    with tempfile.TemporaryDirectory() as directory:
        for name, table in ("lead", screen.sharing), ("random", screen.pairs):
            for column in "slope", "slope_se":
                values = table[column].to_numpy().reshape(-1, group_count)
                np.savetxt(f"{directory}/{name}_{column}.txt", values[:: 1 + len(values) // 20_001])
        script = Path(__file__).parent / "peers/run_mashr.R"
        subprocess.run([rscript, script], cwd=directory, check=True, stdout=subprocess.DEVNULL)
        return tuple(np.loadtxt(f"{directory}/{name}.txt") for name in ("mean", "lfsr"))


def main() -> None:
    nulls = {
        "interaction": simulate_interaction_nulls,
        "groups": simulate_group_nulls,
        "tails": simulate_group_tails,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("jobs", nargs="*", default=[*nulls, "power", "any", "shrinkage"])
    parser.add_argument("--rounds", type=int, default=5, help="of each null")
    parser.add_argument("--genes", type=int, default=1000, help="for power and shrinkage")
    parser.add_argument("--rscript", type=Path, help="an Rscript that has mashr")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    cohort = RealCohort(args.cohort, args.seed)
    for job in args.jobs:
        if job in nulls:
            print_row("Null", "Tests", *LEVELS)
            print_row(*["---"] * (2 + len(LEVELS)))
            for name, p in nulls[job](cohort, args.rounds):
                print_rejection_rates(name, p)
        else:
            shrinkage = partial(print_shrinkage, rscript=args.rscript)
            {"power": print_interaction_power, "any": print_any_type_power, "shrinkage": shrinkage}[job](
                cohort, args.genes
            )
        print()


if __name__ == "__main__":
    main()
