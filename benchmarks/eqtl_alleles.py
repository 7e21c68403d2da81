"""The calibration and power of the tests of total counts with reads by haplotype, through the default pipeline."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from timing import print_row

import jaxgen
from jaxgen.stats.multiple import acat, adjust_acat_for_linkage, benjamini_hochberg

ALLELES = {"allele1": "allele1", "allele2": "allele2"}
ARTEFACTS = {"allelic": 0.2, "allelic_dispersion": 0.5, "reference_bias": 0.53, "phase_errors": 0.05}
PERSISTENT = {"affected": 1.0, "variance": 0.1, "rho": 0.0}
SCENARIOS = {
    "artefacts": {"affected": 0.0},
    "imprinted": {"affected": 0.0, "imprinted": 1.0},
    "organoid": {},
    "persistent": PERSISTENT,
    "organoid, persistent": PERSISTENT,
}
CELLS_PER_DONOR = {30: 200, 500: 40}
THRESHOLDS = 0.05, 0.01, 1e-3, 1e-4
GENE_COUNT = 1500
VARIANT_COUNT = 200


def run_screen(command: str, simulation: jaxgen.eqtl.Simulation, **options: Any) -> jaxgen.eqtl.Screen:
    arguments = {"donor": "donor", "context": "X_context", "annotation": simulation.annotation, "quiet": True}
    return getattr(jaxgen.eqtl, command)(simulation.adata, simulation.genotypes, **arguments | options)


def simulate_organoid(path: Path, donor_count: int, has_effects: bool, seed: int) -> jaxgen.eqtl.Simulation:
    """Draw each donor's cells from one clone, with their real reads of each allele and random genotypes.

    The strain that is haplotype 1 is random, so every real imbalance varies between the donors.
    """
    rng = np.random.default_rng(seed)
    source = jaxgen.io.read_counts(path)[:, :GENE_COUNT]
    cell_count = CELLS_PER_DONOR[donor_count]
    template = jaxgen.eqtl.simulate(
        donors=donor_count,
        cells=1,
        genes=GENE_COUNT,
        variants=VARIANT_COUNT,
        allelic=0.2,
        seed=seed,
        **PERSISTENT,
    )
    clones = [*source.obs.groupby("clone", observed=True).indices.values()]
    rows = np.concatenate(
        [rng.choice(clones[d % len(clones)], cell_count, False) for d in range(donor_count)]
    )
    donors = np.arange(len(rows)) // cell_count
    first = sparse.csr_array(source.layers["allele1"])[rows].toarray()
    reads = np.stack([first, sparse.csr_array(source.X)[rows].toarray() - first])
    reads = np.where(rng.integers(2, size=donor_count)[donors, None], reads, reads[::-1])
    if has_effects:
        variants = pd.Index(template.genotypes.variants.variant_id).get_indexer(template.truth.variant_id)
        dosages, phases = (x.read(variants).T for x in (template.genotypes, template.genotypes.to_phases()))
        haplotypes = np.stack([dosages + phases, dosages - phases]) - dosages.mean(0)
        reads = jaxgen.sim.thin_counts(
            reads, (haplotypes * template.truth.persistent.to_numpy())[:, donors], rng
        )
    obs = template.adata.obs.iloc[donors].set_axis([f"cell{index}" for index in range(len(rows))])
    adata = AnnData(
        sparse.csr_array(reads.sum(0)),
        obs,
        template.adata.var,
        obsm={"X_context": source.obsm["X_pca"][rows, :5]},
        layers=dict(zip(ALLELES, map(sparse.csr_array, reads), strict=True)),
    )
    return template._replace(adata=adata)


def format_ratios(p: pd.Series, thresholds: tuple[float, ...] = THRESHOLDS) -> str:
    return ", ".join(f"{(p.dropna() < threshold).mean() / threshold:.2f}" for threshold in thresholds)


def print_calibration(data: Path, donor_counts: list[int], scenarios: list[str], seed: int) -> None:
    """Print the rejection rates over the nominal ones. The last column is for the variants within the gene."""
    print_row(
        "Donors", "Data", "Test", "Combined", "Totals", "Alleles", "Discordance", "Combined, in the gene"
    )
    for donor_count in donor_counts:
        for name in scenarios:
            if name.startswith("organoid"):
                path = data / "organoid-ase/organoid.h5ad"
                simulation = simulate_organoid(path, donor_count, "persistent" in name, seed)
            else:
                sizes = {
                    "genes": GENE_COUNT,
                    "variants": VARIANT_COUNT,
                    "cells": CELLS_PER_DONOR[donor_count],
                }
                options = sizes | ARTEFACTS | SCENARIOS[name]
                simulation = jaxgen.eqtl.simulate(donors=donor_count, contexts=5, seed=seed, **options)
            lengths = simulation.annotation.set_index("gene_id").eval("end - start")
            for command in ["association", "interaction"]["persistent" in name :]:
                pairs = run_screen(command, simulation, **ALLELES).pairs
                is_in_gene = pairs.start_distance.between(0, pairs.phenotype_id.astype(str).map(lengths))
                columns = ("pval_nominal", "pval_total", "pval_allelic", "pval_discordance")
                ratios = [format_ratios(pairs[column]) for column in columns]
                ratios.append(format_ratios(pairs.pval_nominal[is_in_gene], THRESHOLDS[:2]))
                print_row(donor_count, name, command, *ratios)


def count_egenes(pairs: pd.DataFrame, column: str, truth: pd.DataFrame) -> int:
    """Count the affected genes with q < 0.05, as genes.tsv would from the p-values of one `column`."""
    log_p = np.log(pairs[column].clip(lower=1e-300)).groupby(pairs.phenotype_id, observed=True)
    combined = log_p.apply(lambda values: acat(values.to_numpy())).astype(float)
    adjusted = adjust_acat_for_linkage(combined.to_numpy(), log_p.count().to_numpy())
    return combined.index[benjamini_hochberg(np.exp(adjusted)) < 0.05].isin(truth.phenotype_id).sum()


def print_power(data: Path, seed: int) -> None:
    """Print the eGenes of 1,000 genes, of which half have an eQTL, and how often intervals cover its effect."""
    real = jaxgen.io.read_counts(data / "onek1k-cells/pbmc.h5ad")
    base = {"donors": 50, "cells": 400, "genes": 1000, "variants": 40, "contexts": 3, "allelic": 0.2}
    base |= {"affected": 0.5, "variance": 0.02, "rho": 0.0, "seed": seed}
    settings: dict[str, dict[str, Any]] = {
        "400 cells a donor": {},
        "with the artefacts": ARTEFACTS,
        "100 cells": {"cells": 100},
        "100 cells, with the artefacts": ARTEFACTS | {"cells": 100},
        "twice the effects, with the artefacts": ARTEFACTS | {"variance": 0.08},
        "2% of reads assigned": {"allelic": 0.02},
        "all reads assigned": {"allelic": 1.0},
        "imprinted genes": {"imprinted": 1.0, "variance": 0.08},
        "500 donors, 40 cells, with the artefacts": ARTEFACTS | {"donors": 500, "cells": 40},
        "onek1k-cells: 40 donors": {"counts": real, "context": "X_pca", "variance": 0.08},
    }
    print_row("Setting", "Totals", "Alleles", "Combined", "Gain", "Coverage", "Discordant")
    for name, changes in settings.items():
        simulation = jaxgen.eqtl.simulate(**base | changes)
        pairs = run_screen("association", simulation, **ALLELES).pairs
        counts = [count_egenes(pairs, f"pval_{x}", simulation.truth) for x in ("total", "allelic", "nominal")]
        causal = (
            pairs.astype({"phenotype_id": str, "variant_id": str})
            .merge(simulation.truth)
            .dropna(subset="slope")
        )
        coverage = ((causal.slope - causal.persistent).abs() < 1.96 * causal.slope_se).mean()
        discordant = (causal.pval_discordance < 0.05).mean()
        print_row(name, *counts, f"{counts[2] / counts[0]:.2f}", f"{coverage:.3f}", f"{discordant:.3f}")


def print_interaction_power(seed: int) -> None:
    print_row("Donors", "Totals", "Alleles", "Combined", "Gain")
    for donor_count, cell_count in (30, 400), (50, 400), (500, 40):
        sizes = {"donors": donor_count, "cells": cell_count, "genes": 600, "variants": 40, "contexts": 3}
        simulation = jaxgen.eqtl.simulate(**sizes, **ARTEFACTS, affected=0.5, variance=0.04, seed=seed)
        pairs = run_screen("interaction", simulation, **ALLELES).pairs
        counts = [count_egenes(pairs, f"pval_{x}", simulation.truth) for x in ("total", "allelic", "nominal")]
        print_row(donor_count, *counts, f"{counts[2] / max(counts[0], 1):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory of the public data sets")
    parser.add_argument("parts", nargs="*", default=["calibration", "power", "interaction"])
    parser.add_argument("--donors", type=int, nargs="+", default=[*CELLS_PER_DONOR])
    parser.add_argument("--scenarios", nargs="+", default=[*SCENARIOS])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if "calibration" in args.parts:
        print_calibration(args.data, args.donors, args.scenarios, args.seed)
    if "power" in args.parts:
        print_power(args.data, args.seed)
    if "interaction" in args.parts:
        print_interaction_power(args.seed)


if __name__ == "__main__":
    main()
