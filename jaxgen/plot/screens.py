"""Plots of an eQTL screen's genes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxgen.errors import InputError
from jaxgen.io.chromosomes import strip_chromosome_prefix
from jaxgen.plot.axes import (
    ACCENT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    escape_mathtext,
    format_labels,
    label_categories,
    prepare_axes,
)

_FDR = 0.05
_LABELLED_GENES = 5
_MAX_CHROMOSOME_LABELS = 25
_GENOTYPE_COLORS = (MUTED_COLOR, PRIMARY_COLOR, ACCENT_COLOR)
_GENOTYPE_LABELS = ("REF/REF", "REF/ALT", "ALT/ALT")
_MAX_GROUPS = 30


def manhattan(genes: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot each gene's lead variant by its position, in orange if the gene has q < 0.05, and name the strongest.

    Args:
        genes: The table `genes` of an eQTL screen.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "chromosome", "−log₁₀ p of the lead variant")
    table = genes.dropna(subset=["pos", "pval_nominal"])
    names = table.chrom.astype(str).map(strip_chromosome_prefix)
    bounds = table.pos.astype(float).groupby(names).agg(["min", "max"])
    bounds = bounds.iloc[np.lexsort([bounds.index, pd.to_numeric(bounds.index, errors="coerce")])]
    lengths = bounds["max"] - bounds["min"]
    lengths += 1 + 0.01 * lengths.sum()
    starts = lengths.cumsum() - lengths
    table = table.assign(
        x=table.pos.astype(float) + names.map(starts - bounds["min"]).astype(float),
        y=-np.log10(table.pval_nominal.clip(lower=1e-300)),
    )
    is_odd = names.isin(bounds.index[1::2])
    is_hit = table.qval < _FDR
    for rows, color in (
        (~is_hit & ~is_odd, PRIMARY_COLOR),
        (~is_hit & is_odd, MUTED_COLOR),
        (is_hit, ACCENT_COLOR),
    ):
        ax.plot(table.x[rows], table.y[rows], ".", color=color, markersize=4)
    top = (
        table[is_hit].sort_values("y", ascending=False).drop_duplicates("phenotype_id").head(_LABELLED_GENES)
    )
    for name, x, y in zip(format_labels(top.gene_name), top.x, top.y, strict=True):
        ax.annotate(name, (x, y), xytext=(3, 2), textcoords="offset points", fontsize=7)
    shown = lengths.nlargest(_MAX_CHROMOSOME_LABELS).index
    ax.set_xticks((starts + (bounds["max"] - bounds["min"]) / 2)[shown], format_labels(shown), fontsize=7)
    ax.margins(y=0.1)
    ax.set_ylim(bottom=0)
    return ax


def expression_by_genotype(expression: pd.DataFrame, gene: str, *, ax: Axes | None = None) -> Axes:
    """Plot a gene's observed expression, as the mean ± 2 se over the donors of each genotype, by group or context.

    Args:
        expression: The table `top_expression` of an eQTL screen.
        gene: One of its phenotype_id.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    table = expression[expression.phenotype_id == gene]
    if table.empty:
        raise InputError(
            f"`expression` has no row for the gene {gene!r}. A screen of that gene alone has them."
        )
    context = table.context.iloc[0]
    ax = prepare_axes(ax, escape_mathtext(context[:50]) or "genotype (donors)", "mean expression")
    if not context:
        ax.errorbar(range(len(table)), table["mean"], 2 * table.se, fmt="o", color=PRIMARY_COLOR)
        labels = [f"{_GENOTYPE_LABELS[row.genotype]}\n({row.n_donors:,})" for row in table.itertuples()]
        return label_categories(ax, labels)
    levels = pd.Index(table.level.unique()[:_MAX_GROUPS])
    for genotype, rows in table[table.level.isin(levels)].groupby("genotype"):
        ax.errorbar(
            levels.get_indexer(rows.level) + 0.12 * (genotype - 1),
            rows["mean"],
            2 * rows.se,
            fmt="o-" if context.startswith("quintile") else "o",
            color=_GENOTYPE_COLORS[genotype],
            markersize=4,
            linewidth=1,
            label=_GENOTYPE_LABELS[genotype],
        )
    ax.legend(fontsize=7, frameon=False, ncols=3, loc="upper center", columnspacing=0.8, handletextpad=0.3)
    ax.margins(y=0.2)
    return label_categories(ax, levels)


def sharing(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Draw a heat map of the eQTL that two groups share: with the same sign, and within a factor of 2.

    Each fraction is of the genes that both groups test, and that have an lfsr below 0.05 in either.

    Args:
        table: The table `sharing` of `eqtl.association` with `by`.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "", "")
    groups = (table.lfsr < _FDR).groupby(table.group).sum().nlargest(_MAX_GROUPS).index.sort_values()
    wide = table.pivot(index="phenotype_id", columns="group")
    slopes = wide.posterior_slope.where(wide.slope.notna())[groups].to_numpy(float)
    is_significant = wide.lfsr[groups].to_numpy(float) < _FDR
    ratios = slopes[:, :, None] / np.where(slopes == 0, 1e-300, slopes)[:, None]
    is_counted = (is_significant[:, :, None] | is_significant[:, None]) & ~np.isnan(ratios)
    counts = is_counted.sum(0)
    fractions = (is_counted & (ratios > 0.5) & (ratios < 2)).sum(0) / np.where(counts > 0, counts, np.nan)
    image = ax.imshow(fractions, "Blues", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, fraction=0.05, pad=0.02, label="fraction of eQTL shared")
    ax.set_yticks(range(len(groups)), format_labels(groups), fontsize=8)
    return label_categories(ax, groups)
