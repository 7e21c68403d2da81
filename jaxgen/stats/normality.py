"""Measures of the skewness and heavy tails that inflate the type I error of a t-test."""

from typing import TypeVar

import numpy as np
from jax import Array

Values = TypeVar("Values", Array, np.ndarray)

NONNORMALITY_THRESHOLD = 20.0
"""A normal sample of 100 values exceeds this value of `compute_nonnormality` with a probability of about 0.005."""


def compute_skewness_and_kurtosis(values: Values, mask: Values) -> tuple[Values, Values]:
    """Return the skewness and the excess kurtosis along the last axis of a NumPy or JAX array.

    Args:
        values: Finite numbers.
        mask: 1 for each value to include, and 0 for the others.
    """
    count = mask.sum(-1).clip(1)
    centred = mask * (values - ((mask * values).sum(-1) / count)[..., None])
    squares = centred * centred
    variance = (squares.sum(-1) / count).clip(1e-150)
    skewness = (squares * centred).sum(-1) / count / variance**1.5
    return skewness, (squares * squares).sum(-1) / count / variance**2 - 3


def compute_nonnormality(values: Values, mask: Values) -> Values:
    """Return the Jarque-Bera statistic along the last axis, with a negative excess kurtosis replaced by 0.

    `values` and `mask` are as in `compute_skewness_and_kurtosis`.
    """
    skewness, kurtosis = compute_skewness_and_kurtosis(values, mask)
    return mask.sum(-1) * (skewness**2 / 6 + kurtosis.clip(0) ** 2 / 24)
