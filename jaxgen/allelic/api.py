"""The documented functions of the allelic method."""

from collections.abc import Mapping, Sequence
from typing import Literal

import pandas as pd
from anndata import AnnData

from jaxgen.allelic.commands import run_groups, run_rates, run_screen
from jaxgen.allelic.follow_up import resolve_follow_up
from jaxgen.allelic.inputs import Features, GroupsOptions, ImbalanceOptions, RatesOptions
from jaxgen.engine.session import Out
from jaxgen.io.formats import Path
from jaxgen.io.genotypes import GenotypePaths
from jaxgen.prep.annotations import Annotation
from jaxgen.runs.counts_file import Counts, to_counts_source
from jaxgen.stats.kernels import Kernel


def screen(
    adata: Counts,
    state: Annotation | None = None,
    *,
    tests: str | Sequence[str] = ("het", "hom", "joint"),
    base_rate: float | Literal["auto"] = "auto",
    likelihood: str = "beta-binomial",
    kernel: str = "linear",
    degree: int = 1,
    unphased: bool = False,
    check: bool = False,
    covariates: Annotation | None = None,
    donor: str | None = None,
    one_individual: bool = False,
    min_cells: int = 10,
    layer: str | None = None,
    allele1: Path = "allele1",
    allele2: Path | None = None,
    genotypes: GenotypePaths | None = None,
    regions: Path | pd.DataFrame | None = None,
    hybrid: bool = False,
    pairs: Path | pd.DataFrame | None = None,
    subset: Mapping[str, object] | None = None,
    seed: int = 0,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Test every feature for allelic imbalance.

    Args:
        adata: Cells by features, with the total counts in X and those of one allele in a layer; it is not changed.
            Or a path or `CountsFile` of any format that the command line reads.
        state: An obsm key, obs columns, a table indexed by cell or its path, or an array. By default,
            10 principal components of the totals.
        tests: Any of "het", "hom" and "joint".
        base_rate: The rate of allele 1 without imbalance. "auto" estimates it from the best covered features,
            and Hom and Joint account for its standard error.
        likelihood: "beta-binomial", or "binomial" for counts without overdispersion.
        kernel: "linear"; or "rbf", for rates that are any smooth function of the state, such as a peak.
        degree: Add powers of the numeric state columns up to this one; 3 suits a pseudotime.
        unphased: Allele 1 may be either haplotype in each donor, so sum a statistic of each donor.
        check: Also run Het on states permuted within donors, and on each feature's totals.
        covariates: Fixed effects, in any form that `state` takes. A table may also be indexed by donor. Numbered
            labels, such as batches 1 to 8, are read as categories.
        donor: The obs column of the donors, who each get an intercept. By default, a column with a name such as
            `donor` or `individual`; "none" ignores it.
        one_individual: All cells come from one individual, so counts at variants need no donor labels.
        min_cells: The minimum number of cells with reads for a feature to be tested.
        layer: The layer of the totals, if not X; or a long table's column.
        allele1: The layer of allele 1. If `adata` is a path, also a long table's column, or a second file.
        allele2: The same for the other allele. The totals are then the sum of the two. Without `layer`, the
            default is a layer named as the counterpart of `allele1`: allele2 for allele1, ref for alt.
        genotypes: The donors' VCF or BCF files: a path, a glob pattern or a list of those. Counts at a variant are
            used only in its heterozygous donors. Without it, those are called from the counts.
        regions: A GTF, BED file or table of genes or peaks: sum the counts at their variants, by haplotype.
        hybrid: ALT is always one parent's allele, as in an F1 cross: every variant is heterozygous, and
            `regions` need no genotypes.
        pairs: A table of phenotype_id and variant_id. Allele 1 becomes the haplotype with that variant's ALT.
        subset: Use only cells with these obs values, as in `{"cell_type": ["B", "T"]}`.
        seed: The seed of the default state and of the permutation of `check`.
        out: A directory to write features.tsv and run.json to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        A row for each feature, in input order. `attrs["run"]` is the manifest.
    """
    options = ImbalanceOptions(
        state=state,
        tests=tests,
        base_rate=base_rate,
        likelihood=likelihood,
        kernel=kernel,
        degree=degree,
        unphased=unphased,
        check=check,
        min_cells=min_cells,
        allele1=allele1,
        covariates=covariates,
        donor=donor,
        one_individual=one_individual,
        layer=layer,
        allele2=allele2,
        genotypes=genotypes,
        regions=regions,
        hybrid=hybrid,
        pairs=pairs,
        subset=subset,
        seed=seed,
    )
    return run_screen(to_counts_source(adata), options, out=out, force=force, quiet=quiet)


def rates(
    adata: Counts,
    state: Annotation | None = None,
    *,
    features: Features | None = None,
    fdr: float = 0.05,
    kernel: str | Kernel | None = None,
    likelihood: str | None = None,
    inducing: int = 64,
    degree: int | None = None,
    scores: Annotation | None = None,
    covariates: Annotation | None = None,
    donor: str | None = None,
    one_individual: bool = False,
    min_cells: int | None = None,
    layer: str | None = None,
    allele1: Path | None = None,
    allele2: Path | None = None,
    genotypes: GenotypePaths | None = None,
    regions: Path | pd.DataFrame | None = None,
    hybrid: bool = False,
    pairs: Path | pd.DataFrame | None = None,
    subset: Mapping[str, object] | None = None,
    seed: int | None = None,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> AnnData:
    """Estimate the rate of allele 1 in every cell, with or without reads.

    Args:
        adata: The counts, as for `screen`; or the directory of a finished screen, whose counts and options are
            then the defaults.
        state: The cell state, as for `screen`.
        features: Names, as a list or joined by commas; a file of names; or a screen's directory or table, for
            its hits. By default, the hits of the screen in `adata`, or else all features.
        fdr: The hits of a screen are its features with a q-value below this.
        kernel: "linear" (the default); "rbf" or "matern", for rates that are any smooth function of the state;
            or a covariance function of two states, at a lengthscale of 1.
        likelihood: "beta-binomial" (the default), "binomial", or "gaussian" for scdali's approximation.
        inducing: The number of inducing variables of a non-linear kernel. More resolve finer patterns, in more time.
        degree: Add powers of the numeric state columns up to this one. The default is 1.
        scores: Numbers for each cell, in any form that `state` takes, to correlate the rates with.
        covariates: Fixed effects on the logit rate, as for `screen`.
        donor: The obs column of the donors, or "none". By default it is found by its name.
        one_individual: All cells come from one individual, so counts at variants need no donor labels.
        min_cells: The minimum number of cells with reads for a feature to be fitted. The default is 10.
        layer: The layer of the totals, if not X; or a long table's column.
        allele1: The layer, column or file of allele 1. The default is "allele1".
        allele2: The layer, column or file of the other allele.
        genotypes: The donors' VCF or BCF files, which select the heterozygous donors and give their phase.
        regions: The genes or peaks to sum the variants' counts to.
        hybrid: ALT is always one parent's allele, as in an F1 cross.
        pairs: A table of phenotype_id and variant_id, whose variants orient the features.
        subset: Use only cells with these obs values.
        seed: The seed of the default state and of the inducing points. The default is 0.
        out: A directory to write rates.h5ad, features.tsv, any correlations.tsv and run.json to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        Cells by features, with the posterior mean in X and its sd in `layers["sd"]`. `var` describes the features,
            `varm["correlations"]` has a column for each score, and `uns["run"]` is the manifest.
    """
    options = RatesOptions(
        state=state,
        features=features,
        fdr=fdr,
        inducing=inducing,
        scores=scores,
        covariates=covariates,
        donor=donor,
        one_individual=one_individual,
        layer=layer,
        allele2=allele2,
        genotypes=genotypes,
        regions=regions,
        hybrid=hybrid,
        pairs=pairs,
        subset=subset,
    )
    arguments = {"kernel": kernel, "likelihood": likelihood, "degree": degree, "min_cells": min_cells}
    source, options = resolve_follow_up(adata, options, **arguments, allele1=allele1, seed=seed)
    return run_rates(source, options, out=out, force=force, quiet=quiet)


def groups(
    adata: Counts,
    by: str,
    *,
    features: Features | None = None,
    fdr: float = 0.05,
    likelihood: str | None = None,
    covariates: Annotation | None = None,
    donor: str | None = None,
    one_individual: bool = False,
    min_cells: int | None = None,
    layer: str | None = None,
    allele1: Path | None = None,
    allele2: Path | None = None,
    genotypes: GenotypePaths | None = None,
    regions: Path | pd.DataFrame | None = None,
    hybrid: bool = False,
    pairs: Path | pd.DataFrame | None = None,
    subset: Mapping[str, object] | None = None,
    seed: int | None = None,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> pd.DataFrame:
    """Test whether each group's allelic rate differs from that of all other cells.

    Args:
        adata: The counts, as for `screen`; or the directory of a finished screen, whose counts and options are
            then the defaults.
        by: The obs column of the groups.
        features: Names, as a list or joined by commas; a file of names; or a screen's directory or table, for
            its hits. By default, the hits of the screen in `adata`, or else all features.
        fdr: The hits of a screen are its features with a q-value below this.
        likelihood: "beta-binomial" (the default), or "binomial" for counts without overdispersion.
        covariates: Fixed effects on the logit rate, as for `screen`.
        donor: The obs column of the donors, or "none". By default it is found by its name.
        one_individual: All cells come from one individual, so counts at variants need no donor labels.
        min_cells: The minimum number of cells with reads, in a group and in the rest. The default is 10.
        layer: The layer of the totals, if not X; or a long table's column.
        allele1: The layer, column or file of allele 1. The default is "allele1".
        allele2: The layer, column or file of the other allele.
        genotypes: The donors' VCF or BCF files, which select the heterozygous donors and give their phase.
        regions: The genes or peaks to sum the variants' counts to.
        hybrid: ALT is always one parent's allele, as in an F1 cross.
        pairs: A table of phenotype_id and variant_id, whose variants orient the features.
        subset: Use only cells with these obs values.
        seed: Recorded in the manifest. The test has no random step.
        out: A directory to write groups.tsv and run.json to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        A row for each feature and group. `attrs["run"]` is the manifest.
    """
    options = GroupsOptions(
        by=by,
        features=features,
        fdr=fdr,
        covariates=covariates,
        donor=donor,
        one_individual=one_individual,
        layer=layer,
        allele2=allele2,
        genotypes=genotypes,
        regions=regions,
        hybrid=hybrid,
        pairs=pairs,
        subset=subset,
    )
    source, options = resolve_follow_up(
        adata, options, likelihood=likelihood, min_cells=min_cells, allele1=allele1, seed=seed
    )
    return run_groups(source, options, out=out, force=force, quiet=quiet)
