"""An unbiased estimate of the sign-flip test's tail by importance sampling, independent of jaxgen's method."""

import numpy as np
from scipy.special import expit, logsumexp


def estimate_flip_tail(
    terms: np.ndarray, statistic: float, rng: np.random.Generator, draw_count: int = 4000
) -> tuple[float, float]:
    """Return P(|Σ ε t|² ≥ statistic) over random signs ε, and its relative standard error.

    Each sign is tilted by expit(2 u · t). The proposal is a mixture over vectors u whose tilted means lie on the
    sphere |Σ ε t|² = statistic. Two pilot runs concentrate it on the most probable region of that sphere.

    Args:
        terms: The vectors t, of shape (terms, dims).
        statistic: The observed value of |Σ ε t|².
        rng: The random generator.
        draw_count: The number of draws in the final run.
    """
    directions = rng.normal(size=(400, len(terms))) @ terms
    for sample_size in 1000, 1000, draw_count:
        tilts = _scale_to_sphere(directions, terms, statistic)
        projections = tilts @ terms.T
        components = rng.integers(len(tilts), size=sample_size)
        signs = 2.0 * (rng.random((sample_size, len(terms))) < expit(2 * projections)[components]) - 1
        sums = signs @ terms
        log_cosh = (np.logaddexp(projections, -projections) - np.log(2)).sum(1)
        log_ratios = np.logaddexp(
            *(logsumexp(sign * sums @ tilts.T - log_cosh, axis=1) for sign in (1, -1))
        ) - np.log(2 * len(tilts))
        weights = ((sums**2).sum(1) >= statistic) * np.exp(-log_ratios)
        if not weights.any():
            return 0.0, np.inf
        directions = sums[rng.choice(sample_size, 400, p=weights**0.5 / (weights**0.5).sum())]
    return weights.mean(), weights.std() / np.sqrt(draw_count) / weights.mean()


def _scale_to_sphere(directions: np.ndarray, terms: np.ndarray, statistic: float) -> np.ndarray:
    """Scale each of `directions`, by bisection, so that the tilted mean of Σ ε t has the squared norm `statistic`."""
    directions = directions / np.linalg.norm(directions @ terms.T, axis=1, keepdims=True)
    projections = directions @ terms.T
    scales = np.full((len(directions), 1), 5.0)
    for step in range(9):
        is_outside = ((np.tanh(scales * projections) @ terms) ** 2).sum(1, keepdims=True) > statistic
        scales *= 4.0 ** (np.where(is_outside, -1, 1) * 0.5**step)
    return scales * directions
