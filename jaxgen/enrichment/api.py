"""The command `enrich`."""

import numpy as np
import pandas as pd
from scipy import sparse

from jaxgen import engine, io
from jaxgen.engine.session import Out
from jaxgen.enrichment.inputs import EnrichmentOptions, Sources, read_sources
from jaxgen.enrichment.model import assign_strata, compare_hits, compare_loadings
from jaxgen.enrichment.results import ENRICHMENT_COLUMNS, FDR, Enrichment
from jaxgen.errors import InputError
from jaxgen.io.formats import Path
from jaxgen.messages import logger
from jaxgen.prep.gene_sets import GeneSets, match_gene_sets
from jaxgen.runs.counts_file import Counts, to_counts_source
from jaxgen.stats.multiple import benjamini_hochberg


def enrich(
    run: Path,
    gene_sets: GeneSets,
    *,
    fdr: float = 0.05,
    match_expression: bool = True,
    min_genes: int = 5,
    max_genes: int = 1000,
    symbols: str | None = None,
    counts: Counts | None = None,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Enrichment:
    """Find the gene sets that are enriched among a screen's hits, or in the loadings of a model's factors.

    Args:
        run: The run directory of an allelic or eQTL screen, of `livi fit`, of `states fit` with ldvae or pca, or of
            `pathways fit`, whose unannotated factors are tested.
        gene_sets: A GMT file, or the genes of each set by its name. Letter case is ignored.
        fdr: The hits of a screen are its genes with a q-value below this. The background is all tested genes.
        match_expression: Compare the hits only with genes of similar expression, since well-expressed genes have
            more power. Without it, the test is Fisher's.
        min_genes: Test only sets with at least this many of the run's genes.
        max_genes: And with at most this many.
        symbols: The column of the counts' `var` with the sets' kind of gene names. By default, the best match.
        counts: The run's counts, if it was given them in memory.
        out: A directory to write enrichment.tsv, names.tsv and run.json to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The table of all tests, and the name of each source.
    """
    options = EnrichmentOptions(
        run=run,
        gene_sets=gene_sets,
        fdr=fdr,
        match_expression=match_expression,
        min_genes=min_genes,
        max_genes=max_genes,
        symbols=symbols,
    )
    source = None if counts is None else to_counts_source(counts)
    files = ["enrichment.tsv", "names.tsv"]
    with engine.open_run(
        "enrich",
        source,
        options,
        files=files,
        resume=engine.Resume.NOTHING,
        out=out,
        force=force,
        quiet=quiet,
    ) as session:
        with session.time_stage("prepare"):
            sources = read_sources(options, source, session.config.memory)
            membership, _ = match_gene_sets(sources.genes.reindex(sources.values.index), gene_sets, symbols)
        with session.time_stage("test"):
            result = Enrichment(_test_sources(sources, membership, options), session.manifest)
        names = result.names
        summary = (
            f"{names.name.count():,} of {len(names):,} hit lists or factors have a gene set with q < {FDR}."
        )
        return session.publish_result(
            result,
            lambda: dict(zip(files, map(io.format_table, (result.table, names)), strict=True)),
            summary,
        )


def _test_sources(sources: Sources, membership: pd.DataFrame, options: EnrichmentOptions) -> pd.DataFrame:
    matrix = sparse.csc_array(membership.to_numpy(), dtype=float)
    tables = []
    for name, column in sources.values.items():
        genes = np.flatnonzero(column.notna())
        values = column.to_numpy(float)[genes]
        sizes = matrix[:, genes].sum(1).astype(int)
        sets = np.flatnonzero((sizes >= options.min_genes) & (sizes <= options.max_genes))
        if not len(sets):
            continue
        selected = matrix[:, genes].tocsr()[sets]
        if sources.has_hits:
            strata = np.zeros(len(genes), int)
            if options.match_expression:
                strata = assign_strata(
                    sources.genes.expression.reindex(column.index[genes]).fillna(0).to_numpy()
                )
            logger.info(f"{name}: {(values < options.fdr).sum():,} hits among {len(genes):,} genes.")
            results = compare_hits(selected, values < options.fdr, strata)
        else:
            results = compare_loadings(selected, values)
        table = pd.DataFrame(
            {"source": name, "gene_set": membership.index[sets], "n_genes": sizes[sets], **results}
        )
        tables.append(table.assign(q=benjamini_hochberg(results["p"])).sort_values("p", kind="stable"))
    if not tables:
        raise InputError(
            f"no set has from {options.min_genes:,} to {options.max_genes:,} of the run's tested genes. "
            "Change `min_genes` or `max_genes`."
        )
    return pd.concat(tables, ignore_index=True).filter(ENRICHMENT_COLUMNS)
