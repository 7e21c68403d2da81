"""The robust test of a persistent effect: a weighted regression of each donor's expression level on the dosage.

The score S = Σ g_d e_d is compared with its distribution over permutations of the genotypes, which holds however
skewed or sparse the donors' residuals e are.
"""

from functools import partial
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int

from jaxgen.eqtl.models.cells import DonorSummary
from jaxgen.eqtl.models.cohort import Cohort, compute_projection
from jaxgen.eqtl.models.donor_counts import compute_log_fold_change
from jaxgen.eqtl.models.pair_test import NEEDS_REFINEMENT, Dosages, Expression, PairTest, Results, Window
from jaxgen.eqtl.models.study_arrays import StudyArrays
from jaxgen.stats.families import Gaussian
from jaxgen.stats.linalg import RANK_TOLERANCE
from jaxgen.stats.lmm import LMMFit, fit_lmm
from jaxgen.stats.log_tails import convert_log_p_to_z, student_logsf
from jaxgen.stats.normality import NONNORMALITY_THRESHOLD, compute_nonnormality
from jaxgen.stats.permutation_tail import (
    ScoreBins,
    compute_genotype_frequencies,
    compute_permutation_log_p,
    compute_score_bins,
)
from jaxgen.stats.saddlepoint import interpolate_tails
from jaxgen.stats.solve import Status
from jaxgen.stats.spectrum import Spectrum

SLOPE_COLUMNS = {
    "slope": "The effect of one ALT allele: for counts under the robust model, on the natural log of expression.",
    "slope_se": "Its standard error. slope / slope_se is the statistic behind pval_nominal.",
}
# Above this p-value, the skewness of the two tails cancels and Student's t is accurate.
_REFINE_BELOW = 0.03


class Kinship(NamedTuple):
    """The spectrum of a kinship K, and that of K − I, whose rank is only the number of donors with a relative."""

    full: Spectrum
    excess: Spectrum

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> Self:
        """Decompose `matrix`. Its negative eigenvalues, which estimated kinships have, are set to 0."""
        is_linked = (matrix != np.eye(len(matrix))).any(1)
        values = np.ones(len(matrix))
        vectors = np.eye(len(matrix))
        block = np.ix_(is_linked, is_linked)
        values[is_linked], vectors[block] = np.linalg.eigh(matrix[block])
        values = values.clip(0)
        return cls(
            Spectrum(*jax.device_put((values, vectors))),
            Spectrum(*jax.device_put((values[is_linked] - 1, vectors[:, is_linked]))),
        )

    def compute_precisions(self, ratio: Array) -> Float[Array, " donors"]:
        """Return the diagonal of (I + `ratio` · (K − I))⁻¹."""
        assert self.excess.vectors is not None
        return 1 - self.excess.vectors**2 @ (1 - 1 / (1 + ratio * self.excess.values))


class AssociationNull(NamedTuple):
    """A gene's null model. Its fits lack their spectra, which all genes share.

    Attributes:
        fit: The mixed model of the donors' levels.
        unrelated_fit: The same without the kinship, or None if there is no kinship.
        unweighted_fit: The same with equal weights, or None if every gene has data from every donor.
        scores: A variant's score is its product with these.
        weights: The precision of each donor's level.
        kinship_factor: The ratio of the donors' total weight to that given the kinship.
        bins: The distribution of `scores`.
        is_normal: Whether the pairs get the t-test of a normal linear model.
        status: A `stats.Status`.
    """

    fit: LMMFit
    unrelated_fit: LMMFit | None
    unweighted_fit: LMMFit | None
    scores: Float[Array, " donors"]
    weights: Float[Array, " donors"]
    kinship_factor: Float[Array, ""]
    bins: ScoreBins
    is_normal: Bool[Array, ""]
    status: Int[Array, ""]


class AssociationTest(PairTest):
    """The robust model of `association`: Student's t, and a permutation saddlepoint for pairs in the tail.

    Attributes:
        cohort: The null model of the cells.
        kinship: The donors' relatedness, or None if they are unrelated.
        has_normal_values: Whether the data are bulk values that are normally distributed in most genes.
        has_missing_values: Whether a gene may lack data from some donors.
        has_equal_weights: Whether the data are complete bulk values with a Gaussian likelihood.
        permutations: The orders of the donors for gene-level p-values, or None.
    """

    cohort: Cohort
    kinship: Kinship | None = None
    has_normal_values: bool = eqx.field(static=True, default=False)
    has_missing_values: bool = eqx.field(static=True, default=True)
    has_equal_weights: bool = eqx.field(static=True, default=False)
    permutations: Int[np.ndarray, "permutations donors"] | None = None

    columns = SLOPE_COLUMNS
    expects_counts = True
    refine_block_size = 128

    @classmethod
    def from_study(cls, study: StudyArrays) -> Self:
        is_gaussian_bulk = len(study.donors) == study.donor_count and study.likelihood == Gaussian()
        return cls(
            Cohort.from_study(study),
            None if study.kinship is None else Kinship.from_matrix(study.kinship),
            study.has_normal_values,
            study.has_missing_values,
            has_equal_weights=bool(is_gaussian_bulk) and not study.has_missing_values,
            permutations=study.permutations,
        )

    def fit_null(self, expression: Expression) -> AssociationNull:
        return self.fit_levels(self.cohort.summarise_donors(expression))

    def fit_levels(self, summary: DonorSummary) -> AssociationNull:
        """Fit the donors' levels without a variant.

        Args:
            summary: The result of the first stage.

        Returns:
            The gene's null model.
        """
        if self.has_equal_weights:
            return self._fit_weighted_levels(summary.levels, jnp.ones_like(summary.levels), summary.status)
        return self._fit_weighted_levels(*self.cohort.weigh_donors(summary), summary.status)

    def _fit_weighted_levels(self, levels: Array, weights: Array, status: Array) -> AssociationNull:
        observed = jnp.sign(weights)
        fit_model = partial(fit_lmm, levels, jnp.asarray(self.cohort.covariates))
        full_fit = fit_model(self.kinship and self.kinship.full, weights=weights)
        fit = full_fit
        unrelated_fit = None
        kinship_factor = jnp.ones(())
        if self.kinship is not None:
            # I + δK is proportional to I + δ / (1 + δ) · (K − I), whose rank is far lower.
            ratio = full_fit.ratio / (1 + full_fit.ratio)
            fit = fit_model(self.kinship.excess, ratio=ratio, weights=weights)
            unrelated_fit = fit_model(None, weights=weights)
            kinship_factor = weights.sum() / (weights @ self.kinship.compute_precisions(ratio))
        profile = full_fit.profile
        is_informative = (profile.degrees_of_freedom >= 2) & (profile.residual > 1e-10 * weights @ levels**2)
        return AssociationNull(
            fit=fit if self.kinship is None else fit._replace(spectrum=Spectrum(jnp.zeros(0))),
            unrelated_fit=unrelated_fit,
            unweighted_fit=fit_model(None, weights=observed) if self.has_missing_values else None,
            scores=fit.compute_scores(),
            weights=weights,
            kinship_factor=kinship_factor,
            bins=compute_score_bins(full_fit.compute_scores()),
            is_normal=self.has_normal_values
            & (compute_nonnormality(levels, observed) < NONNORMALITY_THRESHOLD),
            status=jnp.where(is_informative, jnp.maximum(status, full_fit.status), Status.NO_INFORMATION),
        )

    def summarise_variants(self, dosages: Dosages) -> Results:
        if self.has_missing_values:
            return {}
        return {"residual_squares": compute_residual_squares(dosages, self.cohort.covariates)}

    def test_variants(
        self, null: AssociationNull, dosages: Dosages, residual_squares: Array | None = None
    ) -> Results:
        slope, r_squared = self._estimate_slopes(null, dosages, residual_squares)
        degrees_of_freedom = null.fit.profile.degrees_of_freedom - 1
        t_squared = degrees_of_freedom * r_squared / (1 - r_squared)
        log_p = student_logsf(t_squared, degrees_of_freedom)
        statistic = jnp.where(null.is_normal, jnp.sqrt(t_squared), convert_log_p_to_z(log_p))
        needs_refinement = ~null.is_normal & (log_p < np.log(_REFINE_BELOW))
        return {
            "log_p": log_p,
            "slope": slope,
            "slope_se": jnp.abs(slope) / statistic,
            NEEDS_REFINEMENT: needs_refinement,
        }

    def refine_pair(self, null: AssociationNull, dosage: Float[Array, " donors"], result: Results) -> Results:
        # The S / sd(S) that is equally significant without covariates, where permutation is exact. This inverts
        # Wallace's normal approximation of Student's t.
        z_squared = (result["slope"] / result["slope_se"]) ** 2
        z = jnp.sqrt((1 - len(dosage)) * jnp.expm1(-z_squared / (len(dosage) - 2.5)))
        frequencies = compute_genotype_frequencies(dosage, jnp.ones_like(dosage))
        # Near the largest possible S the tail falls too steeply to trust once covariates have rescaled S,
        # so it never counts as lighter than Student's.
        student, z, bins, frequencies = jax.lax.stop_gradient((result["log_p"], z, null.bins, frequencies))
        permuted = jnp.fmax(compute_permutation_log_p(z, bins, frequencies), student)
        # The gradient is that of Student's tail.
        log_p = result["log_p"] + (interpolate_tails(student, permuted, _REFINE_BELOW) - student)
        return {"log_p": log_p, "slope_se": jnp.abs(result["slope"]) / convert_log_p_to_z(log_p)}

    @property
    def _has_gene_results(self) -> bool:
        return self.permutations is not None

    def _summarise_gene(self, null: AssociationNull, window: Window) -> Results:
        """Return the largest r² of the gene's variants, and the same for each permutation of the scores."""
        if self.permutations is None:
            return {}
        covariates = self.cohort.covariates
        permuted = null.scores[self.permutations]
        permuted -= (permuted @ compute_projection(covariates, jnp.ones(len(covariates)))) @ covariates.T
        # The products are only ranked, so float32 is enough.
        directions = (permuted / jnp.linalg.norm(permuted, axis=1, keepdims=True)).T.astype(jnp.float32)

        def add_block(index: Array, maxima: tuple[Array, Array]) -> tuple[Array, Array]:
            dosages = window.read_block(index)
            standardised = jnp.nan_to_num(standardise_dosages(dosages, covariates))
            correlations = jnp.matmul(standardised, directions, precision="highest")
            squares = (
                None
                if self.has_missing_values
                else compute_residual_squares(dosages, covariates, jnp.sign(null.weights))
            )
            r_squared = self._estimate_slopes(null, dosages, squares)[1]
            return jnp.fmax(maxima[0], jnp.nanmax(r_squared)), jnp.maximum(
                maxima[1], (correlations**2).max(0)
            )

        initial = jnp.zeros(()), jnp.zeros(len(permuted), jnp.float32)
        observed, maxima = jax.lax.fori_loop(0, window.block_count, add_block, initial)
        degrees_of_freedom = null.fit.profile.degrees_of_freedom
        # Donors without data are permuted too, which lowers every r² in proportion.
        factor = jnp.maximum((len(covariates) - covariates.shape[1]) / degrees_of_freedom, 1)
        return {
            "r_squared": observed,
            "permuted_r_squared": maxima * factor.astype(jnp.float32),
            "degrees_of_freedom": degrees_of_freedom - 1.0,
        }

    def _estimate_slopes(
        self, null: AssociationNull, dosages: Dosages, residual_squares: Array | None
    ) -> tuple[Array, Array]:
        """Return each variant's slope, and the fraction of the residual variance that it explains.

        `residual_squares` are the dosages' sums of squares given the covariates, without weights. None
        computes them for the donors that have data for this gene.
        """
        score = (dosages * null.scores).sum(1)
        residual_squares, unrelated, information = self._compute_information(null, dosages, residual_squares)

        # The largest S² that any ordering of the dosages could give. Relatives' genotypes are not exchangeable,
        # and the mixed model says how far that changes Var S.
        permuted = (
            residual_squares * (null.scores @ null.scores) * information / unrelated * null.kinship_factor
        )
        max_squared_score = jnp.where(null.is_normal, information * null.fit.profile.residual, permuted)
        slope = self._convert_slopes(score / information, unrelated, dosages, null.weights)
        return slope, jnp.clip(score**2 / max_squared_score, RANK_TOLERANCE**2, 1 - 1e-15)

    def _compute_information(
        self, null: AssociationNull, dosages: Dosages, residual_squares: Array | None
    ) -> tuple[Array, Array, Array]:
        """Return the dosages' sums of squares given the covariates: plain, weighted, and also given the kinship."""
        if residual_squares is None:
            assert null.unweighted_fit is not None
            residual_squares = null.unweighted_fit.compute_information(dosages)
        unrelated_fit = null.fit if null.unrelated_fit is None else null.unrelated_fit
        unrelated = residual_squares if self.has_equal_weights else unrelated_fit.compute_information(dosages)
        if self.kinship is None:
            return residual_squares, unrelated, unrelated
        related_fit = null.fit._replace(spectrum=self.kinship.excess)
        return residual_squares, unrelated, related_fit.compute_information(dosages)

    def _convert_slopes(self, slopes: Array, information: Array, dosages: Dosages, weights: Array) -> Array:
        """Return the effects that the linear `slopes` of the levels imply, as in `compute_log_fold_change`."""
        if not self.cohort.has_log_link:
            return slopes
        return compute_log_fold_change(slopes, information, dosages, weights)


def compute_residual_squares(
    dosages: Dosages, covariates: Float[ArrayLike, "donors covariates"], observed: Array | None = None
) -> Float[Array, " variants"]:
    """Return each variant's sum of squares given the `covariates`, over the donors for which `observed` is 1."""
    covariates = jnp.asarray(covariates)
    return fit_lmm(covariates[:, 0], covariates, None, weights=observed).compute_information(dosages)


def standardise_dosages(dosages: Dosages, covariates: Float[ArrayLike, "donors covariates"]) -> Dosages:
    """Return centred `dosages` in float32, with a norm of 1 given the `covariates`; NaN if those span a variant."""
    norms = jnp.sqrt(compute_residual_squares(dosages, covariates))
    return ((dosages - dosages.mean(1, keepdims=True)) / norms[:, None]).astype(jnp.float32)


def association_test(expression: ArrayLike, dosages: ArrayLike, study: StudyArrays) -> Results:
    """Run the robust association test on one gene, in float64. It can be traced in `expression` and `dosages`.

    Args:
        expression: The gene's value in each cell. NaN marks a missing value.
        dosages: Variants by donors, without missing values.
        study: The donors, contexts, covariates and size factors, as NumPy arrays.

    Returns:
        Each variant's "log_p" (the natural log of its p-value), "slope" and "slope_se"; NaN where there is no test.
    """
    return AssociationTest.from_study(study).test_gene(expression, dosages)
