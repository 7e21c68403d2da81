"""Plots of one feature's allelic rate. With covariates, they show the rate that is adjusted for them."""

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from jaxgen.plot.axes import (
    ACCENT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    annotate_rows,
    draw_group_quantiles,
    escape_mathtext,
    prepare_axes,
)
from jaxgen.plot.embeddings import draw_cell_values

_MAX_GROUPS = 20
_LINE_BIN_COUNT = 60
_DOT_BIN_COUNT = 12
_RATE_LABEL = "rate of allele 1"


def rate_on_embedding(rates: AnnData, feature: str, key: str = "state", *, ax: Axes | None = None) -> Axes:
    """Draw the cells on an embedding, coloured by their rate on a scale centred on 0.5.

    Args:
        rates: The result of `allelic.rates`.
        feature: The feature's name.
        key: An obsm key. A matrix of more than two columns is drawn by its principal components.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    return draw_cell_values(rates, key, _get_adjusted_rate(rates, feature)[0], 0.5, _RATE_LABEL, ax)


def rate_along(rates: AnnData, feature: str, column: str, *, ax: Axes | None = None) -> Axes:
    """Draw the mean rate ± 2 sd along a numeric obs column.

    Dots are the mean observed fraction of the covered cells. As in the line, each cell has the same weight, and the
    fitted effects of donors and covariates are removed.

    Args:
        rates: The result of `allelic.rates`.
        feature: The feature's name.
        column: The obs column, such as a pseudotime.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, escape_mathtext(column), _RATE_LABEL)
    mean, sd = _get_adjusted_rate(rates, feature)
    selected = rates[:, feature]
    allele1, total = (selected.layers[name].toarray().ravel() for name in ("allele1", "total"))
    covariate_effects = np.ravel(selected.X) - mean
    observed = allele1 / np.where(total > 0, total, np.nan) - covariate_effects
    cells = pd.DataFrame(
        {"x": rates.obs[column].to_numpy(float), "mean": mean, "sd": sd, "observed": observed}
    )
    line = _compute_bin_means(cells.drop(columns="observed").dropna(), _LINE_BIN_COUNT)
    dots = _compute_bin_means(cells.dropna(), _DOT_BIN_COUNT)
    band = ((line["mean"] + multiple * line.sd).clip(0, 1) for multiple in (-2, 2))
    ax.fill_between(line.x, *band, color=MUTED_COLOR, alpha=0.35, linewidth=0)
    ax.plot(line.x, line["mean"], color=PRIMARY_COLOR)
    ax.plot(dots.x, dots.observed.clip(0, 1), ".", color=ACCENT_COLOR)
    return ax


def rate_by_group(rates: AnnData, feature: str, column: str, *, ax: Axes | None = None) -> Axes:
    """Draw the median, the quartiles and the central 90% of the cells' rates, in the 20 largest groups.

    Args:
        rates: The result of `allelic.rates`.
        feature: The feature's name.
        column: The obs column of the groups.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, _RATE_LABEL, "")
    return draw_group_quantiles(_get_adjusted_rate(rates, feature)[0], rates.obs[column], ax)


def group_rates(table: pd.DataFrame, feature: str, *, ax: Axes | None = None) -> Axes:
    """Draw the rate and 95% confidence interval of the 20 best covered groups, in orange where q < 0.05.

    Args:
        table: The result of `allelic.groups`.
        feature: The feature's name.
        ax: The axes to draw on. By default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_axes(ax, _RATE_LABEL, "")
    rows = table[table.feature == feature].nlargest(_MAX_GROUPS, "n_cells").sort_index()
    colours = [ACCENT_COLOR if q < 0.05 else PRIMARY_COLOR for q in rows.q]
    ax.hlines(range(len(rows)), rows.rate_low, rows.rate_high, colors=colours)
    ax.scatter(rows.rate, range(len(rows)), c=colours, s=16)
    return annotate_rows(ax, rows.group)


def _compute_bin_means(cells: pd.DataFrame, bin_count: int) -> pd.DataFrame:
    """Return the mean of each column in `bin_count` quantile bins of the column x."""
    return cells.groupby(np.ceil(cells.x.rank(pct=True) * bin_count)).mean()


def _get_adjusted_rate(rates: AnnData, feature: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior mean and sd of the rate of `feature`, adjusted for any donors and covariates."""
    index = rates.var_names.get_loc(feature)
    layers = rates.layers
    return layers.get("adjusted", rates.X)[:, index], layers.get("adjusted_sd", layers["sd"])[:, index]
