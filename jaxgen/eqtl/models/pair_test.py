"""The interface of a gene-variant test."""

import abc
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int, PyTree

from jaxgen.eqtl.models.study_arrays import StudyArrays
from jaxgen.stats.solve import Status

Expression = Float[Array, " cells"]
Dosages = Float[Array, "variants donors"]
Results = dict[str, Array]

NEEDS_REFINEMENT = "needs_refinement"
"""The key of the flag with which `test_variants` selects pairs for `refine_pair`."""


class Window(NamedTuple):
    """A gene's variants: `read_block(i)` for each i below `block_count`. A block is padded with repeated variants."""

    block_count: Int[Array, ""]
    read_block: Callable[[Array], Dosages]


class VariantTest(eqx.Module):
    """The second stage of a test, from a gene's null model to each variant's results.

    A test of several groups of cells gives every array of its null model a first axis of groups, and every result
    a second one. `refine_pair` then gets one group's.

    Attributes:
        refine_block_size: The pairs that `refine_pair` is mapped over at a time on a CPU. With None, as many as the
            genes of `fit_null`.
    """

    refine_block_size: ClassVar[int | None] = None

    @abc.abstractmethod
    def test_variants(self, null: PyTree, dosages: Dosages) -> Results:
        """Test a block of a gene's variants. A variant's results must not depend on the others, which may be padding.

        Args:
            null: The result of `fit_null`.
            dosages: ALT dosages in float64, with missing calls replaced by the variant's mean.

        Returns:
            Vectors with a value for each variant: "log_p", the natural log of the p-value or NaN; each of `columns`;
            and optionally "needs_refinement", which selects pairs for `refine_pair`.
        """

    def summarise_variants(self, dosages: Dosages) -> Results:
        """Compute what does not depend on the gene, once for all the genes whose windows hold a variant.

        Args:
            dosages: As for `test_variants`.

        Returns:
            Arrays with a row for each variant, which `test_variants` gets as further keyword arguments.
        """
        return {}

    def refine_pair(self, null: PyTree, dosage: Float[Array, " donors"], result: Results) -> Results:
        """Recompute one pair that `test_variants` has flagged, by a slower and more exact method.

        Args:
            null: The result of `fit_null`.
            dosage: The variant's dosages.
            result: The pair's results from `test_variants`.

        Returns:
            The results to replace.
        """
        return {}

    def count_values_per_variant(self, donor_count: int) -> int:
        """Estimate the memory of `test_variants`, from which the size of a block follows.

        Args:
            donor_count: The number of donors.

        Returns:
            The size of its largest intermediate array, for one variant.
        """
        return donor_count

    def _test_and_refine(self, null: PyTree, dosages: Dosages) -> Results:
        """Return the final results of all `dosages`, with a loop over the variants in place of a second kernel."""
        results = mask_failed_fit(null, self.test_variants(null, dosages, **self.summarise_variants(dosages)))
        if NEEDS_REFINEMENT not in results:
            return results
        flags = results.pop(NEEDS_REFINEMENT)
        refine = (
            jax.vmap(self._refine_if_flagged, (0, 0, None, 0)) if flags.ndim > 1 else self._refine_if_flagged
        )
        return jax.lax.map(lambda pair: refine(null, *pair), (flags, dosages, results))

    def _refine_if_flagged(self, null: PyTree, is_flagged: Array, dosage: Array, result: Results) -> Results:
        return jax.lax.cond(
            is_flagged, lambda: result | self.refine_pair(null, dosage, result), lambda: result
        )


class PairTest(VariantTest):
    """A test of gene-variant pairs, written in JAX for one gene. `model=` of a screen takes a subclass.

    A subclass defines `fit_null` and `test_variants`. With one field, of type `StudyArrays`, it needs nothing else.

    Attributes:
        columns: The description of each result of `test_variants` other than "log_p". They become columns of the
            table of pairs.
        min_carriers: Variants whose minor allele has fewer carriers get the status too_few_carriers.
        expects_counts: Whether cells' values must be raw counts unless the user names a `likelihood`.
        tests_within_donors: Whether a context must vary within donors.
    """

    columns: ClassVar[Mapping[str, str]] = {}
    min_carriers: ClassVar[int] = 0
    expects_counts: ClassVar[bool] = False
    tests_within_donors: ClassVar[bool] = False

    @classmethod
    def from_study(cls, study: StudyArrays) -> Self:
        """Compute what all genes share, outside `jit`.

        Args:
            study: The study, as NumPy arrays.

        Returns:
            The test. By default, its one field is `study`.
        """
        return cls(study)  # type: ignore[call-arg]

    @abc.abstractmethod
    def fit_null(self, expression: Expression) -> PyTree:
        """Fit the model without a variant. It is called once for each gene.

        Args:
            expression: The gene's value in each cell, in float64. NaN marks a missing value.

        Returns:
            Any pytree of arrays. If it has an attribute `status`, a `stats.Status` other than OK there gives the
            gene's pairs the status not_converged or too_few_donors.
        """

    @jax.jit
    def test_gene(self, expression: ArrayLike, dosages: ArrayLike) -> Results:
        """Fit, test and refine one gene, as a screen does. It works under `jit`, `vmap` and `grad`, in float64.

        Args:
            expression: The gene's value in each cell.
            dosages: Variants by donors, without missing values.

        Returns:
            "log_p" and each of `columns`, with a value for each variant.
        """
        return self._test_and_refine(
            self.fit_null(jnp.asarray(expression, float)), jnp.asarray(dosages, float)
        )

    @property
    def _has_gene_results(self) -> bool:
        """Whether a screen calls `_summarise_gene`."""
        return False

    def _summarise_gene(self, null: PyTree, window: Window) -> Results:
        """Return arrays for the entire gene. If its variants are in several tasks, a screen takes their maximum."""
        return {}


def get_null_status(null: PyTree) -> Int[Array, "*groups"]:
    """Return the `stats.Status` of the result of `fit_null`, which is OK if it has none."""
    return jnp.asarray(getattr(null, "status", Status.OK), jnp.int32)


def mask_failed_fit(null: PyTree, results: Results) -> Results:
    """Return `results`, but NaN and not flagged for refinement if the status of `null` is not OK."""
    is_fitted = get_null_status(null) == Status.OK
    return {
        name: values & is_fitted if name == NEEDS_REFINEMENT else jnp.where(is_fitted, values, jnp.nan)
        for name, values in results.items()
    }
