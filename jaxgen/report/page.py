"""Rendering of a report as one self-contained HTML file, in which users' text is escaped."""

import math
from collections.abc import Mapping, Sequence
from importlib.metadata import version

import jinja2
import numpy as np
import pandas as pd

from jaxgen.prep.annotations import is_numeric
from jaxgen.stats.multiple import genomic_control

TOP_ROWS = 20
MAX_ROWS = 2000
"""The rows of a table of hits, which bounds the size of a report."""
PLOTTED_HITS = 6
_SIGNIFICANCE_LEVELS = (0.05, 0.01, 0.001)


def render_page(template: str, **values: object) -> str:
    """Render the Jinja `template` with the variables `values`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxgen.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters.update(number=_format_number, p_value=_format_mlog10p, tiny=_format_small_p)
    return environment.get_template(template).render(version=version("jaxgen"), **values)


def select_hits(ranked: pd.DataFrame, is_significant: pd.Series) -> pd.DataFrame:
    """Return the first rows of a `ranked` table: as many as are significant, from `TOP_ROWS` to `MAX_ROWS`."""
    return ranked.head(int(np.clip(is_significant.sum(), TOP_ROWS, MAX_ROWS)))


def drop_redundant_names(genes: pd.DataFrame) -> pd.DataFrame:
    """Return `genes` without the column gene_name, if that only repeats phenotype_id."""
    return (
        genes.drop(columns="gene_name")
        if (genes.gene_name.astype(str) == genes.phenotype_id.astype(str)).all()
        else genes
    )


def select_views(
    obs: pd.DataFrame | None,
    cells: pd.Index,
    views: Sequence[str] | None,
    preferred: Sequence[str | None],
    max_count: int,
) -> pd.DataFrame:
    """Return the obs columns `views` for the `cells`.

    The default is up to `max_count` columns: the `preferred` ones, and then those with 2 to 20 categories.
    """
    obs = pd.DataFrame() if obs is None else obs
    obs = obs if obs.index.equals(cells) else obs[~obs.index.duplicated()].reindex(cells)
    if views is None:
        categorical = [
            name for name, column in obs.items() if not is_numeric(column) and 1 < column.nunique() <= 20
        ]
        candidates = dict.fromkeys([*preferred, *categorical])
        views = [name for name in candidates if name is not None and name in obs][:max_count]
    return obs[[*views]]


def select_top_features(loadings: pd.Series) -> list[pd.Index]:
    """Return the 8 features with the highest `loadings`, and the 8 with the lowest."""
    return [(sign * loadings).nlargest(8).index for sign in (1, -1)]


def compute_rejection_rates(values: np.ndarray, counts: np.ndarray) -> dict[str, object]:
    """Return the number of tests, the inflation factor λ, and the observed over expected rejections by level.

    `values` are ascending −log₁₀ p, and `counts` the number of tests with each.
    """
    if not (test_count := counts.sum()):
        return {"tests": 0, "inflation": np.nan, "ratios": dict.fromkeys(_SIGNIFICANCE_LEVELS, np.nan)}
    median = values[[counts.cumsum().searchsorted(test_count / 2)]]
    ratios = {
        level: counts[values > -np.log10(level)].sum() / test_count / level for level in _SIGNIFICANCE_LEVELS
    }
    return {"tests": test_count, "inflation": genomic_control(np.power(10.0, -median)), "ratios": ratios}


def summarise_statuses(
    table: pd.DataFrame, name: str, statuses: Mapping[str, str]
) -> list[dict[str, object]]:
    """Return the meaning, row count and first values of the column `name` for each of the `statuses` in `table`."""
    groups = {status: table[name][table.status == status] for status in statuses}
    return [
        {
            "status": status,
            "meaning": statuses[status],
            "count": len(names),
            "examples": names.head(8).tolist(),
        }
        for status, names in groups.items()
        if len(names)
    ]


def _format_number(value: float) -> str:
    if isinstance(value, int | np.integer):
        return f"{value:,}"
    return "–" if np.isnan(value) else f"{value:.3g}".replace("inf", "∞")


def _format_small_p(p: float) -> str:
    return "< 1e-300" if p < 1e-300 else _format_number(p)


def _format_mlog10p(mlog10p: float) -> str:
    """Format the p-value of `mlog10p`, even if it underflows a float."""
    if not 4 < mlog10p < math.inf:
        return _format_number(10**-mlog10p)
    exponent = math.ceil(mlog10p)
    mantissa, carry = f"{10 ** (exponent - mlog10p):.1e}".split("e")
    return f"{mantissa}e-{exponent - int(carry):02}"
