"""The time and memory of the eQTL screens, beside CellRegMap on one of the same genes."""

import argparse
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from bed_reader import to_bed
from timing import print_header, print_row, run_command, run_peer, time_call

import jaxgen
from jaxgen.prep.expression import normalise_quantiles

JOBS = [(command, model) for command in ("interaction", "association") for model in ("robust", "cellregmap")]
STUDY = {"donor": "donor", "context": "X_context"}
# The peer takes too long for more, and its time for each is the same.
PEER_INTERACTIONS = 3


def write_cohort(directory: Path, **sizes: int) -> Path:
    adata, genotypes, annotation, _ = jaxgen.eqtl.simulate(**sizes)
    chrom, pos, ref, alt = zip(*genotypes.columns.str.split(":"), strict=True)
    names = {
        "sid": genotypes.columns,
        "chromosome": chrom,
        "bp_position": pos,
        "allele_1": alt,
        "allele_2": ref,
    }
    directory.mkdir()
    to_bed(directory / "genotypes.bed", np.array(genotypes, np.int8), {"iid": genotypes.index, **names})
    jaxgen.io.write_counts(adata, directory / "counts.h5ad")
    annotation.to_csv(directory / "annotation.csv", index=False)
    return directory


def get_file_options(directory: Path) -> dict[str, Any]:
    return {"genotypes": directory / "genotypes.bed", "annotation": directory / "annotation.csv", **STUDY}


def prepare_call(directory: Path, command: str, model: str) -> Callable[[], object]:
    options = get_file_options(directory) | {
        "genotypes": jaxgen.io.read_genotypes(directory / "genotypes.bed")
    }
    adata = jaxgen.io.read_counts(directory / "counts.h5ad")
    return partial(getattr(jaxgen.eqtl, command), adata, **options, model=model, quiet=True)


@cache
def compare_with_peer(
    python: Path | None, directory: Path, command: str, file: str = "genotypes.bed"
) -> tuple[float, float]:
    """Return CellRegMap's seconds for all pairs, and its largest gap in log₁₀ p from `--model cellregmap`."""
    adata = jaxgen.io.read_counts(directory / "counts.h5ad")
    genotypes = jaxgen.io.read_genotypes(directory / file)
    variants_per_gene = len(genotypes.variants) // adata.n_vars
    donors = genotypes.donors.get_indexer(adata.obs.donor)
    variants = np.arange(
        0, variants_per_gene, -(-variants_per_gene // PEER_INTERACTIONS) if command == "interaction" else 1
    )
    gene = adata[:, :1].copy()
    dosages = genotypes.read(variants).T
    gene.X = normalise_quantiles(gene.X.T.toarray() / np.ravel(adata.X.sum(1))).T
    arrays = {"y": gene.X, "dosages": dosages[donors], "root": np.eye(len(dosages))[donors]}
    peer = run_peer(python, "time_cellregmap.py", command=command, context=gene.obsm["X_context"], **arrays)
    if peer is None:
        return np.nan, np.nan
    options = {"all_pairs": True, "model": "cellregmap", "quiet": True, **STUDY}
    actual = getattr(jaxgen.eqtl, command)(gene, pd.DataFrame(dosages, genotypes.donors), **options).pairs
    # The set-up is the same for every gene, so a user could do it once.
    seconds = peer["setup"] + peer["scan"] / len(variants) * len(genotypes.variants)
    return seconds, (actual.mlog10p + np.log10(peer["p"])).abs().max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", type=Path, help="an interpreter that can import cellregmap")
    for name, default in {"donors": 100, "cells": 100, "genes": 1000, "variants": 2000}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="as in `jaxgen simulate eqtl`")
    sizes = vars(parser.parse_args())
    python = sizes.pop("peer_python")
    print_header(
        ["Job", "CellRegMap", "jaxgen", "Ratio", "Warm", "Ratio", "Command", "Memory", "Gap"], python
    )
    with tempfile.TemporaryDirectory() as root:
        directory = write_cohort(Path(root, "usual"), **sizes)
        for command, model in JOBS:
            cold, warm, gigabytes = time_call(prepare_call, directory, command, model)
            flags = (f"--{key}={value}" for key, value in get_file_options(directory).items())
            command_seconds = run_command(
                "eqtl", command, directory / "counts.h5ad", *flags, f"--model={model}"
            )["seconds"]
            peer, gap = compare_with_peer(python, directory, command)
            actual = (
                cell for seconds in (cold, warm) for cell in (f"{seconds:.1f} s", f"{peer / seconds:,.0f}")
            )
            rest = f"{command_seconds:.1f} s", f"{gigabytes:.2f} GB", f"{gap:.3f}" * (model != "robust")
            print_row(f"{command}, {model}", f"{peer:,.0f} s", *actual, *rest)

        print()
        print_row("Job", "Cells a donor", "A gene", "A pair", "Memory")
        print_row(*["---"] * 5)
        for cells in sizes["cells"], 10 * sizes["cells"]:
            genes = sizes["genes"] // 4
            counts = (1, sizes["variants"])
            changes = ({"cells": cells, "genes": genes, "variants": n} for n in counts)
            directories = [
                write_cohort(Path(root, f"{cells}-{i}"), **sizes | x) for i, x in enumerate(changes)
            ]
            for model in "robust", "cellregmap":
                few, many = (
                    time_call(prepare_call, directory, "interaction", model) for directory in directories
                )
                pair = (many.warm - few.warm) / genes / (counts[1] - counts[0])
                costs = f"{few.warm / genes * 1e3:.1f} ms", f"{pair * 1e6:.1f} µs", f"{many.gigabytes:.2f} GB"
                print_row(f"interaction, {model}", f"{cells:,}", *costs)


if __name__ == "__main__":
    main()
