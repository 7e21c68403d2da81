"""The time of the screens with reads by haplotype, beside that of the same pairs with total counts alone."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pgenlib
from timing import print_row, run_command, run_in_process, time_call

import jaxgen

# Nothing is then derived from the expression or the genotypes, which leaves little but the scan.
SCAN_ALONE = {"as_given": True, "size_factor": "size", "kinship": "none", "genotype_pcs": 0}
JOBS = {
    "association": ("association", {}),
    "association in 5 cell types": ("association", {"by": "cell_type"}),
    "interaction with 10 contexts": ("interaction", {}),
    "association, scan alone": ("association", SCAN_ALONE),
    "interaction, scan alone": ("interaction", SCAN_ALONE),
}
ALLELES = {"allele1": "allele1", "allele2": "allele2"}


def write_study(directory: Path, sizes: dict[str, int]) -> None:
    """Write a simulation, with its genotypes as a phased .pgen. No two windows share a variant."""
    directory.mkdir(parents=True, exist_ok=True)
    adata, genotypes, annotation, _ = jaxgen.eqtl.simulate(**sizes, cell_types=5, allelic=0.2)
    adata.obs["size"] = adata.X.sum(1)
    jaxgen.io.write_counts(adata, directory / "counts.h5ad")
    annotation.to_csv(directory / "annotation.csv", index=False)
    variants = genotypes.variants
    path = bytes(directory / "genotypes.pgen")
    with pgenlib.PgenWriter(
        path, len(genotypes.donors), len(variants), hardcall_phase_present=True
    ) as writer:
        for rows in np.array_split(np.arange(len(variants)), sizes["genes"]):
            dosages, phases = genotypes.read_compact(rows), genotypes.to_phases().read_compact(rows)
            alleles = np.stack([dosages + phases, dosages - phases], 2).astype(np.int32) // 2
            writer.append_alleles_batch(alleles.reshape(len(rows), -1), all_phased=True)
    columns = {"chrom": "#CHROM", "pos": "POS", "variant_id": "ID", "ref": "REF", "alt": "ALT"}
    variants[[*columns]].rename(columns=columns).to_csv(directory / "genotypes.pvar", sep="\t", index=False)
    (directory / "genotypes.psam").write_text("\n".join(["#IID", *genotypes.donors]))


def prepare_call(command: str, counts: Path, options: dict[str, Any]) -> Callable[[], object]:
    return partial(getattr(jaxgen.eqtl, command), counts, **options, quiet=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*JOBS])
    parser.add_argument("--directory", type=Path, help="where to keep the simulation")
    parser.add_argument("--commands", action="store_true", help="also time the command line")
    sizes = {"donors": 500, "cells": 200, "genes": 200, "variants": 2000}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory = args.directory or Path(temporary)
        counts = directory / "counts.h5ad"
        if not counts.exists():
            run_in_process(write_study, directory, {name: getattr(args, name) for name in sizes})
        inputs = {"genotypes": directory / "genotypes.pgen", "annotation": directory / "annotation.csv"}
        inputs |= {"donor": "donor", "context": "X_context"}
        print_row("Job", *(f"{name}: totals | both | ratio" for name in ("Cold", "Warm", "Command")))
        for name in args.jobs:
            command, extra_options = JOBS[name]
            times = []
            for options in inputs | extra_options, inputs | extra_options | ALLELES:
                times.append([*time_call(prepare_call, command, counts, options, repeats=1)[:2]])
                if args.commands:
                    flags = [f"--{k.replace('_', '-')}={v}".removesuffix("=True") for k, v in options.items()]
                    times[-1].append(run_command("eqtl", command, counts, *flags)["seconds"])
            print_row(name, *(f"{a:.1f} s | {b:.1f} s | {b / a:.2f}" for a, b in zip(*times, strict=True)))


if __name__ == "__main__":
    main()
