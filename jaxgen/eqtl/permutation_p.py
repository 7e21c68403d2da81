"""Gene-level p-values from permutations, with the beta approximation of FastQTL (Ongen et al. 2016).

Over permutations, a gene's smallest p-value is about beta distributed, once the t-test's degrees of freedom are
adjusted so that the first shape parameter is 1.
"""

import numpy as np
import pandas as pd
from scipy import special

from jaxgen.eqtl.columns import PERMUTATION_COLUMNS
from jaxgen.runs.checkpoint import Arrays

_ADJUSTMENT_STEPS = 6
_NEWTON_STEPS = 6


def compute_permutation_p_values(gene_results: Arrays, is_tested: np.ndarray) -> Arrays:
    """Return the `PERMUTATION_COLUMNS` and the "degrees_of_freedom" of one gene, with a row for each group.

    Args:
        gene_results: The observed and the permuted largest r², and the t-test's degrees of freedom.
        is_tested: Whether each group has a tested variant. The others get NaN.
    """
    permuted, observed, nominal = (
        np.reshape(gene_results[name], (len(is_tested), -1))[is_tested].astype(float)
        for name in ("permuted_r_squared", "r_squared", "degrees_of_freedom")
    )
    adjusted = nominal
    for _ in range(_ADJUSTMENT_STEPS):
        # The first shape is about inversely proportional to the degrees of freedom.
        first_shape = _match_beta_moments(_compute_t_test_p(permuted, adjusted))[0]
        adjusted = np.clip(adjusted * first_shape, nominal / 10, nominal * 10)
    shapes = _fit_beta(_compute_t_test_p(permuted, adjusted))
    # The margin counts a permutation that reproduces the observed r², although it is in float32.
    exceedances = (permuted >= observed * (1 - 1e-5)).sum(1, keepdims=True)
    values = (
        (exceedances + 1) / (permuted.shape[1] + 1),
        special.betainc(*shapes, _compute_t_test_p(observed, adjusted)),
        *shapes,
        adjusted,
        nominal,
    )
    columns = np.full((len(values), len(is_tested)), np.nan)
    columns[:, is_tested] = np.hstack(values).T
    return dict(zip([*PERMUTATION_COLUMNS, "degrees_of_freedom"], columns, strict=True))


def compute_permutation_threshold(genes: pd.DataFrame, levels: np.ndarray) -> np.ndarray:
    """Return the nominal p-value at which each row of `genes` would have a pval_beta equal to its `levels`."""
    adjusted_p = special.betaincinv(genes.beta_shape1, genes.beta_shape2, levels)
    r_squared = compute_critical_r_squared(adjusted_p.to_numpy(), genes.true_df.to_numpy())
    return _compute_t_test_p(r_squared, genes.degrees_of_freedom.to_numpy())


def compute_critical_r_squared(p: np.ndarray | float, degrees_of_freedom: np.ndarray) -> np.ndarray:
    """Return the r² at which a t-test with these `degrees_of_freedom` has the p-value `p`."""
    return 1 - special.betaincinv(degrees_of_freedom / 2, 0.5, p)


def _compute_t_test_p(r_squared: np.ndarray, degrees_of_freedom: np.ndarray) -> np.ndarray:
    return special.betainc(degrees_of_freedom / 2, 0.5, 1 - r_squared.clip(1e-15, 1 - 1e-15)).clip(1e-300)


def _match_beta_moments(p: np.ndarray) -> np.ndarray:
    """Return the two shapes of the beta distribution with the mean and variance of each row of `p`."""
    mean = p.mean(1, keepdims=True)
    return np.array([mean, 1 - mean]) * (mean * (1 - mean) / p.var(1, keepdims=True).clip(1e-300) - 1)


def _fit_beta(p: np.ndarray) -> np.ndarray:
    """Return the maximum-likelihood shapes for each row of `p`, by Newton's method."""
    shapes = _match_beta_moments(p)
    mean_logs = np.array([np.log(p), np.log1p(-p)]).mean(2, keepdims=True)
    for _ in range(_NEWTON_STEPS):
        score = mean_logs - special.digamma(shapes) + special.digamma(shapes.sum(0))
        # The information is diagonal, minus a constant.
        diagonal = special.polygamma(1, shapes)
        shift = (score / diagonal).sum(0) / (1 / special.polygamma(1, shapes.sum(0)) - (1 / diagonal).sum(0))
        shapes = np.maximum(shapes + (score + shift) / diagonal, shapes / 2)
    return shapes
