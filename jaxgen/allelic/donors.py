"""Finding the obs column of the donors. Donors differ in allelic rate, so ignoring them gives false discoveries."""

import re

import pandas as pd
from anndata import AnnData

from jaxgen.allelic.inputs import Inputs
from jaxgen.errors import InputError, format_names
from jaxgen.messages import logger
from jaxgen.prep.annotations import Annotation, parse_obs_columns, select_cells, to_labels
from jaxgen.prep.counts import require_anndata

_SUFFIX = "s?(ids?|name|label|code|number|no|index|idx)?"
_DONOR_NAME = re.compile(
    f"(donor|individual|indiv|ind|subject|subj|patient|participant|person|animal|mouse|embryo){_SUFFIX}"
)
# These name donors in some studies, and time points or libraries of one individual in others.
_AMBIGUOUS_NAME = re.compile(f"(sample|line|cellline|origident){_SUFFIX}")


def resolve_donor(adata: AnnData, options: Inputs, tested: Annotation | None) -> str | None:
    """Return the obs column of the donors, or None if there is none.

    Args:
        adata: The counts.
        options: If their `donor` is None, the column is found by name; "none" means no donors.
        tested: The state or the groups. A column that is tested does not also get intercepts.
    """
    require_anndata(adata)
    if options.donor == "none" and "none" not in adata.obs:
        return None
    if options.donor is not None or options.one_individual:
        return options.donor
    obs = adata.obs[select_cells(adata, options.subset or {})]
    tested_columns = _get_column_names(adata, tested)
    candidates = _find_columns(obs, _DONOR_NAME)
    if not candidates:
        modelled_columns = tested_columns + _get_column_names(adata, options.covariates)
        _require_no_samples(obs.drop(columns=modelled_columns))
        return None
    if {*candidates} & {*tested_columns}:
        return None
    donor = max(candidates, key=lambda name: obs[name].nunique())
    if len(obs[candidates].dropna().drop_duplicates()) > obs[donor].nunique():
        raise InputError(
            f"the obs columns {format_names(candidates)} give different donors. Choose one with `donor`."
        )
    if obs[donor].nunique() > 1:
        _require_variation_within_donors(obs, donor, tested_columns)
        logger.info(
            f'Donors: the obs column {donor!r}. Use `donor` to choose another, or `donor="none"` to ignore it.'
        )
    return donor


def _get_column_names(adata: AnnData, spec: Annotation | None) -> list[str]:
    return [] if spec is None else parse_obs_columns(adata, spec) or []


def _find_columns(obs: pd.DataFrame, pattern: re.Pattern[str]) -> list[str]:
    """Return the columns whose name matches `pattern`, except those that are empty or identify single cells."""
    names = [name for name in obs if pattern.fullmatch(re.sub(r"[\W_]", "", str(name).lower()))]
    return [str(name) for name in names if 0 < to_labels(obs[name]).nunique() <= len(obs) / 2]


def _require_no_samples(obs: pd.DataFrame) -> None:
    for name in _find_columns(obs, _AMBIGUOUS_NAME):
        if (level_count := obs[name].nunique()) > 1:
            raise InputError(
                f"the obs column {name!r} has {level_count:,} levels that may be donors, and differences between "
                f'donors give false discoveries. Give `donor="{name}"`, or `donor="none"` if they are not donors.'
            )


def _require_variation_within_donors(obs: pd.DataFrame, donor: str, columns: list[str]) -> None:
    if columns and (obs.groupby(donor, observed=True)[columns].nunique() <= 1).all(axis=None):
        raise InputError(
            f"{format_names(columns)} is constant within each donor of the obs column {donor!r}, so its effect "
            "is confounded with the donors' allelic rates. Test a column that varies within donors, or give "
            '`donor="none"` to treat all cells as independent.'
        )
