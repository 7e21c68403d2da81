"""`jaxgen allelic`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxgen.cli import options
from jaxgen.cli.registration import CommandGroup

app = CommandGroup("allelic", "Find allelic imbalance that varies with the cell state (scDALI).")

_COUNTS_HELP = "An .h5ad file, a .zarr or cellsnp-lite directory, VarTrix's ALT matrix, or a table."
_DEGREE_HELP = "Add powers of a numeric state up to this one; 3 suits a pseudotime."
_LIKELIHOOD_HELP = "beta-binomial or binomial."
_MIN_CELLS_HELP = "The minimum number of cells with reads for a feature to be tested."
_ALLELE1_HELP = "The layer, column or file of allele 1. COUNTS holds the totals."


def _parse_base_rate(text: str) -> float | str:
    """Return `text` as a number if it is one. The library validates the value."""
    try:
        return float(text)
    except ValueError:
        return text.strip().lower()


def _declare_inputs(
    covariates: options.Covariates = None,
    donor: Annotated[
        str | None,
        Option(metavar="COL|none", help="The obs column of the donors.", show_default="found by its name"),
    ] = None,
    one_individual: Annotated[
        bool, Option("--one-individual", help="All cells come from one individual, not from a pool.")
    ] = False,
    layer: Annotated[
        str | None, Option(help="The layer of the totals, if not X; or a long table's column.")
    ] = None,
    allele2: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE", help="The other allele, in place of totals. With a file, COUNTS is allele 1."
        ),
    ] = None,
    barcodes: Annotated[Path | None, Option(help="The barcodes file of VarTrix's run.")] = None,
    variants: Annotated[Path | None, Option(help="The VCF of VarTrix's run, or its --out-variants.")] = None,
    genotypes: Annotated[
        list[Path] | None,
        Option(
            metavar="VCF",
            help="The donors' genotypes: use heterozygous donors, and their phase. "
            "Repeat it, or quote a glob, for split chromosomes.",
        ),
    ] = None,
    regions: Annotated[
        Path | None, Option(help="Genes or peaks (GTF, BED or a table) to sum the variants' counts to.")
    ] = None,
    hybrid: Annotated[
        bool, Option("--hybrid", help="An F1 cross: every variant is heterozygous, with ALT from one parent.")
    ] = False,
    pairs: Annotated[
        Path | None,
        Option(metavar="P", help="A table of phenotype_id and variant_id: orient by those variants."),
    ] = None,
    obs: options.Obs = None,
    transpose: options.Transpose = False,
    subset: options.Subset = None,
    shard: options.Shard = None,
) -> None:
    """Declare the options of every allelic command."""


def _declare_follow_up(
    counts: Annotated[
        Path,
        Argument(
            metavar="COUNTS|RUN",
            help=f"{_COUNTS_HELP} Or a screen's directory, whose counts and options are then the defaults.",
        ),
    ],
    features: Annotated[
        str | None,
        Option(
            metavar="F",
            help="Names joined by commas, a file of names, or a screen's directory.",
            show_default="the hits of RUN, or all",
        ),
    ] = None,
    fdr: Annotated[float, Option(help="The hits of a screen have a q-value below this.")] = 0.05,
    min_cells: Annotated[int | None, Option(help=_MIN_CELLS_HELP, show_default="10")] = None,
    allele1: Annotated[
        str | None, Option(metavar="NAME|FILE", help=_ALLELE1_HELP, show_default="allele1")
    ] = None,
    seed: Annotated[int | None, Option(help="The seed of any random step.", show_default="0")] = None,
) -> None:
    """Declare the options of `rates` and `groups`. None is the screen's value, or else the default that is shown."""


_SHARED = (_declare_inputs, options.declare_cluster_options, options.declare_run_options)


@app.declare_command(*_SHARED)
def screen(
    counts: Annotated[Path, Argument(help=_COUNTS_HELP)],
    state: options.Context = None,
    tests: Annotated[str, Option(help="The tests to run, joined by commas.")] = "het,hom,joint",
    base_rate: Annotated[
        str, Option(metavar="auto|R", parser=_parse_base_rate, help="The rate of allele 1 without imbalance.")
    ] = "auto",
    kernel: options.Kernel = "linear",
    likelihood: Annotated[str, Option(help=_LIKELIHOOD_HELP)] = "beta-binomial",
    degree: Annotated[int, Option(help=_DEGREE_HELP)] = 1,
    unphased: Annotated[
        bool, Option("--unphased", help="Allele 1 may be either haplotype in each --donor.")
    ] = False,
    check: Annotated[
        bool, Option("--check", help="Also run Het on states permuted within donors, and on the totals.")
    ] = False,
    min_cells: Annotated[int, Option(help=_MIN_CELLS_HELP)] = 10,
    seed: options.Seed = 0,
    allele1: Annotated[str, Option(metavar="NAME|FILE", help=_ALLELE1_HELP)] = "allele1",
) -> None:
    """Test every peak or gene for allelic imbalance."""


@app.declare_command(_declare_follow_up, *_SHARED)
def rates(
    state: options.Context = None,
    kernel: Annotated[str | None, Option(help="linear, rbf or matern.", show_default="linear")] = None,
    likelihood: Annotated[
        str | None, Option(help="beta-binomial, binomial or gaussian.", show_default="beta-binomial")
    ] = None,
    inducing: Annotated[int, Option(help="The number of inducing variables of rbf and matern.")] = 64,
    degree: Annotated[int | None, Option(help=_DEGREE_HELP, show_default="1")] = None,
    scores: Annotated[
        str | None,
        Option(metavar="S", help="Numbers for each cell, such as TF activities, to correlate with."),
    ] = None,
    plot: Annotated[
        str | None, Option(metavar="S", help="Embeddings and obs columns for the report, joined by commas.")
    ] = None,
) -> None:
    """Estimate the allelic rate in every cell."""


@app.declare_command(_declare_follow_up, *_SHARED)
def groups(
    by: Annotated[str, Option(metavar="COL", help="The obs column of the groups.")],
    likelihood: Annotated[str | None, Option(help=_LIKELIHOOD_HELP, show_default="beta-binomial")] = None,
) -> None:
    """Compare each group's allelic rate with that of all other cells."""
