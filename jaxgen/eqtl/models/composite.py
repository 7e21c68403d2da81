"""A test that combines several tests of one gene's donor summaries."""

import abc
from typing import NamedTuple

from jaxtyping import Array, Int, PyTree

from jaxgen.eqtl.models.pair_test import Dosages, PairTest, Results, VariantTest


class CompositeNull(NamedTuple):
    """The null model of each of the `parts`, by name, and the gene's `stats.Status`."""

    parts: dict[str, PyTree]
    status: Int[Array, ""]


class CompositeTest(PairTest):
    """A test whose `fit_null` returns a `CompositeNull`. A screen refines each part's flagged pairs separately."""

    @abc.abstractmethod
    def _get_parts(self) -> dict[str, VariantTest]:
        """Return the parts by name."""

    @abc.abstractmethod
    def _combine_results(self, parts: dict[str, Results]) -> Results:
        """Return the results of some pairs from those of the `parts`, which are NaN if a part's fit failed."""

    def test_variants(self, null: CompositeNull, dosages: Dosages) -> Results:
        parts = self._get_parts().items()
        return self._combine_results(
            {name: part._test_and_refine(null.parts[name], dosages) for name, part in parts}
        )


def get_separable_parts(test: PairTest) -> dict[str, VariantTest]:
    """Return the parts of `test`; or none if it is no composite, or a subclass that redefines `test_variants`."""
    if isinstance(test, CompositeTest) and type(test).test_variants is CompositeTest.test_variants:
        return test._get_parts()
    return {}
