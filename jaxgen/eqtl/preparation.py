"""What every eQTL command does first: read and match its inputs, and choose the pairs to test."""

import pathlib
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen import engine, io
from jaxgen.eqtl.haplotype_reads import read_haplotype_reads
from jaxgen.eqtl.inputs import CHOOSE_PAIRS, Inputs, find_gene_table, read_q_values
from jaxgen.eqtl.models.interaction import require_separate_donor_columns
from jaxgen.eqtl.models.pair_test import PairTest
from jaxgen.eqtl.models.published import PublishedTest
from jaxgen.eqtl.pairs import (
    Pairs,
    add_windows,
    match_listed_pairs,
    pair_all_variants,
    pair_cis_variants,
    pair_located_genes,
    select_genes,
)
from jaxgen.eqtl.scan import ScanInputs
from jaxgen.eqtl.study import Study, assemble_study
from jaxgen.errors import InputError, format_names
from jaxgen.io.genes import locate_genes
from jaxgen.messages import logger
from jaxgen.prep.annotations import to_labels
from jaxgen.prep.counts import use_raw_counts
from jaxgen.prep.features import get_feature_names
from jaxgen.stats.families import NegativeBinomial

# The columns of var in which scanpy, CELLxGENE and Bioconductor keep the genes' symbols.
_SYMBOL_COLUMNS = ("gene_name", "gene_names", "gene_symbol", "gene_symbols", "feature_name", "symbol")


def read_expression(session: engine.RunSession, options: Inputs) -> AnnData:
    """Open the counts of `session`, if they are a file."""
    return session.read_counts(
        layer=options.layer, label_columns=options.label_columns, detect_orientation=True
    )


def prepare_inputs(
    session: engine.RunSession, options: Inputs, test_type: type[PairTest], fdr: float = 0.05
) -> ScanInputs:
    """Read the inputs of `session` for `test_type`. If `pairs` is a screen's run, they are its hits at `fdr`."""
    if options.genotypes is None:
        raise InputError("give the `genotypes`, or the run directory of a screen in place of the counts.")
    memory = session.config.memory
    adata = read_expression(session, options)
    given = adata
    needs_counts = (
        test_type.expects_counts if options.family is None else isinstance(options.family, NegativeBinomial)
    )
    if options.layer is not None or needs_counts:
        adata = use_raw_counts(adata, options.layer)
    annotation = _read_annotation(adata, options)
    listed = None if options.pairs is None else _read_listed_pairs(options, fdr)
    genotypes = _open_genotypes(adata, options, annotation, listed, memory.scratch_directory)
    has_donor_rows, has_donor_columns = (
        x.isin(genotypes.donors).any() for x in (adata.obs_names, adata.var_names)
    )
    if options.donor is None and has_donor_columns and not has_donor_rows:
        logger.info("The expression's columns are the donors, so its rows are taken as genes.")
        adata = given = adata.to_memory().T

    names = adata.var_names
    ids = {"phenotype_id": get_feature_names(adata), "name": names, "column": range(len(names))}
    genes = pd.DataFrame(ids).join(locate_genes(names, annotation))
    if symbol_columns := [name for name in adata.var if str(name).lower() in _SYMBOL_COLUMNS]:
        symbols = to_labels(adata.var[symbol_columns[0]]).to_numpy(object)
        genes["gene_name"] = genes.gene_name.where(
            genes.gene_name.notna() & (genes.gene_name != genes.name), symbols
        )
    pairs = _choose_pairs(genes, genotypes, listed, options)
    study = assemble_study(adata, genotypes, options, test_type.expects_counts, memory)
    if options.has_alleles:
        study = replace(study, alleles=read_haplotype_reads(given, study, genes, pairs, genotypes, options))
    return ScanInputs(study, genes, genotypes, pairs, test_type, options)


def require_testable_context(study: Study, context: pd.DataFrame, test_type: type[PairTest]) -> None:
    """Raise InputError unless `test_type` can test an interaction with every column of `context`."""
    if study.is_bulk and (context.columns.empty or issubclass(test_type, PublishedTest)):
        raise InputError(
            "each donor has one cell or row, so only the robust model can test an interaction, with a `context` of "
            "the donors such as disease or sex. For cells, name the obs column of their donors with `donor`."
        )
    if context.columns.empty:
        cause = " There are too few genes to compute the default one from." if study.context is None else ""
        raise InputError(f"an interaction needs a `context`.{cause}")
    within = context - context.groupby(study.donors).transform("mean")
    is_constant = within.abs().max() < 1e-6
    if len(mostly_between := context.columns[~is_constant & (within.var() < 0.1 * context.var())]):
        logger.info(
            f"Over 90% of the variance of {format_names(mostly_between, 4)} is between donors, but the robust model "
            "tests only the rest. To test that part too, add each donor's mean or first value to `context`."
        )
    if test_type.tests_within_donors and len(constant := context.columns[is_constant]):
        raise InputError(
            f"the context does not vary within any donor in {format_names(constant, 4)}. This model tests "
            "only variation within donors. Move these columns from `context` to `covariates`."
        )
    if test_type.tests_within_donors:
        require_separate_donor_columns(context.to_numpy(), np.atleast_2d(within.cov()))


def _read_annotation(adata: AnnData, options: Inputs) -> pd.DataFrame | None:
    source = io.get_var_annotation(adata.var) if options.annotation is None else options.annotation
    if source is None and options.is_trans:
        raise InputError(
            "`trans` needs the genes' positions to leave out their cis variants. Give an `annotation`."
        )
    if source is None and options.pairs is None and not options.all_pairs:
        raise InputError(CHOOSE_PAIRS)
    return None if source is None else io.read_annotation(source)


def _read_listed_pairs(options: Inputs, fdr: float) -> pd.DataFrame:
    gene_table = find_gene_table(options.pairs)
    if gene_table is None:
        return io.read_pairs(options.pairs)
    genes = read_q_values(gene_table)
    hits = genes[genes.qval < fdr]
    if hits.empty:
        raise InputError(
            f"no gene of this screen has a qval below {fdr}. Raise `fdr`, or list `pairs`.", gene_table
        )
    hit_count = hits.phenotype_id.nunique()
    logger.info(
        f"Pairs: the lead variants of the {hit_count:,} genes with a qval below {fdr} in {gene_table}."
    )
    return io.read_pairs(hits)


def _choose_pairs(
    genes: pd.DataFrame, genotypes: io.Genotypes, listed: pd.DataFrame | None, options: Inputs
) -> Pairs:
    if options.genes is not None:
        genes = select_genes(genes, options.genes)
    if listed is not None:
        if options.genes is not None:
            listed = listed[listed.phenotype_id.isin([*genes.phenotype_id, *genes.name])]
            if listed.empty:
                raise InputError("no listed pair has a gene of `genes`.", listed.attrs["source"])
        return match_listed_pairs(genes, genotypes, listed)
    if options.all_pairs:
        return pair_all_variants(genes, genotypes)
    if options.is_trans:
        return pair_located_genes(genes, genotypes)
    pairs = pair_cis_variants(genes, genotypes, options.window)
    if not len(pairs):
        raise InputError(
            f"no variant lies within {options.window:,} bases of a gene. Check `window` and the genome build.",
            genotypes.source,
        )
    return pairs


def _open_genotypes(
    adata: AnnData,
    options: Inputs,
    annotation: pd.DataFrame | None,
    listed: pd.DataFrame | None,
    scratch_directory: pathlib.Path | None,
) -> io.Genotypes:
    read_genotypes = partial(io.read_genotypes, options.genotypes, scratch_directory=scratch_directory)
    if options.all_pairs or options.needs_all_variants or options.has_alleles:
        return read_genotypes(phased=options.has_alleles)
    if listed is not None:
        return read_genotypes(names={*listed.variant_id})
    # The genes of a bulk table may be its rows.
    names = adata.var_names if options.donor else adata.var_names.append(adata.obs_names)
    located = (
        locate_genes(names, annotation).dropna(subset="tss").astype({"span_start": int, "span_end": int})
    )
    return read_genotypes(regions=add_windows(located, options.window))
