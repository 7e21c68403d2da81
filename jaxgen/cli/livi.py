"""`jaxgen livi`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxgen.cli import options
from jaxgen.cli.registration import CommandGroup

app = CommandGroup(
    "livi", "Find variants that act on entire gene programmes, in all cells or in some states (LIVI)."
)

FitDirectory = Annotated[Path, Argument(metavar="RUN", help="The output directory of `jaxgen livi fit`.")]
Embeddings = Annotated[
    Path,
    Argument(
        metavar="RUN",
        help="The output directory of `jaxgen livi fit`, or a table of embeddings keyed by donor.",
    ),
]


@app.declare_command(
    options.declare_reading_options, options.declare_cell_options, options.declare_run_options
)
def fit(
    counts: options.Expression,
    donor: Annotated[str, Option(metavar="COL", help="The obs column of the donors.")],
    covariates: options.Covariates = None,
    genes: options.VariableGenes = None,
    latent: Annotated[int, Option(help="The number of factors.")] = 40,
    epochs: options.Epochs = None,
    likelihood: Annotated[str, Option(metavar="nb|poisson", help="The distribution of a count.")] = "nb",
    hidden: Annotated[
        list[int] | None, Option(help="A hidden layer's width. Repeat it for more.", show_default="256")
    ] = None,
    adversary: Annotated[float, Option(help="The weight of the adversary; 0 trains none.")] = 0.0,
    refit: Annotated[
        bool, Option(help="After training, choose the basis of the factors, and fit each donor and cell.")
    ] = True,
    batch_size: options.BatchSize = None,
    learning_rate: Annotated[float, Option(help="The peak of the learning rate schedule.")] = 5e-3,
    plot: Annotated[str | None, Option(metavar="COLS", help="obs columns to show the factors by.")] = None,
) -> None:
    """Learn gene programmes, and each donor's effects on them."""


@app.declare_command(options.declare_reading_options, options.declare_run_options)
def embed(
    model: FitDirectory,
    counts: options.Expression,
    covariates: options.Covariates = None,
) -> None:
    """Infer the states of any cells, and the effects of any new donors, under a saved model."""


@app.declare_command(options.declare_cluster_options, options.declare_run_options)
def associate(
    model: Embeddings,
    genotypes: Annotated[list[Path] | None, options.GENOTYPES] = None,
    traits: Annotated[
        str | None,
        Option(
            metavar="C", help="Traits to test in place of genotypes: obs columns, or a table keyed by donor."
        ),
    ] = None,
    covariates: options.Covariates = None,
    kinship: options.Kinship = "auto",
    genotype_pcs: options.GenotypePCs = "auto",
    annotation: Annotated[
        Path | None,
        Option(
            metavar="A", help="Gene positions (GTF, BED or a table): flag hits that a cis-eQTL could explain."
        ),
    ] = None,
    window: options.Window = 1_000_000,
    maf: options.Maf = 0.05,
    ranks: Annotated[bool, Option(help="Test the normal scores of the embeddings.")] = True,
    max_p: options.MaxP = 1.0,
    shard: options.Shard = None,
) -> None:
    """Test every variant or donor trait against every factor of the donor embeddings."""
