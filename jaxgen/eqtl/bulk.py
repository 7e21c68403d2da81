"""Deciding how to test normalised bulk values, from their distribution over the donors."""

import numpy as np
from scipy import sparse

from jaxgen.matrix.lines import split_by_entry_count
from jaxgen.matrix.operations import Matrix, map_chunks
from jaxgen.messages import logger
from jaxgen.prep.expression import normalise_quantiles
from jaxgen.stats.normality import compute_nonnormality, compute_skewness_and_kurtosis

# Beyond this median skewness, a linear model of the values has much less power than one of their normal scores.
_MAX_SKEWNESS = 1.0
# The median of `compute_nonnormality` over normal genes is about 0.5.
_MAX_NONNORMALITY = 1.5
_BLOCK_VALUES = 2**16


def normalise_bulk_values(expression: Matrix) -> tuple[Matrix, bool]:
    """Inverse-normal transform skewed values, such as TPM, and leave others as they are.

    The decision holds for all genes, so that their slopes are in the same units.

    Returns:
        The expression, and whether most of its genes are normally distributed.
    """
    blocks = split_by_entry_count(np.arange(expression.shape[1] + 1) * expression.shape[0], _BLOCK_VALUES)
    statistics = np.hstack([_describe_genes(expression[:, genes].T.toarray()) for genes in blocks])
    if not statistics.size:
        return expression, False
    skewness, nonnormality = np.median(statistics, axis=1)
    if skewness > _MAX_SKEWNESS:
        logger.info(
            f"Expression: values with a median skewness of {skewness:.1f}, inverse-normal transformed gene by gene. "
            "Slopes are in standard deviations."
        )
        return map_chunks(
            lambda part, _: sparse.csc_array(normalise_quantiles(part.T.toarray()).T), expression
        ), True
    logger.info("Expression: normalised values, taken as they are.")
    return expression, bool(nonnormality < _MAX_NONNORMALITY * (1 + 4 / statistics.shape[1]))


def _describe_genes(values: np.ndarray) -> np.ndarray:
    """Return the skewness and the non-normality of each row that is not constant."""
    values = values[np.fmax.reduce(values, 1) > np.fmin.reduce(values, 1)].astype(float)
    observed = np.isfinite(values)
    values = np.nan_to_num(values)
    return np.array(
        [compute_skewness_and_kurtosis(values, observed)[0], compute_nonnormality(values, observed)]
    )
