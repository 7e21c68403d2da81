"""The association test in each group of cells, such as a cell type, with tests of any effect and of heterogeneity.

One fit of the cells gives each donor a level in each group. The groups share the slopes of contexts and covariates.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxgen.eqtl.models.association import (
    SLOPE_COLUMNS,
    AssociationNull,
    AssociationTest,
    Kinship,
    compute_residual_squares,
)
from jaxgen.eqtl.models.cells import DonorSummary
from jaxgen.eqtl.models.cohort import (
    ROUNDING_VARIANCE,
    Cohort,
    average_rows,
    compute_projection,
    stack_cell_columns,
)
from jaxgen.eqtl.models.composite import CompositeNull, CompositeTest
from jaxgen.eqtl.models.contrast_tests import Covariates
from jaxgen.eqtl.models.heterogeneity import HeterogeneityTest
from jaxgen.eqtl.models.pair_test import Dosages, Expression, Results, VariantTest, Window
from jaxgen.eqtl.models.relatives import find_families
from jaxgen.eqtl.models.study_arrays import Groups, StudyArrays
from jaxgen.errors import InputError
from jaxgen.messages import logger
from jaxgen.stats.linalg import compute_reciprocal, invert_matrix
from jaxgen.stats.multiple import combine_log_p
from jaxgen.stats.solve import Status

LOW_EXPRESSION = len(Status)
"""The status of a group in which the gene is detected in too few donors."""
# The groups' correlation is shrunk by this fraction before it is inverted.
_CORRELATION_SHRINKAGE = 0.05


class GroupTests(VariantTest):
    """The association test of each group, and last that of their pooled levels.

    Attributes:
        association: The test, whose cohort has a donor for each donor in each group.
        covariates: The donors' covariates in each group.
        observed: 1 for each donor that has cells in the group, and otherwise 0.
    """

    association: AssociationTest
    covariates: Float[Array | np.ndarray, "groups+1 donors covariates"]
    observed: Float[Array | np.ndarray, "groups+1 donors"]

    refine_block_size = AssociationTest.refine_block_size

    def select_group(self, covariates: Covariates) -> AssociationTest:
        """Return the test of the group with these `covariates`."""
        return replace(self.association, cohort=replace(self.association.cohort, covariates=covariates))

    def count_values_per_variant(self, donor_count: int) -> int:
        return donor_count * (1 if self.association.kinship is None else len(self.covariates))

    def summarise_variants(self, dosages: Dosages) -> Results:
        if self.association.has_missing_values:
            return {}
        compute_squares = jax.vmap(compute_residual_squares, (None, 0, 0), 1)
        return {"residual_squares": compute_squares(dosages, self.covariates, jnp.asarray(self.observed))}

    def test_variants(
        self, null: AssociationNull, dosages: Dosages, residual_squares: Array | None = None
    ) -> Results:
        return jax.vmap(self.association.test_variants, (0, None, 1), 1)(null, dosages, residual_squares)

    def refine_pair(self, null: AssociationNull, dosage: Float[Array, " donors"], result: Results) -> Results:
        return self.association.refine_pair(null, dosage, result)


class _GroupLevels(NamedTuple):
    levels: Float[Array, "groups donors"]
    weights: Float[Array, "groups donors"]
    residuals: Float[Array, "groups donors"]
    status: Int[Array, " groups"]


class GroupedAssociationTest(CompositeTest):
    """The robust model of `association` with `by`.

    "log_p" and its `columns` have an axis of groups. "log_p_pooled" tests an effect that the groups share,
    "log_p_any" one in any group, and "log_p_heterogeneity" a difference between them.

    Attributes:
        groups: The test of each group.
        heterogeneity: The test of their differences, or None if relatedness rules it out.
        min_detected: As in `Groups`.
    """

    groups: GroupTests
    heterogeneity: HeterogeneityTest | None
    min_detected: float

    columns = SLOPE_COLUMNS
    expects_counts = True

    @classmethod
    def from_study(cls, study: StudyArrays) -> Self:
        assert study.groups is not None
        group_count = len(study.groups.contrasts.matrix)
        split_study = _split_donors(study, study.groups)
        cohort = Cohort.from_study(split_study, group_count)
        covariates = np.reshape(cohort.covariates, (group_count, study.donor_count, -1))
        covariates = np.concatenate([covariates, covariates.mean(0, keepdims=True)])
        cell_counts = np.bincount(split_study.donors, minlength=split_study.donor_count)
        observed = np.vstack([cell_counts.reshape(group_count, -1) > 0, np.ones(study.donor_count)])
        association = AssociationTest(
            cohort,
            None if study.kinship is None else Kinship.from_matrix(study.kinship),
            has_missing_values=study.has_missing_values,
            permutations=study.permutations,
        )
        try:
            families = find_families(study.kinship, covariates[-1])
            heterogeneity = HeterogeneityTest(covariates[-1], study.groups.contrasts, families)
        except InputError as error:
            logger.info(f"Heterogeneity is not tested: {error}")
            heterogeneity = None
        return cls(
            GroupTests(association, covariates, observed), heterogeneity, float(study.groups.min_detected)
        )

    def fit_null(self, expression: Expression) -> CompositeNull:
        cohort = self.groups.association.cohort
        summary = cohort.summarise_donors(expression)
        summaries = self.split_summary(summary, expression)
        fitted = jax.vmap(self._weigh_group)(self.groups.covariates[:-1], summaries)
        pooled = (*_pool_levels(fitted, cohort.has_log_link), summary.status)

        def fit_group(
            covariates: Covariates, levels: Array, weights: Array, status: Array
        ) -> AssociationNull:
            null = self.groups.select_group(covariates)._fit_weighted_levels(levels, weights, status)
            return null._replace(status=jnp.where(status == Status.OK, null.status, status))

        arguments = zip((fitted.levels, fitted.weights, fitted.status), pooled, strict=True)
        groups = jax.vmap(fit_group)(
            self.groups.covariates, *(jnp.append(x, y[None], 0) for x, y in arguments)
        )
        nulls: dict[str, PyTree] = {"groups": groups}
        is_tested = (groups.status[:-1] == Status.OK)[:, None]
        if self.heterogeneity is not None and cohort.has_log_link:
            nulls["heterogeneity"] = self.heterogeneity.fit_ratios(
                summaries.levels, is_tested * summaries.precisions
            )
        elif self.heterogeneity is not None:
            precisions = compute_reciprocal(
                groups.fit.profile.residual / groups.fit.profile.degrees_of_freedom
            )
            weights = jnp.where(is_tested, fitted.weights * precisions[:-1, None], 0.0)
            nulls["heterogeneity"] = self.heterogeneity.fit_deviations(fitted.residuals, weights)
        return CompositeNull(nulls, summary.status)

    def split_summary(self, summary: DonorSummary, expression: Expression) -> DonorSummary:
        """Give the `summary` of a gene's `expression` a first axis of groups, each with a status of its own."""
        group_count = self.groups.association.cohort.tiles.group_count
        statuses = jnp.where(self._find_expressed_groups(expression), summary.status, LOW_EXPRESSION)
        arrays = (x.reshape(group_count, len(x) // group_count, *x.shape[1:]) for x in summary[:-1])
        return DonorSummary._make([*arrays, statuses])

    def _find_expressed_groups(self, expression: Expression) -> Array:
        tiles = self.groups.association.cohort.tiles
        by_donor = tiles.sum_tiles((jnp.abs(tiles.arrange_cells(expression)) > 0).sum(1, jnp.int32)) > 0
        donor_counts = by_donor.reshape(tiles.group_count, -1).sum(1)
        return (donor_counts > 0) & (donor_counts / self.groups.observed[:-1].sum(1) >= self.min_detected)

    def _weigh_group(self, covariates: Covariates, summary: DonorSummary) -> _GroupLevels:
        levels, weights = self.groups.select_group(covariates).cohort.weigh_donors(summary)
        is_usable = (summary.status == Status.OK) & jnp.isfinite(levels @ weights)
        levels, weights = (jnp.where(is_usable, x, 0.0) for x in (levels, weights))
        residuals = levels - covariates @ (levels @ compute_projection(covariates, weights))
        return _GroupLevels(levels, weights, residuals, summary.status)

    def _get_parts(self) -> dict[str, VariantTest]:
        parts = {"groups": self.groups, "heterogeneity": self.heterogeneity}
        return {name: part for name, part in parts.items() if part is not None}

    def _combine_results(self, parts: dict[str, Results]) -> Results:
        log_p = parts["groups"]["log_p"]
        group_counts = (~jnp.isnan(log_p[:, :-1])).sum(1, keepdims=True)
        # The pooled test has as much weight as all groups together.
        weights = jnp.hstack([jnp.ones_like(log_p[:, :-1]), group_counts])
        untested = {"log_p": jnp.full(len(log_p), jnp.nan)}
        return {name: values[:, :-1] for name, values in parts["groups"].items()} | {
            "log_p_pooled": log_p[:, -1],
            "log_p_any": combine_log_p(log_p, weights),
            "log_p_heterogeneity": parts.get("heterogeneity", untested)["log_p"],
        }

    @property
    def _has_gene_results(self) -> bool:
        return True

    def _summarise_gene(self, null: CompositeNull, window: Window) -> Results:
        groups = jax.tree.map(lambda array: array[:-1], null.parts["groups"])
        scores = jnp.where((groups.status == Status.OK)[:, None], groups.scores, 0.0)

        def permute_group(covariates: Array, group: AssociationNull) -> Results:
            return self.groups.select_group(covariates)._summarise_gene(group, window)

        permuted = jax.lax.map(lambda row: permute_group(*row), (self.groups.covariates[:-1], groups))
        return permuted | {"group_status": groups.status, "correlation": correlate_scores(scores)[0]}


def _split_donors(study: StudyArrays, groups: Groups) -> StudyArrays:
    """Return `study` with a donor for each donor in each group, and all contexts as covariates."""
    group_count = len(groups.contrasts.matrix)
    columns = stack_cell_columns(study)
    columns -= average_rows(columns, groups.labels, group_count)[groups.labels]
    return replace(
        study,
        donors=groups.labels * study.donor_count + study.donors,
        context=columns[:, :0],
        background=columns[:, :0],
        cell_covariates=columns[:, columns.var(0) > ROUNDING_VARIANCE],
        donor_covariates=np.tile(study.donor_covariates, (group_count, 1)),
    )


def correlate_scores(scores: Float[Array, "groups donors"]) -> tuple[Array, Array]:
    """Return the null correlation of the groups' statistics over permutations, and the inverse norms of `scores`."""
    inverse_norms = jnp.sqrt(compute_reciprocal((scores**2).sum(1)))
    normalised = scores * inverse_norms[:, None]
    identity = jnp.eye(len(scores))
    return jnp.where(identity, 1.0, (1 - _CORRELATION_SHRINKAGE) * normalised @ normalised.T), inverse_norms


def _pool_levels(groups: _GroupLevels, has_log_link: bool) -> tuple[Array, Array]:
    """Return each donor's level and weight for the most powerful test of an effect that all groups share."""
    scores = groups.weights * groups.residuals
    correlation, inverse_norms = correlate_scores(scores)
    factors = invert_matrix(correlation) @ (groups.weights.sum(1) * inverse_norms)
    factors = jnp.maximum(factors, 0) * inverse_norms
    weights = factors @ groups.weights
    # Every donor counts as observed, whichever groups express the gene.
    weights += 1e-6 * weights.mean()
    return has_log_link + factors @ scores * compute_reciprocal(weights), weights
