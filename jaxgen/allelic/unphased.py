"""The tests of one feature in a cohort where each donor's allele 1 may be either haplotype: arrays in, arrays out.

The effects of the state and of the covariates differ by donor: the kernel is R ⊙ K. A statistic is then a sum over
donors of squared scores, which is invariant to swapping a donor's alleles.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxgen.allelic.model import AllelicNull, ReadCounts, StateMatrix
from jaxgen.stats.design import Design
from jaxgen.stats.families import BetaBinomial
from jaxgen.stats.glm import GLM
from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal, decompose_symmetric, invert_semidefinite
from jaxgen.stats.min_p import MinP
from jaxgen.stats.multiple import acat
from jaxgen.stats.score import Score, ScoreTest, run_mixture_test

_RHO_GRID = np.array([0, 0.5, 0.8, 0.95, 1])


def score_donors(
    family: BetaBinomial, allele1: ReadCounts, design: Design, null: AllelicNull, state: StateMatrix
) -> tuple[Score, Float[Array, ""]]:
    """Return each donor's score of a constant and of `state`, and the residual degrees of freedom.

    The groups of `design` are the donors. `null` has no covariates, and a rate that is ½ or free in each donor.
    """
    is_free = jnp.isnan(null.base_rate)
    donors = Design(None, design.groups, design.n_groups)
    is_informative = jnp.broadcast_to(~is_free | (null.cells > 0), design.n_groups)
    model = GLM.from_data(family, allele1, donors, counts=donors.expand_groups(is_informative))
    _, _, residuals, weights = model.linearise(is_free * is_informative * null.coefficients, null.dispersion)

    covariates = jnp.zeros((len(weights), 0)) if design.covariates is None else design.covariates
    inverse_weights = compute_reciprocal(donors.sum_by_group(weights))
    means = donors.sum_by_group(weights[:, None] * covariates) * inverse_weights[:, None]
    # Centred within the donor, covariates cannot absorb what Hom tests.
    centred = covariates - donors.expand_groups(means)
    ones = jnp.ones_like(weights)
    columns = jnp.column_stack([is_free * ones, centred, ones, state, residuals])
    products = donors.sum_by_group(weights[:, None, None] * columns[:, :-1, None] * columns[:, None])

    def score_donor(products: Array, trials: Array) -> tuple[Score, Array]:
        """Project the first n columns, the nuisance effects, out of one donor's cross-products."""
        n = 1 + design.n_slopes
        squares = products.diagonal()
        inverse, pivots = invert_semidefinite(products[:n, :n], jnp.full(n, RANK_TOLERANCE * squares[n]))
        projected = products[n:, n:] - products[n:, :n] @ inverse @ products[:n, n:]
        is_variable = projected.diagonal() > RANK_TOLERANCE * squares[n:]
        inflation = 1 / (1 - is_free * jnp.minimum(compute_reciprocal(trials), 0.5))  # as in `score_state`
        information = inflation * jnp.outer(is_variable, is_variable) * projected[:, :-1]
        return Score(is_variable * projected[:, -1], information), (pivots > 0).sum()

    score, ranks = jax.vmap(score_donor)(products, jnp.broadcast_to(null.trials, design.n_groups))
    return score, model.counts.sum() - ranks.sum()


def compute_het(score: Score) -> ScoreTest:
    """Return Het's result, from the donors' `score` at their free rates."""
    return _test_summed_scores(score, 1.0)


def compute_hom(base_rate: ArrayLike, score: Score) -> Float[Array, ""]:
    """Return Hom's log p-value. `base_rate` is always ½, and only matches the signature of the phased test."""
    return _test_summed_scores(Score(score.value[:, :1], score.information[:, :1, :1]), 0.0).log_p


def compute_joint(base_rate: ArrayLike, score: Score) -> MinP:
    """Return the Cauchy combination over ρ: with many intercepts, the minimum p has no one-dimensional integral."""
    log_p_values = jax.lax.map(lambda rho: _test_summed_scores(score, rho).log_p, _RHO_GRID)
    rho = jnp.asarray(_RHO_GRID)[jnp.nanargmin(log_p_values)]
    return MinP(acat(log_p_values), rho, jnp.nanmin(log_p_values))


def _test_summed_scores(score: Score, rho: Array | float) -> ScoreTest:
    """Test the kernel R ⊙ ((1 − ρ) 11ᵀ + ρ CCᵀ)."""
    scales = jnp.sqrt(jnp.append(1 - rho, jnp.full(score.value.shape[1] - 1, rho)))
    eigenvalues = jax.vmap(decompose_symmetric)(score.information * jnp.outer(scales, scales))[0]
    return run_mixture_test(((scales * score.value) ** 2).sum() / 2, eigenvalues.ravel() / 2)
