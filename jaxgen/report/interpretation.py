"""The reports of variance components and of enriched gene sets."""

from functools import partial

import pandas as pd

from jaxgen import plot
from jaxgen.enrichment.results import ENRICHMENT_COLUMNS, FDR, NAME_COLUMNS, Enrichment
from jaxgen.eqtl.columns import STATUSES
from jaxgen.eqtl.models.variance import COMPONENTS
from jaxgen.plot.axes import escape_mathtext
from jaxgen.report.page import (
    MAX_ROWS,
    PLOTTED_HITS,
    drop_redundant_names,
    render_page,
    select_hits,
    summarise_statuses,
)
from jaxgen.report.pictures import draw_panel_rows, draw_panels


def eqtl_variance(table: pd.DataFrame) -> str:
    """Render the report of variance components.

    Args:
        table: The result of `eqtl.variance`.

    Returns:
        A self-contained HTML page.
    """
    fitted = table[table.status == "ok"].astype({"phenotype_id": str})
    top = fitted.loc[(fitted.persistent + fitted.interaction).nlargest(MAX_ROWS).index]
    quartiles = fitted[[*COMPONENTS]].quantile([0.25, 0.5, 0.75]).T
    return render_page(
        "eqtl_variance.html",
        run=table.attrs.get("run", {}),
        pair_count=len(fitted),
        quartiles=quartiles.set_axis(["25%", "median", "75%"], axis=1).reset_index(names="component"),
        picture=draw_panels({"": partial(plot.variance_fractions, fitted)}, 7),
        top=drop_redundant_names(top[["phenotype_id", "gene_name", "variant_id", *COMPONENTS]]),
        left_out=summarise_statuses(table, "phenotype_id", STATUSES),
        columns=COMPONENTS,
    )


def enrichment(result: Enrichment) -> str:
    """Render the report of enriched gene sets.

    Args:
        result: The result of `jaxgen.enrich`.

    Returns:
        A self-contained HTML page.
    """
    table = result.table.dropna(subset="p").sort_values(["q", "p"], kind="stable")
    plotted = table.source.unique()[:PLOTTED_HITS]
    panels = {escape_mathtext(source): partial(plot.enriched_sets, table, source) for source in plotted}
    return render_page(
        "enrichment.html",
        run=result.run,
        set_count=table.gene_set.nunique(),
        has_hits="n_hits" in table,
        significant_count=(table.q < FDR).sum(),
        names=result.names.fillna({"name": "none"}),
        pictures=draw_panel_rows(panels, 2, 5.2),
        top=select_hits(table, table.q < FDR),
        left_out=None,
        columns=ENRICHMENT_COLUMNS | NAME_COLUMNS,
    )
