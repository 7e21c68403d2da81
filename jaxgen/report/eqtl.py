"""The report of an eQTL screen."""

from functools import partial

import numpy as np
import pandas as pd

from jaxgen import plot
from jaxgen.eqtl.check import PLANTED_EFFECT
from jaxgen.eqtl.columns import (
    EGENE_COLUMNS,
    GENE_COLUMNS,
    GENE_STATUSES,
    PAIR_COLUMNS,
    PERMUTATION_COLUMNS,
    SHARING_COLUMNS,
    STATUSES,
    TRANS_GENE_COLUMNS,
)
from jaxgen.eqtl.gene_table import FDR
from jaxgen.eqtl.results import Screen
from jaxgen.report.page import (
    PLOTTED_HITS,
    compute_rejection_rates,
    drop_redundant_names,
    render_page,
    select_hits,
    summarise_statuses,
)
from jaxgen.report.pictures import draw_panels

_TOP_COLUMNS = (
    *("phenotype_id", "gene_name", "group", "variant_id", "num_var", "slope", "slope_se"),
    *("top_context", "context_slope", "pval_nominal", "pval_discordance"),
    *(
        "pval_acat",
        "pval_beta",
        "pval_bonferroni",
        "qval",
    ),
)


def eqtl_screen(screen: Screen) -> str:
    """Render the report of an eQTL screen.

    Args:
        screen: The result of `eqtl.interaction` or `eqtl.association`.

    Returns:
        A self-contained HTML page.
    """
    genes = screen.genes
    is_trans = "pval_bonferroni" in genes
    tested_genes = genes if screen.egenes is None else screen.egenes
    counts = screen.histogram
    samples = {} if is_trans else {"Real pairs": (counts.index.to_numpy(), counts.to_numpy())}
    if screen.check is not None:
        for name, title in ("permuted", "Permuted genotypes"), ("planted", "With a persistent effect"):
            values = np.sort(screen.check.mlog10p[screen.check.check == name])
            samples[title] = values, np.ones(len(values), int)
    panels = {"Real pairs": partial(plot.qq, counts.index, counts=counts, test_count=screen.statuses["ok"])}
    panels |= {title: partial(plot.qq, values, counts=counts) for title, (values, counts) in samples.items()}
    if screen.check is None and not is_trans:
        panels["Genes"] = partial(plot.qq, tested_genes.filter(["mlog10p_acat", "mlog10p_any"]).iloc[:, 0])
    columns = (TRANS_GENE_COLUMNS if is_trans else GENE_COLUMNS) | PERMUTATION_COLUMNS
    columns = {name: meaning for name, meaning in columns.items() if name in genes}
    order = ["qval", "pval_nominal"]
    top = select_hits(genes.dropna(subset=order).sort_values(order), genes.qval < FDR).filter(_TOP_COLUMNS)
    is_located = genes.pos.count() > 1
    return render_page(
        "eqtl_screen.html",
        run=screen.run,
        interaction=screen.run["command"].endswith("interaction"),
        trans=is_trans,
        tested=tested_genes.qval.count(),
        hits=(tested_genes.qval < FDR).sum(),
        qq=draw_panels(panels),
        samples={title: compute_rejection_rates(*sample) for title, sample in samples.items()},
        checked=screen.check is not None,
        effect=PLANTED_EFFECT,
        top=drop_redundant_names(top),
        row_count=(genes.qval < FDR).sum(),
        manhattan=draw_panels({"": partial(plot.manhattan, genes)}, 11) if is_located else None,
        pictures=_draw_top_hits(screen),
        groups=None if screen.egenes is None else _describe_groups(screen),
        left_out=summarise_statuses(genes, "phenotype_id", GENE_STATUSES),
        pairs_left_out=[
            (name, n, STATUSES[name]) for name, n in screen.statuses.items() if n and name != "ok"
        ],
        columns=({} if screen.egenes is None else EGENE_COLUMNS | SHARING_COLUMNS)
        | PAIR_COLUMNS
        | dict(screen.test_columns)
        | columns,
    )


def _describe_groups(screen: Screen) -> dict[str, object]:
    """Return each group's counts of genes, the table of eGenes, and the heat map of their sharing."""
    assert screen.egenes is not None and screen.sharing is not None
    counts = pd.DataFrame(
        {
            "tested": screen.genes.qval.notna().groupby(screen.genes.group).sum(),
            f"q < {FDR}": (screen.genes.qval < FDR).groupby(screen.genes.group).sum(),
            f"lfsr < {FDR}": (screen.sharing.lfsr < FDR).groupby(screen.sharing.group).sum(),
        }
    )
    top = select_hits(screen.rank_genes(), screen.egenes.qval < FDR)
    has_sharing = (screen.sharing.lfsr < FDR).any()
    return {
        "counts": counts.reset_index(),
        "heterogeneous": (screen.egenes.qval_heterogeneity < FDR).sum(),
        "top": drop_redundant_names(top[["phenotype_id", "gene_name", *[*EGENE_COLUMNS][1:6]]]),
        "sharing": draw_panels({"Sharing": partial(plot.sharing, screen.sharing)}, 5)
        if has_sharing
        else None,
    }


def _draw_top_hits(screen: Screen) -> dict[str, str]:
    """Return a picture for each of the strongest significant genes: its expression, its effects and its locus."""
    pictures = {}
    for hit in screen.rank_genes().query("qval < @FDR").head(PLOTTED_HITS).itertuples():
        views = {
            "Observed": (plot.expression_by_genotype, screen.top_expression),
            "Estimated": (plot.group_effects, screen.sharing),
            "Locus": (plot.locus, screen.top_variants),
        }
        panels = {
            title: partial(draw, table, hit.phenotype_id)
            for title, (draw, table) in views.items()
            if table is not None and (table.phenotype_id == hit.phenotype_id).any()
        }
        if panels:
            pictures[f"{hit.gene_name} and {hit.variant_id}"] = draw_panels(panels, 11 / max(len(panels), 2))
    return pictures
