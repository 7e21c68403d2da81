"""Fine-mapping one locus: SuSiE on the donors' levels or context slopes, and each signal's effect given the others."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from jaxgen.eqtl.models.alleles.cells import AllelicSummary, summarise_alleles
from jaxgen.eqtl.models.alleles.donor_models import StackedModel, expand_both_levels
from jaxgen.eqtl.models.alleles.evidence import create_allelic_test
from jaxgen.eqtl.models.association import AssociationTest
from jaxgen.eqtl.models.cells import DonorSummary
from jaxgen.eqtl.models.donor_models import DonorModel, LevelModel, Predictor, expand_levels, expand_slopes
from jaxgen.eqtl.models.groups import GroupedAssociationTest
from jaxgen.eqtl.models.interaction import InteractionTest
from jaxgen.eqtl.models.pair_test import Dosages, Expression, Results
from jaxgen.stats.credible_sets import find_credible_sets, standardise_rows
from jaxgen.stats.linalg import invert_matrix
from jaxgen.stats.log_tails import chi2_logsf, convert_log_p_to_z
from jaxgen.stats.solve import Status
from jaxgen.stats.susie import MAX_SWEEPS, Regression, SusieFit, compute_scores, fit_regression, predict_trait

RobustTest = AssociationTest | GroupedAssociationTest | InteractionTest
Fit = TypeVar("Fit")

# The first fit only finds the predictor that the second one is expanded about.
_SWEEP_LIMITS = 2, MAX_SWEEPS
_VARIANT_BLOCK = 64
# A ridge of this fraction of the information gives an effect that the data say nothing about a large error.
_RIDGE = 1e-8


@jax.tree_util.register_static
@dataclass(frozen=True)
class MappingSettings:
    """The `max_signals` of a locus, the `coverage` of a credible set, and whether to return the LD matrix."""

    max_signals: int
    coverage: float
    has_ld: bool


class GeneSummary(NamedTuple):
    """The donors' summaries of one gene's `totals`, and of its `alleles` if it has reads by haplotype."""

    totals: DonorSummary
    alleles: AllelicSummary | None


def summarise_cells(test: RobustTest, has_alleles: bool, expression: Expression) -> GeneSummary:
    """Reduce one gene's cells to its donors' summaries, with a first axis of groups, of length 1 without any."""
    cohort = test.groups.association.cohort if isinstance(test, GroupedAssociationTest) else test.cohort
    expression, alleles = summarise_alleles(cohort, expression) if has_alleles else (expression, None)

    def split_groups(summary: DonorSummary) -> DonorSummary:
        if isinstance(test, GroupedAssociationTest):
            return test.split_summary(summary, expression)
        if isinstance(test, AssociationTest):
            summary = summary._replace(scores=jnp.zeros(0), information=jnp.zeros(0), centres=jnp.zeros(0))
        return jax.tree.map(lambda array: array[None], summary)

    if alleles is not None:
        alleles = AllelicSummary(
            split_groups(alleles.donors), jnp.tile(alleles.bias, (cohort.tiles.group_count, 1))
        )
    return GeneSummary(split_groups(cohort.summarise_donors(expression)), alleles)


def map_locus(
    test: RobustTest, summary: GeneSummary, group: Array, dosages: Dosages, settings: MappingSettings
) -> Results:
    """Fine-map one gene in one `group`, from that group's `summary`. Rows of `dosages` that are 0 are padding.

    With reads by haplotype, the `dosages` are those of `split_genotypes`.

    Returns:
        The "status". For each variant: "z", "pip", its correlation "r" with the lead of the signal "nearest_set", and
        any "ld". For each signal: "is_found", "lead", "purity", "evidence", "slope" and "slope_se". For both:
        "log_bf" and "members". With an interaction, also "context_slopes", their "covariances" and the "centre".
    """
    if isinstance(test, GroupedAssociationTest):
        test = test.groups.select_group(test.groups.covariates[group])
    levels_test = test if isinstance(test, AssociationTest) else AssociationTest(test.cohort)
    expand_association = partial(_expand_all_levels, levels_test, summary)
    start = jnp.zeros((1, dosages.shape[1]))
    run_susie = partial(_run_susie, dosages, settings.max_signals)

    if isinstance(test, InteractionTest):
        model, fit = _map_slopes(test, summary, expand_association, start, run_susie)
    else:
        model, fit, _ = _fit_twice(run_susie, expand_association, start)
    results = _describe_variants(model, fit, dosages, len(summary.totals.levels), settings)
    leads = dosages[results["lead"]].astype(float) * results["is_found"][:, None]
    slopes, covariances = _fit_leads(model, leads)
    if isinstance(test, InteractionTest):
        results |= {
            "context_slopes": slopes,
            "covariances": covariances,
            "centre": _find_centre(test, summary.totals),
        }

        def fit_persistent(levels: DonorModel, _: Array) -> tuple[tuple[Array, Array], Predictor]:
            estimates = _fit_leads(levels, leads)
            return estimates, estimates[0].T @ leads

        _, (slopes, covariances), _ = _fit_twice(fit_persistent, expand_association, start)
    return results | {"slope": slopes[:, 0], "slope_se": jnp.sqrt(covariances[:, 0, 0])}


def _expand_all_levels(test: AssociationTest, summary: GeneSummary, offset: Predictor) -> DonorModel:
    if summary.alleles is None:
        return expand_levels(test, summary.totals, offset)
    return expand_both_levels(test, summary.totals, summary.alleles, offset)


def _fit_twice(
    fit_model: Callable[[DonorModel, Array], tuple[Fit, Predictor]],
    expand_model: Callable[[Predictor], DonorModel],
    start: Predictor,
) -> tuple[DonorModel, Fit, Predictor]:
    """Fit the model as expanded about `start`, and then as expanded about that fit. Also return the last predictor."""

    def fit_once(offset: Predictor, max_sweeps: Array) -> tuple[Predictor, tuple[DonorModel, Fit]]:
        model = expand_model(offset)
        fit, fitted = fit_model(model, max_sweeps)
        return jnp.nan_to_num(model.update_predictor(fitted)), (model, fit)

    predictor, history = jax.lax.scan(fit_once, start, jnp.array(_SWEEP_LIMITS))
    model, fit = jax.tree.map(lambda array: array[-1], history)
    return model, fit, predictor


def _run_susie(
    dosages: Dosages, max_signals: int, model: DonorModel, max_sweeps: Array
) -> tuple[SusieFit, Predictor]:
    donor_scores = model.scores
    scores, information = _map_variant_blocks(
        lambda block: (block @ donor_scores.T, model.compute_information(block).T), dosages, float
    )
    regression = Regression(
        scores.T,
        information.T,
        lambda effects: compute_scores(model.apply_information(predict_trait(effects, dosages)), dosages),
        model.sum_of_squares,
        model.sample_size,
    )
    fit = fit_regression(regression, max_signals, max_sweeps=max_sweeps)
    return fit, predict_trait(fit.means, dosages)


def _map_variant_blocks(function: Callable[[Dosages], PyTree], dosages: Dosages, dtype: DTypeLike) -> PyTree:
    """Return `function` of `dosages` in `dtype`, by blocks whose intermediate arrays stay in a CPU's cache."""
    size = math.gcd(len(dosages), _VARIANT_BLOCK)
    results = jax.lax.map(
        lambda block: function(block.astype(dtype)), dosages.reshape(-1, size, dosages.shape[1])
    )
    return jax.tree.map(lambda blocks: blocks.reshape(-1, *blocks.shape[2:]), results)


def _map_slopes(
    test: InteractionTest,
    summary: GeneSummary,
    expand_association: Callable[[Predictor], Any],
    start: Predictor,
    run_susie: Callable[..., Any],
) -> tuple[DonorModel, SusieFit]:
    part = test.within or test.between
    assert part is not None
    # Contexts that are constant within donors interact through the levels, where persistent effects act too.
    contexts = None
    if test.between is not None:
        fitted, _, persistent = _fit_twice(run_susie, expand_association, start)
        weights = cast(LevelModel, fitted.total if isinstance(fitted, StackedModel) else fitted).weights
        contexts = _select_donor_contexts(test).T
        contexts -= (contexts @ weights / weights.sum())[:, None]

    def expand_model(offset: Predictor) -> DonorModel:
        levels = None
        if contexts is not None:
            interactions = jnp.tile(contexts, offset.shape[1] // contexts.shape[1]) * offset
            levels = expand_association(persistent + interactions.sum(0))
        if summary.alleles is None:
            return expand_slopes(part, summary.totals, offset, levels, contexts)
        halves = (
            (part, create_allelic_test(part)),
            (summary.totals, summary.alleles.donors),
            jnp.split(offset, 2, 1),
        )
        return StackedModel(*map(partial(expand_slopes, contexts=contexts), *halves, levels or (None, None)))

    return _fit_twice(run_susie, expand_model, start.repeat(summary.totals.scores.shape[1], 0))[:2]


def _select_donor_contexts(test: InteractionTest) -> Float[Array, "donors contexts"]:
    """Return the contexts that are constant within donors, with 0 for the others."""
    assert test.between is not None
    return jnp.where(test.between.contrasts.matrix.any(1), test.between.contexts, 0.0)


def _find_centre(test: InteractionTest, summary: DonorSummary) -> Float[Array, " contexts"]:
    """Return the context at which an effect equals the persistent one: the mean with the weights of the levels."""
    _, weights = test.cohort.weigh_donors(summary)
    centres = summary.centres + (0 if test.between is None else _select_donor_contexts(test))
    return weights @ centres / weights.sum()


def _describe_variants(
    model: DonorModel, fit: SusieFit, columns: Dosages, donor_count: int, settings: MappingSettings
) -> Results:
    """The first `donor_count` of the model's `columns` are the dosages, from which purity and "r" follow."""
    dosages = columns[:, :donor_count]
    sets = find_credible_sets(fit, dosages=dosages, coverage=settings.coverage)
    log_bayes_factors = fit.log_bayes_factors[sets.effects]
    leads = jnp.where(sets.members, log_bayes_factors, -jnp.inf).argmax(1)
    standardised_leads = (standardise_rows(dosages[leads]) * sets.is_found[:, None]).T
    correlations = _map_variant_blocks(
        lambda block: jnp.matmul(standardise_rows(block), standardised_leads, precision="highest"),
        dosages,
        dosages.dtype,
    )
    nearest = jnp.abs(correlations).argmax(1)
    if model.sum_of_squares is None:
        z = convert_log_p_to_z(chi2_logsf(fit.statistics, jnp.maximum(fit.ranks, 1)))
    else:
        z = jnp.sqrt(fit.statistics) * jnp.sign(compute_scores(model.scores, columns)[0])
    results = {
        "status": jnp.where(model.status == Status.OK, fit.status, model.status),
        "z": jnp.where(fit.ranks > 0, z, jnp.nan),
        "pip": jnp.where(fit.ranks > 0, fit.pip, jnp.nan),
        "nearest_set": nearest,
        "r": jnp.take_along_axis(correlations, nearest[:, None], 1)[:, 0].clip(-1, 1),
        "log_bf": log_bayes_factors.T,
        "members": sets.members.T,
        "is_found": sets.is_found,
        "lead": leads,
        "purity": sets.purity,
        "evidence": sets.log_bayes_factor,
    }
    if settings.has_ld:
        products = model.apply_information(columns.astype(float)) @ columns.T
        scales = jnp.where(fit.ranks > 0, jax.lax.rsqrt(products.diagonal()), jnp.nan)
        results["ld"] = (products * scales * scales[:, None]).astype(jnp.float32)
    return results


def _fit_leads(
    model: DonorModel, leads: Float[Array, "signals donors"]
) -> tuple[Float[Array, "signals dims"], Float[Array, "signals dims dims"]]:
    """Estimate the effects of the `leads` jointly, without a prior, and the covariance of each one's."""
    shape = len(leads), len(model.scores)
    predictors = (jnp.eye(shape[1])[:, :, None] * leads[:, None, None]).reshape(-1, shape[1], leads.shape[1])
    information = (jax.vmap(model.apply_information)(predictors) @ leads.T).mT.reshape(len(predictors), -1)
    scores = (leads @ model.scores.T).ravel()
    covariance = invert_matrix(information + _RIDGE * information.diagonal().max() * np.eye(len(scores)))
    slopes = covariance @ scores
    if model.sum_of_squares is not None:
        covariance *= (model.sum_of_squares - slopes @ scores) / (model.sample_size - leads.any(1).sum())
    return slopes.reshape(shape), jnp.einsum("sksl->skl", covariance.reshape(*shape, *shape))
