"""The stages of a fit: ranking the sets, the fit under Gaussian noise, and its refinement under other noise."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from jaxgen import engine
from jaxgen.engine.compilation import launch_kernel
from jaxgen.errors import InputError
from jaxgen.messages import logger
from jaxgen.pathways import model
from jaxgen.pathways.ascent import AscentTrace, Momentum, run_ascent
from jaxgen.pathways.expression import (
    ExpressionData,
    accumulate_gram_matrix,
    project_cells,
)
from jaxgen.pathways.inputs import DEFAULT_SPARSE_FACTORS, FitOptions, TrainingData
from jaxgen.pathways.model import GramMatrix, StateMoments, VariationalState, WeightPosterior
from jaxgen.pathways.noise import BoundedNoise, GeneMoments
from jaxgen.pathways.priors import DENSE_LOG_ODDS, prior_odds
from jaxgen.pathways.quadratic_bounds import BoundedState, BoundedUpdater
from jaxgen.prep.variable_genes import compute_gene_moments
from jaxgen.runs.training_checkpoint import TrainingCheckpoint

_WARM_UP_STEPS = 30
_EXCLUDED_LOG_ODDS = -1e4
# After the warm-up, a factor is pruned if its mean states have a lower variance than this, or a higher correlation
# than this with those of a stronger set.
_MIN_STATE_VARIANCE = 1e-3
_MAX_STATE_CORRELATION = 0.8
# The number of retained factors is rounded up to a multiple of this, so that similar fits share compiled code.
_FACTOR_MULTIPLE = 8


class FitState(NamedTuple):
    """The result of a stage. All factors are, in order: covariates, sets, dense factors and sparse factors.

    Attributes:
        set_indices: The rows of the membership table that have a factor.
        log_odds: The prior of all factors.
        retained_indices: The factors that were not pruned. `posterior`, `moments` and `design` have only these.
        posterior: The posterior of the weights.
        moments: The statistics of the states in the last step.
        design: E[X]: each cell's covariates and mean states.
        centre: What is subtracted from each gene's values.
        trace: The course of the stage.
    """

    set_indices: np.ndarray
    log_odds: np.ndarray
    retained_indices: np.ndarray
    posterior: WeightPosterior
    moments: StateMoments
    design: np.ndarray
    centre: np.ndarray
    trace: AscentTrace


def train_model(data: TrainingData, options: FitOptions, session: engine.RunSession) -> FitState:
    """Fit the log expression under Gaussian noise, and continue under any other noise of `options`."""
    noise_type = options.noise_type
    with session.track_progress("Fitting", options.iterations) as set_progress, jax.enable_x64(True):
        step_numbers = count(1)

        def report_step() -> None:
            set_progress(next(step_numbers) % options.iterations)

        expression = data.prepare_expression()
        result = _fit_gaussian(expression, data.membership.to_numpy(), options, report_step)
        if noise_type.uses_counts:
            expression = data.prepare_expression(keep_counts=True)
        if issubclass(noise_type, BoundedNoise):
            checkpoint = TrainingCheckpoint(session.checkpoint)
            result = _refine_fit(result, expression, noise_type, options, checkpoint, report_step)
    elbos, has_converged = result.trace
    if not np.isfinite(elbos[-1]):
        raise InputError(
            f"the ELBO is {elbos[-1]} after {len(elbos):,} steps. Choose raw counts or log expression with `layer`."
        )
    if has_converged:
        logger.info(f"Converged in {len(elbos):,} steps.")
    else:
        logger.info(f"Not converged in {options.iterations:,} steps: raise `iterations`.")
    return result


def _fit_gaussian(
    data: ExpressionData, membership: np.ndarray, options: FitOptions, report_step: Callable[[], None]
) -> FitState:
    """Fit the highest-ranking sets, and fit them again with sparse factors if `options` allow that and it is needed."""
    cell_count, gene_count = data.values.shape
    gram = accumulate_gram_matrix(data)
    components, variances = model.compute_principal_components(
        gram, membership.astype(float), options.max_unannotated_count, jax.random.key(options.seed)
    )
    set_indices = _rank_sets(gram, membership, np.asarray(variances))[: options.max_sets]
    if len(set_indices) < len(membership):
        logger.info(f"Kept the {len(set_indices):,} of {len(membership):,} sets whose genes covary the most.")

    def fit_factors(sparse_count: int) -> FitState:
        log_odds = prior_odds(
            membership[set_indices],
            cell_count,
            gram.covariate_count,
            options.dense,
            sparse_count,
            false_negative_rate=options.false_negative_rate,
            false_positive_rate=options.false_positive_rate,
        )
        columns = np.r_[set_indices, len(membership) + np.arange(options.dense + sparse_count)]
        state = launch_kernel(
            _run_warm_up,
            np.asarray(components)[:, columns],
            gram,
            _build_warm_up_prior(log_odds, sparse_count),
        )
        state, retained_indices = _prune_factors(state, gram.covariate_count, len(set_indices))
        (state, _), trace = run_ascent(
            partial(_take_momentum_step, gram, jax.device_put(log_odds[retained_indices])),
            (state, Momentum.from_array_count(1)),
            tolerance=options.tolerance * cell_count * gene_count,
            max_steps=options.iterations,
            on_step=lambda *_: report_step(),
        )
        centre = np.asarray(gram.centre)
        design = project_cells(data, centre, state.posterior)
        return FitState(
            set_indices, log_odds, retained_indices, state.posterior, state.moments, design, centre, trace
        )

    result = fit_factors(options.sparse or 0)
    if options.sparse is None and _has_replaced_set(result, membership, gram.covariate_count):
        logger.info(
            f"A set changed by as many genes as it had, so {DEFAULT_SPARSE_FACTORS} sparse factors were added."
        )
        return fit_factors(DEFAULT_SPARSE_FACTORS)
    return result


def _rank_sets(gram: GramMatrix, membership: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Order the sets by the `variances` of their first components, relative to those of independent genes."""
    sizes = membership.sum(1)
    # The upper edge of the Marchenko-Pastur distribution, times the number of cells.
    mean_squares = membership @ np.asarray(gram.sum_of_squares) / sizes
    null_variances = mean_squares * (1 + np.sqrt(sizes / float(gram.cell_count))) ** 2
    return np.argsort(-variances[: len(membership)] / null_variances, kind="stable")


def _build_warm_up_prior(log_odds: np.ndarray, sparse_count: int) -> np.ndarray:
    """Return the prior of the warm-up, in which no set can add genes and the sparse factors are dense.

    A set's factor then cannot drift to variation that an unannotated factor should explain.
    """
    restricted = np.where(log_odds > 0, log_odds, _EXCLUDED_LOG_ODDS)
    restricted[len(log_odds) - sparse_count :] = DENSE_LOG_ODDS
    return restricted


def _run_warm_up(components: Array, gram: GramMatrix, log_odds: Array) -> VariationalState:
    state = model.init_state(components, gram, log_odds)
    return jax.lax.fori_loop(0, _WARM_UP_STEPS, lambda _, x: model.update_state(x, gram, log_odds), state)


def _prune_factors(
    state: VariationalState, covariate_count: int, set_count: int
) -> tuple[VariationalState, np.ndarray]:
    """Return `state` without its inactive and duplicate factors, and the indices of the retained ones."""
    posterior, projection, moments = jax.tree.map(np.array, state)
    mean_products = moments.mean_product / moments.cell_count
    variances = mean_products.diagonal().copy()
    strengths = posterior.mean**2 @ posterior.precision
    # A set may have copied the states of a stronger one, to explain genes that the stronger one could not add yet.
    is_correlated = mean_products**2 > _MAX_STATE_CORRELATION**2 * np.outer(variances, variances)
    is_duplicate = is_correlated & (strengths[:, None] < strengths)
    sets = slice(covariate_count, covariate_count + set_count)
    duplicates = covariate_count + np.flatnonzero(is_duplicate[sets, sets].any(1))
    posterior.slab_mean[duplicates] = 0
    variances[duplicates] = 0
    variances[:covariate_count] = np.inf

    retained_count = _FACTOR_MULTIPLE * (1 + (variances > _MIN_STATE_VARIANCE).sum() // _FACTOR_MULTIPLE)
    indices = np.sort(np.argsort(-variances)[:retained_count])
    pairs = np.ix_(indices, indices)
    posterior = WeightPosterior(
        posterior.slab_mean[indices],
        posterior.slab_variance[indices],
        posterior.inclusion[indices],
        posterior.relevance[indices],
        posterior.precision,
    )
    moments = StateMoments(
        moments.cell_count,
        moments.cross_product[indices],
        moments.mean_product[pairs],
        moments.covariance[pairs],
    )
    return VariationalState(posterior, projection[:, indices], moments), indices


def _take_step(state: VariationalState, gram: GramMatrix, log_odds: Array) -> tuple[VariationalState, Array]:
    state = model.update_state(state, gram, log_odds)
    return state, model.compute_elbo(state, gram, log_odds)


def _take_momentum_step(
    gram: GramMatrix, log_odds: Array, carry: tuple[VariationalState, Momentum]
) -> tuple[tuple[VariationalState, Momentum], float]:
    """Step from extrapolated weights. If that lowers the ELBO, step from the weights themselves instead."""
    state, momentum = carry
    (slab_mean,), momentum = momentum.extrapolate_arrays(state.posterior.slab_mean)
    extrapolated = state._replace(posterior=state.posterior._replace(slab_mean=slab_mean))
    next_state, elbo = launch_kernel(_take_step, extrapolated, gram, log_odds)
    momentum = momentum.update_restart_state(float(elbo))
    if momentum.has_restarted:
        next_state, elbo = launch_kernel(_take_step, state, gram, log_odds)
        momentum = momentum.update_restart_state(float(elbo))
    return (next_state, momentum), float(elbo)


def _has_replaced_set(result: FitState, membership: np.ndarray, covariate_count: int) -> bool:
    """Return whether the genes that any set added and removed are at least as many as it had."""
    is_annotated = pad_membership(membership[result.set_indices], covariate_count, len(result.log_odds))
    is_annotated = is_annotated[result.retained_indices]
    change_counts = ((np.asarray(result.posterior.inclusion) > 0.5) != is_annotated).sum(1)
    return bool((is_annotated.any(1) & (change_counts >= is_annotated.sum(1))).any())


def pad_membership(membership: np.ndarray, covariate_count: int, factor_count: int) -> np.ndarray:
    """Return `membership` with a row for every factor, which is False for those without a set."""
    return np.pad(membership, [(covariate_count, factor_count - covariate_count - len(membership)), (0, 0)])


def _refine_fit(
    gaussian_fit: FitState,
    data: ExpressionData,
    noise_type: type[BoundedNoise],
    options: FitOptions,
    checkpoint: TrainingCheckpoint,
    report_step: Callable[[], None],
) -> FitState:
    """Continue `gaussian_fit`, or the state in `checkpoint`, under `noise_type`."""
    cell_count, gene_count = data.values.shape
    gene_moments = GeneMoments(*compute_gene_moments(data.values))
    posterior = jax.tree.map(np.array, gaussian_fit.posterior)
    noise = noise_type.from_gaussian_fit(posterior.precision)
    noise = noise.fit_curvature(block for _, block in data.iter_blocks())
    slope, intercept = noise.linearise_predictor(gene_moments.mean, data.size_factors.mean())
    initial_state = BoundedState(
        _transform_weights(posterior, slope, intercept),
        noise,
        gaussian_fit.design.astype(np.float32),
        gaussian_fit.moments,
        Momentum.from_array_count(2),
    )
    state, previous_elbos = checkpoint.restore_state((initial_state, np.zeros(0)))

    def save_step(state: BoundedState, elbos: list[float]) -> None:
        checkpoint.save_state((state, np.array(elbos)))
        report_step()

    log_odds = gaussian_fit.log_odds[gaussian_fit.retained_indices]
    state, trace = run_ascent(
        BoundedUpdater(data, gene_moments, log_odds, noise).take_step,
        state,
        tolerance=options.tolerance * cell_count * gene_count,
        max_steps=options.iterations,
        on_step=save_step,
        previous_elbos=previous_elbos.tolist(),
    )
    return gaussian_fit._replace(
        posterior=state.posterior._replace(precision=state.noise.precision),
        moments=state.moments,
        design=state.design,
        centre=np.zeros(gene_count),
        trace=trace,
    )


def _transform_weights(
    posterior: WeightPosterior, slope: np.ndarray, intercept: np.ndarray
) -> WeightPosterior:
    """Return the posterior whose predictor is `intercept` + `slope` × that of `posterior`, for each gene."""
    mean = np.asarray(posterior.slab_mean) * slope
    mean[0] += intercept
    variance = posterior.slab_variance * slope**2
    relevance = np.average(mean**2 + variance, axis=1, weights=posterior.inclusion + 1e-300)
    return posterior._replace(slab_mean=mean, slab_variance=variance, relevance=relevance)
