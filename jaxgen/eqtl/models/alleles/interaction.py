"""The interaction test on both kinds of evidence."""

import jax
import jax.numpy as jnp

from jaxgen.eqtl.models.alleles.cells import summarise_alleles
from jaxgen.eqtl.models.alleles.evidence import (
    EVIDENCE_COLUMNS,
    StackedNull,
    StackedTest,
    create_allelic_test,
)
from jaxgen.eqtl.models.alleles.imbalance import ImbalanceNull
from jaxgen.eqtl.models.cells import DonorSummary
from jaxgen.eqtl.models.composite import CompositeNull
from jaxgen.eqtl.models.interaction import InteractionTest
from jaxgen.eqtl.models.pair_test import Expression, Results, VariantTest
from jaxgen.stats.linalg import compute_reciprocal


class AllelicInteractionTest(InteractionTest):
    """The robust model of `interaction` with reads by haplotype. Its inputs are those of `AllelicAssociationTest`."""

    columns = InteractionTest.columns | EVIDENCE_COLUMNS

    def fit_null(self, expression: Expression) -> CompositeNull:
        totals, alleles = summarise_alleles(self.cohort, expression)
        total = super().fit_null(totals)
        allelic = fit_allelic_parts(
            create_allelic_interaction(self), alleles.donors, alleles.fit_imbalances()
        )
        parts = {
            name: StackedNull.from_halves(null, allelic.parts[name]) for name, null in total.parts.items()
        }
        return CompositeNull(parts, total.status)

    def _get_parts(self) -> dict[str, VariantTest]:
        parts = {"within": self.within, "between": self.between}
        return {name: StackedTest(part) for name, part in parts.items() if part is not None}

    def _combine_results(self, parts: dict[str, Results]) -> Results:
        results = jax.vmap(super()._combine_results, 1)(parts)
        combined = {name: values[0] for name, values in results.items()}
        first, last = ([*parts.values()][index] for index in (0, -1))
        is_first = first["top_context"][:, 0] == combined["top_context"]
        return combined | {
            "pval_total": jnp.exp(results["log_p"][1]),
            "pval_allelic": jnp.exp(results["log_p"][2]),
            "pval_discordance": jnp.where(
                is_first, first["pval_discordance"][:, 0], last["pval_discordance"][:, 0]
            ),
        }


def create_allelic_interaction(test: InteractionTest) -> InteractionTest:
    """Return the parts of `test` for phases."""
    return InteractionTest(
        test.cohort,
        test.within and create_allelic_test(test.within),
        test.between and create_allelic_test(test.between),
    )


def fit_allelic_parts(test: InteractionTest, summary: DonorSummary, levels: ImbalanceNull) -> CompositeNull:
    """Fit the parts of a `test` from `create_allelic_interaction` to one gene's allelic `summary` and `levels`."""
    weights = levels.fit.sqrt_weights**2
    return test._fit_parts(summary, levels.scores * compute_reciprocal(weights), weights)
