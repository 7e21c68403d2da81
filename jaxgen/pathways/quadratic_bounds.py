"""Updates under hurdle and Poisson noise: Gaussian updates on pseudo-data, which each step computes from all cells."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxgen.concurrency import prefetch_map
from jaxgen.devices import get_device_profile
from jaxgen.matrix.operations import iter_chunks
from jaxgen.pathways import model
from jaxgen.pathways.ascent import Momentum
from jaxgen.pathways.expression import ExpressionData, pad_rows
from jaxgen.pathways.model import AnyArray, GeneVector, Projection, StateMoments, WeightPosterior, Weights
from jaxgen.pathways.noise import BoundedNoise, CellBlock, GeneMoments
from jaxgen.stats.solve import Solution, Status

# Up to this many cells times genes, the dense blocks stay on the device between steps: on a CPU, and for each
# gigabyte of an accelerator.
_MAX_CACHED_VALUES = 2**27
_CACHED_VALUES_PER_GIGABYTE = 10**8
_MAX_STATE_ITERATIONS = 1000
_STATE_TOLERANCE = 1e-4


class BoundedState(NamedTuple):
    """Everything that changes from step to step. `design` is E[X]: the covariates and the mean states."""

    posterior: WeightPosterior
    noise: BoundedNoise
    design: np.ndarray
    moments: StateMoments
    momentum: Momentum


class _BlockParameters(NamedTuple):
    """What the update of every block shares, in float32."""

    noise: BoundedNoise
    weights: Weights
    projection: Projection


class _BlockSums(NamedTuple):
    """Sums over cells, in float64. The last two are by gene, and `squared_errors` omits values of 0."""

    cross_product: Array
    mean_product: Array
    log_likelihood: Array
    squared_errors: Array


class BoundedUpdater:
    """The step of coordinate ascent on `data` with its `gene_moments`, under `noise` and the prior `log_odds`."""

    def __init__(
        self, data: ExpressionData, gene_moments: GeneMoments, log_odds: np.ndarray, noise: BoundedNoise
    ) -> None:
        self._data = data
        self._log_constant = sum(
            noise.sum_log_constants(chunk.data) for chunk, *_ in iter_chunks(data.values)
        )
        self._gene_moments = gene_moments
        self._log_odds = jnp.asarray(log_odds)
        self._cached_blocks = None
        device = get_device_profile()
        limit = (
            _CACHED_VALUES_PER_GIGABYTE * device.gigabytes if device.is_accelerator else _MAX_CACHED_VALUES
        )
        if np.prod(data.values.shape) <= limit:
            self._cached_blocks = [(rows, jax.device_put(block)) for rows, block in data.iter_blocks()]

    def take_step(self, state: BoundedState) -> tuple[BoundedState, float]:
        """Return the next state, and the ELBO at the extrapolated point from which the step started."""
        covariate_count = self._data.covariate_count
        (slab_mean, design), momentum = state.momentum.extrapolate_arrays(
            state.posterior.slab_mean, state.design
        )
        posterior = state.posterior._replace(slab_mean=slab_mean, precision=state.noise.curvature)
        moments = state.moments._replace(mean_product=design.T.astype(float) @ design)
        parameters, covariance, predictor_variance, penalty = _prepare_step(
            posterior, moments, state.noise, self._log_odds, covariate_count
        )
        sums = self._update_design(parameters, design)
        moments = StateMoments(moments.cell_count, sums.cross_product, sums.mean_product, covariance)
        posterior, moments, scales = _finish_step(posterior, moments, self._log_odds, covariate_count)
        design /= np.asarray(scales)
        noise = state.noise.update_precision(self._gene_moments, sums.squared_errors, predictor_variance)
        elbo = float(np.asarray(sums.log_likelihood).sum()) + self._log_constant - float(penalty)
        return BoundedState(posterior, noise, design, moments, momentum.update_restart_state(elbo)), elbo

    def _update_design(self, parameters: _BlockParameters, design: np.ndarray) -> _BlockSums:
        """Update every cell's row of `design` in place, and return the sums over all cells."""

        def update_rows(item: tuple[slice, CellBlock]) -> tuple[slice, tuple[np.ndarray, _BlockSums]]:
            rows, block = item
            with jax.enable_x64(True):
                results = _update_block(parameters, block, pad_rows(design[rows], len(block.values)))
                return rows, jax.device_get(results)

        # One block keeps little more than one core busy, and the launches of one thread do not overlap.
        totals = None
        for rows, (updated, sums) in prefetch_map(
            update_rows, self._cached_blocks or self._data.iter_blocks()
        ):
            design[rows] = updated[: rows.stop - rows.start]
            totals = sums if totals is None else jax.tree.map(np.add, totals, sums)
        assert totals is not None
        return totals


def infer_bounded_design(
    data: ExpressionData, noise: BoundedNoise, posterior: WeightPosterior
) -> tuple[np.ndarray, np.ndarray]:
    """Return E[X] of the cells of `data` under fixed weights, and each cell's `Status` code."""
    projection, _ = model.compute_projection(
        posterior._replace(precision=noise.curvature), data.covariate_count
    )
    parameters = jax.tree.map(np.float32, _BlockParameters(noise, posterior.mean, projection))
    designs = []
    statuses = []
    for rows, block in data.iter_blocks():
        solution = _iterate_to_convergence(parameters, block, _MAX_STATE_ITERATIONS)
        designs.append(np.asarray(solution.value)[: rows.stop - rows.start])
        statuses.append(np.asarray(solution.status)[: rows.stop - rows.start])
    return np.vstack(designs), np.concatenate(statuses)


@partial(jax.jit, static_argnames="covariate_count")
def _prepare_step(
    posterior: WeightPosterior,
    moments: StateMoments,
    noise: BoundedNoise,
    log_odds: Array,
    covariate_count: int,
) -> tuple[_BlockParameters, Array, GeneVector, Array]:
    """Return the blocks' parameters, the states' covariance, Σ Var f, and the log-likelihood minus the ELBO."""
    projection, covariance = model.compute_projection(posterior, covariate_count)
    predictor_variance = model.compute_predictor_variance(posterior, moments)
    divergence = model.compute_kl_divergence(posterior, moments, log_odds, covariate_count)
    penalty = noise.curvature @ predictor_variance / 2 + divergence
    parameters = jax.tree.map(jnp.float32, _BlockParameters(noise, posterior.mean, projection))
    return parameters, covariance, predictor_variance, penalty


# With TF32, the ELBO's rounding error would exceed the tolerance of convergence.
@jax.jit
@jax.default_matmul_precision("highest")
def _update_block(
    parameters: _BlockParameters, block: CellBlock, design: AnyArray
) -> tuple[Array, _BlockSums]:
    """Return the next `design` of the cells of `block`, and their sums."""
    noise, weights, projection = parameters
    gene_count = weights.shape[1]
    is_cell = block.covariates[:, 0]
    predictor = design @ weights
    # The padding gets a size factor of 1, which keeps its log-likelihood finite.
    size_factors = block.size_factors + 1 - is_cell[:, None]
    pseudo_data, log_likelihood = noise.compute_pseudo_data(block.values, predictor, size_factors)
    updated = pseudo_data @ projection[:gene_count] + block.covariates @ projection[gene_count:]
    updated *= is_cell[:, None]
    squared_errors = jnp.where(block.values == 0, 0, (block.values - predictor) ** 2)
    sums = _BlockSums(
        (updated.T @ pseudo_data).astype(float),
        (updated.T @ updated).astype(float),
        jnp.matmul(is_cell, log_likelihood).astype(float),
        jnp.matmul(is_cell, squared_errors).astype(float),
    )
    return updated, sums


@partial(jax.jit, static_argnames="covariate_count")
def _finish_step(
    posterior: WeightPosterior, moments: StateMoments, log_odds: Array, covariate_count: int
) -> tuple[WeightPosterior, StateMoments, Array]:
    """Rescale the factors and update the weights. The last result is the divisor of each column of the design."""
    posterior, moments, scales = model.rescale_factors(posterior, moments, covariate_count)
    return model.update_weights(posterior, moments, log_odds), moments, scales


@jax.jit
def _iterate_to_convergence(parameters: _BlockParameters, block: CellBlock, max_iterations: int) -> Solution:
    """Update the states of `block` from 0 until none changes by over `_STATE_TOLERANCE`. The status is by cell."""

    def should_continue(carry: tuple[Array, Array, Array]) -> Array:
        _, changes, iteration_count = carry
        return (changes.max() > _STATE_TOLERANCE) & (iteration_count < max_iterations)

    def update_states(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        design, _, iteration_count = carry
        updated, _ = _update_block(parameters, block, design)
        return updated, jnp.abs(updated - design).max(1), iteration_count + 1

    state_count = len(parameters.weights) - block.covariates.shape[1]
    design = jnp.pad(block.covariates, [(0, 0), (0, state_count)])
    initial_carry = (design, jnp.ones(len(design), design.dtype), jnp.int32(0))
    design, changes, iteration_count = jax.lax.while_loop(should_continue, update_states, initial_carry)
    status = jnp.where(changes <= _STATE_TOLERANCE, Status.OK, Status.NOT_CONVERGED)
    return Solution(design, status, iteration_count)
