"""Rerun the papers' simulation studies, and write each figure with its numbers."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from studies import cellregmap, fsclvm, livi, scdali
from studies.panels import Panel

METHODS = {"scdali": scdali, "cellregmap": cellregmap, "livi": livi, "fsclvm": fsclvm}


def write_figure(panels: list[Panel], path: Path) -> None:
    """Write the `panels` to `path` with the suffix .png, and their values with the suffix .tsv."""
    column_count = min(len(panels), 3 if len(panels) % 3 == 0 else 4)
    row_count = -(-len(panels) // column_count)
    figure = Figure((3.4 * column_count, 2.9 * row_count), layout="constrained")
    for number, panel in enumerate(panels, 1):
        panel.draw_curves(figure.add_subplot(row_count, column_count, number))
    figure.savefig(path.with_suffix(".png"), dpi=80)
    table = pd.concat({panel.title: panel.curves.stack() for panel in panels}, names=["panel", "x", "curve"])
    table.rename("y").to_csv(path.with_suffix(".tsv"), sep="\t", float_format="%.4g")


def run_studies(methods: list[str], out: Path, quick: bool) -> None:
    """Write every figure of the `methods` to the directory `out`, at miniature sizes if `quick`."""
    out.mkdir(parents=True, exist_ok=True)
    for method in methods:
        for name, panels in METHODS[method].generate_figures(quick):
            write_figure([*panels], path := out / f"{method}-{name}")
            print(f"Wrote {path}.png and .tsv", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=[*METHODS], choices=METHODS)
    parser.add_argument("--out", type=Path, default=Path("figures"))
    parser.add_argument("--quick", action="store_true", help="miniature sizes, as in the tests")
    arguments = parser.parse_args()
    run_studies(arguments.methods, arguments.out, arguments.quick)


if __name__ == "__main__":
    main()
