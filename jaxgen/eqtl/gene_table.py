"""The table of genes: each gene's lead variant and gene-level p-value, in each of any groups."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from jaxgen.engine.device_loops import get_row
from jaxgen.engine.statuses import OK
from jaxgen.eqtl.columns import GENE_COLUMNS, GENE_STATUSES, PERMUTATION_COLUMNS, STATUS_TABLE
from jaxgen.eqtl.pair_table import PairFormatter
from jaxgen.eqtl.pairs import Pairs
from jaxgen.eqtl.permutation_p import compute_permutation_p_values, compute_permutation_threshold
from jaxgen.eqtl.scan import join_parts
from jaxgen.runs.checkpoint import Arrays
from jaxgen.stats.multiple import acat, adjust_acat_for_linkage, benjamini_hochberg

FDR = 0.05
"""The false discovery rate of the nominal thresholds, and of the counts in messages and reports."""
_GENE_CODES = np.isin(STATUS_TABLE.names, [*GENE_STATUSES])

Gene = tuple[Arrays, Arrays]
"""All pairs of one gene, and the test's results for the entire gene."""


class GeneBuffer:
    """Joins the pairs of each gene, which must be consecutive, from the parts of a scan."""

    def __init__(self) -> None:
        self._pairs: list[Arrays] = []
        self._results: Arrays = {}

    def add_part(self, pairs: Arrays, gene_results: Arrays) -> Iterator[Gene]:
        """Yield each gene that is complete once these `pairs` are added. `gene_results` has a row for each gene."""
        starts = np.flatnonzero(np.diff(pairs["gene"], prepend=-1))
        for index, rows in enumerate(map(slice, starts, [*starts[1:], None])):
            if self._pairs and self._pairs[0]["gene"][0] != pairs["gene"][rows.start]:
                yield self.pop_gene()
            self._pairs.append(get_row(pairs, rows))
            self._results = {
                name: np.fmax(values[index], self._results.get(name, values[index]))
                for name, values in gene_results.items()
            }

    def pop_gene(self) -> Gene:
        """Return the gene whose pairs were added last."""
        gene = join_parts(self._pairs), self._results
        self._pairs = []
        self._results = {}
        return gene


def summarise_gene(pairs: Arrays, gene_results: Arrays) -> Arrays:
    """Return the lead pair of one gene and its gene-level results, with a row for each group or else one row."""
    log_p, statuses = (pairs[name].reshape(len(pairs["gene"]), -1).T for name in ("log_p", "status"))
    groups = np.arange(len(log_p))
    leads = np.fmin(log_p, 1.0).argmin(1)
    summary = {name: x[leads] if x.ndim == 1 else x[leads, groups] for name, x in pairs.items()}
    tested_counts = (statuses == OK).sum(1)
    gene_statuses = np.where(_GENE_CODES[statuses], statuses, STATUS_TABLE.codes["no_variants"]).min(1)
    summary |= {
        "group": groups,
        "num_var": tested_counts,
        "log_acat": acat(log_p),
        "status": np.where(tested_counts > 0, OK, gene_statuses),
    }
    if "permuted_r_squared" in gene_results:
        summary |= compute_permutation_p_values(gene_results, tested_counts > 0)
    return summary


def build_gene_table(
    summaries: Arrays, pairs: Pairs, formatter: PairFormatter, groups: Sequence[str] | None
) -> pd.DataFrame:
    """Return a row for each gene of `pairs` and each of any `groups`, from the joined results of `summarise_gene`."""
    table = describe_leads(summaries, pairs, formatter, groups)
    log_acat = adjust_acat_for_linkage(table.log_acat.to_numpy(), table.num_var.to_numpy())
    table = table.assign(pval_acat=np.exp(log_acat), mlog10p_acat=np.abs(log_acat) / np.log(10))
    is_permuted = PERMUTATION_COLUMNS.keys() <= summaries.keys()
    if is_permuted:
        # Far beyond the permutations, the beta distribution can have a lighter tail than one variant's test.
        table["pval_beta"] = np.maximum(table.pval_beta, table.pval_nominal)
    by_group = table.index % len(groups or [""])
    gene_p = table["pval_beta" if is_permuted else "pval_acat"].groupby(by_group)
    table["qval"] = gene_p.transform(lambda p: benjamini_hochberg(p.to_numpy()))
    levels = table.qval.groupby(by_group).transform(lambda q: compute_fdr_level(q.to_numpy(), q.count()))
    if is_permuted:
        table["pval_nominal_threshold"] = compute_permutation_threshold(table, levels.to_numpy())
    else:
        table["pval_nominal_threshold"] = levels * (10 ** (table.mlog10p_acat - table.mlog10p)).clip(upper=1)
    return select_gene_columns(table, formatter, GENE_COLUMNS | PERMUTATION_COLUMNS)


def describe_leads(
    summaries: Arrays, pairs: Pairs, formatter: PairFormatter, groups: Sequence[str] | None = None
) -> pd.DataFrame:
    """Return `summaries` with the columns of their lead pairs, in a row for each gene of `pairs` and each group."""
    group_count = len(groups or [""])
    genes = pairs.genes.loc[pairs.genes.index.repeat(group_count)].reset_index(drop=True)
    index = summaries["gene"] * group_count + summaries["group"]
    has_lead = ~np.isnan(summaries["log_p"])
    leads = get_row({name: x for name, x in summaries.items() if name != "group"}, has_lead)
    described = formatter.build_frame(leads).set_axis(index[has_lead]).drop(columns="status")
    table = pd.DataFrame(summaries, index).drop(columns=[*described, "group"], errors="ignore")
    table = table.join(described).reindex(genes.index)
    statuses = table.status.map(dict(enumerate(STATUS_TABLE.codes))).fillna("no_variants")
    has_no_position = genes.tss.isna() & (genes.start == genes.stop)
    if groups is not None:
        table["group"] = np.tile(groups, len(pairs.genes))
    return table.assign(
        phenotype_id=genes.phenotype_id,
        gene_name=genes.gene_name.fillna(genes.phenotype_id),
        num_var=table.num_var.fillna(0).astype(int),
        status=statuses.mask(has_no_position, "no_position").mask(genes.column < 0, "unknown_gene"),
    )


def select_gene_columns(
    table: pd.DataFrame, formatter: PairFormatter, columns: Mapping[str, str]
) -> pd.DataFrame:
    """Return those of the `columns` that `table` has, with any group second and the test's own columns last."""
    first, *others = columns
    return table.filter([*dict.fromkeys([first, "group", *others, *formatter.test_columns])])


def compute_fdr_level(q_values: np.ndarray, test_count: int) -> float:
    """Return the p-value up to which `test_count` tests with these Benjamini-Hochberg `q_values` are significant."""
    return FDR * max((q_values < FDR).sum(), 1) / max(test_count, 1)
