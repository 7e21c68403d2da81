"""The score test of a variance component with a linear kernel."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.stats.glm import GLMFit, WorkingModel
from jaxgen.stats.linalg import RANK_TOLERANCE, decompose_symmetric
from jaxgen.stats.precision import require_float64
from jaxgen.stats.regression import Regression
from jaxgen.stats.solve import Status
from jaxgen.stats.tails import chi2_mixture_logsf

Matrix = TypeVar("Matrix", Array, np.ndarray)


class Score(NamedTuple):
    """The score for adding columns C to a null model, whose projection matrix is P₀.

    The first column of C is a constant. Its entries are 0 if the null model has an unconstrained intercept.

    Attributes:
        value: The score CᵀP₀y, of shape (dims,).
        information: The covariance of `value` under the null, CᵀP₀C, of shape (dims, dims).
    """

    value: Float[Array, " dims"]
    information: Float[Array, "dims dims"]


class ScoreTest(NamedTuple):
    """The result of a variance-component score test.

    Attributes:
        statistic: The test statistic Q.
        log_p: The natural log of the p-value; NaN unless `status` is `Status.OK`.
        status: A `Status` code.
    """

    statistic: Float[Array, ""]
    log_p: Float[Array, ""]
    status: Int[Array, ""]


def score_columns(null: WorkingModel, columns: Float[Array, "rows dims"]) -> tuple[Score, Regression]:
    """Compute the score for adding a constant and `columns` to a null model.

    Args:
        null: The working model at the null fit, from `GLMFit.build_working_model`.
        columns: The columns to test, of shape (rows, dims), in float64.

    Returns:
        The score, with dims + 1 entries and the constant first, and the regression of `columns` on the null design.
        A column that the design spans has a score and an information of 0.
    """
    require_float64(columns, null.weights)
    regression = null.fit_regression(columns)
    constant_products = regression.constant_products
    products = regression.residual_products
    is_informative = jnp.append(True, jnp.diagonal(products) > RANK_TOLERANCE * regression.squares)
    products = jnp.vstack([constant_products, jnp.column_stack([constant_products[1:-1], products])])
    value = is_informative * products[:, -1]
    information = jnp.outer(is_informative, is_informative) * products[:, :-1]
    return Score(value, information), regression


def score_test(score: Score) -> ScoreTest:
    """Test jointly the columns after the constant.

    Args:
        score: The score, as `score_columns` returns it.

    Returns:
        The test of Q = ½ |score|² against its null distribution: a mixture of χ²₁ variables whose weights are half the
        eigenvalues of the information. The status is `Status.NO_INFORMATION` if no weight is positive.
    """
    statistic = (score.value[1:] ** 2).sum() / 2
    return run_mixture_test(statistic, decompose_symmetric(score.information[1:, 1:])[0] / 2)


def run_mixture_test(statistic: Array, weights: Float[Array, " terms"]) -> ScoreTest:
    """Test `statistic` against the null distribution Σ `weights` · χ²₁."""
    is_informative = weights.max() > 0
    log_p = jnp.where(is_informative, chi2_mixture_logsf(statistic, weights), jnp.nan)
    return ScoreTest(statistic, log_p, jnp.where(is_informative, Status.OK, Status.NO_INFORMATION))


@jax.jit
def variance_component_test(null: GLMFit, state: Float[Array, "rows dims"]) -> ScoreTest:
    """Test for a random effect with the covariance σ² · state · stateᵀ in addition to a fitted GLM.

    Args:
        null: The null model, from `fit_glm`.
        state: The factor of the linear kernel, such as the cells' states, of shape (rows, dims), in float64.

    Returns:
        The score test of σ² = 0. If `null` did not converge, the result has its status and a `log_p` of NaN.
    """
    test = score_test(score_columns(null.build_working_model(), state)[0])
    is_converged = null.status == Status.OK
    log_p = jnp.where(is_converged, test.log_p, jnp.nan)
    return ScoreTest(test.statistic, log_p, jnp.where(is_converged, test.status, null.status))


def normalise_kernel(factor: Matrix) -> Matrix:
    """Centre and scale the factor C of a linear kernel, so that N(0, CCᵀ) has an expected sample variance of 1.

    Args:
        factor: A NumPy or JAX array of shape (rows, dims).

    Returns:
        An array of the same type and shape, whose columns have means of 0 and variances that sum to 1.
    """
    centred = factor - factor.mean(0)
    return centred / ((centred**2).sum() / (len(factor) - 1)) ** 0.5
