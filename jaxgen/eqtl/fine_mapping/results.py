"""Collecting the tasks of a fine-mapping run into its tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData

from jaxgen import engine
from jaxgen.engine.statuses import OK
from jaxgen.eqtl.columns import STATUS_TABLE
from jaxgen.eqtl.fine_mapping.columns import (
    CONTEXT_COLUMNS,
    LOCUS_COLUMNS,
    LOG_BF_PREFIX,
    SET_COLUMNS,
    SIGNAL_COLUMNS,
    VARIANT_COLUMNS,
    VARIANTS_FILE,
)
from jaxgen.eqtl.fine_mapping.context_effects import compute_context_effects
from jaxgen.eqtl.fine_mapping.top_loci import TopLoci
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.pair_table import PairFormatter
from jaxgen.eqtl.pairs import Pairs
from jaxgen.eqtl.scan import join_parts, split_part
from jaxgen.io.tables import to_dataframe
from jaxgen.prep.features import get_feature_names
from jaxgen.prep.slots import add_prefixed_columns, align_rows
from jaxgen.runs.checkpoint import Arrays
from jaxgen.runs.manifest import Manifest
from jaxgen.runs.table_writer import open_table_writer, to_plain_table


@dataclass(frozen=True)
class FineMapping:
    """The result of `finemap`. After `by`, every table also has the column `group`.

    Attributes:
        loci: A row for each gene, with its number of credible sets and its status.
        signals: A row for each credible set, with its lead variant and that variant's effect given the others.
        credible_sets: A row for each variant of a set.
        contexts: After an interaction screen, each signal's effect along each context. Otherwise None.
        variants: A row for each variant of each locus; None if they were streamed to `out`.
        top_variants: Those rows for the loci with the strongest signals, which the report plots.
        run: The manifest.
    """

    loci: pd.DataFrame
    signals: pd.DataFrame
    credible_sets: pd.DataFrame
    contexts: pd.DataFrame | None
    variants: pd.DataFrame | None
    top_variants: pd.DataFrame
    run: Manifest

    def write_to_anndata(self, adata: AnnData, key: str | None = None) -> None:
        """Add each gene's number of credible sets to `adata.var`, in place; after `by`, the most in any group.

        Args:
            adata: Genes that were not fine-mapped get NaN.
            key: The prefix of the new column. By default, "finemap".
        """
        genes = self.loci[self.loci.status == "ok"].groupby("phenotype_id")[["n_sets"]].max()
        add_prefixed_columns(adata.var, align_rows(genes, get_feature_names(adata)), key or "finemap")


def collect_loci(
    parts: Iterator[Arrays], pairs: Pairs, designs: FoldDesigns, session: engine.RunSession
) -> FineMapping:
    """Stream the variants of the tasks' `parts` to their table, and build the tables of loci and of signals."""
    groups = [] if designs.study.groups is None else [*designs.study.groups.categories]
    formatter = PairFormatter(pairs, ["pip", "z"], {"group": groups} if groups else {})
    top_loci = TopLoci()
    locus_parts = []
    set_parts = []
    with open_table_writer(session.output, VARIANTS_FILE) as writer:
        for variants, loci in map(split_part, parts):
            counts = loci["num_var"] * (loci["status"] == OK)
            starts = np.cumsum(counts) - counts
            table = _format_variants(variants, loci, counts, formatter)
            writer.append_rows(table)
            table = table.select([name for name in table.column_names if name != "ld"])
            for locus in np.flatnonzero(loci["is_found"][:, 0]):
                top_loci.add_locus(loci["evidence"][locus, 0], table.slice(starts[locus], counts[locus]))
            locus_parts.append(loci)
            set_parts.append(_list_members(variants, loci, counts, table))

    loci = join_parts(locus_parts)
    keys = loci["gene"] * len(groups or [""]) + loci["group"]
    members = pd.concat(set_parts).sort_values(
        ["gene", "group_index", "credible_set", "log_bf"],
        ascending=[True, True, True, False],
        ignore_index=True,
    )
    order = np.argsort(keys)
    loci = {name: values[order] for name, values in loci.items()}
    is_found = loci["is_found"]
    genes = pairs.genes.assign(gene_name=pairs.genes.gene_name.fillna(pairs.genes.phenotype_id))
    signals = members[members.is_lead].reset_index(drop=True)
    signals = signals.assign(
        gene_name=genes.gene_name.to_numpy()[signals.gene],
        log_bf=loci["evidence"][is_found],
        **{name: loci[name][is_found] for name in ("slope", "slope_se")},
    )
    contexts = None
    if "context_slopes" in loci:
        contexts = compute_context_effects(signals, loci, designs.context).filter([*CONTEXT_COLUMNS])
    return FineMapping(
        loci=_build_locus_table(genes, groups, keys[order], loci),
        signals=signals.filter([*SIGNAL_COLUMNS]),
        credible_sets=members.filter([*SET_COLUMNS]),
        contexts=contexts,
        variants=writer.to_frame(),
        top_variants=top_loci.to_frame(),
        run=session.manifest,
    )


def create_empty_result(
    session: engine.RunSession, max_signals: int, *, has_groups: bool, has_contexts: bool
) -> FineMapping:
    """Return the result for no genes, which has the columns and files of any other."""

    def create_table(columns: Sequence[str]) -> pd.DataFrame:
        return pd.DataFrame({name: np.zeros(0) for name in columns if has_groups or name != "group"})

    variants = create_table([*VARIANT_COLUMNS, *_list_log_bf_columns(max_signals)])
    with open_table_writer(session.output, VARIANTS_FILE) as writer:
        writer.append_rows(pa.table(variants))
    return FineMapping(
        loci=create_table([*LOCUS_COLUMNS]),
        signals=create_table([*SIGNAL_COLUMNS]),
        credible_sets=create_table([*SET_COLUMNS]),
        contexts=create_table([*CONTEXT_COLUMNS]) if has_contexts else None,
        variants=writer.to_frame(),
        top_variants=variants,
        run=session.manifest,
    )


def _list_log_bf_columns(count: int) -> list[str]:
    return [f"{LOG_BF_PREFIX}{number}" for number in range(1, count + 1)]


def _format_variants(
    variants: Arrays, loci: Arrays, counts: np.ndarray, formatter: PairFormatter
) -> pa.Table:
    """Return a task's rows of variants.parquet. `counts` has the number of rows of each of its `loci`."""
    described = formatter.format_part(variants | {"status": np.zeros(len(variants["gene"]), np.int8)})
    is_found = loci["is_found"].repeat(counts, 0)
    members = variants["members"]
    columns = {
        **{name: described[name] for name in VARIANT_COLUMNS if name in described.column_names},
        "credible_set": pa.array(members.argmax(1) + 1, mask=~members.any(1)),
        "nearest_set": pa.array(variants["nearest_set"] + 1, mask=~is_found[:, 0]),
        "r": pa.array(variants["r"], mask=~is_found[:, 0]),
    }
    for signal, name in enumerate(_list_log_bf_columns(members.shape[1])):
        log_bf = variants["log_bf"][:, signal]
        columns[name] = pa.array(log_bf, mask=~(is_found[:, signal] & np.isfinite(log_bf)))
    if "ld" in variants:
        columns["ld"] = pa.LargeListArray.from_arrays(
            np.r_[0, counts.repeat(counts).cumsum()], variants["ld"]
        )
    return pa.table(columns)


def _list_members(variants: Arrays, loci: Arrays, counts: np.ndarray, table: pa.Table) -> pd.DataFrame:
    """Return a row for each variant of each credible set of a task, from its `table` of variants."""
    rows, signals = np.nonzero(variants["members"])
    stops = np.cumsum(counts)
    indices = stops.searchsorted(rows, "right")
    members = to_dataframe(to_plain_table(table.take(rows))).assign(
        gene=variants["gene"][rows],
        group_index=variants["group"][rows],
        credible_set=signals + 1,
        purity=loci["purity"][indices, signals],
        log_bf=variants["log_bf"][rows, signals],
        is_lead=rows == (stops - counts)[indices] + loci["lead"][indices, signals],
    )
    return members.assign(size=members.groupby([indices, signals]).pip.transform("size"))


def _build_locus_table(
    genes: pd.DataFrame, groups: list[str], keys: np.ndarray, loci: Arrays
) -> pd.DataFrame:
    """Return a row for each gene in each group. `keys` has the row of each of the `loci`."""
    table = genes.loc[genes.index.repeat(len(groups or [""]))].reset_index(drop=True)
    table = table.assign(num_var=0, n_sets=0, status=np.where(table.tss.isna(), "no_position", "no_variants"))
    table.loc[keys, "num_var"] = loci["num_var"]
    table.loc[keys, "n_sets"] = loci["is_found"].sum(1)
    table.loc[keys, "status"] = STATUS_TABLE.names[loci["status"]]
    table.loc[table.column < 0, "status"] = "unknown_gene"
    if groups:
        table["group"] = np.tile(groups, len(genes))
    return table.filter([*LOCUS_COLUMNS])
