"""The tables of a run with `by` that join the groups: the genes with an effect in any, and their shared effects."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxgen.eqtl.columns import EGENE_COLUMNS, SHARING_COLUMNS
from jaxgen.eqtl.pairs import Pairs
from jaxgen.eqtl.shrinkage import Estimates, shrink_effects
from jaxgen.runs.checkpoint import Arrays
from jaxgen.stats.multiple import acat, adjust_acat_for_linkage, benjamini_hochberg, combine_log_p

GROUP_TESTS = ("log_p_pooled", "log_p_any", "log_p_heterogeneity")
"""The results of each pair that only these tables use."""


def summarise_groups(pairs: Arrays, gene_results: Arrays) -> Arrays:
    """Return one row for a gene: its tests over all variants, and the estimates at its lead variant."""
    log_p = pairs["log_p_any"]
    lead = np.fmin(log_p, 1.0).argmin(0, keepdims=True)
    tested_count = int(np.count_nonzero(~np.isnan(log_p)))
    # Heterogeneity at a lead variant that was chosen with it would be biased, so all variants count. Half of their
    # weight follows the pooled test, which is about independent of it under the null.
    pooled = np.fmin(pairs["log_p_pooled"], 0.0)
    focus = np.exp(pooled.min() - pooled) * ~np.isnan(log_p)
    weights = 1 / max(tested_count, 1) + focus / max(focus.sum(), 1.0)
    max_p = 1 - 1 / max(tested_count, 100)
    return {name: pairs[name][lead] for name in ("gene", "variant", "slope", "slope_se", "log_p_any")} | {
        "correlation": gene_results["correlation"][None].astype(np.float32),
        "num_var": np.array([tested_count]),
        "log_acat_any": acat(log_p[None]),
        "log_acat_heterogeneity": combine_log_p(pairs["log_p_heterogeneity"][None], weights, max_p),
    }


def build_egene_table(summaries: Arrays, pairs: Pairs, genes: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each gene of `pairs`, from the joined `summarise_groups` and the table of `genes`."""
    # The tests of a variant's groups are dependent, as those of linked variants are.
    group_count = summaries["slope"].shape[1]
    log_any = adjust_acat_for_linkage(summaries["log_acat_any"], summaries["num_var"] * (group_count + 1))
    log_heterogeneity = adjust_acat_for_linkage(summaries["log_acat_heterogeneity"], summaries["num_var"])
    columns = {
        "variant": np.where(summaries["num_var"] > 0, summaries["variant"], -1),
        "pval_any": np.exp(log_any),
        "qval": benjamini_hochberg(np.exp(log_any)),
        "pval_heterogeneity": np.exp(log_heterogeneity),
        "qval_heterogeneity": benjamini_hochberg(np.exp(log_heterogeneity)),
        "mlog10p_any": np.abs(log_any) / np.log(10),
    }
    table = pd.DataFrame(columns, summaries["gene"]).reindex(pairs.genes.index)
    first_groups = genes.iloc[:: len(genes) // len(table)].reset_index(drop=True)
    return table.assign(
        phenotype_id=first_groups.phenotype_id,
        gene_name=first_groups.gene_name,
        variant_id=pairs.variants.variant_id.reindex(table.variant).array,
        status=first_groups.status.mask(table.pval_any.notna(), "ok"),
    )[[*EGENE_COLUMNS]]


def build_sharing_table(
    summaries: Arrays, egenes: pd.DataFrame, groups: Sequence[str], clades: np.ndarray
) -> pd.DataFrame:
    """Return a row for each of the `egenes` and each of the `groups`. `clades` are as for `shrink_effects`."""
    columns = np.full((5, len(egenes), len(groups)), np.nan)
    is_tested = ~np.isnan(summaries["slope"]).all(1)
    rows = summaries["gene"][is_tested]
    if len(rows):
        slopes, errors, correlations, log_p, variant_counts = (
            summaries[name][is_tested]
            for name in ("slope", "slope_se", "correlation", "log_p_any", "num_var")
        )
        # The gene's p-value over its lead variant's is the effective number of tests.
        log_ratios = -np.log(10) * egenes.mlog10p_any.to_numpy()[rows] - log_p
        test_counts = np.exp(log_ratios).clip(1, variant_counts)
        posterior = shrink_effects(Estimates(slopes, errors, correlations, test_counts), clades)
        columns[:, rows] = slopes, errors, *posterior
    keys = egenes.loc[egenes.index.repeat(len(groups)), ["phenotype_id", "variant_id"]].reset_index(drop=True)
    values = dict(zip([*SHARING_COLUMNS][-5:], columns.reshape(5, -1), strict=True))
    return keys.assign(group=np.tile(groups, len(egenes)), **values)
