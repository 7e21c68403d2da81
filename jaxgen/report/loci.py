"""The reports of fine-mapping and colocalisation."""

from functools import partial

import pandas as pd

from jaxgen import plot
from jaxgen.eqtl.colocalisation.columns import COLOC_COLUMNS, COLOC_STATUSES, SHARED_THRESHOLD
from jaxgen.eqtl.colocalisation.results import Colocalisation
from jaxgen.eqtl.columns import STATUSES
from jaxgen.eqtl.fine_mapping.columns import CONTEXT_COLUMNS, LOCUS_COLUMNS, SIGNAL_COLUMNS, VARIANT_COLUMNS
from jaxgen.eqtl.fine_mapping.results import FineMapping
from jaxgen.plot.loci import list_state_effects
from jaxgen.report.page import MAX_ROWS, TOP_ROWS, drop_redundant_names, render_page, summarise_statuses
from jaxgen.report.pictures import draw_panels, draw_stacked_panels

_MAX_SHARED_ROWS = 500
_SIGNAL_COLUMNS = (
    *("phenotype_id", "gene_name", "group", "credible_set", "variant_id"),
    *("pip", "size", "purity", "log_bf", "slope", "slope_se", "acts_in"),
)


def eqtl_finemap(result: FineMapping) -> str:
    """Render the report of a fine-mapping run.

    Args:
        result: The result of `eqtl.finemap`.

    Returns:
        A self-contained HTML page.
    """
    top = result.signals.nlargest(MAX_ROWS if result.contexts is None else _MAX_SHARED_ROWS, "log_bf")
    if result.contexts is not None:
        top = top.assign(acts_in=[_describe_states(result.contexts, row) for _, row in top.iterrows()])
    mapped = result.loci[result.loci.status == "ok"]
    set_counts = (
        mapped.n_sets.value_counts().sort_index().rename_axis("credible sets").reset_index(name="loci")
    )
    return render_page(
        "eqtl_finemap.html",
        run=result.run,
        locus_count=len(mapped),
        signals=result.signals,
        set_counts=set_counts,
        top=drop_redundant_names(top.filter(_SIGNAL_COLUMNS)),
        loci=_draw_loci(result, result.signals, {"Each variant alone": "z", "Fine-mapped": "pip"}),
        left_out=summarise_statuses(result.loci, "phenotype_id", STATUSES),
        columns=VARIANT_COLUMNS
        | LOCUS_COLUMNS
        | SIGNAL_COLUMNS
        | ({} if result.contexts is None else CONTEXT_COLUMNS),
    )


def eqtl_coloc(result: Colocalisation) -> str:
    """Render the report of a colocalisation run.

    Args:
        result: The result of `eqtl.coloc`.

    Returns:
        A self-contained HTML page.
    """
    table = result.coloc.sort_values("pp_h4", ascending=False, kind="stable")
    key = [*table.filter(["phenotype_id", "group", "credible_set"])]
    best = table.drop_duplicates(key)
    shared = table[table.pp_h4 > SHARED_THRESHOLD]
    others = best[best.pp_h4 <= SHARED_THRESHOLD].head(TOP_ROWS)
    return render_page(
        "eqtl_coloc.html",
        run=result.run,
        threshold=SHARED_THRESHOLD,
        compared_count=best.pp_h4.count(),
        shared_count=(best.pp_h4 > SHARED_THRESHOLD).sum(),
        has_reference=(table.gwas_method == "susie").any(),
        shared=drop_redundant_names(_summarise_shared(shared, result, key)) if len(shared) else None,
        max_rows=_MAX_SHARED_ROWS,
        others=others.filter([*key, "gwas_signal", "gwas_mlog10p", "n_variants", "pp_h2", "pp_h3", "pp_h4"]),
        outlier_count=len(result.ld_outliers),
        loci=_draw_loci(result, best, {"GWAS": "gwas_z", "eQTL": "z"}),
        left_out=summarise_statuses(result.coloc, "phenotype_id", COLOC_STATUSES),
        columns=COLOC_COLUMNS,
    )


def _summarise_shared(shared: pd.DataFrame, result: Colocalisation, key: list[str]) -> pd.DataFrame:
    """Return a row for each gene and GWAS signal that colocalise, with the groups or states where the eQTL acts."""
    table = shared.merge(result.signals[[*key, "slope"]], on=key)
    table = table[table.groupby(["phenotype_id", "gwas_signal"], sort=False).ngroup() < _MAX_SHARED_ROWS]
    if result.contexts is not None:
        acts_in = [_describe_states(result.contexts, row) for _, row in table.iterrows()]
    else:
        groups = table.get("group", ["all cells"] * len(table))
        acts_in = [
            f"{x} ({slope:+.2g})" for x, slope in zip(groups, table.slope * table.direction, strict=True)
        ]
    firsts = dict.fromkeys(["gene_name", "variant_id", "gwas_mlog10p", "pp_h4"], "first")
    by_signal = table.assign(acts_in=acts_in).groupby(["phenotype_id", "gwas_signal"], sort=False)
    return by_signal.agg(firsts | {"acts_in": ", ".join}).reset_index("phenotype_id")


def _describe_states(contexts: pd.DataFrame, signal: pd.Series) -> str:
    """Name the states in which the effect of `signal` is over twice its standard error, with that effect.

    If `signal` has a direction, the effects are those of the allele that raises the trait.
    """
    rows = contexts[
        (contexts.phenotype_id == signal.phenotype_id) & (contexts.credible_set == signal.credible_set)
    ]
    states = list_state_effects(rows)
    states = states[states.effect.abs() > 2 * states.effect_se]
    states = states.assign(effect=states.effect * signal.get("direction", 1))
    return ", ".join(f"{row.state} ({row.effect:+.2g})" for row in states.itertuples()) or "no single state"


def _draw_loci(
    result: FineMapping | Colocalisation, signals: pd.DataFrame, columns: dict[str, str]
) -> list[dict[str, str]]:
    """Plot the `columns` of each top locus one above the other, and the effects of its first row in `signals`."""
    loci = []
    for _, variants in result.top_variants.groupby("phenotype_id", sort=False):
        signal = signals.merge(variants.filter(["phenotype_id", "group"]).head(1)).iloc[0]
        gene = signal.phenotype_id
        panels = {
            title: partial(plot.locus, variants, gene, column=column) for title, column in columns.items()
        }
        locus = {
            "title": signal.gene_name + (f" in {signal.group}" if "group" in signal else ""),
            "picture": draw_stacked_panels(panels, 6.5),
        }
        if result.contexts is not None:
            draw_effects = partial(plot.signal_effects, result.contexts, gene, signal.credible_set)
            locus["effects"] = draw_panels({f"Signal {signal.credible_set}": draw_effects})
        loci.append(locus)
    return loci
