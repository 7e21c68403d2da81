"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_COUNT_FORMATS = "AnnData, MuData or Loom, 10x output, a phenotype BED, or a table."
Counts = Annotated[Path, Argument(help=_COUNT_FORMATS)]
Expression = Annotated[Path, Argument(metavar="EXPR", help=_COUNT_FORMATS)]
Out = Annotated[Path, Option(metavar="DIR", help="The directory for the results.")]
Force = Annotated[bool, Option("--force", help="Replace a finished run in --out.")]
Quiet = Annotated[bool, Option("--quiet", help="Print nothing but errors.")]
Memory = Annotated[
    str | None, Option(metavar="GB", help="The memory budget that blocks are sized to.", show_default="8")
]
Seed = Annotated[int, Option(help="The random seed.")]
Layer = Annotated[str | None, Option(help="The layer of the counts, if not X.")]
Transpose = Annotated[
    bool, Option("--transpose", help="The counts have features in rows and cells in columns.")
]
Obs = Annotated[
    Path | None, Option(metavar="TABLE", help="A table keyed by cell, whose columns are added to obs.")
]
Covariates = Annotated[
    str | None,
    Option(metavar="C", help="obs columns joined by commas, or a table keyed by cell or by donor."),
]
Context = Annotated[
    str | None,
    Option(
        metavar="S",
        help="An obsm key, obs columns joined by commas, or a table keyed by cell; none for no context.",
        show_default="10 principal components",
    ),
]
Kinship = Annotated[
    str,
    Option(
        metavar="K|auto|none",
        help="A GCTA, PLINK or KING file or a square table; auto finds relatives in the genotypes.",
    ),
]
GenotypePCs = Annotated[
    str,
    Option(
        metavar="N|auto", help="Add this many genotype PCs as covariates; auto adds those that show ancestry."
    ),
]
Maf = Annotated[float, Option(help="The minimum minor allele frequency that is tested.")]
MaxP = Annotated[float, Option(help="Write only the pairs with a p-value at or below this threshold.")]
Window = Annotated[int, Option(help="The cis window: base pairs on each side of a gene's TSS.")]
Epochs = Annotated[
    int | None, Option(help="The number of training epochs.", show_default="set from the number of cells")
]
VariableGenes = Annotated[
    int | None,
    Option(metavar="N", help="Fit only this many variable genes; 0 keeps all.", show_default="5,000"),
]
Kernel = Annotated[str, Option(help="linear; or rbf, for effects that are not linear in the state.")]
BatchSize = Annotated[
    int | None, Option(help="The number of cells in a minibatch.", show_default="128; more on a GPU")
]
GENOTYPES = Option(
    metavar="G",
    help="PLINK, BGEN, VCF or BCF files, or a table of dosages. Repeat it, or quote a glob, for split chromosomes.",
)
FeatureType = Annotated[
    str | None,
    Option(
        metavar="TYPE",
        help="Of counts with several types: genes, peaks, a Cell Ranger feature type or a MuData modality.",
        show_default="peaks for the atac and lsi models, else genes",
    ),
]
Shard = Annotated[str | None, Option(metavar="i/n", help="Compute only shard i of n, for `jaxgen merge`.")]
Subset = Annotated[
    list[str] | None,
    Option(metavar="COL=VALUE", help="Use only these cells. Repeat it for more values, or more columns."),
]


def declare_run_options(out: Out, memory: Memory = None, force: Force = False, quiet: Quiet = False) -> None:
    """Declare the options of every analysis."""


def declare_reading_options(
    layer: Layer = None, feature_type: FeatureType = None, obs: Obs = None, transpose: Transpose = False
) -> None:
    """Declare the options of a command that reads one matrix."""


def declare_cell_options(subset: Subset = None, seed: Seed = 0) -> None:
    """Declare the options of a command that fits a model to cells."""


def declare_cluster_options(
    workers: Annotated[int | None, Option(metavar="N", help="Start this many local Dask workers.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask cluster.")] = None,
) -> None:
    """Declare the options of a screen."""
