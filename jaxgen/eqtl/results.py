"""Collecting the tasks' results into the table of pairs and the table of genes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen import engine
from jaxgen.concurrency import prefetch_map
from jaxgen.engine.statuses import OK
from jaxgen.eqtl.columns import GENE_COLUMNS, PERMUTATION_COLUMNS, STATUS_TABLE
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.gene_table import GeneBuffer, build_gene_table, summarise_gene
from jaxgen.eqtl.pair_table import PairFormatter, filter_pairs
from jaxgen.eqtl.reorder import sort_by_gene
from jaxgen.eqtl.scan import PairScan, ScanInputs, join_parts, split_part
from jaxgen.eqtl.sharing import GROUP_TESTS, build_egene_table, build_sharing_table, summarise_groups
from jaxgen.eqtl.top_loci import TopLoci
from jaxgen.prep.features import get_feature_names
from jaxgen.prep.slots import add_prefixed_columns, align_rows
from jaxgen.runs.checkpoint import Arrays
from jaxgen.runs.manifest import Manifest
from jaxgen.runs.table_writer import open_table_writer

PAIRS_FILE = "pairs.parquet"
# The histogram of all pairs' −log₁₀ p.
_BIN_WIDTH = 1 / 500
_BIN_COUNT = 15_000


@dataclass(frozen=True)
class Screen:
    """The result of `interaction` or `association`.

    Attributes:
        pairs: A row for each pair, and with `by` for each group; None if they were streamed to `out`.
        genes: A row for each gene, and with `by` for each group, with its lead variant, p-value and q-value.
        check: The tests of `check=True`: which check, the gene, the variant and mlog10p. Otherwise None.
        histogram: The number of pairs at each −log₁₀ p, whatever `max_p` was; with `trans`, only up to it.
        statuses: The number of pairs with each status.
        test_columns: The description of each column of `pairs` that is particular to the test.
        run: The manifest.
        egenes: With `by`, a row for each gene, with its tests of any effect and of heterogeneity. Otherwise None.
        sharing: With `by`, the shrunk effect of each gene's lead variant in each group. Otherwise None.
        top_variants: For `plot.locus`: the variants of the six strongest genes, with their "mlog10p" and their
            correlation "r" with the lead. None with `trans`.
        top_expression: For `plot.expression_by_genotype`: those genes' observed expression, as its "mean" and "se"
            over the donors of each "genotype", in each "level" of the group or the leading "context".
    """

    pairs: pd.DataFrame | None
    genes: pd.DataFrame
    check: pd.DataFrame | None
    histogram: pd.Series
    statuses: pd.Series
    test_columns: Mapping[str, str]
    run: Manifest
    egenes: pd.DataFrame | None = None
    sharing: pd.DataFrame | None = None
    top_variants: pd.DataFrame | None = None
    top_expression: pd.DataFrame | None = None

    def rank_genes(self) -> pd.DataFrame:
        """List the tested genes, strongest first.

        Returns:
            Rows of `genes`, or with `by` of `egenes`.
        """
        table = (self.genes if self.egenes is None else self.egenes).dropna(subset="qval")
        strengths = table.filter(["mlog10p_acat", "mlog10p_any"])
        keys = table.pval_nominal if strengths.columns.empty else -strengths.iloc[:, 0]
        return table.iloc[np.lexsort([keys, table.qval])]

    def write_to_anndata(self, adata: AnnData, key: str | None = None) -> None:
        """Add the columns of `genes`, or with `by` those of `egenes`, to `adata.var`, in place.

        Args:
            adata: Genes that were not tested get NaN.
            key: The prefix of the new columns. By default, "interaction" or "association".
        """
        table = self.genes if self.egenes is None else self.egenes
        genes = align_rows(table.set_index("phenotype_id"), get_feature_names(adata))
        add_prefixed_columns(adata.var, genes, key or self.run["command"].split()[1])


class ScreenScan(PairScan):
    """Streams the pairs with a p-value up to `max_p` to a table, and summarises all pairs by gene."""

    def __init__(
        self, inputs: ScanInputs, designs: FoldDesigns, config: engine.ExecutionConfig, max_p: float
    ) -> None:
        super().__init__(inputs, designs, config)
        self.max_p = max_p
        self._clades = None if designs.groups is None else designs.groups.contrasts.matrix

    def collect_results(self, parts: Iterator[Arrays], session: engine.RunSession) -> Screen:
        summary = _ScreenSummary()
        parts = summary.add_parts(parts)
        if self.pairs.listed is not None:
            parts = iter([join_parts(list(parts), self.pairs.listed)])
        elif not self.plan.keeps_gene_order:
            parts = map(partial(filter_pairs, max_p=self.max_p), parts)
            parts = sort_by_gene(parts, len(self.pairs.genes), session.config.memory.scratch_directory)
        test_columns = self.test_type.columns
        formatter = PairFormatter(self.pairs, [*test_columns], self.labels)
        with open_table_writer(session.output, PAIRS_FILE) as writer:
            for table in prefetch_map(partial(formatter.format_part, max_p=self.max_p), parts):
                writer.append_rows(table)
        groups = self.labels.get("group", [])
        # A user's test may name a column like one that the table of genes has.
        lead_columns = [x for x in test_columns if x not in {*GENE_COLUMNS, *PERMUTATION_COLUMNS, "group"}]
        formatter = PairFormatter(self.pairs, lead_columns, self.labels)
        screen = Screen(
            pairs=writer.to_frame(),
            genes=build_gene_table(join_parts(summary.genes), self.pairs, formatter, groups or None),
            check=None,
            histogram=summary.histogram,
            statuses=pd.Series(summary.status_counts, [*STATUS_TABLE.codes]),
            test_columns=test_columns,
            run=session.manifest,
            top_variants=summary.top_loci.build_table(
                self.pairs, self._loader.genotypes, self._loader.study.genotyped
            ),
        )
        if self._clades is None:
            return screen
        egene_rows = join_parts(summary.egenes)
        egenes = build_egene_table(egene_rows, self.pairs, screen.genes)
        return replace(
            screen, egenes=egenes, sharing=build_sharing_table(egene_rows, egenes, groups, self._clades)
        )


def count_p_values(log_p: np.ndarray) -> pd.Series:
    """Return the histogram of the natural logs `log_p`, indexed by −log₁₀ p."""
    bins = np.minimum(np.abs(log_p) / (np.log(10) * _BIN_WIDTH), _BIN_COUNT - 1).astype(int)
    return pd.Series(np.bincount(bins, minlength=_BIN_COUNT), (np.arange(_BIN_COUNT) + 0.5) * _BIN_WIDTH)


class _ScreenSummary:
    """Accumulates the histogram, the status counts, and the rows of the tables of genes and of eGenes."""

    def __init__(self) -> None:
        self.histogram = count_p_values(np.zeros(0))
        self.status_counts = np.zeros(len(STATUS_TABLE.names), int)
        self.genes: list[Arrays] = []
        self.egenes: list[Arrays] = []
        self.top_loci = TopLoci()

    def add_parts(self, parts: Iterator[Arrays]) -> Iterator[Arrays]:
        """Add each of the `parts`, and yield the arrays that the table of pairs needs."""
        buffer = GeneBuffer()
        for pairs, gene_results in map(split_part, parts):
            self.histogram += count_p_values(pairs["log_p"][pairs["status"] == OK])
            self.status_counts += np.bincount(pairs["status"].ravel(), minlength=len(self.status_counts))
            for gene in buffer.add_part(pairs, gene_results):
                self._add_gene(*gene)
            yield {name: column for name, column in pairs.items() if name not in GROUP_TESTS}
        self._add_gene(*buffer.pop_gene())

    def _add_gene(self, pairs: Arrays, gene_results: Arrays) -> None:
        self.genes.append(summarise_gene(pairs, gene_results))
        if "correlation" in gene_results:
            self.egenes.append(summarise_groups(pairs, gene_results))
        log_p = self.egenes[-1]["log_acat_any"] if self.egenes else self.genes[-1]["log_acat"]
        self.top_loci.add_gene(pairs, log_p[0])
