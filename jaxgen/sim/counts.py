"""Simulation of effects in existing counts."""

import numpy as np

BASELINE_RETENTION = 0.6
"""The fraction of counts that thinning retains without an effect. It is below 1 to allow positive effects."""


def thin_counts(counts: np.ndarray, effects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Retain each read with probability min(1, 0.6 exp(effect)). Binomial thinning preserves the real noise.

    Args:
        counts: A dense array of counts.
        effects: The log fold change of each entry.
        rng: The random generator.

    Returns:
        Counts of the same shape.
    """
    thinned = counts.copy()
    is_positive = counts > 0
    thinned[is_positive] = rng.binomial(
        counts[is_positive].astype(int), np.minimum(1, BASELINE_RETENTION * np.exp(effects[is_positive]))
    )
    return thinned


def resample_counts(counts: np.ndarray, effects: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw CellRegMap's semi-synthetic counts: Poisson, with the log mean log(1 + count) + effect.

    Args:
        counts: A dense array of counts.
        effects: The log fold change of each entry.
        rng: The random generator.

    Returns:
        Counts of the same shape.
    """
    return rng.poisson((1 + counts) * np.exp(np.minimum(effects, 10)))
