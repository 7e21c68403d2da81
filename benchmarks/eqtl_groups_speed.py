"""Whole commands: ten cell types beside a pooled run and quasar; trans pairs and permutations beside tensorQTL."""

from pathlib import Path

import numpy as np
import pandas as pd
from eqtl_peers import (
    TENSORQTL_SCRIPT,
    create_parser,
    list_bulk_arguments,
    list_cell_arguments,
    list_geuvadis_files,
    run_quasar,
    time_processes,
)
from peer_studies import CONTEXTS, TYPE_COUNT, write_bulk_study, write_cell_study
from timing import print_row, run_command, time_command


def compare_types(directory: Path, gene_count: int, quasar: Path | None) -> None:
    arguments = ["eqtl", "association", *list_cell_arguments(directory), f"--context={','.join(CONTEXTS)}"]
    pooled = time_command(arguments, directory / "run")
    grouped = time_command([*arguments, "--by=cell_type"], directory / "run")
    peer = np.nan
    if quasar is not None:
        peer = gene_count * sum(run_quasar(quasar, directory, [], f"-type{i}")[0] for i in range(TYPE_COUNT))
    print_row("Cache", "Pooled", f"{TYPE_COUNT} types", "Ratio", "quasar, extrapolated", "Ratio")
    print_row(*["---"] * 6)
    for name, one, many in zip(("empty", "warm"), pooled, grouped, strict=True):
        print_row(
            name, f"{one:.1f} s", f"{many:.1f} s", f"{many / one:.1f}", f"{peer:.0f} s", f"{peer / many:.1f}"
        )


def compare_with_tensorqtl(mode: str, files: list[Path], python: Path | None, directory: Path) -> None:
    """Print the times of a scan in `mode`, "trans" or "permutations", and the agreement of its p-values."""
    arguments = [*list_bulk_arguments(files), "--trans" if mode == "trans" else "--permutations=1000"]
    times = time_command(arguments, directory / "run")
    gigabytes = run_command(*arguments)["gigabytes"] if mode == "trans" else np.nan
    peer = np.nan
    agreement = ""
    if python is not None:
        peer = time_processes([[python, TENSORQTL_SCRIPT, mode, *files, directory / mode]])
        expected = pd.read_parquet(directory / f"{mode}.parquet")
        if mode == "trans":
            actual = pd.read_parquet(directory / "run/pairs.parquet")
            both = actual.merge(expected, on=["phenotype_id", "variant_id"])
            agreement = f"{len(both):,} of its {len(expected):,} pairs, and {len(actual) - len(both):,} more"
        else:
            both = pd.read_table(directory / "run/genes.tsv").merge(expected, on="phenotype_id")
            log_p = np.log10(both[["pval_beta_x", "pval_beta_y"]].dropna())
            gaps = (log_p.pval_beta_x - log_p.pval_beta_y).abs()[log_p.pval_beta_y > -5]
            agreement = f"log₁₀ pval_beta: r = {log_p.corr().iloc[0, 1]:.3f}, median gap {gaps.median():.3f}"
    cells = (cell for seconds in times for cell in (f"{seconds:.1f} s", f"{peer / seconds:.1f}"))
    print_row(mode, f"{peer:.1f} s", *cells, f"{gigabytes:.1f} GB".replace("nan GB", ""), agreement)


def main() -> None:
    parser = create_parser(__doc__, ["types", "trans", "permutations"])
    args = parser.parse_args()
    cells, trans = (args.directory / name for name in ("cells", "trans"))
    if "types" in args.jobs:
        write_cell_study(cells, args.cell_genes, args.cells)
        compare_types(cells, args.cell_genes, args.quasar)
        print()
    trans.mkdir(parents=True, exist_ok=True)
    print_row("Job", "tensorQTL", "jaxgen", "Ratio", "Warm cache", "Ratio", "Memory", "Agreement")
    print_row(*["---"] * 8)
    if "trans" in args.jobs:
        files = write_bulk_study(trans, 2000, donor_count=1000, window_variants=248)
        compare_with_tensorqtl("trans", files, args.tensorqtl_python, trans)
    if "permutations" in args.jobs and args.geuvadis is not None:
        compare_with_tensorqtl(
            "permutations", list_geuvadis_files(args.geuvadis), args.tensorqtl_python, trans
        )


if __name__ == "__main__":
    main()
