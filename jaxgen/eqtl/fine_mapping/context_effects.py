"""The effects of interaction signals along each context, from their vectors of slopes."""

import numpy as np
import pandas as pd

from jaxgen.eqtl.contrasts import compute_context_units, find_binary_columns
from jaxgen.runs.checkpoint import Arrays


def compute_context_effects(signals: pd.DataFrame, loci: Arrays, context: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each of the `signals` and each column of `context`.

    Where one context is high or low, the others take the values that their regression on it predicts. So an effect
    at a level of a category is the mean effect of that level's cells.

    Args:
        signals: The signals, with their persistent slope and slope_se, in the order of `loci`.
        loci: The arrays of `map_locus`, with a first axis of loci.
        context: Each cell's context, centred.
    """
    values = context.to_numpy()
    covariance = np.atleast_2d(np.cov(values.T))
    deviations = np.sqrt(covariance.diagonal())
    directions = covariance / covariance.diagonal()[:, None]
    is_binary = find_binary_columns(values)
    high = np.where(is_binary, values.max(0), deviations)
    low = np.where(is_binary, values.min(0), -deviations)

    is_found = loci["is_found"]
    centres = loci["centre"].repeat(is_found.sum(1), 0)[:, None]
    persistent = signals[["slope"]].to_numpy(), signals[["slope_se"]].to_numpy()
    functionals = {
        "context_slope": (compute_context_units(context)[:, None] * directions, 0, 0),
        "effect": (high[:, None] * directions - centres, *persistent),
        "effect_rest": (low[:, None] * directions - centres, *persistent),
    }
    table = signals.loc[signals.index.repeat(len(high))].reset_index(drop=True)
    table["context"] = np.tile(context.columns, len(signals))
    table["is_level"] = np.tile(is_binary, len(signals))
    for name, (weights, offset, offset_se) in functionals.items():
        table[name] = (offset + (weights * loci["context_slopes"][is_found][:, None]).sum(2)).ravel()
        variances = ((weights @ loci["covariances"][is_found]) * weights).sum(2)
        table[f"{name}_se"] = np.sqrt(offset_se**2 + variances).ravel()
    return table
