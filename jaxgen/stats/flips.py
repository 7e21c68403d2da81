"""The sign-flip test of Q = |Σ g_d r_d|², for the dosage g_d and the score vector r_d of each donor d.

Under the null hypothesis, the sum of the terms of each family of related donors is symmetric about 0.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxgen.stats.flip_tail import compute_flip_logsf
from jaxgen.stats.linalg import get_triangle_indices
from jaxgen.stats.log_tails import compute_cumulant_logsf
from jaxgen.stats.power_sums import PowerSum, compute_power_sums
from jaxgen.stats.precision import require_float64
from jaxgen.stats.saddlepoint import interpolate_tails

REFINEMENT_THRESHOLD = 1e-3
"""The p-value below which the saddlepoint approximation refines the tail."""
# The saddlepoint may multiply log p by at most this factor. A larger factor occurs only where Q is near its maximum,
# as with few donors, and there the integration is unreliable.
_MAX_LOG_P_RATIO = 1.3


class Families(NamedTuple):
    """Groups of related donors, whose signs flip together. Build one with `from_labels`.

    Attributes:
        labels: The zero-based family index of each donor.
        first: The first donor of each unordered pair within a family, including each donor paired with itself.
        second: The second donor of each pair.
    """

    labels: Int[np.ndarray, " donors"]
    first: Int[np.ndarray, " pairs"]
    second: Int[np.ndarray, " pairs"]

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> "Families":
        """Group donors by their family labels.

        Args:
            labels: A sortable label for each donor. Relatives have equal labels.

        Returns:
            The families, numbered in the order of their sorted labels.
        """
        labels = np.unique(labels, return_inverse=True)[1]
        return cls(labels, *np.nonzero(np.triu(labels[:, None] == labels)))


class Cumulants(NamedTuple):
    """The result of `flip_cumulants`.

    Attributes:
        mean: The mean of each variant's Q.
        variance: The variance of each variant's Q.
        third_cumulant: The third central moment of each variant's Q.
        squared_norms: The squared norm of each family's term, padded with zeros to the shape (variants, donors).
    """

    mean: Float[Array, " variants"]
    variance: Float[Array, " variants"]
    third_cumulant: Float[Array, " variants"]
    squared_norms: Float[Array, "variants donors"]


class FlipSums(NamedTuple):
    """Sums over the families' terms t, for each variant. Those of independent sets of terms add.

    Attributes:
        total: Σ t.
        products: The upper triangle of Σ t tᵀ. Here and below, t is rescaled for its leverage h.
        weighted_products: That of Σ |t|² t tᵀ.
        fourth_powers: Σ |t|⁴.
        sixth_powers: Σ |t|⁶.
        residual_squares: Σ (1 − h) |t|².
    """

    total: Float[Array, "variants dims"]
    products: Float[Array, "variants pairs"]
    weighted_products: Float[Array, "variants pairs"]
    fourth_powers: Float[Array, " variants"]
    sixth_powers: Float[Array, " variants"]
    residual_squares: Float[Array, " variants"]

    def compute_cumulants(self) -> tuple[Array, Array, Array]:
        """Return the first three cumulants of Q."""
        v = self.products
        i, j = np.triu_indices(self.total.shape[1])
        indices = get_triangle_indices(self.total.shape[1])
        matrices = v[:, indices]
        v_squared = (matrices @ matrices)[:, i, j]
        doubled_v = v * np.where(i == j, 1.0, 2.0)
        quadratic_sum = (doubled_v * v).sum(1) - self.fourth_powers
        cubic_sum = (doubled_v * (v_squared - 3 * self.weighted_products)).sum(1) + 2 * self.sixth_powers
        return v[:, indices.diagonal()].sum(1), 2 * quadratic_sum, 8 * cubic_sum

    def approximate_tail(self) -> tuple[Array, Array]:
        """Return the log p-value of the χ² approximation, and the statistic Q that it is the tail of."""
        mean, variance, third_cumulant = self.compute_cumulants()
        has_variance = variance > 1e-8 * mean**2
        # Dividing the terms by √(1 − h) restores the mean of Q, but overstates its variance where a few terms dominate
        # tr V². Scaling Q about its mean corrects that, to first order in h.
        exponent = self.fourth_powers / (self.fourth_powers + variance / 2)
        shrinkage = jnp.where(has_variance, (self.residual_squares / mean) ** exponent, 1.0)
        statistic = mean + ((self.total**2).sum(1) - mean) / shrinkage
        log_p = compute_cumulant_logsf(
            statistic, mean, jnp.where(has_variance, variance, 1.0), third_cumulant
        )
        return jnp.where(has_variance, log_p, jnp.nan), statistic


def flip_cumulants(
    dosages: Float[Array, "variants donors"],
    scores: Float[Array, "donors dims"],
    families: Families | None = None,
) -> Cumulants:
    """Compute the exact first three cumulants of Q = |dosages · scores|² over all sign flips.

    Args:
        dosages: The centred dosages, of shape (variants, donors).
        scores: The score vectors, of shape (donors, dims).
        families: The groups of donors that flip together. By default each donor flips independently.

    Returns:
        The cumulants of each variant.
    """
    sums = sum_flip_terms(dosages, scores, families, jnp.zeros(len(scores)))
    if families is None:
        squared_norms = dosages**2 * (scores**2).sum(1)
    else:
        squared_norms = _sum_family_products(dosages, scores, families)[2]
    return Cumulants(*sums.compute_cumulants(), squared_norms)


def _sum_family_products(dosages: Array, scores: Array, families: Families) -> tuple[Array, Array, Array]:
    """Return the upper triangles of V = Σ t tᵀ and of Σ |t|² t tᵀ over the families' terms t, and each |t|²."""
    # V is linear in the products of the dosages of pairs of relatives, so one matrix product gives it for all variants.
    i, j = np.triu_indices(scores.shape[1])
    labels, first, second = map(jnp.asarray, families)
    dosage_products = dosages[:, first] * dosages[:, second] * jnp.where(first == second, 0.5, 1.0)
    score_products = scores[first][:, i] * scores[second][:, j] + scores[second][:, i] * scores[first][:, j]
    pair_terms = dosage_products * 2 * (scores[first] * scores[second]).sum(1)
    squared_norms = jax.ops.segment_sum(pair_terms.T, labels[first], len(labels)).T
    weighted_v = (dosage_products * squared_norms[:, labels[first]]) @ score_products
    return dosage_products @ score_products, weighted_v, squared_norms


def sign_flip_test(
    g: Float[Array, "variants donors"],
    r: Float[Array, "donors dims"],
    families: Families | None = None,
    leverage: Float[Array, " donors"] | None = None,
    *,
    refine: bool = True,
) -> Float[Array, " variants"]:
    """Test each variant's Q = |g · r|² against its distribution over all sign flips. Requires float64.

    The p-value is that of the shifted χ² with the first three cumulants of Q. That tail is too light in large
    cohorts, so below p = 0.001 a saddlepoint approximation replaces it. Gradients are those of the χ² approximation.

    Args:
        g: The centred dosages, of shape (variants, donors).
        r: The score vectors, of shape (donors, dims).
        families: The groups of donors that flip together. By default each donor flips independently.
        leverage: If `g` and `r` are residuals of a regression, each family's leverage h in that
            regression, padded to the number of donors.
        refine: Whether to use the saddlepoint approximation. With False, every variant has the same cost.

    Returns:
        The natural log of each variant's p-value; NaN where flips do not change Q.
    """
    require_float64(g, r)
    leverage = jnp.zeros(len(r)) if leverage is None else leverage
    log_p, statistic = sum_flip_terms(g, r, families, leverage).approximate_tail()
    if not refine:
        return log_p
    fixed = jax.lax.stop_gradient((log_p, statistic, g, r, leverage))
    return log_p + _compute_tail_corrections(*fixed, families)


def sum_flip_terms(g: Array, r: Array, families: Families | None, leverage: Array) -> FlipSums:
    """Return the sums of each variant's terms. The arguments are those of `sign_flip_test`."""
    return compute_power_sums(g, declare_flip_sums(g, r, families, leverage))


def declare_flip_sums(g: Array, r: Array, families: Families | None, leverage: Array) -> PyTree:
    """Return the `FlipSums` of `sum_flip_terms`, for `compute_power_sums`."""
    scores, residual_fractions = _rescale_scores(r, families, leverage)
    if families is not None:
        *products, norms = _sum_family_products(g, scores, families)
        sums = (x.sum(1) for x in (norms**2, norms**3, norms * residual_fractions))
        return FlipSums._make([PowerSum(1, r), *products, *sums])
    i, j = np.triu_indices(r.shape[1])
    score_products = scores[:, i] * scores[:, j]
    norms = (scores**2).sum(1)
    return FlipSums._make(
        [
            PowerSum(1, r),
            PowerSum(2, score_products),
            PowerSum(4, norms[:, None] * score_products),
            PowerSum(4, norms**2),
            PowerSum(6, norms**3),
            PowerSum(2, norms * residual_fractions),
        ]
    )


def list_flip_terms(
    dosage: Float[Array, " donors"], r: Array, families: Families | None, leverage: Array
) -> Float[Array, "donors dims"]:
    """Return each family's rescaled term for one variant, padded with zeros."""
    terms = dosage[:, None] * _rescale_scores(r, families, leverage)[0]
    return terms if families is None else jax.ops.segment_sum(terms, families.labels, len(terms))


def compute_tail_correction(log_p: Array, statistic: Array, terms: Float[Array, "terms dims"]) -> Array:
    """Return what the saddlepoint adds to one variant's `log_p` of `FlipSums.approximate_tail`. It has no gradient."""
    log_p, statistic, terms = jax.lax.stop_gradient((log_p, statistic, terms))
    refined = jnp.fmax(compute_flip_logsf(statistic, terms), _MAX_LOG_P_RATIO * log_p)
    return interpolate_tails(log_p, refined, REFINEMENT_THRESHOLD) - log_p


def _rescale_scores(scores: Array, families: Families | None, leverage: Array) -> tuple[Array, Array]:
    """Return the `scores` divided by √(1 − h), and each family's 1 − h."""
    fractions = jnp.maximum(1 - leverage, 0.01)
    return scores / jnp.sqrt(fractions if families is None else fractions[families.labels])[
        :, None
    ], fractions


def _compute_tail_corrections(
    log_p: Array, statistic: Array, dosages: Array, scores: Array, leverage: Array, families: Families | None
) -> Float[Array, " variants"]:
    """Return the correction of each `log_p`. The loop visits only the variants below `REFINEMENT_THRESHOLD`."""
    order = jnp.argsort(log_p)

    def refine_variant(rank: Array, corrections: Array) -> Array:
        variant = order[rank]
        terms = list_flip_terms(jnp.asarray(dosages)[variant], scores, families, leverage)
        return corrections.at[variant].set(compute_tail_correction(log_p[variant], statistic[variant], terms))

    return jax.lax.fori_loop(
        0, (log_p < np.log(REFINEMENT_THRESHOLD)).sum(), refine_variant, jnp.zeros_like(log_p)
    )
