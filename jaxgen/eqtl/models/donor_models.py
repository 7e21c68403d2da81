"""Quadratic approximations of the donors' likelihood, in a genetic predictor that many variants may contribute to.

Each is expanded about a given predictor. At 0 that is the null model of the screens. At the fitted one, the
donors' variances follow their means and exclude the genetic variance, which a strong eQTL needs.
"""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.eqtl.models.association import AssociationTest
from jaxgen.eqtl.models.cells import DonorSummary
from jaxgen.eqtl.models.contrast_tests import ContrastTest, Covariates
from jaxgen.eqtl.models.pair_test import Dosages
from jaxgen.eqtl.models.within_donors import fit_random_slopes
from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal, decompose_symmetric, get_triangle_indices
from jaxgen.stats.lmm import LMMFit

Predictor = Float[Array, "dims donors"]
"""The sum of the variants' effects on each donor's level, or on each of its context slopes."""

# The linear fit of a ratio may be negative for a donor with several rare alleles.
_MIN_RATIO = 0.1


class DonorModel(Protocol):
    """The log-likelihood of a predictor η is (`scores` · η − η · `apply_information`(η) / 2) over a variance."""

    @property
    def scores(self) -> Predictor: ...

    @property
    def sum_of_squares(self) -> Array | None:
        """As in `stats.susie.Regression`, like `sample_size`."""

    @property
    def sample_size(self) -> Array | int: ...

    @property
    def status(self) -> Array: ...

    def apply_information(self, predictor: Predictor) -> Predictor: ...

    def compute_information(self, dosages: Dosages) -> Float[Array, "dims dims variants"]:
        """Return the information about each variant's effect, or NaN if the covariates span the variant."""

    def update_predictor(self, fitted: Predictor) -> Predictor:
        """Return the predictor to expand about next, given the one that was `fitted` under this approximation."""


class LevelModel(NamedTuple):
    """The mixed model `fit` of the donors' levels, after the `offset` that it is expanded about was taken out."""

    fit: LMMFit
    offset: Predictor
    has_log_link: Array | bool
    status: Int[Array, ""]

    @property
    def scores(self) -> Predictor:
        return self.fit.compute_scores() + self.apply_information(self.offset)

    @property
    def sum_of_squares(self) -> Array:
        return self.fit.profile.residual + (self.offset * (self.scores + self.fit.compute_scores())).sum()

    @property
    def sample_size(self) -> Array:
        return jnp.asarray(self.fit.profile.degrees_of_freedom)

    @property
    def weights(self) -> Float[Array, " donors"]:
        return self.fit.sqrt_weights**2

    def apply_information(self, predictor: Predictor) -> Predictor:
        return self.fit.apply_precision(predictor.T).T

    def compute_information(self, dosages: Dosages) -> Array:
        return self.fit.compute_information(dosages)[None, None]

    def update_predictor(self, fitted: Predictor) -> Predictor:
        # The step was fitted to ratios, on which a large effect overshoots its log.
        step = fitted - self.offset
        step -= step @ self.weights / self.weights.sum()
        return self.offset + jnp.where(self.has_log_link, jnp.log(jnp.maximum(1 + step, _MIN_RATIO)), step)


def expand_levels(test: AssociationTest, summary: DonorSummary, offset: Predictor) -> LevelModel:
    """Approximate the likelihood of the donors' levels in `summary` about the predictor `offset`."""
    if test.cohort.has_log_link:
        means = jnp.exp(offset[0])
        means *= summary.precisions.sum() / (summary.precisions @ means)
        summary = summary._replace(levels=summary.levels / means, precisions=summary.precisions * means)
    else:
        summary = summary._replace(levels=summary.levels - offset[0])
    null = test.fit_levels(summary)
    fit = null.fit if test.kinship is None else null.fit._replace(spectrum=test.kinship.excess)
    return LevelModel(fit, offset, test.cohort.has_log_link, null.status)


class SlopeModel(NamedTuple):
    """The donors' scores for context slopes of their own.

    Attributes:
        residuals: The scores at a predictor of 0.
        covariances: Their covariances, which are also their derivatives in the predictor.
        covariates: The donors' covariates, which may have context slopes too.
        projection: That of `compute_projection`.
        status: A `stats.Status`.
    """

    residuals: Predictor
    covariances: Float[Array, "contexts contexts donors"]
    covariates: Covariates
    projection: Float[Array, "donors covariates"]
    status: Int[Array, ""]

    @property
    def sum_of_squares(self) -> None:
        return None

    @property
    def sample_size(self) -> int:
        return 0

    @property
    def scores(self) -> Predictor:
        return self._adjust_scores(self.residuals)

    def adjust_rows(self, rows: Float[Array, "rows donors"]) -> Float[Array, "rows donors"]:
        """Return the residuals of dosages or of a predictor, given the covariates."""
        return rows - (rows @ self.projection) @ self.covariates.T

    def apply_information(self, predictor: Predictor) -> Predictor:
        return self._adjust_scores((self.covariances * self.adjust_rows(predictor)).sum(1))

    def compute_information(self, dosages: Dosages) -> Array:
        context_count = len(self.covariances)
        triangles = self.covariances[np.triu_indices(context_count)] @ self.adjust_rows(dosages).T ** 2
        information = triangles[get_triangle_indices(context_count)]
        varies = jnp.trace(information) > RANK_TOLERANCE * jnp.trace(self.covariances).sum()
        return jnp.where(varies, information, jnp.nan)

    def update_predictor(self, fitted: Predictor) -> Predictor:
        return self.adjust_rows(fitted)

    def _adjust_scores(self, scores: Predictor) -> Predictor:
        return scores - (scores @ self.covariates) @ self.projection.T


def expand_slopes(
    test: ContrastTest,
    summary: DonorSummary,
    offset: Predictor,
    levels: LevelModel | None,
    contexts: Float[Array, "contexts donors"] | None,
) -> SlopeModel:
    """Approximate the likelihood of the donors' context slopes about the predictor `offset`.

    Args:
        test: Either part of the interaction test, for its covariates and families.
        summary: The donors' scores for the contexts that vary within them.
        offset: The predictor.
        levels: If some contexts are constant within donors, the model of the levels about all genetic effects.
        contexts: Those contexts, centred, with 0 for the others.
    """
    scores = summary.scores - (summary.information * offset.T[:, None]).sum(2)
    slopes = fit_random_slopes(scores, summary.information, test.covariates[:, :1])
    residuals = slopes.residuals.T
    covariances = slopes.covariances
    if levels is not None and contexts is not None:
        precision = levels.sample_size * compute_reciprocal(levels.fit.profile.residual)
        residuals += precision * levels.fit.compute_scores() * contexts
        covariances += precision * levels.weights * contexts[:, None] * contexts

    null = test.regress_scores(residuals.T, residuals.T**2, jnp.trace(covariances), summary.status)
    residuals = null.scores.T
    if (families := test.families) is None:
        observed = residuals / (1 - null.leverage) @ residuals.T
    else:
        rescaled = residuals / jnp.sqrt(1 - null.leverage[families.labels])
        sums = jnp.zeros_like(rescaled).at[:, families.labels].add(rescaled)
        observed = sums @ sums.T
    deflation = _compute_deflation(covariances.sum(2), observed)
    covariances = jnp.einsum("ak,kld,bl->abd", deflation, covariances, deflation)
    residuals = deflation @ deflation @ residuals + (covariances * offset).sum(1)
    return SlopeModel(residuals, covariances, test.covariates, null.projection, null.status)


def _compute_deflation(expected: Array, observed: Array) -> Array:
    """Return the A that discounts the directions in which the scores' `observed` covariance exceeds the `expected`.

    Donors' slopes vary more along some directions, such as between lineages, than the one variance τ allows.
    Scores that are multiplied by A² have the covariance A · `expected` · Aᵀ, as in a quasi-likelihood.
    """
    values, vectors = decompose_symmetric(expected)
    roots = jnp.sqrt(jnp.where(values > RANK_TOLERANCE * values.max(), values, 0.0))
    whitening = vectors * compute_reciprocal(roots)
    ratios, axes = decompose_symmetric(whitening.T @ observed @ whitening)
    return (vectors * roots) @ (axes / jnp.sqrt(jnp.maximum(ratios, 1.0))) @ (whitening @ axes).T
