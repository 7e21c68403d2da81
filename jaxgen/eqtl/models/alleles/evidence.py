"""Combining and comparing the evidence of total counts and of reads by haplotype.

Given its total, a cell's split between the haplotypes is independent of that total. So the two kinds of evidence
are independent under the null, and their scores add.
"""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxgen.eqtl.models.between_donors import BetweenDonorTest
from jaxgen.eqtl.models.contrast_tests import ContrastTest
from jaxgen.eqtl.models.pair_test import Dosages, Results, VariantTest
from jaxgen.eqtl.models.within_donors import WithinDonorTest
from jaxgen.stats.log_tails import chi2_1_logsf, convert_log_p_to_z
from jaxgen.stats.score_sums import ScoreSums
from jaxgen.stats.solve import Status

Test = TypeVar("Test", bound=ContrastTest)

EVIDENCE_COLUMNS = {
    "pval_total": "The p-value of the total counts alone.",
    "pval_allelic": "The p-value of the reads by haplotype alone; missing if too few heterozygous donors have any.",
    "pval_discordance": "The p-value for a difference between their slopes, as mapping bias or a trans effect gives.",
}
# Phase errors in 5% of the donors lower an allelic slope by this fraction, which is not to count as discordance.
_SLOPE_TOLERANCE = 0.1
# Below this |z|, rounding may decide the ratio of a slope to its z-score.
_MIN_Z = 1e-6
# Whether the totals and the alleles enter each of the three tests: combined, totals alone and alleles alone.
_SELECTIONS = np.array([[True, True], [True, False], [False, True]])


def split_genotypes(genotypes: Float[Array, "*variants columns"]) -> list[Array]:
    """Return the two halves of each row of `genotypes`: the donors' dosages, and their phases plus 1."""
    return jnp.split(genotypes, 2, -1)


def combine_slopes(total: Results, allelic: Results) -> Results:
    """Return "log_p", "slope", "slope_se" and `EVIDENCE_COLUMNS` from the results of two tests of a persistent effect.

    Each test's p-value is exact for its own kind of data, so their z-scores are added, with the weights that the
    "precision" of each gives. Without allelic evidence, the results are the totals'.
    """
    halves = {name: jnp.stack([total[name], allelic[name]]) for name in allelic}
    magnitudes = convert_log_p_to_z(halves["log_p"])
    inverse_errors = jnp.where(magnitudes > _MIN_Z, 1 / halves["slope_se"], jnp.sqrt(halves["precision"]))
    weights = jnp.sqrt(halves["precision"] / halves["precision"].sum(0))
    z = (weights * jnp.sign(halves["slope"]) * magnitudes).sum(0)
    slope_se = 1 / (weights * inverse_errors).sum(0)
    combined = {"log_p": chi2_1_logsf(z**2), "slope": z * slope_se, "slope_se": slope_se}
    return {name: jnp.where(jnp.isnan(z), total[name], values) for name, values in combined.items()} | {
        "pval_total": jnp.exp(total["log_p"]),
        "pval_allelic": jnp.exp(allelic["log_p"]),
        "pval_discordance": _compare_slopes(halves["slope"], inverse_errors**-2),
    }


def _compare_slopes(slopes: Float[Array, "2 *shape"], variances: Float[Array, "2 *shape"]) -> Array:
    """Return the p-value for a difference between the slope of the totals and that of the alleles."""
    variance = variances.sum(0) + (_SLOPE_TOLERANCE * slopes[0]) ** 2
    return jnp.exp(chi2_1_logsf((slopes[0] - slopes[1]) ** 2 / variance))


def create_allelic_test(test: Test) -> Test:
    """Return `test` for phases. A donor's covariates act on both haplotypes alike, so only the intercept remains."""
    test = replace(test, covariates=test.covariates[:, :1])
    return replace(test, has_log_link=False) if isinstance(test, BetweenDonorTest) else test


class StackedNull(NamedTuple):
    """The null models of both `halves`, for each of three tests: combined, totals alone and alleles alone."""

    halves: tuple[PyTree, PyTree]
    is_used: Bool[Array, "3 2"]
    status: Int[Array, " 3"]

    @classmethod
    def from_halves(cls, total: PyTree, allelic: PyTree) -> "StackedNull":
        is_fitted = jnp.array([total.status, allelic.status]) == Status.OK
        halves = jax.tree.map(lambda array: jnp.stack([array] * len(_SELECTIONS)), (total, allelic))
        return cls(halves, _SELECTIONS & is_fitted, jnp.array([total.status, total.status, allelic.status]))


class StackedTest(VariantTest):
    """A `test` of contrasts in which each donor has a term for its totals and one for its alleles.

    Every result has an axis for the three tests of `StackedNull`, which share their sums over the donors.
    """

    test: ContrastTest

    refine_block_size = 2

    def count_values_per_variant(self, donor_count: int) -> int:
        return self.test.count_values_per_variant(donor_count)

    def test_variants(self, null: StackedNull, dosages: Dosages) -> Results:
        nulls = jax.tree.map(lambda array: array[0], null.halves)
        halves = zip(
            (self.test, create_allelic_test(self.test)), nulls, split_genotypes(dosages), strict=True
        )
        total, allelic = (test.sum_terms(half, columns) for test, half, columns in halves)

        def test_selection(is_used: Array) -> Results:
            def add_sums(first: Array, second: Array) -> Array:
                return jnp.where(is_used[0], first, 0.0) + jnp.where(is_used[1], second, 0.0)

            return self.test.test_sums(jax.tree.map(add_sums, total, allelic))

        results = jax.vmap(test_selection, out_axes=1)(null.is_used)
        if "top_context" in results:
            p = self._compare_contrast(total.scores, allelic.scores, results["top_context"][:, :1])
            results["pval_discordance"] = jnp.where(null.is_used[0].all(), p, jnp.nan).repeat(
                len(_SELECTIONS), 1
            )
        return results

    def refine_pair(self, null: StackedNull, dosage: Float[Array, " donors"], result: Results) -> Results:
        assert isinstance(self.test, WithinDonorTest)
        halves = zip(
            (self.test, create_allelic_test(self.test)), null.halves, split_genotypes(dosage), strict=True
        )
        terms = jnp.stack([test.list_terms(half, column) for test, half, column in halves])
        return self.test.refine_tail(
            jnp.concatenate(jnp.where(null.is_used[:, None, None], terms, 0.0)), result
        )

    def _compare_contrast(
        self, total: ScoreSums, allelic: ScoreSums, labels: Float[Array, "variants 1"]
    ) -> Array:
        """Return the p-value of discordance in each variant's contrast with these `labels`."""
        columns = (labels == self.test.contrasts.labels).argmax(1, keepdims=True)
        sums = jax.tree.map(lambda *x: jnp.take_along_axis(jnp.stack(x), columns[None], 2), total, allelic)
        variances = jnp.maximum(sums.family_variance, sums.predicted_variance)
        return _compare_slopes(sums.total / sums.information, variances / sums.information**2)
