"""The robust interaction test: contexts within donors, contexts between donors, and the persistent effect."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, PyTree

from jaxgen.eqtl.models.between_donors import BetweenDonorTest
from jaxgen.eqtl.models.cells import DonorSummary
from jaxgen.eqtl.models.cohort import ROUNDING_VARIANCE, Cohort, average_rows
from jaxgen.eqtl.models.composite import CompositeNull, CompositeTest
from jaxgen.eqtl.models.contrast_tests import MIN_DONORS
from jaxgen.eqtl.models.pair_test import Expression, Results, VariantTest
from jaxgen.eqtl.models.relatives import find_families
from jaxgen.eqtl.models.study_arrays import Contrasts, StudyArrays
from jaxgen.eqtl.models.within_donors import WithinDonorTest
from jaxgen.errors import InputError
from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal
from jaxgen.stats.multiple import combine_log_p
from jaxgen.stats.solve import Status

_LEAD_COLUMNS = {
    "top_context": "The context, or the level of a category, with the strongest interaction when tested alone.",
    "context_slope": "The change in the effect for one sd of that context, or from the other levels to that level.",
    "context_slope_se": "Its standard error.",
}


class InteractionTest(CompositeTest):
    """The robust model of `interaction`, whose cost for a variant does not depend on the cells.

    Attributes:
        cohort: The null model of the cells.
        within: The test of the contexts that vary within donors, or None.
        between: The test of those that do not, or None.
    """

    cohort: Cohort
    within: WithinDonorTest | None
    between: BetweenDonorTest | None

    columns = _LEAD_COLUMNS | {"pval_joint": "The p-value of any genetic effect, persistent or interacting."}
    min_carriers = 3  # fewer have too few sign patterns
    expects_counts = True

    @classmethod
    def from_study(cls, study: StudyArrays) -> Self:
        cohort = Cohort.from_study(study)
        if study.donor_count < MIN_DONORS:
            raise InputError(
                f"the robust interaction test needs {MIN_DONORS} donors, and there are {study.donor_count}."
            )
        covariates = np.asarray(cohort.covariates)
        families = find_families(study.kinship, covariates)
        loadings = np.asarray(cohort.context_loadings)
        is_donor_level = require_separate_donor_columns(study.context, loadings.T @ loadings)
        donor_contexts = average_rows(study.context, study.donors, study.donor_count)
        contrasts = study.contrasts or Contrasts.from_identity(len(is_donor_level))
        is_between = contrasts.matrix[is_donor_level].any(0)
        within = WithinDonorTest(covariates, contrasts.select_contrasts(~is_between), families)
        between = BetweenDonorTest(
            covariates, contrasts.select_contrasts(is_between), families, donor_contexts, cohort.has_log_link
        )
        return cls(
            cohort,
            None if is_between.all() else within,
            between if is_between.any() else None,
        )

    def fit_null(self, expression: Expression) -> CompositeNull:
        return self._fit_summary(self.cohort.summarise_donors(expression))

    def _fit_summary(self, summary: DonorSummary) -> CompositeNull:
        return self._fit_parts(summary, *self.cohort.weigh_donors(summary))

    def _fit_parts(self, summary: DonorSummary, levels: Array, weights: Array) -> CompositeNull:
        """Fit each part, from the context scores in `summary` and the donors' `levels` with their `weights`."""
        first_part = self.within or self.between
        assert first_part is not None
        scores = weights * (levels - weights @ levels * compute_reciprocal(weights.sum()))
        persistent = first_part.regress_scores(scores[:, None], weights[:, None], weights, summary.status)
        nulls: dict[str, PyTree] = {}
        if self.within is not None:
            nulls["within"] = self.within.fit_summary(summary, persistent)
        if self.between is not None:
            # The covariates may leave nothing but rounding error.
            varies = (persistent.scores**2).sum() > RANK_TOLERANCE * (scores @ scores)
            nulls["between"] = persistent._replace(
                status=jnp.where(varies, persistent.status, Status.NO_INFORMATION)
            )
        status = jnp.array([null.status for null in nulls.values()]).min()
        return CompositeNull(nulls, status)

    def _get_parts(self) -> dict[str, VariantTest]:
        parts = {"within": self.within, "between": self.between}
        return {name: part for name, part in parts.items() if part is not None}

    def _combine_results(self, parts: dict[str, Results]) -> Results:
        log_p_values = [] if self.within is None else [self.within.combine_tests(parts["within"])]
        log_p_values += [] if self.between is None else [parts["between"]["log_p"]]
        log_p = combine_log_p(jnp.stack(log_p_values, -1), 1.0) if len(log_p_values) > 1 else log_p_values[0]
        tested = [parts[name] for name in ("within", "between") if name in parts]
        log_p_joint = combine_log_p(jnp.stack([log_p, tested[0]["log_p_persistent"]], -1), 1.0)

        first, last = (
            jnp.nan_to_num(abs(x["context_slope"]) / x["context_slope_se"]) for x in (tested[0], tested[-1])
        )
        lead = {name: jnp.where(first >= last, tested[0][name], tested[-1][name]) for name in _LEAD_COLUMNS}
        return {"log_p": log_p, **lead, "pval_joint": jnp.exp(log_p_joint)}


def require_separate_donor_columns(context: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return which columns of `context` are constant within donors, given its `covariance` within them.

    InputError is raised for a donor-level part that is no column of its own.
    """
    deviations = context.std(0)
    is_donor_level = covariance.diagonal() <= ROUNDING_VARIANCE * deviations**2
    varying = context[:, ~is_donor_level]
    rank, within_rank = (
        (np.linalg.eigvalsh(matrix) > ROUNDING_VARIANCE * deviations.max() ** 2).sum()
        for matrix in (varying.T @ varying / len(varying) - np.outer(*[varying.mean(0)] * 2), covariance)
    )
    if rank > within_rank:
        raise InputError(
            f"{rank - within_rank} of the context's {rank} dimensions do not vary within any donor, although its "
            "columns do, as when a label joins a donor's disease to its cell type. Give the donor-level part as a "
            "separate column of `context`."
        )
    return is_donor_level


def interaction_test(expression: ArrayLike, dosages: ArrayLike, study: StudyArrays) -> Results:
    """Run the robust interaction test on one gene, in float64. It can be traced in `expression` and `dosages`.

    Args:
        expression: The gene's value in each cell. NaN marks a missing value.
        dosages: Variants by donors, without missing values.
        study: The donors, contexts, covariates and size factors, as NumPy arrays.

    Returns:
        "log_p", the natural log of each variant's p-value or NaN, and each of `InteractionTest.columns`.
        "top_context" is the index of a context, and "context_slope" is for one unit of it.
    """
    return InteractionTest.from_study(study).test_gene(expression, dosages)
