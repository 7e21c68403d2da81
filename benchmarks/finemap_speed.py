"""Fine-mapping pseudobulk counts of 1,000 donors at 2,000 variants a gene, beside susieR in two processes.

Each gene has 1 to 3 causal variants. The genotypes are the common variants of a panel, repeated in other orders of
its people. susieR gets inverse-normal values, and dosages that are already extracted into one binary file.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from peer_studies import write_pgen
from scipy import sparse
from susie_peer import compute_pseudobulk, run_susier
from timing import print_row, run_command, time_call

import jaxgen

DONORS = 1000
WIDTH = 2000
# The variants between neighbouring genes, which are 1,000 bases apart.
STRIDE = 200


def write_study(panel: Path, gene_count: int, directory: Path) -> tuple[np.ndarray, np.ndarray]:
    """Write the study and screen it. Return the counts, and the dosages of all variants."""
    rng = np.random.default_rng(0)
    genotypes = jaxgen.io.read_genotypes(panel)
    source = np.nan_to_num(genotypes.read(np.arange(len(genotypes.variants)))).astype(np.int8)
    source = source[np.abs(source.mean(1) - 1) < 0.86]
    variant_count = STRIDE * (gene_count - 1) + WIDTH
    copies = range(-(-variant_count // len(source)))
    dosages = np.vstack([source[:, rng.permutation(source.shape[1])[:DONORS]] for _ in copies])[
        :variant_count
    ]
    positions = 1000 * (1 + np.arange(variant_count))
    donors = [f"donor{index}" for index in range(DONORS)]
    write_pgen(directory / "cohort", pd.DataFrame({"chrom": 1, "pos": positions, "id": "."}), dosages, donors)

    starts = STRIDE * np.arange(gene_count)
    log_means = rng.normal(4, 1, gene_count) + 0.3 * rng.normal(size=(DONORS, gene_count))
    for gene, start in enumerate(starts):
        causal = start + rng.choice(WIDTH, rng.integers(1, 4), replace=False)
        log_means[:, gene] += (
            rng.uniform(0.1, 0.3, len(causal)) * rng.choice([-1, 1], len(causal)) @ dosages[causal]
        )
    counts = rng.poisson(np.exp(log_means))
    adata = AnnData(counts, pd.DataFrame({"size": 1.0}, donors))
    jaxgen.io.write_counts(adata, directory / "counts.h5ad")
    annotation = pd.DataFrame(
        {"gene_id": adata.var_names, "chrom": 1, "tss": positions[starts + WIDTH // 2] - 1}
    )
    annotation.to_csv(directory / "genes.tsv", sep="\t", index=False)
    inputs = [f"--genotypes={directory / 'cohort.pgen'}", f"--annotation={directory / 'genes.tsv'}"]
    options = ["--size-factor=size", "--as-given", "--kinship=none", "--genotype-pcs=0", "--max-p=1e-5"]
    run_command("eqtl", "association", directory / "counts.h5ad", *inputs, *options, out=directory / "screen")
    return counts, dosages


def prepare_call(run: Path) -> Callable[[], object]:
    finemap = jaxgen.eqtl.finemap
    return lambda: finemap(run, fdr=1, quiet=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panel", type=Path, help="genotypes with real LD, of at least 1,000 people")
    parser.add_argument("directory", type=Path, help="for the study's files")
    parser.add_argument("--rscript", type=Path, help="an Rscript that can load susieR")
    parser.add_argument("--genes", type=int, default=200)
    args = parser.parse_args()
    args.directory.mkdir(exist_ok=True)
    counts, dosages = write_study(args.panel, args.genes, args.directory)
    run = args.directory / "screen"
    print_row("Run", "Time", "Times as fast", "Memory")
    peer = np.nan
    rows = {}
    if args.rscript is not None:
        windows = np.array([dosages[STRIDE * gene :][:WIDTH] for gene in range(args.genes)])
        traits = compute_pseudobulk(sparse.csr_array(counts), np.arange(DONORS), np.ones(DONORS))
        peer = run_susier(args.rscript, traits, windows)[0]
        print_row("susieR", f"{peer:.1f} s", "", "")
        timing = time_call(prepare_call, run, repeats=1)
        rows = {
            "Python call": (timing.cold, timing.gigabytes),
            "the same again": (timing.warm, timing.gigabytes),
        }
    del dosages  # a spawned command's peak memory starts at this process's
    with tempfile.TemporaryDirectory() as cache:
        for name in "command, empty compile cache", "command, warm cache":
            totals = run_command("eqtl", "finemap", run, "--fdr=1", cache=Path(cache))
            rows[name] = totals["seconds"], totals["gigabytes"]
    for name, (seconds, gigabytes) in rows.items():
        print_row(name, f"{seconds:.1f} s", f"{peer / seconds:.1f}", f"{gigabytes:.1f} GB")


if __name__ == "__main__":
    main()
