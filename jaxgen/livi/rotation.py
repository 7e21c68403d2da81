"""Choosing the basis of the factors. Training leaves it almost arbitrary, as a normal prior is rotation-invariant."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PyTree

from jaxgen.livi.moments import DonorMoments, compute_log_evidence, estimate_effects

_STEP_COUNT = 500
_LEARNING_RATE = 0.1
_BASIS_STEP_SCALE = 0.4
# In nats per entry of the basis. It exceeds the gain of normal loadings in the basis that fits them best.
_MIN_SPARSITY_GAIN = 3.0
# The weight, per gene, of the log-determinant prior against correlated factors.
_DECORRELATION_WEIGHT = 0.3


class _Parameters(NamedTuple):
    """The unconstrained parameters of the search: the basis, the variance of u, and a Student's t of the loadings."""

    basis_offset: Array
    log_variances: Array
    log_degrees_of_freedom: Array
    log_scales: Array

    @property
    def basis(self) -> Array:
        rows = jnp.eye(len(self.basis_offset)) + _BASIS_STEP_SCALE * self.basis_offset
        return rows / jnp.linalg.norm(rows, axis=1, keepdims=True)


@jax.jit
@jax.default_matmul_precision("highest")
def find_basis(
    moments: DonorMoments, loadings: Float[Array, "factors genes"]
) -> Float[Array, "factors factors"]:
    """Find the basis in which the donors' variances differ factor by factor, and the `loadings` are heavy-tailed.

    Even normal loadings are heavy-tailed in some basis. So a first stage uses only the donors' `moments`, and a
    second adds the loadings. The second is accepted only if its gain exceeds what overfitting could give.
    """
    factor_count, gene_count = loadings.shape
    optimiser = optax.adam(optax.cosine_decay_schedule(_LEARNING_RATE, _STEP_COUNT))

    def compute_loading_log_density(basis: Array, parameters: _Parameters) -> Array:
        degrees_of_freedom = 1 + jnp.exp(parameters.log_degrees_of_freedom.clip(max=5))
        scales = jnp.exp(parameters.log_scales)
        log_density = jax.scipy.stats.t.logpdf(
            jnp.linalg.inv(basis).T @ loadings, degrees_of_freedom, 0, scales
        )
        return log_density.sum() - gene_count * jnp.linalg.slogdet(basis)[1]

    def compute_loss(parameters: _Parameters, loading_weight: Array) -> Array:
        basis = parameters.basis
        estimates, precisions = estimate_effects(jnp, basis, moments)
        evidence = compute_log_evidence(jnp, estimates[0], precisions[0], jnp.exp(parameters.log_variances))
        # A factor is weighted by its fraction that the others do not span, or all would converge on one effect.
        donor_term = evidence @ (1 / (jnp.linalg.inv(basis) ** 2).sum(0))
        gated_basis = loading_weight * basis + (1 - loading_weight) * jax.lax.stop_gradient(basis)
        loading_term = compute_loading_log_density(gated_basis, parameters)
        return (
            -(donor_term + loading_term) / gene_count - _DECORRELATION_WEIGHT * jnp.linalg.slogdet(basis)[1]
        )

    def take_step(state: tuple[_Parameters, PyTree], loading_weight: Array) -> tuple[PyTree, None]:
        parameters, optimiser_state = state
        gradients = jax.grad(compute_loss)(parameters, loading_weight)
        updates, optimiser_state = optimiser.update(gradients, optimiser_state)
        return (optax.apply_updates(parameters, updates), optimiser_state), None

    def run_stage(parameters: _Parameters, loading_weight: Array) -> tuple[_Parameters, PyTree]:
        state = parameters, optimiser.init(parameters)
        (parameters, _), _ = jax.lax.scan(take_step, state, jnp.full(_STEP_COUNT, loading_weight))
        return parameters, (parameters.basis, compute_loading_log_density(parameters.basis, parameters))

    initial = _Parameters(
        basis_offset=jnp.zeros((factor_count, factor_count)),
        log_variances=jnp.full(factor_count, -5.0),
        log_degrees_of_freedom=jnp.ones((factor_count, 1)),
        log_scales=jnp.log(0.7 * loadings.std(1, keepdims=True) + 1e-6),
    )
    stages: PyTree = jax.lax.scan(run_stage, initial, jnp.arange(2.0))[1]
    bases, log_densities = stages
    is_sparse = log_densities[1] - log_densities[0] > _MIN_SPARSITY_GAIN * factor_count**2
    return bases[is_sparse.astype(int)]
