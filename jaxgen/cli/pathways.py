"""`jaxgen pathways`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxgen.cli import options
from jaxgen.cli.registration import CommandGroup

app = CommandGroup(
    "pathways",
    "Explain expression by pathways, refine the gene sets, and remove unwanted variation (f-scLVM).",
)

CellCovariates = Annotated[
    str | None, Option(metavar="C", help="obs columns joined by commas, or a table keyed by cell.")
]


@app.declare_command(
    options.declare_reading_options, options.declare_cell_options, options.declare_run_options
)
def fit(
    counts: options.Expression,
    gene_sets: Annotated[Path, Option(metavar="GMT", help="The gene sets.")],
    noise: Annotated[str, Option(help="The noise model: gaussian, hurdle or poisson.")] = "gaussian",
    covariates: CellCovariates = None,
    symbols: Annotated[
        str | None,
        Option(metavar="COL", help="The var column of gene symbols.", show_default="the best match"),
    ] = None,
    genes: Annotated[
        int | None,
        Option(
            help="The number of highly variable genes.",
            show_default="5000 for counts, all for log expression",
        ),
    ] = None,
    annotated_only: Annotated[
        bool, Option("--annotated-only", help="Leave out genes that are in no set.")
    ] = False,
    min_genes: Annotated[int, Option(help="Drop the sets with fewer of the selected genes.")] = 20,
    max_sets: Annotated[int, Option(help="The maximum number of sets: those whose genes covary most.")] = 150,
    dense: Annotated[int, Option(help="The number of unannotated factors on nearly all genes.")] = 3,
    sparse: Annotated[
        int | None, Option(help="The number of unannotated factors on few genes.", show_default="5 if needed")
    ] = None,
    false_negative_rate: Annotated[
        float, Option(help="The prior probability that a gene outside a set belongs to it.")
    ] = 0.001,
    false_positive_rate: Annotated[
        float, Option(help="The prior probability that a gene of a set does not belong to it.")
    ] = 0.01,
    tolerance: Annotated[float, Option(help="Stop at this change of the ELBO per cell and gene.")] = 1e-6,
    iterations: Annotated[int, Option(help="The maximum number of steps.")] = 2000,
    plot: Annotated[
        str | None, Option(metavar="COLS", help="obs columns to colour the report's cells by.")
    ] = None,
) -> None:
    """Fit a factor for each gene set, and write its relevance, its weights and each cell's state."""


@app.declare_command(options.declare_reading_options, options.declare_run_options)
def embed(
    model: Annotated[Path, Argument(metavar="RUN", help="The run directory of `jaxgen pathways fit`.")],
    counts: options.Expression,
    remove: Annotated[
        list[str] | None,
        Option(
            metavar="FACTOR",
            help="Write residuals without this factor, kind or covariate. Repeat it for more.",
        ),
    ] = None,
    impute: Annotated[bool, Option("--impute", help="Write imputed values.")] = False,
    covariates: CellCovariates = None,
) -> None:
    """Infer the states of any cells under a saved model, and optionally residuals and imputed values."""
