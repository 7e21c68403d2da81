"""The eQTL screens."""

from collections.abc import Mapping, Sequence

from anndata import AnnData

from jaxgen.engine.session import Out
from jaxgen.eqtl.commands import ASSOCIATION, INTERACTION, run_screen
from jaxgen.eqtl.inputs import (
    TRANS_MAX_P,
    AssociationOptions,
    GenotypeSource,
    ScreenOptions,
    Table,
)
from jaxgen.eqtl.models.pair_test import PairTest
from jaxgen.eqtl.results import Screen
from jaxgen.io.formats import Path
from jaxgen.prep.annotations import Annotation
from jaxgen.runs.counts_file import Counts, to_counts_source
from jaxgen.stats.families import Family


def interaction(
    adata: Counts,
    genotypes: GenotypeSource,
    *,
    model: str | type[PairTest] = "robust",
    donor: str | None = None,
    context: Annotation | None = None,
    kernel: str = "linear",
    background: Annotation | None = None,
    covariates: Annotation | None = None,
    kinship: Table | None = "auto",
    size_factor: str | None = None,
    as_given: bool = False,
    annotation: Table | None = None,
    window: int = 1_000_000,
    pairs: Table | None = None,
    all_pairs: bool = False,
    genes: Path | Sequence[str] | None = None,
    min_detected: float = 0.1,
    maf: float = 0.05,
    likelihood: str | Family | None = None,
    allele1: Path | None = None,
    allele2: Path | None = None,
    allelic_counts: AnnData | Path | None = None,
    expression_pcs: int = 0,
    genotype_pcs: int | str = "auto",
    pseudocells: int = 1,
    layer: str | None = None,
    subset: Mapping[str, object] | None = None,
    seed: int = 0,
    check: bool = False,
    max_p: float = 1.0,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Screen:
    """Test whether each variant's effect on each gene varies with the cells' context (GxC). `adata` is not changed.

    Args:
        adata: Cells by genes, as raw counts or normalised values: an AnnData, a path or a `runs.CountsFile`.
        genotypes: PLINK, BGEN, VCF or BCF files, as a path, a list or a glob; or a table of donors by variants.
        model: "robust"; the published "cellregmap", "structlmm", "single-env" or "multi-env"; or a subclass of
            `PairTest`.
        donor: The obs column of the donors. Without it each row is a donor, as in bulk data.
        context: An obsm key, obs columns, a table indexed by cell or its path, or an array. By default, 10 PCs.
            It may describe the cells, or the donors as disease or sex do, or both.
        kernel: "linear"; or "rbf", for effects that are any smooth function of the context's continuous columns.
        background: The contexts whose main effects the null model has, if they are not those of `context`.
        covariates: Fixed effects, given like `context`. A table may also be indexed by donor.
        kinship: A GCTA, PLINK or KING file, or a square table. "auto" finds relatives in the genotypes; "none" or
            None takes the donors as unrelated.
        size_factor: The obs column of the library sizes. By default, the cells' totals without the tested gene.
        as_given: Keep the context, background, covariates and size factors unchanged. By default, those that may
            derive from the expression are recomputed without the tested gene.
        annotation: Gene positions, as a GTF, GFF3 or BED file or a table: test each gene's cis variants. By default,
            any positions in `adata.var`.
        window: The size of the cis window on each side of the TSS, in bases.
        pairs: A table of phenotype_id and variant_id, or a screen's run directory for its hits: test those.
        all_pairs: Test every variant for every gene.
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
        check: Also test permuted genotypes, with and without a planted persistent effect.
        max_p: Keep only the pairs with a p-value up to this. The genes' results still use all.
        out: A directory to write to. The pairs then stream to pairs.parquet, and are not held in memory.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The table of pairs, and the table of genes with their lead variants and q-values.
    """
    options = ScreenOptions(
        genotypes=genotypes,
        model=model,
        donor=donor,
        context=context,
        kernel=kernel,
        background=background,
        covariates=covariates,
        kinship=kinship,
        size_factor=size_factor,
        as_given=as_given,
        annotation=annotation,
        window=window,
        pairs=pairs,
        all_pairs=all_pairs,
        genes=genes,
        min_detected=min_detected,
        maf=maf,
        likelihood=likelihood,
        allele1=allele1,
        allele2=allele2,
        allelic_counts=allelic_counts,
        expression_pcs=expression_pcs,
        genotype_pcs=genotype_pcs,
        pseudocells=pseudocells,
        layer=layer,
        subset=subset,
        seed=seed,
        check=check,
        max_p=max_p,
    )
    return run_screen(INTERACTION, to_counts_source(adata), options, out, force, quiet)


def association(
    adata: Counts,
    genotypes: GenotypeSource,
    *,
    model: str | type[PairTest] = "robust",
    donor: str | None = None,
    by: str | None = None,
    context: Annotation | None = None,
    background: Annotation | None = None,
    covariates: Annotation | None = None,
    kinship: Table | None = "auto",
    size_factor: str | None = None,
    as_given: bool = False,
    annotation: Table | None = None,
    window: int = 1_000_000,
    pairs: Table | None = None,
    all_pairs: bool = False,
    trans: bool = False,
    genes: Path | Sequence[str] | None = None,
    min_detected: float = 0.1,
    maf: float = 0.05,
    likelihood: str | Family | None = None,
    allele1: Path | None = None,
    allele2: Path | None = None,
    allelic_counts: AnnData | Path | None = None,
    expression_pcs: int = 0,
    genotype_pcs: int | str = "auto",
    pseudocells: int = 1,
    layer: str | None = None,
    subset: Mapping[str, object] | None = None,
    seed: int = 0,
    permutations: int = 0,
    check: bool = False,
    max_p: float | None = None,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Screen:
    """Test whether each variant has a persistent effect on each gene, in cells or in bulk. `adata` is not changed.

    Args:
        adata: Cells by genes, as raw counts or normalised values: an AnnData, a path or a `runs.CountsFile`.
        genotypes: PLINK, BGEN, VCF or BCF files, as a path, a list or a glob; or a table of donors by variants.
        model: "robust", the published "cellregmap", or a subclass of `PairTest`.
        donor: The obs column of the donors. Without it each row is a donor, as in bulk data.
        by: An obs column, such as the cell type: test each of its groups, any effect in them, and heterogeneity.
        context: The cell states to adjust for: an obsm key, obs columns, a table indexed by cell or its path, or an
            array. By default, 10 PCs. "none" adjusts for none.
        background: The contexts whose main effects the null model has, if they are not those of `context`.
        covariates: Fixed effects, given like `context`. A table may also be indexed by donor.
        kinship: A GCTA, PLINK or KING file, or a square table. "auto" finds relatives in the genotypes; "none" or
            None takes the donors as unrelated.
        size_factor: The obs column of the library sizes. By default, the cells' totals without the tested gene.
        as_given: Keep the context, background, covariates and size factors unchanged. By default, those that may
            derive from the expression are recomputed without the tested gene.
        annotation: Gene positions, as a GTF, GFF3 or BED file or a table: test each gene's cis variants. By default,
            any positions in `adata.var`.
        window: The size of the cis window on each side of the TSS, in bases.
        pairs: A table of phenotype_id and variant_id, or a screen's run directory for its hits: test those.
        all_pairs: Test every variant for every gene.
        trans: Test every variant outside each gene's window, and control the FDR over all those pairs.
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
        permutations: Also compute gene-level p-values from this many permutations of the donors, as tensorQTL does.
        check: Also test permuted genotypes, with and without a planted persistent effect.
        max_p: Keep only the pairs with a p-value up to this. The genes' results still use all. By default
            1, or 1e-5 with `trans`.
        out: A directory to write to. The pairs then stream to pairs.parquet, and are not held in memory.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The table of pairs, and the table of genes with their lead variants and q-values. The pairs have slopes.
        With `by`, also the tables `egenes` and `sharing`.
    """
    options = AssociationOptions(
        genotypes=genotypes,
        model=model,
        donor=donor,
        context=context,
        background=background,
        covariates=covariates,
        kinship=kinship,
        size_factor=size_factor,
        as_given=as_given,
        annotation=annotation,
        window=window,
        pairs=pairs,
        all_pairs=all_pairs,
        genes=genes,
        min_detected=min_detected,
        maf=maf,
        likelihood=likelihood,
        allele1=allele1,
        allele2=allele2,
        allelic_counts=allelic_counts,
        expression_pcs=expression_pcs,
        genotype_pcs=genotype_pcs,
        pseudocells=pseudocells,
        layer=layer,
        subset=subset,
        seed=seed,
        check=check,
        max_p=(TRANS_MAX_P if trans else 1.0) if max_p is None else max_p,
        by=by,
        trans=trans,
        permutations=permutations,
    )
    return run_screen(ASSOCIATION, to_counts_source(adata), options, out, force, quiet)
