"""`jaxgen eqtl`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxgen.cli import options
from jaxgen.cli.registration import CommandGroup

app = CommandGroup(
    "eqtl", "Find variants whose effect on expression varies with the cell's context (CellRegMap)."
)

TwoModels = Annotated[str, Option(help="robust or cellregmap.")]


def _declare_inputs(
    donor: Annotated[
        str | None, Option(metavar="COL", help="The obs column of the donors. Not needed for bulk data.")
    ] = None,
    annotation: Annotated[
        Path | None, Option(metavar="A", help="Gene positions (GTF, GFF3, BED or a table): test cis windows.")
    ] = None,
    window: options.Window = 1_000_000,
    pairs: Annotated[
        Path | None,
        Option(metavar="P", help="A table of phenotype_id and variant_id, or a screen's directory."),
    ] = None,
    genes: Annotated[
        str | None,
        Option(metavar="F", help="Test only these genes: names joined by commas, or a file of names."),
    ] = None,
    min_detected: Annotated[
        float, Option(help="The minimum fraction of the donors in which a tested gene is not 0.")
    ] = 0.1,
    context: options.Context = None,
    background: Annotated[
        str | None, Option(metavar="S", help="The contexts to adjust for, if not the tested ones.")
    ] = None,
    covariates: options.Covariates = None,
    kinship: options.Kinship = "auto",
    size_factor: Annotated[
        str | None,
        Option(
            metavar="COL", help="The obs column of size factors.", show_default="the totals of other genes"
        ),
    ] = None,
    as_given: Annotated[
        bool,
        Option(
            "--as-given", help="Keep the given context, covariates and size factors: they are not from EXPR."
        ),
    ] = False,
    maf: options.Maf = 0.05,
    likelihood: Annotated[
        str | None, Option(help="poisson or nb for raw counts, or gaussian for normalised values.")
    ] = None,
    expression_pcs: Annotated[
        int, Option(help="Add this many PCs of the donors' expression as covariates.")
    ] = 0,
    genotype_pcs: options.GenotypePCs = "auto",
    pseudocells: Annotated[
        int, Option(help="Pool each donor's similar cells, about this many at a time.")
    ] = 1,
) -> None:
    """The options of every eQTL command."""


def _declare_alleles(
    allele1: Annotated[
        str | None,
        Option(
            metavar="LAYER", help="Also use reads by haplotype: the layer or table of the first haplotype."
        ),
    ] = None,
    allele2: Annotated[
        str | None, Option(metavar="LAYER", help="The layer or table of the second haplotype.")
    ] = None,
    allelic_counts: Annotated[
        Path | None,
        Option(
            metavar="COUNTS", help="Also use these allelic counts; those at variants are summed to genes."
        ),
    ] = None,
) -> None:
    """The options of reads by haplotype."""


def _declare_screen_inputs(
    counts: options.Expression,
    genotypes: Annotated[list[Path], options.GENOTYPES],
    all_pairs: Annotated[bool, Option("--all-pairs", help="Test every variant for every gene.")] = False,
    check: Annotated[
        bool, Option("--check", help="Also test permuted genotypes, to show calibration in the report.")
    ] = False,
    max_p: options.MaxP = 1.0,
) -> None:
    """The further options of the two screens."""


_SHARED = (
    _declare_inputs,
    options.declare_reading_options,
    options.declare_cell_options,
    options.declare_cluster_options,
    options.declare_run_options,
)


@app.declare_command(_declare_screen_inputs, _declare_alleles, *_SHARED)
def interaction(
    model: Annotated[str, Option(help="robust, cellregmap, structlmm, single-env or multi-env.")] = "robust",
    kernel: options.Kernel = "linear",
    shard: options.Shard = None,
) -> None:
    """Test whether each variant's effect on each gene varies with the context."""


@app.declare_command(_declare_screen_inputs, _declare_alleles, *_SHARED)
def association(
    model: TwoModels = "robust",
    by: Annotated[
        str | None,
        Option(
            metavar="COL",
            help="Test each group of this obs column, such as the cell type, and their sharing.",
        ),
    ] = None,
    trans: Annotated[
        bool,
        Option(
            "--trans", help="Test the variants outside each gene's window. --max-p then defaults to 1e-5."
        ),
    ] = False,
    permutations: Annotated[
        int, Option(metavar="N", help="Also compute the genes' p-values from this many permutations.")
    ] = 0,
    shard: options.Shard = None,
) -> None:
    """Test for persistent effects, in cells or in a table with one row a donor."""


def _declare_follow_up(
    counts: Annotated[
        Path,
        Argument(
            metavar="EXPR|RUN", help="The expression; or a screen's directory, for its inputs and hits."
        ),
    ],
    genotypes: Annotated[list[Path] | None, options.GENOTYPES] = None,
    fdr: Annotated[float, Option(help="Of a screen, use the genes with a q-value below this.")] = 0.05,
    kernel: options.Kernel = "linear",
    shard: options.Shard = None,
) -> None:
    """The options of the commands that describe pairs."""


@app.declare_command(_declare_follow_up, _declare_alleles, *_SHARED)
def effects(model: TwoModels = "robust") -> None:
    """Estimate the effect of each of the --pairs, or of a screen's hits, in every cell."""


@app.declare_command(_declare_follow_up, *_SHARED)
def variance() -> None:
    """Split each gene's variance among its variant, the context, the donors and noise."""


@app.declare_command(options.declare_cluster_options, options.declare_run_options)
def finemap(
    run: Annotated[
        Path, Argument(metavar="RUN", help="The directory of an association or interaction screen.")
    ],
    fdr: Annotated[float, Option(help="Fine-map the genes with a q-value below this.")] = 0.05,
    genes: Annotated[
        str | None,
        Option(metavar="F", help="Fine-map these genes instead: names joined by commas, or a file of names."),
    ] = None,
    max_signals: Annotated[int, Option(help="The maximum number of signals of a locus.")] = 10,
    coverage: Annotated[
        float, Option(help="The probability that a credible set holds its causal variant.")
    ] = 0.95,
    write_ld: Annotated[
        bool, Option("--write-ld", help="Add each locus's LD matrix to variants.parquet, for susieR.")
    ] = False,
    shard: options.Shard = None,
) -> None:
    """Find the independent signals of a screen's genes, and their credible sets (SuSiE)."""


@app.declare_command(options.declare_run_options)
def coloc(
    run: Annotated[Path, Argument(metavar="RUN", help="The directory of `jaxgen eqtl finemap`.")],
    gwas: Annotated[
        Path,
        Option(metavar="FILE", help="Summary statistics of GWAS-SSF, PLINK 2, regenie, BOLT-LMM or fastGWA."),
    ],
    ld_reference: Annotated[
        list[Path] | None,
        Option(metavar="G", help="Genotypes of the GWAS's ancestry, with which it is fine-mapped too."),
    ] = None,
    trait: Annotated[str, Option(help="quantitative or case-control; auto goes by the columns.")] = "auto",
    trait_sd: Annotated[
        float | None, Option(help="The sd of a quantitative trait.", show_default="from the standard errors")
    ] = None,
    prior_shared: Annotated[
        float, Option(help="The prior probability that a variant causes both signals.")
    ] = 1e-5,
    keep_ambiguous: Annotated[
        bool,
        Option("--keep-ambiguous", help="Keep A/T and C/G variants: all inputs are on the forward strand."),
    ] = False,
) -> None:
    """Test whether each fine-mapped signal shares its causal variant with a GWAS signal."""
