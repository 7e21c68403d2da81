"""The reports of `livi fit` and `livi associate`."""

from collections.abc import Sequence
from functools import partial

import pandas as pd

from jaxgen import plot
from jaxgen.livi.columns import CIS_COLUMNS, FIT_COLUMNS, PAIR_COLUMNS, STATUSES, VARIANT_COLUMNS
from jaxgen.livi.diagnostics import compute_donor_enrichment
from jaxgen.livi.donor_columns import select_donor_columns
from jaxgen.livi.fitted import Model
from jaxgen.livi.results import Associations
from jaxgen.plot.axes import escape_mathtext
from jaxgen.report.page import (
    TOP_ROWS,
    compute_rejection_rates,
    render_page,
    select_top_features,
    select_views,
    summarise_statuses,
)
from jaxgen.report.pictures import draw_panels


def livi_fit(model: Model, obs: pd.DataFrame | None = None, views: Sequence[str] | None = None) -> str:
    """Render the report of a LIVI fit.

    Args:
        model: The result of `jaxgen.livi.fit`.
        obs: Annotations of the cells, indexed by cell id.
        views: The columns of `obs` to show the factors by. By default, the first two categorical columns that
            are not donor-level.

    Returns:
        A self-contained HTML page.
    """
    if obs is not None and views is None:
        obs = _drop_donor_columns(model, obs)
    groups = select_views(obs, model.states.index, views, [], 2).dropna(axis=1, how="all")
    effect_sds = zip(model.interaction.std(), model.persistent.std(), strict=True)
    return render_page(
        "livi_fit.html",
        run=model.run,
        model=model,
        curves=draw_panels({"Evidence lower bound": partial(plot.training, model.history)}),
        group_plots=[
            draw_panels({escape_mathtext(str(name)): partial(plot.factors_by_group, model.states, column)}, 9)
            for name, column in groups.items()
        ],
        enrichment=compute_donor_enrichment(model),
        factors=[
            (name, sds, select_top_features(loadings))
            for (name, loadings), sds in zip(model.loadings.items(), effect_sds, strict=True)
        ],
        left_out=None,
        columns=FIT_COLUMNS,
    )


def _drop_donor_columns(model: Model, obs: pd.DataFrame) -> pd.DataFrame:
    """Return `obs` for the fitted cells without its donor metadata, which stays out of the report by default."""
    donor = model.spec.donor
    obs = select_views(obs, model.states.index, [*obs], [], 0)
    obs = obs.assign(**{donor: model.cell_donors.array})
    return obs.drop(columns=[donor, *select_donor_columns(obs, donor)], errors="ignore")


def livi_associations(result: Associations) -> str:
    """Render the report of LIVI's association tests.

    Args:
        result: The result of `jaxgen.livi.associate`.

    Returns:
        A self-contained HTML page.
    """
    samples = {
        effect.capitalize(): (counts.index.to_numpy(), counts.to_numpy())
        for effect, counts in result.quantiles.items()
    }
    has_cis_flags = "cis" in result.hits
    return render_page(
        "livi_associations.html",
        run=result.run,
        tested_count=(result.variants.status == "ok").sum(),
        hit_count=result.hits.variant_id.nunique(),
        qq=draw_panels(
            {title: partial(plot.qq, values, counts=counts) for title, (values, counts) in samples.items()}
        ),
        samples={title: compute_rejection_rates(*sample) for title, sample in samples.items()},
        lead_hits=result.hits.drop_duplicates(["factor", "effect"]).head(2 * TOP_ROWS).to_dict("records"),
        genes=result.genes,
        has_cis_flags=has_cis_flags,
        left_out=summarise_statuses(result.variants, "variant_id", STATUSES.descriptions),
        columns=PAIR_COLUMNS | VARIANT_COLUMNS | (CIS_COLUMNS if has_cis_flags else {}),
    )
