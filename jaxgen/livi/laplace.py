"""The Laplace approximation to each cell's posterior of the factors z, with the decoder held fixed."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int

from jaxgen.livi.model import LIVI
from jaxgen.nn.layers import Linear
from jaxgen.nn.minibatch import Minibatch
from jaxgen.stats.linalg import get_triangle_indices, invert_matrix
from jaxgen.stats.solve import Status

# The steps of one iteration reuse one information matrix.
_STEPS_PER_ITERATION = 3
_MIN_ITERATIONS = 2
_MAX_ITERATIONS = 12
# The root mean square change of a cell's log means in one step, weighted by their information.
_TOLERANCE = 3e-3


class LaplacePosterior(NamedTuple):
    """The result of `fit_laplace`.

    Attributes:
        mode: Each cell's posterior mode.
        covariance: The inverse of the prior precision plus the Fisher information.
        count_information: Each count's Fisher information about its log mean.
        status: For each cell, `stats.Status.OK` or `NOT_CONVERGED`.
        iterations: The number of iterations, which the cells of a minibatch share.
    """

    mode: Float[Array, "cells factors"]
    covariance: Float[Array, "cells factors factors"]
    count_information: Float[Array, "cells genes"]
    status: Int[Array, " cells"]
    iterations: Int[Array, ""]


class _Linearisation(NamedTuple):
    """The log-likelihood near some factors. Its functions cost nothing unless they are called."""

    score: Float[Array, "cells factors"]
    count_information: Float[Array, "cells genes"]
    compute_information: Callable[[], Float[Array, "cells factors factors"]]
    map_change: Callable[[Array], Float[Array, "cells genes"]]
    """Maps a change of the factors to that of the log means."""


# With TF32, the rounding error of a step would be close to `_TOLERANCE`.
@jax.default_matmul_precision("highest")
def fit_laplace(
    network: LIVI, cells: Minibatch, prior_mean: ArrayLike, prior_precision: ArrayLike
) -> LaplacePosterior:
    """Find each cell's posterior of z by Fisher scoring, starting from the encoder's estimate.

    Args:
        network: A trained network. A decoder other than `nn.Linear` is linearised by its Jacobian.
        cells: The minibatch.
        prior_mean: The mean of the normal prior, which broadcasts to cells by factors.
        prior_precision: Its precision matrix, or one for each cell.

    Returns:
        The posteriors, with their convergence status.
    """
    counts = cells.to_dense()
    linearise = partial(_linearise_decoder, network, cells, counts)
    if isinstance(network.decoder, Linear):
        loadings = jnp.asarray(network.decoder.weight[: network.factor_count])
        rows, columns = np.triu_indices(network.factor_count)
        products = (loadings[rows] * loadings[columns]).T
        linearise = partial(_linearise_linear_decoder, network, cells, counts, loadings, products)

    def run_iteration(posterior: LaplacePosterior) -> LaplacePosterior:
        start = linearise(posterior.mode)
        weights = start.count_information
        covariance = jax.vmap(invert_matrix)(start.compute_information() + prior_precision)

        def take_step(factors: Array, _: None) -> tuple[Array, Array]:
            score = linearise(factors).score - jnp.matvec(prior_precision, factors - prior_mean)
            change = jnp.matvec(covariance, score)
            # The log means move by at most 0.5 on average, so that a step cannot overshoot far.
            length = jnp.sqrt((start.map_change(change) ** 2 * weights).sum(1) / (1 + weights.sum(1)))
            return factors + change / jnp.maximum(2 * length, 1)[:, None], length

        mode, lengths = jax.lax.scan(take_step, posterior.mode, length=_STEPS_PER_ITERATION)
        status = jnp.where(lengths[-1] <= _TOLERANCE, Status.OK, Status.NOT_CONVERGED).astype(jnp.int32)
        return LaplacePosterior(mode, covariance, weights, status, posterior.iterations + 1)

    def should_continue(posterior: LaplacePosterior) -> Array:
        can_improve = (posterior.iterations < _MAX_ITERATIONS) & (posterior.status != Status.OK).any()
        return (posterior.iterations < _MIN_ITERATIONS) | can_improve

    factors = network.compute_factors(network.compute_posterior(cells).mean, cells)
    initial = LaplacePosterior(
        mode=factors,
        covariance=jnp.zeros((*factors.shape, network.factor_count)),
        count_information=counts,
        status=jnp.full(len(cells), Status.NOT_CONVERGED, jnp.int32),
        iterations=jnp.int32(0),
    )
    return jax.lax.while_loop(should_continue, run_iteration, initial)


def compute_jacobian(
    function: Callable[[Array], Array], factors: Array
) -> Float[Array, "factors cells genes"]:
    """Differentiate `function`, which maps each row of `factors` independently to a value for each gene."""

    def compute_derivative(direction: Array) -> Array:
        return jax.jvp(function, (factors,), (jnp.broadcast_to(direction, factors.shape),))[1]

    return jax.vmap(compute_derivative)(jnp.eye(factors.shape[1], dtype=factors.dtype))


def _linearise_linear_decoder(
    network: LIVI, cells: Minibatch, counts: Array, loadings: Array, products: Array, factors: Array
) -> _Linearisation:
    """Use that all cells share the `loadings`. `products` is genes by the upper triangle of their outer product."""
    rates = network.decode_factors(factors, cells)[0]
    count_scores, weights = network.score_counts(counts, cells.labels["size"][:, None] * rates)
    # Through the softmax, the derivative of a log mean is the gene's loading minus the cell's weighted average.
    fractions = rates * network.gene_weights

    def compute_information() -> Array:
        average = fractions @ loadings.T
        half_term = weights @ loadings.T - weights.sum(1, keepdims=True) * average / 2
        cross_term = half_term[:, :, None] * average[:, None]
        return (weights @ products)[:, get_triangle_indices(len(loadings))] - cross_term - cross_term.mT

    score = (count_scores - count_scores.sum(1, keepdims=True) * fractions) @ loadings.T
    return _Linearisation(score, weights, compute_information, lambda change: change @ loadings)


def _linearise_decoder(network: LIVI, cells: Minibatch, counts: Array, factors: Array) -> _Linearisation:
    """Linearise any decoder by automatic differentiation."""

    def compute_log_rates(factors: Array) -> Array:
        return jnp.log(network.decode_factors(factors, cells)[0])

    log_rates, apply_transpose = jax.vjp(compute_log_rates, factors)
    count_scores, weights = network.score_counts(counts, cells.labels["size"][:, None] * jnp.exp(log_rates))

    def compute_information() -> Array:
        jacobian = compute_jacobian(compute_log_rates, factors)
        return jnp.einsum("icg,jcg->cij", jacobian * weights, jacobian)

    def map_change(change: Array) -> Array:
        return jax.jvp(compute_log_rates, (factors,), (change,))[1]

    return _Linearisation(apply_transpose(count_scores)[0], weights, compute_information, map_change)
