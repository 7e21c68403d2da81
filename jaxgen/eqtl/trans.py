"""A trans screen: fit every gene, find the candidate pairs in one pass over the genotypes, and test those."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jaxgen import engine
from jaxgen.engine.device_loops import get_row
from jaxgen.engine.statuses import OK
from jaxgen.eqtl.columns import STATUS_TABLE, TRANS_GENE_COLUMNS, TRANS_PAIR_COLUMNS
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.gene_table import compute_fdr_level, describe_leads, select_gene_columns
from jaxgen.eqtl.models.trans import GeneScores
from jaxgen.eqtl.pair_table import PairFormatter, filter_pairs
from jaxgen.eqtl.pairs import Pairs, add_windows
from jaxgen.eqtl.permutation_p import compute_critical_r_squared
from jaxgen.eqtl.results import PAIRS_FILE, Screen, count_p_values
from jaxgen.eqtl.scan import GeneScan, JoinedScan, ScanInputs
from jaxgen.eqtl.trans_candidates import CandidateScan, GeneDirections
from jaxgen.errors import InputError
from jaxgen.io.chromosomes import find_sites_in_regions
from jaxgen.runs.checkpoint import Arrays
from jaxgen.runs.table_writer import open_table_writer
from jaxgen.stats.multiple import benjamini_hochberg

MAX_EXPECTED_PAIRS = 5 * 10**6
"""The maximum of the tested pairs times `max_p`, which bounds the memory."""
# A candidate's r² is at least this fraction of the significant one: if the first pass differs from the test only by
# rounding, and if it is an approximation.
_EXACT_MARGIN = 0.999
_APPROXIMATE_MARGIN = 0.8
# However small `max_p` is, a gene has about this many candidates, so that it has a lead variant.
_MIN_CANDIDATES = 20


def run_trans(inputs: ScanInputs, designs: FoldDesigns, session: engine.RunSession, max_p: float) -> Screen:
    """Test the pairs of `inputs` that are not in cis, and keep those with a p-value up to `max_p`."""
    pairs = inputs.pairs
    if len(pairs) * max_p > MAX_EXPECTED_PAIRS:
        raise InputError(
            f"`max_p={max_p:g}` would keep about {len(pairs) * max_p:,.0f} of {len(pairs):,} trans pairs, and the "
            f"limit is {MAX_EXPECTED_PAIRS:,}. Lower `max_p`."
        )
    gene_statuses, directions = _fit_genes(
        inputs, designs, session, max(max_p, _MIN_CANDIDATES / len(pairs.variants))
    )
    found = engine.run_scan(CandidateScan(inputs, directions, session.config), session, "Screening")
    order, cis_starts, cis_stops = find_sites_in_regions(
        pairs.variants, add_windows(pairs.genes, inputs.options.window)
    )
    genes = np.flatnonzero(gene_statuses == OK)[found["gene"]]
    ranks = np.argsort(order)[found["variant"]]
    is_trans = (ranks < cis_starts[genes]) | (ranks >= cis_stops[genes])
    results = _test_candidates(inputs, designs, session, genes[is_trans], found["variant"][is_trans])

    status_counts = _count_statuses(found["status"][order], cis_starts, cis_stops, gene_statuses, pairs)
    test_count = int(status_counts[:, OK].sum())
    # Every larger p-value is unknown. That can only raise a q-value, and never one below max_p · tests / hits.
    is_kept = results["log_p"] <= np.log(max_p)
    p_values = np.where(is_kept, np.exp(results["log_p"]), np.nan)
    results["qval"] = np.minimum(benjamini_hochberg(p_values) * test_count / max(is_kept.sum(), 1), 1.0)
    test_columns = {**inputs.test_type.columns, **TRANS_PAIR_COLUMNS}
    with open_table_writer(session.output, PAIRS_FILE) as writer:
        writer.append_rows(PairFormatter(pairs, [*test_columns], {}).format_part(results, max_p))
    formatter = PairFormatter(pairs, [*inputs.test_type.columns], {})
    table = describe_leads(_find_leads(results, gene_statuses, status_counts[:, OK]), pairs, formatter)
    return Screen(
        pairs=writer.to_frame(),
        genes=_add_gene_tests(table, compute_fdr_level(results["qval"], test_count), formatter),
        check=None,
        histogram=count_p_values(filter_pairs(results, max_p)["log_p"]),
        statuses=pd.Series(status_counts.sum(0), [*STATUS_TABLE.codes]),
        test_columns=test_columns,
        run=session.manifest,
    )


def _fit_genes(
    inputs: ScanInputs, designs: FoldDesigns, session: engine.RunSession, max_p: float
) -> tuple[np.ndarray, GeneDirections]:
    """Return each gene's status, and what finds the pairs up to `max_p` of those that are OK."""
    genes = inputs.pairs.genes
    one_variant = replace(inputs.pairs, genes=genes.assign(stop=genes.stop.clip(upper=1)))
    scan = GeneScan(replace(inputs, pairs=one_variant, test_type=GeneScores), designs, session.config)
    test = scan.first_model.test
    assert isinstance(test, GeneScores)
    results = engine.run_scan(scan, session, "Fitting", resumable=False)
    statuses = np.full(len(genes), STATUS_TABLE.codes["no_position"])
    statuses[results["gene"]] = results["gene_status"]
    fitted = get_row(results, np.argsort(results["gene"]))
    fitted = get_row(fitted, fitted["gene_status"] == OK)
    is_exact = test.kinship is None and not (test.has_missing_values or inputs.options.expression_pcs)
    r_squared = compute_critical_r_squared(min(max_p, 1.0), fitted["degrees_of_freedom"])
    min_correlations = np.sqrt(r_squared * (_EXACT_MARGIN if is_exact else _APPROXIMATE_MARGIN))
    scores = np.ascontiguousarray(fitted["scores"].T)
    return statuses, GeneDirections(
        scores, min_correlations.astype(np.float32), np.asarray(test.cohort.covariates)
    )


def _test_candidates(
    inputs: ScanInputs,
    designs: FoldDesigns,
    session: engine.RunSession,
    genes: np.ndarray,
    variants: np.ndarray,
) -> Arrays:
    """Return the results of the tested pairs among those of `genes` and `variants`, in the order of the genes."""
    # A scan needs a pair. Without a candidate, any one gives the results their columns.
    pair_counts = np.bincount(genes if len(genes) else [0], minlength=len(inputs.pairs.genes))
    stops = np.cumsum(pair_counts)
    order = variants[np.argsort(genes, kind="stable")] if len(genes) else np.zeros(1, int)
    candidates = Pairs(
        inputs.pairs.genes.assign(start=stops - pair_counts, stop=stops), inputs.pairs.variants, order
    )
    scan = JoinedScan(replace(inputs, pairs=candidates), designs, session.config)
    results = engine.run_scan(scan, session, resumable=False)
    rows = np.argsort(results["gene"], kind="stable")[: len(genes)]
    return get_row(results, rows[results["status"][rows] == OK])


def _count_statuses(
    variant_statuses: np.ndarray,
    cis_starts: np.ndarray,
    cis_stops: np.ndarray,
    gene_statuses: np.ndarray,
    pairs: Pairs,
) -> np.ndarray:
    """Return genes by statuses: the number of trans pairs with each. The cis ranges index `variant_statuses`."""
    counts = np.zeros((len(gene_statuses), len(STATUS_TABLE.names)), int)
    for code in np.unique(variant_statuses):
        offsets = np.r_[0, np.cumsum(variant_statuses == code)]
        counts[:, code] = offsets[-1] - (offsets[cis_stops] - offsets[cis_starts])
    totals = counts.sum(1) * (pairs.genes.stop > 0).to_numpy()
    return np.where(
        (gene_statuses == OK)[:, None],
        counts,
        np.eye(counts.shape[1], dtype=int)[gene_statuses] * totals[:, None],
    )


def _find_leads(results: Arrays, gene_statuses: np.ndarray, tested_counts: np.ndarray) -> Arrays:
    """Return a row for each gene, as `summarise_gene` does. Without a candidate, its "log_p" is NaN."""
    order = np.lexsort((results["log_p"], results["gene"]))
    genes, first_rows = np.unique(results["gene"][order], return_index=True)
    leads = {name: np.zeros(len(gene_statuses), column.dtype) for name, column in results.items()}
    leads["log_p"][:] = np.nan
    for name, column in results.items():
        leads[name][genes] = column[order[first_rows]]
    has_no_variants = (gene_statuses == OK) & (tested_counts == 0)
    return leads | {
        "gene": np.arange(len(gene_statuses)),
        "group": np.zeros(len(gene_statuses), int),
        "num_var": tested_counts,
        "status": np.where(has_no_variants, STATUS_TABLE.codes["no_variants"], gene_statuses),
    }


def _add_gene_tests(table: pd.DataFrame, pair_level: float, formatter: PairFormatter) -> pd.DataFrame:
    """Return the table of genes. Pairs are significant up to the p-value `pair_level`."""
    is_tested = table.status == "ok"
    p_values = (table.pval_nominal * table.num_var).fillna(1.0).clip(upper=1).where(is_tested).to_numpy()
    table = table.assign(
        pval_bonferroni=p_values,
        qval=benjamini_hochberg(p_values),
        pval_nominal_threshold=np.where(is_tested, pair_level, np.nan),
    )
    return select_gene_columns(table, formatter, TRANS_GENE_COLUMNS)
