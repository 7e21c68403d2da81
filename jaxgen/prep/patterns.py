"""Grouping features by the pattern of their estimated effects over cells."""

import numpy as np
from anndata import AnnData

from jaxgen.prep.coding import standardise_columns

PATTERN_COLUMNS = {
    "pattern": "The number of its group of similar patterns over cells, from 1 for the largest; 0 if it is in none.",
    "pattern_correlation": "Its correlation over cells with that group's pattern. The sign depends on the allele.",
}
_MIN_CORRELATION = 0.7
_MAX_PATTERNS = 12
_MAX_CELLS = 2000
# The candidates for the seed of a pattern are this many of the most clearly varying features.
_MAX_SEEDS = 500
# A feature has a pattern if the sd of its estimates over cells is this fraction of their posterior sd.
_MIN_SIGNAL_TO_NOISE = 0.7


def add_patterns(result: AnnData, estimates: np.ndarray, deviations: np.ndarray) -> None:
    """Add `PATTERN_COLUMNS` to `result.var`, and the patterns themselves, in sds, as `obsm["patterns"]`.

    Args:
        result: Cells by features. It is changed in place.
        estimates: The posterior means, of the same shape. A feature without any is NaN.
        deviations: The posterior sds.
    """
    rows = slice(None, None, 1 + result.n_obs // _MAX_CELLS)
    clarities = np.nan_to_num(estimates[rows].std(0) / deviations[rows].mean(0))
    candidates = np.argsort(-clarities, kind="stable")[: (clarities > _MIN_SIGNAL_TO_NOISE).sum()]
    profiles = standardise_columns(estimates[rows][:, candidates].astype(float))
    labels = np.zeros(result.n_vars, int)
    correlations = np.full(result.n_vars, np.nan)
    patterns = [np.zeros((result.n_obs, 0))]
    for number, (members, member_correlations) in enumerate(_find_groups(profiles), 1):
        features = candidates[members]
        labels[features] = number
        correlations[features] = member_correlations
        weights = np.sign(member_correlations) / estimates[rows][:, features].std(0)
        patterns.append(standardise_columns(estimates[:, features] @ weights[:, None]))
    result.var = result.var.assign(**dict(zip(PATTERN_COLUMNS, (labels, correlations), strict=True)))
    result.obsm["patterns"] = np.hstack(patterns).astype(np.float32)


def _find_groups(profiles: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each group's columns of the standardised `profiles` and their correlations with its mean, by size.

    The seed of a group is the column with the most neighbours. An effect's sign is arbitrary, so it is ignored.
    """
    profiles = profiles / np.sqrt(len(profiles) - 1)
    remaining = np.arange(profiles.shape[1])
    groups: list[tuple[np.ndarray, np.ndarray]] = []
    while len(remaining) > 1 and len(groups) < _MAX_PATTERNS:
        seeds = profiles[:, remaining[:_MAX_SEEDS]]
        similarities = seeds.T @ seeds
        signs = np.sign(similarities) * (np.abs(similarities) >= _MIN_CORRELATION)
        centre = seeds @ signs[np.abs(signs).sum(1).argmax()]
        correlations = (centre / np.linalg.norm(centre) @ profiles)[remaining]
        is_member = np.abs(correlations) >= _MIN_CORRELATION
        if is_member.sum() < 2:
            break
        groups.append((remaining[is_member], correlations[is_member]))
        remaining = remaining[~is_member]
    return sorted(groups, key=lambda group: -len(group[0]))
