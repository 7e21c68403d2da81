"""Whole eQTL commands, from files and with all pairs written, beside tensorQTL and quasar on the same data."""

import argparse
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from peer_studies import CONTEXTS, QUASAR_GENES, write_bulk_study, write_cell_study
from timing import print_row, time_command

GEUVADIS = "GEUVADIS.445_samples"
TENSORQTL_SCRIPT = Path(__file__).parent / "peers/time_tensorqtl.py"


def time_processes(commands: Sequence[Sequence[object]]) -> float:
    """Return the seconds until all `commands`, which run concurrently, have ended."""
    start = time.perf_counter()
    processes = [subprocess.Popen([*map(str, command)], stdout=subprocess.DEVNULL) for command in commands]
    if any([process.wait() for process in processes]):  # noqa: C419
        raise RuntimeError(f"one of these failed: {commands}")
    return time.perf_counter() - start


def time_jaxgen(arguments: Sequence[object], output_directory: Path) -> tuple[float, float, pd.DataFrame]:
    """Return a command's seconds with an empty compile cache and with a warm one, and its pairs."""
    cold, warm = time_command(arguments, output_directory)
    columns = ["phenotype_id", "variant_id", "pval_nominal"]
    return cold, warm, pd.read_parquet(output_directory / "pairs.parquet", columns=columns)


def list_geuvadis_files(directory: Path) -> list[Path]:
    names = "GRCh38.20170504.maf01.filtered.nodup.chr18", "expression.bed.gz", "covariates.txt"
    return [directory / f"{GEUVADIS}.{name}" for name in names]


def list_bulk_arguments(files: list[Path]) -> list[object]:
    genotypes, expression, covariates = files
    return ["eqtl", "association", expression, f"--genotypes={genotypes}.pgen", f"--covariates={covariates}"]


def list_cell_arguments(directory: Path) -> list[object]:
    inputs = [directory / "cells.h5ad", "--donor=donor", "--size-factor=size", "--as-given"]
    return [*inputs, f"--genotypes={directory / 'cells.bed'}", f"--annotation={directory / 'genes.bed'}"]


def print_bulk_header() -> None:
    print_row("Job", "Pairs", "tensorQTL", "jaxgen", "Ratio", "Warm cache", "Ratio", "Gap in log₁₀ p")
    print_row(*["---"] * 8)


def compare_bulk(name: str, files: list[Path], python: Path | None, directory: Path) -> None:
    cold, warm, pairs = time_jaxgen(list_bulk_arguments(files), directory / "run")
    peer = gap = np.nan
    if python is not None:
        peer = time_processes([[python, TENSORQTL_SCRIPT, "nominal", *files, directory / name]])
        first = pd.read_parquet(min(directory.glob(f"{name}.cis_qtl_pairs.*")), columns=[*pairs])
        both = first.merge(pairs[pairs.phenotype_id.isin(first.phenotype_id.unique())], on=[*pairs][:2])
        gap = np.log10(both.pval_nominal_x / both.pval_nominal_y).abs().max()
    times = (cell for seconds in (cold, warm) for cell in (f"{seconds:.1f} s", f"{peer / seconds:.1f}"))
    print_row(name, f"{pairs.pval_nominal.count():,}", f"{peer:.1f} s", *times, f"{gap:.0e}")


def compare_cells(directory: Path, gene_count: int, quasar: Path | None) -> Iterator[list[str]]:
    inputs = list_cell_arguments(directory)
    for tested in [], CONTEXTS[:1], CONTEXTS:
        command = "interaction" if tested else "association"
        design = [f"--context={','.join(tested or CONTEXTS)}", f"--background={','.join(CONTEXTS)}"]
        cold, warm, pairs = time_jaxgen(["eqtl", command, *inputs, *design], directory / "run")
        peer, peer_pairs = (np.nan, pairs[:0]) if quasar is None else run_quasar(quasar, directory, tested)
        seconds = cold / gene_count, warm / gene_count
        yield [
            f"{command}, {len(tested)} tested contexts",
            f"{1e3 * peer:.0f} ms",
            *(cell for x in seconds for cell in (f"{1e3 * x:.1f} ms", f"{peer / x:.1f}")),
            *(summarise_errors(table) for table in (peer_pairs, pairs)),
        ]


def run_quasar(
    quasar: Path, directory: Path, tested: list[str], suffix: str = ""
) -> tuple[float, pd.DataFrame]:
    """Return the seconds for each gene in two processes, and the p-values. `suffix` selects a type's files."""
    options = {"plink": "quasar", "anno": "genes.bed", "cov": f"covariates{suffix}.tsv"}
    options["offset-file"] = f"offsets{suffix}.tsv"
    shared = [
        quasar,
        "--mode=cis",
        "--model=p_glmm_sc",
        *(f"--{k}={directory / v}" for k, v in options.items()),
    ]
    shared += [f"--interaction={','.join(tested)}"] if tested else []
    commands = [
        [*shared, f"--sc-pheno={directory}/counts{i}{suffix}.tsv", f"--out={directory}/quasar{i}"]
        for i in range(2)
    ]
    seconds = time_processes(commands)
    table = pd.concat(pd.read_table(directory / f"quasar{i}-quasar-cis-variant.txt") for i in range(2))
    p = table.filter(regex="^snp_x_.*pvalue$" if tested else "^pvalue$").iloc[:, -1]
    return seconds / QUASAR_GENES, pd.DataFrame({"phenotype_id": table.feature_id, "pval_nominal": p})


def summarise_errors(pairs: pd.DataFrame) -> str:
    """Return the type I error over nominal at 0.01, the eGenes found, and the genes without any p-value."""
    genes = pairs.phenotype_id.str.removeprefix("gene").astype(int)
    p = pairs.pval_nominal[genes < QUASAR_GENES]
    genes = genes[genes < QUASAR_GENES]
    null_p = p[genes % 5 > 0].dropna()
    minima = p.groupby(genes.to_numpy()).min()
    found_count = (minima[minima.index % 5 == 0] < 1e-5).sum()
    return f"{(null_p < 0.01).mean() / 0.01:.2f}, {found_count} of {QUASAR_GENES // 5}, {minima.isna().sum()}"


def create_parser(description: str, jobs: list[str]) -> argparse.ArgumentParser:
    """Return a parser of the data's and the peers' paths. By default, all `jobs` run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("directory", type=Path, help="for the simulated data, which are reused")
    parser.add_argument("--jobs", nargs="*", default=jobs)
    parser.add_argument("--tensorqtl-python", type=Path, help="an interpreter that can import tensorqtl")
    parser.add_argument("--quasar", type=Path, help="the binary")
    parser.add_argument("--geuvadis", type=Path, help="tensorQTL's example/data")
    parser.add_argument("--cells", type=Path, help="real counts to resample; by default they are simulated")
    parser.add_argument("--cell-genes", type=int, default=2000)
    return parser


def main() -> None:
    parser = create_parser(__doc__, ["geuvadis", "bulk", "cells"])
    parser.add_argument("--bulk-genes", type=int, default=6000)
    args = parser.parse_args()
    print("A peer without a path is not timed.\n")
    print_bulk_header()
    for name in "bulk", "cells":
        (args.directory / name).mkdir(parents=True, exist_ok=True)
    bulk = args.directory / "bulk"
    if "geuvadis" in args.jobs and args.geuvadis is not None:
        compare_bulk("GEUVADIS", list_geuvadis_files(args.geuvadis), args.tensorqtl_python, bulk)
    if "bulk" in args.jobs:
        compare_bulk("simulated", write_bulk_study(bulk, args.bulk_genes), args.tensorqtl_python, bulk)
    if "cells" in args.jobs:
        write_cell_study(args.directory / "cells", args.cell_genes, args.cells)
        print(
            "\nErrors are: type I error over nominal at 0.01, eGenes with a p below 1e-5, genes without a p.\n"
        )
        print_row(
            "Job, for each gene",
            "quasar",
            "jaxgen",
            "Ratio",
            "Warm cache",
            "Ratio",
            "quasar's errors",
            "jaxgen's",
        )
        print_row(*["---"] * 8)
        for row in compare_cells(args.directory / "cells", args.cell_genes, args.quasar):
            print_row(*row)


if __name__ == "__main__":
    main()
