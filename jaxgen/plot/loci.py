"""Plots of fine-mapped loci."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxgen.errors import InputError
from jaxgen.plot.axes import MUTED_COLOR, PRIMARY_COLOR, annotate_rows, escape_mathtext, prepare_axes
from jaxgen.prep.z_scores import convert_z_to_mlog10p
from jaxgen.validation import require_choice

_LD_BOUNDS = 0, 0.2, 0.4, 0.6, 0.8
# A label that starts with an underscore stays out of the legend.
_LD_COLORS = {
    "_unknown": MUTED_COLOR,
    "0–0.2": "#27408b",
    "0.2–0.4": "#6cb4d8",
    "0.4–0.6": "#58b368",
    "0.6–0.8": "#f0a030",
    "0.8–1": "#d1342a",
}
_Y_LABELS = {"z": "eQTL −log₁₀ p", "gwas_z": "GWAS −log₁₀ p", "pip": "PIP"}
_MAX_ROWS = 12


def locus(
    variants: pd.DataFrame, gene: str, *, group: str | None = None, column: str = "z", ax: Axes | None = None
) -> Axes:
    """Plot a gene's variants by position, coloured by their LD with the lead of the nearest signal.

    The variants of credible sets have a black ring, and each set's most probable variant has the set's number.

    Args:
        variants: The table `variants` or `top_variants` of `eqtl.finemap`, or `top_variants` of `eqtl.coloc`
            or of a screen.
        gene: One of its phenotype_id.
        group: After `by`, the group. By default, that of the gene's first row.
        column: "z" or "gwas_z", which are drawn as −log₁₀ p; or "pip".
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    require_choice("column", column, _Y_LABELS)
    table = variants[variants.phenotype_id == gene]
    if "group" in table and len(table):
        table = table[table.group == (group or table.group.iloc[0])]
    if table.empty:
        raise InputError(
            f"`variants` has no row for the gene {gene!r}" + (f" in {group!r}." if group else ".")
        )
    has_positions = table.pos.notna().all()
    chromosome = escape_mathtext(str(table.chrom.iloc[0]).removeprefix("chr"))
    x_label = f"chromosome {chromosome} (Mb)" if has_positions else "variant"
    ax = prepare_axes(ax, x_label, _Y_LABELS[column])
    table = table.assign(
        x=table.pos.to_numpy(float) / 1e6 if has_positions else np.arange(len(table)),
        y=_get_heights(table, column),
    )
    table = table.dropna(subset="y")
    bins = np.digitize((table.r**2).to_numpy(float, na_value=-1), _LD_BOUNDS)
    for index, (label, color) in enumerate(_LD_COLORS.items()):
        ax.plot(table.x[bins == index], table.y[bins == index], ".", color=color, markersize=5, label=label)
    members = table.reindex(columns=["x", "y", "pip", "credible_set"]).dropna(subset="credible_set")
    ax.plot(members.x, members.y, "o", color="black", fillstyle="none", markersize=5, markeredgewidth=0.6)
    for lead in members.sort_values("pip").drop_duplicates("credible_set", keep="last").itertuples():
        ax.annotate(f"{lead.credible_set:.0f}", (lead.x, lead.y), xytext=(5, 3), textcoords="offset points")
    if (subplot := ax.get_subplotspec()) is None or subplot.is_first_row():
        ax.legend(title="r²", fontsize=7, frameon=False, loc=(1.0, 0.1), reverse=True)
    ax.margins(y=0.12)
    ax.ticklabel_format(useOffset=False)
    return ax


def _get_heights(table: pd.DataFrame, column: str) -> pd.Series | np.ndarray:
    if column == "pip":
        return table.pip
    return convert_z_to_mlog10p(table[column]) if column in table else table.mlog10p


def signal_effects(
    contexts: pd.DataFrame, gene: str, credible_set: int = 1, *, ax: Axes | None = None
) -> Axes:
    """Plot the effect of an interaction signal, ± 2 sd, in each level of a category and at each end of a context.

    Args:
        contexts: The table `contexts` of `eqtl.finemap`.
        gene: One of its phenotype_id.
        credible_set: The signal.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, "effect of the lead's ALT allele", "")
    table = list_state_effects(
        contexts[(contexts.phenotype_id == gene) & (contexts.credible_set == credible_set)]
    )
    ax.errorbar(
        table.effect, range(len(table)), xerr=2 * table.effect_se, fmt="o", color=PRIMARY_COLOR, markersize=4
    )
    annotate_rows(ax, table.state)
    ax.axvline(0, color="black", linewidth=0.6)
    return ax


def list_state_effects(contexts: pd.DataFrame) -> pd.DataFrame:
    """Return state, effect and effect_se for the `contexts` of one signal, starting with those of clearest slope.

    A state is a level of a category, or either end of the strongest or of any significant continuous context.
    """
    table = contexts.assign(strength=(contexts.context_slope / contexts.context_slope_se).abs())
    table = table.sort_values("strength", ascending=False, kind="stable")
    has_one_level = table.is_level.sum() == 1
    rows = []
    for rank, row in enumerate(table.itertuples()):
        if row.is_level:
            rows += [(row.context, row.effect, row.effect_se)]
            rows += [(f"not {row.context}", row.effect_rest, row.effect_rest_se)] * int(has_one_level)
        elif rank == 0 or row.strength > 2:
            name = f"context {row.context}" if row.context.isdigit() else row.context
            rows += [
                (f"high {name}", row.effect, row.effect_se),
                (f"low {name}", row.effect_rest, row.effect_rest_se),
            ]
    return pd.DataFrame(rows[:_MAX_ROWS], columns=["state", "effect", "effect_se"])
