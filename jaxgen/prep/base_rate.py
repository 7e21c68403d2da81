"""The automatic base rate: the rate of allele 1 in a feature without imbalance, estimated across features."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from jaxgen.errors import InputError

# Features with reads in this many cells are used. If they are too few, the next best covered are added.
_WELL_COVERED_CELLS = 50
_TARGET_FEATURES = 200
_MIN_CELLS = 10
# The median of n features moves the estimate at most (n / _FEATURES_PER_LOGIT)² logits from 0.5: a few features
# that agree may share a real imbalance, whereas dozens that agree show a technical bias.
_FEATURES_PER_LOGIT = 30
# The scale of reference bias in logits (a rate of 0.525): the standard error when the features are uninformative.
_PRIOR_SD = 0.1
# For normal data, the standard error of a median is this multiple of MAD / √n.
_MEDIAN_ERROR_FACTOR = 1.858


class BaseRate(NamedTuple):
    """The rate that Hom and Joint test against."""

    rate: float
    standard_error: float = 0.0
    """In logits; 0 for a rate that the user gave."""
    feature_count: int = 0
    """The number of features that it was estimated from."""


def estimate_base_rate(coverage: pd.DataFrame) -> BaseRate:
    """Return the median rate of the best covered features, shrunk towards 0.5 if they are few or disagree.

    Args:
        coverage: Each feature's `n_cells`, `n_reads` and `n_allele1`.

    Returns:
        The estimate. Its standard error covers the median's sampling error and the distance that it was shrunk by.
    """
    covered = coverage[coverage.n_cells >= _MIN_CELLS]
    if covered.empty:
        return BaseRate(0.5, _PRIOR_SD)
    threshold = min(_WELL_COVERED_CELLS, covered.n_cells.nlargest(_TARGET_FEATURES).min())
    covered = covered[covered.n_cells >= threshold]
    rates = covered.n_allele1 / covered.n_reads
    median = rates.median()
    if median in (0, 1) and len(rates) >= _FEATURES_PER_LOGIT:
        raise InputError(
            f"allele 1 has {median:.0%} of the reads of most features. Check `allele1` and `layer`, or give "
            "a `base_rate`."
        )
    median_error = _MEDIAN_ERROR_FACTOR * (rates - median).abs().median() / np.sqrt(len(rates))
    # Features that disagree, such as a list of hits, say little about the bias. The logit's slope at 0.5 is 4, and
    # the fourth power leaves a precise median unchanged.
    weight = 1 / (1 + (4 * median_error / _PRIOR_SD) ** 4)
    limit = (len(rates) / _FEATURES_PER_LOGIT) ** 2
    estimate = np.clip(weight * logit(median), -limit, limit)
    rate = float(expit(estimate))
    error = np.hypot(median_error / (rate * (1 - rate)), logit(median) - estimate)
    return BaseRate(rate, min(float(error), _PRIOR_SD), len(rates))
