"""The eQTL commands that describe listed pairs, or a screen's hits."""

from collections.abc import Mapping, Sequence
from types import EllipsisType

import pandas as pd
from anndata import AnnData

from jaxgen.engine.session import Out
from jaxgen.eqtl.follow_up import inherit_screen, run_effects, run_variance
from jaxgen.eqtl.inputs import (
    EffectsOptions,
    GenotypeSource,
    Table,
)
from jaxgen.io.formats import Path
from jaxgen.prep.annotations import Annotation
from jaxgen.runs.counts_file import Counts, to_counts_source
from jaxgen.stats.families import Family


def effects(
    adata: Counts,
    genotypes: GenotypeSource | None = None,
    *,
    model: str = "robust",
    donor: str | None = None,
    context: Annotation | None = None,
    kernel: str | None = None,
    background: Annotation | None = None,
    covariates: Annotation | None = None,
    kinship: Table | EllipsisType | None = ...,
    size_factor: str | None = None,
    as_given: bool = False,
    annotation: Table | None = None,
    window: int | None = None,
    pairs: Table | None = None,
    genes: Path | Sequence[str] | None = None,
    min_detected: float | None = None,
    maf: float | None = None,
    likelihood: str | Family | None = None,
    allele1: Path | None = None,
    allele2: Path | None = None,
    allelic_counts: AnnData | Path | None = None,
    expression_pcs: int | None = None,
    genotype_pcs: int | str | None = None,
    pseudocells: int | None = None,
    layer: str | None = None,
    subset: Mapping[str, object] | None = None,
    seed: int | None = None,
    fdr: float = 0.05,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> AnnData:
    """Estimate the effect of one ALT allele in each cell, persistent and context-specific parts together.

    Args:
        adata: The expression, as for `interaction`. Or the run directory of a screen, which supplies its inputs and
            every omitted option from `genotypes` to `seed`, except `model` and `genes`. Without a run, an omitted
            option has the default of `interaction`.
        genotypes: PLINK, BGEN, VCF or BCF files, as a path, a list or a glob; or a table of donors by variants.
        model: "robust" or "cellregmap".
        donor: The obs column of the donors. Without it each row is a donor, as in bulk data.
        context: An obsm key, obs columns, a table indexed by cell or its path, or an array. By default, 10 PCs.
        kernel: "linear"; or "rbf", for effects that are any smooth function of the context's continuous columns.
        background: The contexts whose main effects the null model has, if they are not those of `context`.
        covariates: Fixed effects, given like `context`. A table may also be indexed by donor.
        kinship: A GCTA, PLINK or KING file, or a square table. "auto" finds relatives in the genotypes; "none" or
            None takes the donors as unrelated.
        size_factor: The obs column of the library sizes. By default, the cells' totals without the tested gene.
        as_given: Keep the context, background, covariates and size factors unchanged. By default, those that may
            derive from the expression are recomputed without the tested gene.
        annotation: Gene positions, as a GTF, GFF3 or BED file or a table. They keep a gene's neighbours out of its
            context.
        window: The size of the cis window on each side of the TSS, in bases.
        pairs: A table of phenotype_id and variant_id; or a screen's run directory, for the lead variants of its
            significant genes. By default, the run that `adata` names.
        genes: Use only these genes: a list, names joined by commas, or a file of names. Size factors and contexts
            still use all genes.
        min_detected: The minimum fraction of donors in which a tested gene is not 0.
        maf: The minimum minor allele frequency, among the donors used.
        likelihood: "poisson" or "nb" for raw counts, "gaussian" for normalised values, or any `stats.Family`.
        allele1: Also use reads by haplotype: the layer, or the table, of those from the first haplotype of the
            phased `genotypes`. With `allelic_counts`, it is as in `allelic.screen`.
        allele2: That of the second haplotype.
        allelic_counts: Also use these allelic counts, in any format of `allelic.screen`. Counts at variants are
            oriented by their phase, and summed to the genes of `annotation`.
        expression_pcs: Add this many PCs of the donors' mean expression as covariates.
        genotype_pcs: Add this many genotype PCs as covariates. "auto" adds those that show ancestry.
        pseudocells: Pool each donor's similar cells, about this many at a time.
        layer: The layer of the expression, if not X.
        subset: Use only cells with these values, as in `{"cell_type": ["B", "T"]}`.
        seed: The seed of every random step.
        fdr: Of a screen, use the genes whose q-value is below this.
        out: A directory to write effects.h5ad, contexts.tsv and run.json to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        Cells by pairs, with the posterior mean in X and its sd in `layers["sd"]`. `var` describes the pairs,
        `obsm["context"]` holds the context, and `uns["contexts"]` each context's slope and fraction of the variance.
        The cells keep their labels and embeddings, and `obsm["patterns"]` has the patterns that pairs share.
    """
    options = EffectsOptions(
        genotypes=genotypes,
        model=model,
        donor=donor,
        context=context,
        background=background,
        covariates=covariates,
        size_factor=size_factor,
        as_given=as_given,
        annotation=annotation,
        pairs=pairs,
        genes=genes,
        likelihood=likelihood,
        allele1=allele1,
        allele2=allele2,
        allelic_counts=allelic_counts,
        layer=layer,
        subset=subset,
        fdr=fdr,
    )
    source, options = inherit_screen(
        to_counts_source(adata),
        options,
        kinship,
        kernel=kernel,
        window=window,
        min_detected=min_detected,
        maf=maf,
        expression_pcs=expression_pcs,
        genotype_pcs=genotype_pcs,
        pseudocells=pseudocells,
        seed=seed,
    )
    return run_effects(source, options, out, force, quiet)


def variance(
    adata: Counts,
    genotypes: GenotypeSource | None = None,
    *,
    donor: str | None = None,
    context: Annotation | None = None,
    kernel: str | None = None,
    background: Annotation | None = None,
    covariates: Annotation | None = None,
    size_factor: str | None = None,
    as_given: bool = False,
    annotation: Table | None = None,
    window: int | None = None,
    pairs: Table | None = None,
    genes: Path | Sequence[str] | None = None,
    min_detected: float | None = None,
    maf: float | None = None,
    likelihood: str | Family | None = None,
    kinship: Table | EllipsisType | None = ...,
    expression_pcs: int | None = None,
    genotype_pcs: int | str | None = None,
    pseudocells: int | None = None,
    layer: str | None = None,
    subset: Mapping[str, object] | None = None,
    seed: int | None = None,
    fdr: float = 0.05,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Split the variance of a gene's expression over cells among a variant, the context, the donors and noise.

    Counts are taken as log(1 + count / size factor), and other values as they are.

    Args:
        adata: The expression, or the run directory of a screen, as for `effects`.
        genotypes: As for `effects`.
        donor: The obs column of the donors.
        context: The cell states, as for `effects`.
        kernel: "linear" or "rbf".
        background: Further states, whose main effects count towards the context.
        covariates: Fixed effects. The fractions are of the variance that they leave.
        size_factor: The obs column of the library sizes.
        as_given: Keep the context, background, covariates and size factors unchanged.
        annotation: Gene positions, which keep a gene's neighbours out of its context.
        window: The size of the cis window on each side of the TSS, in bases.
        pairs: A table of phenotype_id and variant_id, or a screen's run directory. By default, the run in `adata`.
        genes: Use only these genes.
        min_detected: The minimum fraction of donors in which a gene is not 0.
        maf: The minimum minor allele frequency.
        likelihood: "gaussian" takes normalised values.
        kinship: As for `effects`. It only selects the donors: what relatives share counts towards `donor`.
        expression_pcs: Add this many PCs of the donors' mean expression as covariates.
        genotype_pcs: Add this many genotype PCs as covariates, or "auto".
        pseudocells: Pool each donor's similar cells, about this many at a time, which lowers the noise.
        layer: The layer of the expression, if not X.
        subset: Use only cells with these values.
        seed: The seed of every random step.
        fdr: Of a screen, use the genes whose q-value is below this.
        out: A directory to write variance.tsv and run.json to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        A row for each pair, with the fractions persistent, interaction, context, donor, donor_context and noise.
    """
    options = EffectsOptions(
        genotypes=genotypes,
        donor=donor,
        context=context,
        background=background,
        covariates=covariates,
        size_factor=size_factor,
        as_given=as_given,
        annotation=annotation,
        pairs=pairs,
        genes=genes,
        likelihood=likelihood,
        layer=layer,
        subset=subset,
        fdr=fdr,
    )
    source, options = inherit_screen(
        to_counts_source(adata),
        options,
        kinship,
        kernel=kernel,
        window=window,
        min_detected=min_detected,
        maf=maf,
        expression_pcs=expression_pcs,
        genotype_pcs=genotype_pcs,
        pseudocells=pseudocells,
        seed=seed,
    )
    return run_variance(source, options, out, force, quiet)
