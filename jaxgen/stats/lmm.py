"""The linear mixed model (LMM) y ~ N(Xβ, σ²_g K + σ²_e I), with FaST-LMM's rotation by the eigenvectors of K."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxgen.stats.linalg import RANK_TOLERANCE
from jaxgen.stats.log_tails import chi2_1_logsf, chi2_logsf, student_logsf
from jaxgen.stats.solve import Solution, Status
from jaxgen.stats.spectrum import Spectrum
from jaxgen.stats.variance_ratio import ProfileFit, RotatedData, fit_ratios


class VariantTests(NamedTuple):
    """The result of `LMMFit.scan`. Each field has one value for each variant; NaN if the covariates span the variant.

    Attributes:
        slope: The effect size, per unit of dosage.
        slope_se: The standard error of `slope`.
        wald: The natural log of the p-value of the Wald test, from Student's t distribution.
        likelihood_ratio: The natural log of the p-value of the likelihood-ratio test.
        score: The natural log of the p-value of the score test.
    """

    slope: Float[Array, " variants"]
    slope_se: Float[Array, " variants"]
    wald: Float[Array, " variants"]
    likelihood_ratio: Float[Array, " variants"]
    score: Float[Array, " variants"]


class LMMFit(NamedTuple):
    """The result of `fit_lmm`. In a weighted fit, X and y denote the rows multiplied by `sqrt_weights`.

    P is the inverse covariance of y with the covariates projected out.

    Attributes:
        columns: The matrix [X y], of shape (rows, covariates + 1).
        sqrt_weights: The square root of each row's weight.
        spectrum: The eigendecomposition of the kernel K.
        ratio: The variance ratio σ²_g / σ²_e.
        profile: The estimates at `ratio`.
        status: `Status.OK` or `Status.NOT_CONVERGED`.
        iterations: The number of evaluations of the score; 0 if `ratio` was fixed.
    """

    columns: Float[Array, "rows covariates+1"]
    sqrt_weights: Float[Array, " rows"]
    spectrum: Spectrum
    ratio: Float[Array, ""]
    profile: ProfileFit
    status: Int[Array, ""]
    iterations: Int[Array, ""]

    @property
    def coefficients(self) -> Float[Array, " covariates"]:
        """The fixed effects β. A covariate that is collinear with earlier ones has 0."""
        return self.profile.coefficients

    @property
    def log_likelihood(self) -> Float[Array, ""]:
        """The maximised log-likelihood; the restricted one for a fit with `restricted=True`."""
        return self.profile.log_likelihood

    @property
    def variances(self) -> Float[Array, " 2"]:
        """The variance components σ²_g and σ²_e."""
        return jnp.array([self.ratio, 1.0]) * self.profile.residual / self.profile.degrees_of_freedom

    def compute_residuals(self) -> Float[Array, " rows"]:
        """Compute the marginal residuals, which still contain the random effect.

        Returns:
            y − Xβ for each row.
        """
        return self.columns @ jnp.append(-self.coefficients, 1.0)

    def compute_blup(self) -> Float[Array, " rows"]:
        """Compute the best linear unbiased prediction (BLUP).

        Returns:
            The predicted random effect of each row.
        """
        return self._apply_smoother(self.compute_residuals()[:, None])[:, 0]

    def compute_variance_fractions(self) -> Float[Array, " 3"]:
        """Decompose the expected sample variance of y.

        Returns:
            The fractions that the covariates, the kernel and the noise explain, in that order. They sum to 1.
        """
        values, _, coupling = self.spectrum
        row_count = len(self.sqrt_weights)
        ones = self.spectrum.to_eigenbasis(jnp.ones(row_count))
        kernel_sum = values @ ones**2 + (0.0 if coupling is None else ones @ coupling @ ones)
        kernel_variance = (values.sum() - kernel_sum / row_count) / (row_count - 1)
        fixed_variance = (self.columns[:, :-1] @ self.coefficients).var(ddof=1)
        components = jnp.append(fixed_variance, self.variances * jnp.array([kernel_variance, 1.0]))
        return components / components.sum()

    def compute_scores(self) -> Float[Array, " rows"]:
        """Compute each row's contribution to a variant's score, per unit of dosage.

        Returns:
            σ²_e P y, scaled so that a variant's score is its dot product with the unweighted dosages.
        """
        return self.sqrt_weights * (self.compute_residuals() - self.compute_blup())

    def apply_precision(self, columns: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
        """Multiply by the precision of the trait, with the covariates projected out.

        Args:
            columns: Unweighted vectors, such as dosages.

        Returns:
            σ²_e P times each, scaled as `compute_scores` is.
        """
        covariates = self.columns[:, :-1]
        weighted = self.sqrt_weights[:, None] * columns
        smoothed = covariates - self._apply_smoother(covariates)
        projected = smoothed @ (self.profile.inverse @ (smoothed.T @ weighted))
        return self.sqrt_weights[:, None] * (weighted - self._apply_smoother(weighted) - projected)

    def compute_information(self, variants: Float[Array, "variants rows"]) -> Float[Array, " variants"]:
        """Compute the Fisher information of each variant's slope, in units of 1 / σ²_e.

        Args:
            variants: The dosages, of shape (variants, rows).

        Returns:
            σ²_e gᵀPg for each variant g; NaN if the covariates span it.
        """
        # The weights go into the small matrices, so that the variants are only read.
        covariates = self.columns[:, :-1]
        weights = self.sqrt_weights[:, None]
        cross_products = variants @ (weights * (covariates - self._apply_smoother(covariates)))
        squares = (variants**2 * self.sqrt_weights**2).sum(1)
        rotated = self.spectrum.to_eigenbasis(weights * variants.T)
        information = squares - (rotated * self.spectrum.apply_shrinkage(self.ratio, rotated)).sum(0)
        information -= ((cross_products @ self.profile.inverse) * cross_products).sum(1)
        return jnp.where(information > RANK_TOLERANCE * squares, information, jnp.nan)

    def scan(self, variants: Float[Array, "variants rows"]) -> VariantTests:
        """Test each variant as one additional covariate, with the variance ratio fixed and σ²_e refitted.

        Args:
            variants: The dosages, of shape (variants, rows), in float64.

        Returns:
            Each variant's slope, its standard error, and the log p-values of three tests.
        """
        row_count = (self.sqrt_weights > 0).sum()
        information = self.compute_information(variants)
        slope = variants @ self.compute_scores() / information

        partial_r2 = jnp.minimum(slope**2 * information / self.profile.residual, 1 - 1e-15)
        degrees_of_freedom = row_count - _compute_design_rank(self) - 1.0
        return VariantTests(
            slope,
            jnp.sqrt(self.profile.residual * (1 - partial_r2) / degrees_of_freedom / information),
            student_logsf(degrees_of_freedom * partial_r2 / (1 - partial_r2), degrees_of_freedom),
            chi2_1_logsf(-row_count * jnp.log1p(-partial_r2)),
            chi2_1_logsf(self.profile.degrees_of_freedom * partial_r2),
        )

    def _apply_smoother(self, columns: Array) -> Array:
        """Return (I − (I + ratio · K)⁻¹) · `columns`."""
        return self.spectrum.from_eigenbasis(
            self.spectrum.apply_shrinkage(self.ratio, self.spectrum.to_eigenbasis(columns))
        )


@partial(jax.jit, static_argnames="restricted")
def fit_lmm(
    y: Float[Array, " rows"],
    covariates: Float[Array, "rows covariates"] | None,
    spectrum: Spectrum | None,
    *,
    restricted: bool = True,
    ratio: ArrayLike | None = None,
    weights: Float[Array, " rows"] | None = None,
) -> LMMFit:
    """Fit the LMM y ~ N(Xβ, σ²_g K + σ²_e I) of one trait. Use `jax.vmap` for several traits.

    Args:
        y: The trait, of shape (rows,).
        covariates: The fixed effects X, of shape (rows, covariates), including any intercept column. None is an
            intercept alone.
        spectrum: The eigendecomposition of the kernel K. None gives a linear model without a random effect.
        restricted: Whether to maximise the restricted likelihood (REML) instead of the likelihood (ML).
        ratio: A fixed value of σ²_g / σ²_e. By default it is estimated.
        weights: The weight of each row. The model applies to the rows multiplied by the square roots of their
            weights, and a weight of 0 excludes a row.

    Returns:
        The fit, whose `scan` method tests variants.
    """
    sqrt_weights = jnp.ones(len(y), jnp.result_type(y, 0.0)) if weights is None else jnp.sqrt(weights)
    if covariates is None:
        covariates = jnp.ones_like(y)
    columns = sqrt_weights[:, None] * jnp.column_stack([covariates, y])
    if spectrum is None:
        spectrum = Spectrum(jnp.zeros(0), jnp.zeros((len(y), 0)))
        ratio = 0.0
    data = RotatedData(
        columns.T @ columns,
        spectrum.to_eigenbasis(columns),
        spectrum.values,
        (sqrt_weights > 0).sum(),
        coupling=spectrum.coupling,
    )
    if ratio is None:
        solution = fit_ratios(data, restricted)
    else:
        solution = Solution(jnp.full(1, ratio), jnp.int32(Status.OK), jnp.int32(0))
    ratios, status, iterations = solution
    return LMMFit(
        columns, sqrt_weights, spectrum, ratios[0], data.fit_profile(ratios, restricted), status, iterations
    )


def likelihood_ratio_test(null: LMMFit, alternative: LMMFit) -> Float[Array, ""]:
    """Test the additional covariates of a nested pair of models. Fit both with `restricted=False`.

    Args:
        null: The fit of the smaller model.
        alternative: The fit of the same trait, with the covariates of `null` and more.

    Returns:
        The natural log of the p-value. The degrees of freedom are the difference in the covariates' rank.
    """
    degrees_of_freedom = _compute_design_rank(alternative) - _compute_design_rank(null)
    return chi2_logsf(2 * (alternative.log_likelihood - null.log_likelihood), degrees_of_freedom)


def _compute_design_rank(fit: LMMFit) -> Int[Array, ""]:
    return (fit.profile.inverse.diagonal() > 0).sum()
