"""The prior probability that a factor regulates a gene."""

from numbers import Real

import numpy as np

from jaxgen.errors import InputError

FALSE_NEGATIVE_RATE = 0.001
FALSE_POSITIVE_RATE = 0.01
DENSE_LOG_ODDS = np.log(99)
_SPARSE_LOG_ODDS = -np.log(99)
_COVARIATE_LOG_ODDS = 30
# Log odds against inclusion count once for each this many cells, so that they keep pace with the likelihood.
_CELLS_PER_ANNOTATION = 100


def prior_odds(
    membership: np.ndarray,
    cells: int,
    covariates: int = 1,
    dense: int = 3,
    sparse: int = 0,
    *,
    false_negative_rate: float = FALSE_NEGATIVE_RATE,
    false_positive_rate: float = FALSE_POSITIVE_RATE,
) -> np.ndarray:
    """Compute the prior log odds that each factor regulates each gene.

    Args:
        membership: Sets by genes: whether a set has a gene.
        cells: The number of cells. Above 100, the log odds of sparse factors and of genes outside a set are
            multiplied by `cells` / 100.
        covariates: The number of covariates, with the intercept.
        dense: The number of dense factors.
        sparse: The number of sparse factors.
        false_negative_rate: The prior probability that a set's factor regulates a gene outside the set.
        false_positive_rate: The prior probability that it does not regulate a gene of the set.

    Returns:
        Factors by genes. The rows are the covariates, the sets, the dense factors and the sparse factors.

    Raises:
        InputError: If a rate is not above 0 and below 0.5.
    """
    require_error_rates(false_negative_rate=false_negative_rate, false_positive_rate=false_positive_rate)
    multiplier = max(cells / _CELLS_PER_ANNOTATION, 1)
    gene_count = membership.shape[1]
    member_log_odds = -_compute_logit(false_positive_rate)
    non_member_log_odds = multiplier * _compute_logit(false_negative_rate)
    return np.vstack(
        [
            np.full((covariates, gene_count), _COVARIATE_LOG_ODDS),
            np.where(membership, member_log_odds, non_member_log_odds),
            np.full((dense, gene_count), DENSE_LOG_ODDS),
            np.full((sparse, gene_count), multiplier * _SPARSE_LOG_ODDS),
        ]
    )


def require_error_rates(**rates: object) -> None:
    """Require that each of the `rates` lies in (0, 0.5). From 0.5 on, the prior would not favour the annotation."""
    for parameter, rate in rates.items():
        if not (isinstance(rate, Real) and 0 < float(rate) < 0.5):
            raise InputError(f"`{parameter}` must be a probability above 0 and below 0.5, not {rate!r}.")


def _compute_logit(probability: float) -> float:
    return np.log(float(probability)) - np.log1p(-float(probability))
