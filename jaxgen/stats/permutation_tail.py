"""The tail of S = Σ g_d e_d over permutations of the genotypes g among the donors.

Skewed scores e and a rare allele give S a far heavier tail than Student's t has. Skovgaard's double saddlepoint
approximates it: each donor draws a genotype independently, conditional on the genotype counts.
"""

from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.stats.linalg import compute_reciprocal, invert_semidefinite
from jaxgen.stats.saddlepoint import compute_saddlepoint_logsf
from jaxgen.stats.solve import find_root

_BINS_PER_TAIL = 24
# This fraction of the variance is modelled as normal, so that every statistic has a saddlepoint.
_NORMAL_FRACTION = 0.02


class ScoreBins(NamedTuple):
    """Centred scores with a sum of squares of 1, in bins of adjacent ranks. Each extreme score has a separate bin.

    Attributes:
        means: The mean score in each bin.
        sizes: The number of donors in each bin.
    """

    means: Float[Array, " bins"]
    sizes: Float[Array, " bins"]


def compute_score_bins(scores: Float[Array, " donors"]) -> ScoreBins:
    """Bin a trait's `scores`, so that the cost of a tail probability does not depend on the number of donors."""
    donor_count = len(scores)
    lower_edges = np.rint(np.geomspace(1, donor_count / 2, _BINS_PER_TAIL)).astype(int)
    edges = np.unique(np.r_[0, lower_edges, donor_count - lower_edges, donor_count])
    centred = scores - scores.mean()
    sums = jnp.append(0.0, jnp.sort(centred).cumsum())[edges]
    means = jnp.diff(sums) / np.diff(edges) * jnp.sqrt(compute_reciprocal(centred @ centred))
    return ScoreBins(means, jnp.diff(edges).astype(means.dtype))


def compute_genotype_frequencies(
    dosages: Float[Array, "*variants donors"], weights: Float[Array, " donors"]
) -> Float[Array, "*variants 3"]:
    """Return the weighted frequencies of 0, 1 and 2 alleles. A fractional dosage is split between its neighbours."""
    mean = (dosages * weights).sum(-1) / weights.sum()
    homozygous = (jnp.maximum(dosages - 1, 0) * weights).sum(-1) / weights.sum()
    return jnp.maximum(jnp.stack([1 - mean + homozygous, mean - 2 * homozygous, homozygous], -1), 0.0)


def compute_permutation_log_p(z: Float[Array, ""], bins: ScoreBins, frequencies: Float[Array, " 3"]) -> Array:
    """Return log P(|S| ≥ |z| sd(S)) over all permutations, for |z| above about 1.

    Args:
        z: The observed S divided by its standard deviation.
        bins: The donors' scores.
        frequencies: The fractions of donors with 0, 1 and 2 alleles.
    """
    donor_count = bins.sizes.sum()
    # An empty genotype class would leave its multiplier without a finite root.
    frequencies = (frequencies + 1e-3 / donor_count) / (1 + 3e-3 / donor_count)
    genotypes = np.arange(3) - frequencies @ np.arange(3.0)
    genotypes *= jnp.sqrt((1 - _NORMAL_FRACTION) * (1 - 1 / donor_count) / (frequencies @ genotypes**2))
    normal_variance = 1 - (1 - _NORMAL_FRACTION) * (bins.sizes @ bins.means**2)
    # Each genotype's centred contributions: to S for a score of 1, and to the counts of genotypes 1 and 2.
    features = jnp.vstack([genotypes, (np.eye(3) - frequencies).T[1:]])
    scales = jnp.vstack([bins.means, jnp.ones((2, len(bins.means)))])
    score_axis = np.array([1.0, 0.0, 0.0])

    def compute_cumulants(tilt: Array) -> tuple[Array, Array, Array]:
        """Return the cumulant generating function at `tilt`, with its gradient and its Hessian."""
        offsets = jnp.log(frequencies) + (tilt[1:, None] * features[1:]).sum(0)
        logits = [offsets[k] + tilt[0] * genotypes[k] * bins.means for k in range(3)]
        max_logit = reduce(jnp.maximum, logits)
        odds = [jnp.exp(logit - max_logit) for logit in logits]
        total = sum(odds)
        mean = reduce(jnp.add, (odds[k] / total * features[:, k, None] for k in range(3)))
        products = sum(
            odds[k] / total * jnp.outer(features[:, k], features[:, k])[..., None] for k in range(3)
        )
        covariance = (products - mean * mean[:, None]) * scales * scales[:, None]
        return (
            (bins.sizes * (max_logit + jnp.log(total))).sum() + normal_variance * tilt[0] ** 2 / 2,
            (bins.sizes * scales * mean).sum(1) + normal_variance * tilt * score_axis,
            (bins.sizes * covariance).sum(2) + normal_variance * np.diag(score_axis),
        )

    def propose_step(tilt: Array, target: Array) -> tuple[Array, Array]:
        _, mean, covariance = compute_cumulants(tilt)
        score = target * score_axis - mean
        step = invert_semidefinite(covariance, jnp.zeros(3))[0] @ score
        return score, step / jnp.maximum(jnp.abs(step).max() / (3 + jnp.abs(tilt).max()), 1.0)

    def compute_log_tail(target: Array) -> Array:
        tilt = find_root(propose_step, jnp.zeros(3), target, 0.03, 20).value
        value, _, covariance = compute_cumulants(tilt)
        _, pivots = invert_semidefinite(covariance, jnp.zeros(3))
        determinant_ratio = pivots.prod() / (donor_count**2 * frequencies.prod())
        return compute_saddlepoint_logsf(
            tilt[0] * target - value, jnp.abs(tilt[0]) * jnp.sqrt(determinant_ratio)
        )

    return jnp.minimum(jax.nn.logsumexp(jax.vmap(compute_log_tail)(jnp.array([z, -z]))), 0.0)
