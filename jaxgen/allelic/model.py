"""The scDALI tests of one feature: arrays in, arrays out.

The count of allele 1 among a cell's reads is beta-binomial, with logit rate = α + covariates + u and
u ~ N(0, σ² · state · stateᵀ). Het tests σ² = 0, Hom tests α = logit(base rate), and Joint tests both.
Cells with no reads are ignored. Each test is `fit_null`, then `score_state`, then a tail probability.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit, rel_entr
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxgen.stats.design import Design
from jaxgen.stats.families import BetaBinomial
from jaxgen.stats.glm import GLM, fit_glm
from jaxgen.stats.linalg import compute_reciprocal
from jaxgen.stats.log_tails import chi2_1_logsf
from jaxgen.stats.min_p import MinP, min_p_test
from jaxgen.stats.score import Score, ScoreTest, score_columns, score_test
from jaxgen.stats.solve import Status

ReadCounts = Int[Array, " cells"]
StateMatrix = Float[Array, "cells dims"]

# A fit ends on a step this short, in standard errors. With more cells a standard error moves p less, and the last
# step is more accurate, so the tolerance grows with the square root of the cells that inform the dispersion.
_MIN_TOLERANCE = 0.05
_MAX_TOLERANCE = 0.4
_TOLERANCE_PER_ROOT = 0.0125
# With the average logit fixed at the base rate, the likelihood may be highest with one small level at infinity.
# Continuing the model linearly this far from the base rate's logit keeps that level's information.
_MAX_LINEAR_PREDICTOR = 3.0
# A level enters α if it has this many covered cells, and at least the mean level's divided by this number.
_MIN_LEVEL_CELLS = 10
_MAX_LEVEL_RATIO = 10


class AllelicNull(NamedTuple):
    """The fit of a null model."""

    coefficients: Float[Array, " coefficients"]
    dispersion: Float[Array, ""]
    rate: Float[Array, ""]
    """The mean of the cells' rates, weighted by their precision."""
    base_rate: Float[Array, ""]
    """NaN if α is free."""
    constraint: Float[Array, " coefficients"]
    cells: Float[Array, " groups"]
    """The covered cells of each group; 0 for a group that its intercept fits perfectly."""
    trials: Float[Array, " groups"]
    """The effective number of independent reads of each group."""
    status: Int[Array, ""]
    iterations: Int[Array, ""]


@jax.jit
def heterogeneity(
    allele1: ReadCounts, total: ReadCounts, state: StateMatrix, design: Design | None = None
) -> ScoreTest:
    """Test whether the allelic rate varies with the cell state (Het).

    Args:
        allele1: Each cell's reads of allele 1.
        total: Each cell's reads of both alleles.
        state: Cells by dimensions.
        design: The donors and covariates. By default, one intercept.

    Returns:
        The score test. Its `log_p` is NaN if the null model did not converge.
    """
    return score_test(_compute_score(allele1, total, state, design, jnp.nan))


@jax.jit
def homogeneity(
    allele1: ReadCounts, total: ReadCounts, base_rate: float = 0.5, design: Design | None = None
) -> Array:
    """Test whether the overall allelic rate differs from the base rate (Hom).

    Args:
        allele1: Each cell's reads of allele 1.
        total: Each cell's reads of both alleles.
        base_rate: The rate of allele 1 without imbalance.
        design: The donors and covariates. By default, one intercept.

    Returns:
        The natural logarithm of the p-value.
    """
    return compute_hom(
        base_rate, _compute_score(allele1, total, jnp.zeros((len(total), 0)), design, base_rate)
    )


@jax.jit
def joint(
    allele1: ReadCounts,
    total: ReadCounts,
    state: StateMatrix,
    base_rate: float = 0.5,
    design: Design | None = None,
) -> MinP:
    """Test for imbalance of either kind (Joint).

    Args:
        allele1: Each cell's reads of allele 1.
        total: Each cell's reads of both alleles.
        state: Cells by dimensions, centred and scaled to a total variance of 1.
        base_rate: The rate of allele 1 without imbalance.
        design: The donors and covariates. By default, one intercept.

    Returns:
        The test, with its `log_p` and with ρ, the fraction of the imbalance that varies with the state.
    """
    return compute_joint(base_rate, _compute_score(allele1, total, state, design, base_rate))


def _compute_score(
    allele1: ReadCounts, total: ReadCounts, state: StateMatrix, design: Design | None, base_rate: float
) -> Score:
    """Fit the null model exactly and return its score, which is NaN if the fit did not converge."""
    family = BetaBinomial(jnp.asarray(total))
    design = design or Design()
    null = fit_null(family, allele1, design, base_rate, exact=True)
    score, _ = score_state(family, allele1, design, null, state)
    return Score(jnp.where(null.status == Status.OK, score.value, jnp.nan), score.information)


def fit_null(
    family: BetaBinomial,
    allele1: ReadCounts,
    design: Design,
    base_rate: ArrayLike,
    *,
    counts: Array | float = 1.0,
    categories: Int[Array, " slopes"] | np.ndarray | None = None,
    exact: bool = False,
) -> AllelicNull:
    """Fit the model without the state.

    Args:
        family: The likelihood, with the totals.
        allele1: Each row's reads of allele 1.
        design: The donors and covariates.
        base_rate: The rate at which α is fixed, or NaN for a free α.
        counts: The number of identical cells that each row represents.
        categories: The same index for the one-hot covariates of one category, and −1 for numeric covariates.
        exact: Iterate to full precision, which gradients need and a p-value does not.
    """
    counts = counts * jnp.where(family.observed(), 1.0, 0.0)
    fractions = family.response(allele1)
    group_cells = design.sum_by_group(counts)
    group_fractions = design.sum_by_group(counts * fractions)
    constraint = ~jnp.isnan(base_rate) * _build_average_row(design, counts, group_cells, categories)
    # A free intercept absorbs all information of one cell, or of cells that all show the same allele.
    is_informative = (constraint[design.n_slopes :] > 0) | (
        (group_cells > 1) & (group_fractions > 0) & (group_fractions < group_cells)
    )
    model = _build_glm(family, allele1, design, base_rate, constraint, is_informative)
    multi_read_cells = (counts * (family.total > 1)).sum()
    tolerance = jnp.clip(_TOLERANCE_PER_ROOT * jnp.sqrt(multi_read_cells), _MIN_TOLERANCE, _MAX_TOLERANCE)
    fit = fit_glm(
        family,
        allele1,
        model.design,
        offset=model.offset,
        counts=counts * model.counts,
        reach=model.reach,
        tolerance=None if exact else tolerance,
    )
    effective_trials = counts * family.compute_effective_trials(fit.dispersion)
    return AllelicNull(
        coefficients=fit.coefficients,
        dispersion=fit.dispersion,
        rate=jnp.average(fractions, weights=effective_trials),
        base_rate=jnp.asarray(base_rate),
        constraint=constraint,
        cells=is_informative * group_cells,
        trials=design.sum_by_group(effective_trials),
        status=fit.status,
        iterations=fit.iterations,
    )


def score_state(
    family: BetaBinomial, allele1: ReadCounts, design: Design, null: AllelicNull, state: StateMatrix
) -> tuple[Score, Float[Array, ""]]:
    """Return the score of the intercept and of each column of `state`, and the residual degrees of freedom."""
    model = _build_glm(family, allele1, design, null.base_rate, null.constraint, null.cells > 0)
    score, regression = score_columns(model.linearise(null.coefficients, null.dispersion), state)

    # At a rate fitted to N reads, μ(1 − μ) is too small by a factor 1 − 1/N. With many small donors that
    # inflates the type I error, so undo it, as the Cochran-Mantel-Haenszel test does.
    intercept_bias = (1 - null.constraint[design.n_slopes :]) * compute_reciprocal(null.trials)
    bias = intercept_bias + regression.rank * compute_reciprocal(null.trials.sum())
    weights = regression.group_weights * (1 - compute_reciprocal(null.cells))
    inflation = 1 + (weights * bias / (1 - jnp.minimum(bias, 0.5))).sum() * compute_reciprocal(weights.sum())
    degrees_of_freedom = null.cells.sum() - (null.cells > 0).sum() - regression.rank
    return Score(score.value, inflation * score.information), degrees_of_freedom


def compute_hom(base_rate: ArrayLike, score: Score) -> Array:
    """Return Hom's log p-value, from the `score` with α fixed at `base_rate`."""
    value, information = _adjust_for_skew(score, base_rate)
    return chi2_1_logsf(value[0] ** 2 / information[0, 0])


def compute_joint(base_rate: ArrayLike, score: Score) -> MinP:
    """Return Joint's result, from the `score` with α fixed at `base_rate`."""
    return min_p_test(_adjust_for_skew(score, base_rate))


def _adjust_for_skew(score: Score, base_rate: ArrayLike) -> Score:
    """Widen the null distribution of a score under a fixed α, on the side where its tail is heavier than normal.

    That is the side of the rarer allele, so nothing changes at a base rate of ½. The intercept's statistic
    is limited to the binomial deviance, and the state's scores get the variance of the observed rate.
    """
    column = score.information[0]
    variance = base_rate * (1 - base_rate)
    rate = jnp.clip(base_rate + variance * score.value[0] * compute_reciprocal(column[0]), 1e-9, 1 - 1e-9)
    deviance = 2 * (rel_entr(rate, base_rate) + rel_entr(1 - rate, 1 - base_rate))
    intercept_factor = jnp.maximum((rate - base_rate) ** 2 / variance / (deviance + 1e-12), 1.0)
    state_factor = jnp.maximum(rate * (1 - rate) / variance, 1.0)
    intercept_information = jnp.outer(column, column) * compute_reciprocal(column[0])
    information = state_factor * score.information + (intercept_factor - state_factor) * intercept_information
    return Score(score.value, information)


def _build_glm(
    family: BetaBinomial,
    allele1: ReadCounts,
    design: Design,
    base_rate: ArrayLike,
    constraint: Array,
    is_informative: Bool[Array, " groups"],
) -> GLM:
    is_free = jnp.isnan(base_rate)
    counts = jnp.where(family.observed() & design.expand_groups(is_informative), 1.0, 0.0)
    offset = jnp.where(is_free, 0.0, logit(base_rate))
    max_linear_predictor = jnp.where(is_free, jnp.inf, _MAX_LINEAR_PREDICTOR)
    return GLM(family, allele1, design.add_constraint(constraint), offset, counts, max_linear_predictor)


def _build_average_row(
    design: Design, counts: Array, group_cells: Array, categories: Array | np.ndarray | None
) -> Array:
    """Return the row of the design whose logit rate is α: numeric covariates at 0, levels weighted equally."""
    slopes = jnp.zeros(design.n_slopes)
    if design.covariates is not None and categories is not None:
        level_cells: Array = (counts @ design.covariates) * (categories >= 0)
        slopes = _compute_level_weights(level_cells * (categories[:, None] == categories)).diagonal()
    return jnp.concatenate([slopes, _compute_level_weights(group_cells)])


def _compute_level_weights(cells: Float[Array, "*categories levels"]) -> Float[Array, "*categories levels"]:
    """Return equal weights for a category's levels, but 0 for those with few `cells`, whose noise would dominate."""
    mean = cells.sum(-1, keepdims=True) * compute_reciprocal((cells > 0).sum(-1, keepdims=True))
    minimum = jnp.minimum(
        jnp.maximum(_MIN_LEVEL_CELLS, mean / _MAX_LEVEL_RATIO), cells.max(-1, keepdims=True)
    )
    is_included = (cells > 0) & (cells >= minimum)
    return is_included * compute_reciprocal(is_included.sum(-1, keepdims=True))
