"""`jaxgen simulate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxgen.cli import options
from jaxgen.cli.registration import CommandGroup

app = CommandGroup("simulate", "Simulate data from the models, and write the true effects.")


@app.declare_command()
def allelic(
    out: options.Out,
    cells: Annotated[int, Option(help="The number of cells.")] = 2000,
    features: Annotated[int, Option(help="The number of features.")] = 1000,
    dims: Annotated[int, Option(help="The dimensions of the state, obsm X_state.")] = 8,
    clusters: Annotated[int, Option(help="The number of clusters of the state, obs cluster.")] = 5,
    coverage: Annotated[float, Option(help="The fraction of cells in which a feature has reads.")] = 0.19,
    depth: Annotated[float, Option(help="The mean number of reads in a covered cell.")] = 1.5,
    dispersion: Annotated[float, Option(help="The overdispersion theta of the beta-binomial.")] = 0.5,
    affected: Annotated[float, Option(help="The fraction of features with an imbalance.")] = 0.1,
    variance: Annotated[float, Option(help="The variance of that imbalance, in logits.")] = 0.2,
    rho: Annotated[float, Option(help="The fraction of the variance that varies with the state.")] = 0.5,
    discrete: Annotated[float, Option(help="The weight of the clusters in the kernel.")] = 0.0,
    base_rate: Annotated[float, Option(help="The rate without imbalance.")] = 0.5,
    donors: Annotated[int, Option(help="The number of donors, obs donor.")] = 1,
    donor_variance: Annotated[float, Option(help="The variance of the donor-specific logit rates.")] = 0.0,
    keep_rates: Annotated[
        bool, Option("--keep-rates", help="Keep every cell's true rate, layer rate.")
    ] = False,
    seed: options.Seed = 0,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Write counts.h5ad, ready for `jaxgen allelic screen`, and truth.tsv."""


@app.declare_command()
def eqtl(
    out: options.Out,
    counts: Annotated[
        Path | None, Option(help="Real counts to add the effects to.", show_default="synthetic counts")
    ] = None,
    donor: Annotated[str, Option(metavar="COL", help="The obs column of their donors.")] = "donor",
    context: options.Context = None,
    layer: options.Layer = None,
    genotypes: Annotated[list[Path] | None, options.GENOTYPES] = None,
    annotation: Annotated[
        Path | None,
        Option(metavar="A", help="The genes' positions among real genotypes.", show_default="evenly spaced"),
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COL", help="An obs column of cell types or donor groups.")
    ] = None,
    specific: Annotated[float, Option(help="The fraction of eQTL that act in only one group of --by.")] = 0.5,
    cell_types: Annotated[int, Option(help="The number of synthetic cell types, obs cell_type.")] = 1,
    cases: Annotated[
        float, Option(help="The fraction of synthetic donors that are cases, obs disease.")
    ] = 0.0,
    donors: Annotated[int, Option(help="The number of synthetic donors.")] = 50,
    cells: Annotated[int, Option(help="The number of synthetic cells of each donor.")] = 100,
    genes: Annotated[int, Option(help="The number of synthetic genes.")] = 200,
    contexts: Annotated[int, Option(help="The dimensions of the synthetic context.")] = 10,
    variants: Annotated[int, Option(help="The number of cis variants of each gene.")] = 20,
    linkage: Annotated[
        float, Option(help="The correlation between neighbouring variants' liabilities.")
    ] = 0.9,
    affected: Annotated[float, Option(help="The fraction of genes with an eQTL.")] = 0.2,
    variance: Annotated[float, Option(help="The variance of an allele's effect on log expression.")] = 0.1,
    rho: Annotated[float, Option(help="The fraction of that variance that varies with the context.")] = 0.5,
    scheme: Annotated[
        str, Option(help="thin: binomial thinning of the counts; poisson: resampling around them.")
    ] = "thin",
    allelic: Annotated[
        float, Option(help="The fraction of reads assigned to a haplotype: layers allele1 and allele2.")
    ] = 0.0,
    allelic_dispersion: Annotated[
        float, Option(help="The overdispersion theta of a cell's haplotypes.")
    ] = 0.2,
    reference_bias: Annotated[float, Option(help="The fraction of REF among the reads of a site.")] = 0.5,
    phase_errors: Annotated[
        float, Option(help="The fraction of donors with a switch error between a gene and its variant.")
    ] = 0.0,
    imprinted: Annotated[float, Option(help="The fraction of genes that are imprinted.")] = 0.0,
    seed: options.Seed = 0,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Write counts.h5ad, annotation.tsv and any random genotypes, ready for `jaxgen eqtl`, and truth.tsv."""


@app.declare_command()
def states(
    out: options.Out,
    cells: Annotated[int, Option(help="The number of cells.")] = 3000,
    features: Annotated[int, Option(help="The number of genes or peaks.")] = 2000,
    reads: Annotated[float, Option(help="The median library size.")] = 500,
    lineages: Annotated[int, Option(help="The number of lineages, obs lineage.")] = 3,
    batches: Annotated[int, Option(help="The number of batches, obs batch.")] = 2,
    batch_effect: Annotated[
        float, Option(help="The standard deviation of a batch's effect on a log rate.")
    ] = 0.5,
    labelled: Annotated[float, Option(help="The fraction of cells with a coarse time, obs stage.")] = 0.8,
    seed: options.Seed = 0,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Write counts.h5ad: a time course, with the true time in obs time."""


@app.declare_command()
def livi(
    out: options.Out,
    cells: Annotated[int, Option(help="The number of cells.")] = 30_000,
    donors: Annotated[int, Option(help="The number of donors, obs donor.")] = 100,
    genes: Annotated[int, Option(help="The number of genes.")] = 1000,
    factors: Annotated[int, Option(help="The number of factors.")] = 40,
    causal: Annotated[int, Option(help="The number of variants with each kind of effect.")] = 20,
    controls: Annotated[int, Option(help="The number of variants without an effect.")] = 20,
    variance: Annotated[
        float, Option(help="The fraction of the log rates' variance that is genetic.")
    ] = 0.02,
    rho: Annotated[float, Option(help="The fraction of the genetic variance due to interactions.")] = 0.7,
    cell_types: Annotated[int, Option(help="The number of cell types, obs cell_type.")] = 5,
    discrete: Annotated[float, Option(help="The fraction of a state's variance between cell types.")] = 0.5,
    density: Annotated[float, Option(help="The fraction of genes that a factor acts on.")] = 0.1,
    reads: Annotated[float, Option(help="The median library size.")] = 2000,
    seed: options.Seed = 0,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Write counts.h5ad and genotypes.tsv, ready for `jaxgen livi`, with truth.tsv and loadings.tsv."""


@app.declare_command()
def pathways(
    out: options.Out,
    cells: Annotated[int, Option(help="The number of cells.")] = 100,
    genes: Annotated[int, Option(help="The number of genes.")] = 6000,
    active: Annotated[int, Option(help="The number of gene sets that drive expression.")] = 5,
    inactive: Annotated[int, Option(help="The number of inactive gene sets.")] = 15,
    confounders: Annotated[int, Option(help="The number of dense factors without a gene set.")] = 5,
    overlap: Annotated[float, Option(help="The fraction of a set's genes that larger sets have.")] = 0.5,
    missing: Annotated[float, Option(help="The fraction of a set's genes that its annotation lacks.")] = 0.0,
    spurious: Annotated[
        float, Option(help="A set's wrongly annotated genes, as a fraction of its size.")
    ] = 0.0,
    noise: Annotated[float, Option(help="The standard deviation of the residuals.")] = 0.1,
    dropout: Annotated[float, Option(help="A value y drops out with probability exp(-y² / dropout).")] = 0.0,
    level: Annotated[float, Option(help="The mean expression level of the genes.")] = 2.0,
    seed: options.Seed = 0,
    force: options.Force = False,
    quiet: options.Quiet = False,
) -> None:
    """Write expression.h5ad and sets.gmt, ready for `jaxgen pathways fit`, and truth.tsv."""
