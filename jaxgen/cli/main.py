"""The `jaxgen` command."""

import atexit
import gc
import os
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

import jaxgen
from jaxgen.cli import allelic, eqtl, livi, options, pathways, simulate, states
from jaxgen.cli.registration import CommandGroup
from jaxgen.cli.runner import enable_compile_cache, handle_input_errors

app = CommandGroup("jaxgen", "Find where, among the states of single cells, genetic variation acts.")
for group in allelic, eqtl, states, livi, pathways, simulate:
    app.add_typer(group.app)


def start() -> None:
    """Run the command line as a process's entry point."""
    # Garbage collection passes over the libraries' long-lived objects, above all at exit, dominate a short run.
    gc.set_threshold(5000, 10, 1000)
    atexit.register(gc.freeze)
    # HDF5 refuses to open a file on a mount without flock. A run detects a changed input by its checksum instead.
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
    app()


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"jaxgen {version('jaxgen')}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.declare_command(options.declare_run_options)
def enrich(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="The directory of a screen, or of a model with loadings.")
    ],
    gene_sets: Annotated[Path, typer.Option(metavar="GMT", help="The gene sets.")],
    fdr: Annotated[float, typer.Option(help="The hits of a screen have a q-value below this.")] = 0.05,
    match_expression: Annotated[
        bool, typer.Option(help="Compare hits only with genes of similar expression.")
    ] = True,
    min_genes: Annotated[int, typer.Option(help="The minimum number of a set's genes in the run.")] = 5,
    max_genes: Annotated[int, typer.Option(help="The maximum number.")] = 1000,
    symbols: Annotated[
        str | None,
        typer.Option(metavar="COL", help="The var column of gene symbols.", show_default="the best match"),
    ] = None,
) -> None:
    """Find the gene sets that are enriched among a screen's hits, or that name a model's factors."""


@app.command()
def merge(
    shards: Annotated[list[Path], typer.Argument(help="The directories that a screen's shards wrote.")],
    out: options.Out,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Join a screen's shards, and correct for multiple testing over all tests. It reads their inputs again."""
    with handle_input_errors(["out", "force"]), enable_compile_cache():
        jaxgen.merge(shards, out=out, force=force, quiet=quiet)


@app.command()
def demo(out: options.Out = Path("demo"), force: options.Force = False, quiet: options.Quiet = False) -> None:
    """Take a simulated cohort from counts to cell-type eQTL, credible sets and a colocalisation."""
    from jaxgen.demo import run_demo

    with handle_input_errors(["out", "force"]), enable_compile_cache():
        run_demo(out, force=force, quiet=quiet)
