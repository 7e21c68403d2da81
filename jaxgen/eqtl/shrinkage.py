"""Empirical Bayes shrinkage of effects in several groups, in the manner of mash (Urbut et al. 2019).

The prior of a gene's effects is a mixture of zero and of normal distributions: patterns of sharing, each at several
scales. The mixture's weights are fitted to all genes.

A lead variant is the best of m effective tests, and has a prior probability of 1 / m of being the one with the effect.
So its Bayes factors are divided by m, and the lead variant of a gene without an eQTL is shrunk to zero.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

_SCALE_COUNT = 12
_EM_STEPS = 300
# The pseudo-observations of the zero component, as in mash, and of each pattern. With few genes, the latter keep a
# pattern that no gene has shown yet possible.
_NULL_PRIOR = 9.0
_PATTERN_PRIOR = 0.25
_CORRELATIONS = (0.0, 0.25, 0.5, 0.75, 0.9)
# Patterns are learnt from the data if this many genes for each group have an effect.
_MIN_GENES_PER_GROUP = 5
_LEARNT_COMPONENTS = 3
_BLOCK_VALUES = 2**21


class Estimates(NamedTuple):
    """Each gene's estimated effects at its lead variant.

    Attributes:
        slopes: Genes by groups, with NaN for a group without an estimate.
        errors: Their standard errors.
        correlations: Genes by groups by groups: the correlation of the errors.
        test_counts: The effective number of variants that each lead was chosen from.
    """

    slopes: np.ndarray
    errors: np.ndarray
    correlations: np.ndarray
    test_counts: np.ndarray


class Posterior(NamedTuple):
    """The `mean`, `sd` and local false sign rate `lfsr` of each effect, as genes by groups."""

    mean: np.ndarray
    sd: np.ndarray
    lfsr: np.ndarray


class _Evidence(NamedTuple):
    """The likelihood of one pattern for a block of genes, along the `axes` that diagonalise it."""

    axes: np.ndarray
    scores: np.ndarray
    variances: np.ndarray
    """Genes by axes by scales: the posterior variances."""
    log_zero_factors: np.ndarray
    """Genes by scales: the log Bayes factor of estimates that are all 0."""

    def compute_log_factors(self, test_counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log Bayes factors of an effect at the lead variant, and of one at any variant."""
        gains = (self.scores**2 * self.variances).sum(1) / 2
        at_lead = self.log_zero_factors + gains - np.log(test_counts)[:, None]
        elsewhere = self.log_zero_factors + np.log((1 - 1 / test_counts).clip(1e-300))[:, None]
        return at_lead, np.logaddexp(at_lead, elsewhere)


def shrink_effects(estimates: Estimates, clades: np.ndarray) -> Posterior:
    """Fit the prior, and return the posterior of each effect; NaN where there is no estimate.

    Args:
        estimates: Those of all genes, with or without an eQTL.
        clades: Groups by sets of groups that may share an effect, as indicators. Their complements are tried too.
    """
    is_missing = np.isnan(estimates.slopes / estimates.errors)
    patterns = _list_patterns(estimates, clades)
    smallest = np.quantile(estimates.errors[~is_missing], 0.1)
    largest = np.abs(estimates.slopes[~is_missing]).max()
    scales = np.geomspace(smallest, max(largest, 4 * smallest), _SCALE_COUNT) ** 2
    gene_count, group_count = is_missing.shape
    block_size = max(1, _BLOCK_VALUES // (group_count * max(group_count, _SCALE_COUNT)))
    blocks = [
        Estimates(*(x[start : start + block_size] for x in estimates))
        for start in range(0, gene_count, block_size)
    ]

    def compute_log_factors(block: Estimates) -> np.ndarray:
        factors = [
            x.compute_log_factors(block.test_counts)[1] for x in _compute_evidence(block, patterns, scales)
        ]
        return np.hstack([np.zeros((len(block.slopes), 1)), *factors])

    log_factors = [*map(compute_log_factors, blocks)]
    log_weights = np.log(_fit_weights(np.vstack(log_factors)))
    posteriors = [
        _compute_posterior(block, patterns, scales, log_weights, special.logsumexp(factors + log_weights, 1))
        for block, factors in zip(blocks, log_factors, strict=True)
    ]
    return Posterior(*np.where(is_missing, np.nan, np.concatenate(posteriors, 1)))


def _list_patterns(estimates: Estimates, clades: np.ndarray) -> list[np.ndarray]:
    """Return each pattern's covariance as a factor F of F Fᵀ, whose largest diagonal element is 1."""
    group_count = len(clades)
    identity = np.eye(group_count)
    indicators = np.unique(np.vstack([identity, clades.T, 1 - clades.T, np.ones(group_count)]), axis=0)
    patterns = [indicator[:, None] for indicator in indicators]
    patterns += [np.linalg.cholesky(value + (1 - value) * identity) for value in _CORRELATIONS]

    z = np.abs(estimates.slopes / estimates.errors)
    has_effect = special.ndtr(-z.max(1)) * estimates.test_counts * group_count < 0.005
    if has_effect.sum() >= _MIN_GENES_PER_GROUP * group_count:
        # Imprecise estimates are shrunk first, or the rarest groups' noise would lead the components.
        effects = (estimates.slopes * z**2 / (1 + z**2))[has_effect]
        effects /= np.linalg.norm(effects, axis=1, keepdims=True)
        _, singular_values, axes = np.linalg.svd(effects, full_matrices=False)
        patterns += [axis[:, None] for axis in axes[:_LEARNT_COMPONENTS]]
        patterns += [(axes.T * singular_values)[:, :_LEARNT_COMPONENTS], axes.T * singular_values]
    return [factor / np.linalg.norm(factor, axis=1).max() for factor in patterns]


def _compute_evidence(
    block: Estimates, patterns: list[np.ndarray], scales: np.ndarray
) -> Iterator[_Evidence]:
    """Yield the likelihood of each of the `patterns`, at prior variances of `scales`."""
    is_observed = ~np.isnan(block.slopes / block.errors)
    inverse_errors = np.where(is_observed, 1 / block.errors, 0.0)
    are_observed = is_observed[:, None] & is_observed[:, :, None]
    correlations = np.where(are_observed, block.correlations, np.eye(is_observed.shape[1]))
    precisions = np.linalg.inv(correlations) * inverse_errors[:, None] * inverse_errors[:, :, None]
    scores = precisions @ np.where(is_observed, block.slopes, 0.0)[..., None]
    for factor in patterns:
        eigenvalues, eigenvectors = np.linalg.eigh(factor.T @ precisions @ factor)
        signals = eigenvalues.clip(0)[..., None] * scales
        axes = factor @ eigenvectors
        yield _Evidence(axes, axes.mT @ scores, scales / (1 + signals), -np.log1p(signals).sum(1) / 2)


def _fit_weights(log_factors: np.ndarray) -> np.ndarray:
    """Return the mixture's weights by EM, from genes by components. The first component is zero."""
    factors = np.exp((log_factors - log_factors.max(1, keepdims=True)).clip(-60)).astype(np.float32)
    prior = np.r_[_NULL_PRIOR, np.full(factors.shape[1] - 1, _PATTERN_PRIOR / _SCALE_COUNT)]
    weights = prior / prior.sum()
    for _ in range(_EM_STEPS):
        counts = prior + weights * (1 / (factors @ weights.astype(np.float32)) @ factors)
        weights = counts / counts.sum()
    return weights


def _compute_posterior(
    block: Estimates,
    patterns: list[np.ndarray],
    scales: np.ndarray,
    log_weights: np.ndarray,
    log_totals: np.ndarray,
) -> Posterior:
    """Average over the components. `log_totals` is each gene's log Bayes factor under the entire mixture."""
    first_moments, second_moments, positive, nonzero = np.zeros((4, *block.slopes.shape))
    pattern_weights = log_weights[1:].reshape(len(patterns), -1)
    for evidence, log_prior in zip(_compute_evidence(block, patterns, scales), pattern_weights, strict=True):
        log_factors = evidence.compute_log_factors(block.test_counts)[0]
        probabilities = np.exp(log_prior + log_factors - log_totals[:, None])[:, None]
        means = evidence.axes @ (evidence.scores * evidence.variances)
        variances = evidence.axes**2 @ evidence.variances
        probabilities = probabilities * (variances > 0)
        first_moments += (probabilities * means).sum(2)
        second_moments += (probabilities * (means**2 + variances)).sum(2)
        positive += (probabilities * special.ndtr(means / np.sqrt(variances.clip(1e-300)))).sum(2)
        nonzero += probabilities.sum(2)
    deviations = np.sqrt((second_moments - first_moments**2).clip(0))
    return Posterior(first_moments, deviations, (1 - np.maximum(positive, nonzero - positive)).clip(0))
