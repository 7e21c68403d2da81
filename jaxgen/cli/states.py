"""`jaxgen states`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxgen.cli import options
from jaxgen.cli.registration import CommandGroup

app = CommandGroup("states", "Learn cell states from raw counts.")

_MODEL_DEFAULT = "depends on --model"


@app.declare_command(
    options.declare_reading_options, options.declare_cell_options, options.declare_run_options
)
def fit(
    counts: options.Counts,
    model: Annotated[str, Option(help="scvi or ldvae for RNA, atac for peaks; or the faster pca and lsi.")],
    batch: Annotated[str | None, Option(metavar="COL", help="The obs column of the batches.")] = None,
    time: Annotated[
        str | None, Option(metavar="COL", help="For atac, the obs column of coarse time labels.")
    ] = None,
    genes: options.VariableGenes = None,
    latent: Annotated[
        int | None, Option(help="The number of latent dimensions.", show_default=_MODEL_DEFAULT)
    ] = None,
    epochs: options.Epochs = None,
    likelihood: Annotated[str, Option(help="For RNA: nb, zinb or poisson.")] = "nb",
    hidden: Annotated[
        list[int] | None,
        Option(help="A hidden layer's width. Repeat it for more.", show_default=_MODEL_DEFAULT),
    ] = None,
    batch_size: options.BatchSize = None,
    samples: Annotated[
        int | None, Option(help="The Monte Carlo samples per cell and step.", show_default=_MODEL_DEFAULT)
    ] = None,
    learning_rate: Annotated[
        float | None, Option(help="The peak of the one-cycle schedule.", show_default=_MODEL_DEFAULT)
    ] = None,
    early_stopping: Annotated[bool, Option(help="Keep the network with the highest held-out ELBO.")] = True,
    umap: Annotated[bool, Option(help="If scanpy is installed, add a UMAP and Leiden clusters.")] = True,
    plot: Annotated[
        str | None, Option(metavar="COLS", help="obs columns to colour the report's embedding by.")
    ] = None,
) -> None:
    """Fit a model, and write each cell's state."""


@app.declare_command(options.declare_reading_options, options.declare_run_options)
def embed(
    model: Annotated[Path, Argument(help="The directory that `jaxgen states fit` wrote.")],
    counts: options.Counts,
    denoise: Annotated[
        bool, Option("--denoise", help="Also write each feature's expected fraction of each cell's reads.")
    ] = False,
) -> None:
    """Infer the states of any cells with a saved model."""
