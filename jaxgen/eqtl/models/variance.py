"""The variance components of one gene's expression, given one variant.

    y = covariates + context + g β + g · context · b + a_donor + context · u_donor + noise

β, b and the main effects are fixed, and a and u are normal. Counts are taken as log(1 + count / size factor).
Every step works on each donor's sums of products, so its cost does not depend on the cells.
"""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.eqtl.models.cohort import ROUNDING_VARIANCE, average_rows, scale_columns
from jaxgen.eqtl.models.pair_test import Dosages, Expression, PairTest, Results
from jaxgen.eqtl.models.study_arrays import StudyArrays
from jaxgen.eqtl.models.tiles import Tiles
from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal, invert_semidefinite, invert_stacked

COMPONENTS = {
    "persistent": "The fraction of the variance that the variant's effect in the average cell explains.",
    "interaction": "That of the change of its effect with the context.",
    "context": "That of the context itself, and of any background.",
    "donor": "That of other differences between donors, including other variants.",
    "donor_context": "That of the donors' own responses to the context.",
    "noise": "The rest, including the sampling of counts. In bulk data it includes donor.",
}
_STEP_COUNT = 10

Moments = Float[Array, "donors columns columns"]


class _Fit(NamedTuple):
    """The fixed effects, their covariance and the noise variance at given ratios; and the next estimate of those."""

    coefficients: Float[Array, " fixed"]
    covariance: Float[Array, "fixed fixed"]
    noise: Float[Array, ""]
    ratios: Float[Array, " 2"]


class VarianceComponents(PairTest):
    """Returns `COMPONENTS`, as fractions of the variance that the covariates leave.

    Attributes:
        tiles: The context, then any background, and then the cells' covariates.
        size_factors: Those of counts, with a mean of 1; or None.
        donor_covariates: Their standardised columns.
        random_groups: Whether the intercept and each context has a random effect of the first or of the second kind.
        main_count: The number of columns of the context and the background.
    """

    tiles: Tiles
    size_factors: Float[Array | np.ndarray, " cells"] | None
    donor_covariates: Float[Array | np.ndarray, "donors covariates"]
    random_groups: Float[Array | np.ndarray, "1+contexts 2"]
    main_count: int = eqx.field(static=True)

    columns = COMPONENTS
    expects_counts = True

    @classmethod
    def from_study(cls, study: StudyArrays) -> Self:
        context = study.context - study.context.mean(0)
        within = context - average_rows(context, study.donors, study.donor_count)[study.donors]
        random_groups = np.zeros((1 + context.shape[1], 2))
        random_groups[0, 0] = len(context) > study.donor_count
        random_groups[1:, 1] = within.var(0) > ROUNDING_VARIANCE
        background = context[:, :0] if np.array_equal(study.background, study.context) else study.background
        columns = np.hstack([context, scale_columns(np.hstack([background, study.cell_covariates]))])
        sizes = study.size_factors
        return cls(
            Tiles.from_cells(columns, study.donors, study.donor_count),
            None if sizes is None else sizes / sizes.mean(),
            scale_columns(study.donor_covariates),
            random_groups,
            context.shape[1] + background.shape[1],
        )

    def count_values_per_variant(self, donor_count: int) -> int:
        return 3 * donor_count * self.tiles.columns.shape[1] ** 2

    def fit_null(self, expression: Expression) -> Moments:
        """Return each donor's sums of products of 1, its cells' columns and their standardised expression."""
        if self.size_factors is not None:
            expression = jnp.log1p(expression / self.size_factors)
        y = self.tiles.arrange_cells((expression - jnp.nanmean(expression)) / jnp.nanstd(expression))
        moments = self.tiles.compute_moments(lambda _, y: jnp.where(jnp.isnan(y), 0.0, 1.0), y)
        products = self.tiles.sum_columns(y)[:, :, None]
        squares = self.tiles.sum_tiles(jnp.nansum(y**2, 1))[:, None, None]
        return jnp.block([[moments, products], [products.mT, squares]])

    def test_variants(self, null: Moments, dosages: Dosages) -> Results:
        fractions = jax.vmap(self._split_variance, (None, 0), 1)(null, dosages)
        return dict(zip(COMPONENTS, fractions, strict=True))

    def _split_variance(self, moments: Moments, dosage: Float[Array, " donors"]) -> Array:
        cell_counts = moments[:, 0, 0]
        design = self._build_design(dosage - cell_counts @ dosage / cell_counts.sum())

        def update_fit(ratios: Array, _: None) -> tuple[Array, _Fit]:
            fit = self._fit_model(moments, design, ratios)
            return fit.ratios, fit

        _, fits = jax.lax.scan(update_fit, jnp.full(2, 0.2), length=_STEP_COUNT)
        fit = jax.tree.map(lambda history: history[-1], fits)
        # The covariance of the fixed effects' columns over cells.
        products = _transform_moments(moments, design)[:-1, :-1] / cell_counts.sum()
        spread = products - jnp.outer(products[0], products[0])
        # Subtracting the coefficients' covariance leaves a component without an effect at 0 on average.
        terms = spread * (jnp.outer(fit.coefficients, fit.coefficients) - fit.covariance)
        random_count = len(self.random_groups)
        blocks = (
            slice(-random_count, len(terms) - random_count + 1),
            slice(len(terms) - random_count + 1, None),
        )
        fixed = [terms[block, block].sum() for block in (*blocks, slice(1, 1 + self.main_count))]
        random = fit.noise * fit.ratios * (products.diagonal()[:random_count] @ self.random_groups)
        variances = jnp.maximum(jnp.array([*fixed, *random, fit.noise]), 0.0)
        return variances / variances.sum()

    def _build_design(self, dosage: Array) -> Float[Array, "donors columns fixed+1"]:
        """Return for each donor the map from the columns of its moments to the fixed effects, and last to y.

        They are the intercept and the cells' columns, the donors' covariates, the dosage, and its interactions.
        """
        identity = jnp.eye(self.tiles.columns.shape[1] + 1)
        repeated = jnp.broadcast_to(identity, (len(dosage), *identity.shape))
        covariates = repeated[:, :, :1] * self.donor_covariates[:, None]
        genetic = repeated[:, :, : len(self.random_groups)] * dosage[:, None, None]
        return jnp.concatenate([repeated[:, :, :-1], covariates, genetic, repeated[:, :, -1:]], 2)

    def _fit_model(self, moments: Moments, design: Array, ratios: Float[Array, " 2"]) -> _Fit:
        """Fit at the variance `ratios` of a and u to the noise, and update those by MacKay's fixed-point rule."""
        count = len(self.random_groups)
        scales = jnp.sqrt(self.random_groups @ ratios)
        scaled = scales[:, None] * moments[:, :count]
        shrinkage = invert_stacked((jnp.eye(count) + scaled[:, :, :count] * scales).T).T
        predictors = shrinkage @ scaled
        products = _transform_moments(moments - scaled.mT @ predictors, design)
        inverse, pivots = invert_semidefinite(products[:-1, :-1], RANK_TOLERANCE * products.diagonal()[:-1])
        coefficients = inverse @ products[:-1, -1]
        residual = products[-1, -1] - coefficients @ products[:-1, -1]
        noise = residual / (moments[:, 0, 0].sum() - (pivots > 0).sum())

        effects = scales * (predictors @ (design @ jnp.append(-coefficients, 1.0))[..., None])[..., 0]
        # The fixed effects that are constant within donors use up that many donors.
        fractions = 1 - np.array([2 + self.donor_covariates.shape[1], 2]) / len(moments)
        degrees_of_freedom = fractions * ((1 - shrinkage.diagonal(0, 1, 2)).sum(0) @ self.random_groups)
        updated = (effects**2).sum(0) @ self.random_groups * compute_reciprocal(noise * degrees_of_freedom)
        return _Fit(coefficients, noise * inverse, noise, updated)


def _transform_moments(moments: Moments, design: Array) -> Float[Array, "fixed+1 fixed+1"]:
    """Return the sum over the donors of designᵀ · moments · design."""
    return jnp.tensordot(design, moments @ design, ((0, 1), (0, 1)))
