"""Passing all cells through a trained network, for their donors' moments, their states and the loadings."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.typing import ArrayLike
from jaxtyping import Array

from jaxgen import nn
from jaxgen.livi.laplace import compute_jacobian, fit_laplace
from jaxgen.livi.model import LIVI
from jaxgen.livi.moments import DonorMoments
from jaxgen.livi.refit import DonorEffects, Refit
from jaxgen.matrix.operations import Matrix, iter_chunks
from jaxgen.messages import logger
from jaxgen.nn.inference import compute_blocks, concatenate_rows
from jaxgen.prep.coding import build_membership_matrix
from jaxgen.stats.solve import Status

_BLOCK_STEPS = 16
_INFERENCE_BATCH_SIZE = 128
_MAX_JACOBIAN_CELLS = 2048


class _RefittedNetwork(NamedTuple):
    """A network with the basis of its refit, and the total effects of the loader's donors in that basis."""

    network: LIVI
    basis: np.ndarray
    inverse_basis: np.ndarray
    interaction: np.ndarray
    persistent: np.ndarray


class _PosteriorSums(NamedTuple):
    """Each donor's sums of m, m mᵀ and I − S of `DonorMoments`, and the sum of each gene's information."""

    modes: ArrayLike
    mode_products: ArrayLike
    reliabilities: ArrayLike
    gene_information: ArrayLike


def create_loader(
    counts: Matrix,
    gene_weights: np.ndarray,
    covariates: np.ndarray,
    cell_donors: pd.Series,
    fitted_donors: pd.Index,
    batch_size: int = _INFERENCE_BATCH_SIZE,
) -> nn.MinibatchLoader:
    """Create the loader of a study's minibatches.

    Args:
        counts: Cells by genes.
        gene_weights: Each gene's weight in the size factors.
        covariates: Cells by encoded covariates.
        cell_donors: Each cell's donor, as categories.
        fitted_donors: The donors that the model has embeddings of.
        batch_size: The cells of a minibatch.

    Returns:
        The loader. The label "donor" indexes `fitted_donors`, or is −1; "donor_code" indexes the categories.
    """
    donor_codes = cell_donors.cat.codes.to_numpy(np.int32)
    sizes = np.concatenate([chunk @ np.asarray(gene_weights, float) for chunk, *_ in iter_chunks(counts)])
    labels = {
        "size": sizes.astype(np.float32),
        "batch": covariates.astype(np.float32),
        "donor_code": donor_codes,
        "donor": fitted_donors.get_indexer(cell_donors.cat.categories).astype(np.int32)[donor_codes],
    }
    return nn.MinibatchLoader(counts, labels, min(batch_size, len(donor_codes)))


def compute_donor_moments(network: LIVI, loader: nn.MinibatchLoader) -> tuple[DonorMoments, np.ndarray]:
    """Return the moments of the donors in `loader`, and each gene's mean Fisher information in a cell."""
    donor_codes = loader.labels["donor_code"]
    cell_counts = np.bincount(donor_codes).astype(float)
    sums = _PosteriorSums(0, 0, 0, 0)
    statuses = []
    blocks = compute_blocks(_sum_posteriors, (network, len(cell_counts)), loader, _BLOCK_STEPS)
    for rows, (block_sums, block_statuses) in blocks:
        sums = jax.tree.map(np.add, sums, block_sums)
        statuses.append(concatenate_rows(len(rows), block_statuses))
    _log_convergence(np.concatenate(statuses), "donor effects")

    means = np.asarray(sums.modes) / cell_counts[:, None]
    second_moments = np.asarray(sums.mode_products) / cell_counts[:, None, None]
    reliabilities = np.asarray(sums.reliabilities) / cell_counts[:, None, None]
    bessel_correction = (cell_counts / np.maximum(cell_counts - 1, 1))[:, None, None]
    covariances = (second_moments - means[:, :, None] * means[:, None]) * bessel_correction
    covariates = build_membership_matrix(donor_codes) @ loader.labels["batch"] / cell_counts[:, None]
    moments = DonorMoments(
        cell_counts=cell_counts,
        means=means,
        excess_covariances=covariances - reliabilities,
        design=np.column_stack([np.ones(len(cell_counts)), covariates]),
        reliability=np.average(reliabilities, 0, cell_counts),
    )
    return moments, np.asarray(sums.gene_information, float) / loader.cell_count


def infer_states(
    network: LIVI, loader: nn.MinibatchLoader, refit: Refit | None, effects: DonorEffects
) -> np.ndarray:
    """Return each cell's c: the posterior mode given its donor's `effects`, or without a `refit` the encoder's mean."""
    if refit is None:
        return nn.map_cells(LIVI.describe_cells, network, loader)["state"]
    arrays = refit.basis, np.linalg.inv(refit.basis), effects.total_interaction, effects.total_persistent
    refitted = _RefittedNetwork(network, *(array.astype(np.float32) for array in arrays))
    states, statuses = nn.map_cells(_fit_states, refitted, loader, _BLOCK_STEPS)
    _log_convergence(statuses, "states")
    return states


def compute_loadings(network: LIVI, loader: nn.MinibatchLoader) -> np.ndarray:
    """Return the Jacobian of the decoder's logits as factors by genes, averaged over a sample of the cells."""
    if isinstance(network.decoder, nn.Linear):
        return np.asarray(network.decoder.weight[: network.factor_count])
    rows = np.random.default_rng(0).permutation(loader.cell_count)[:_MAX_JACOBIAN_CELLS]
    padded_rows = np.pad(rows, (0, -len(rows) % loader.batch_size), constant_values=-1)
    total = jnp.zeros((network.factor_count, loader.counts.shape[1]))
    for batch_rows in padded_rows.reshape(-1, loader.batch_size):
        total += _sum_jacobians(network, loader.load_minibatch(batch_rows))
    return np.asarray(total / len(rows))


def _sum_posteriors(operands: tuple[LIVI, int], block: nn.Minibatch) -> tuple[_PosteriorSums, Array]:
    """Return the sums over `block`, and each cell's status. `operands` are the network and the number of donors."""
    network, donor_count = operands
    identity = jnp.eye(network.factor_count)

    def add_minibatch(sums: _PosteriorSums, cells: nn.Minibatch) -> tuple[_PosteriorSums, Array]:
        mode, covariance, count_information, status, _ = fit_laplace(network, cells, 0.0, identity)
        is_real = cells.labels["real"]
        donors = jnp.where(is_real, cells.labels["donor_code"], donor_count)

        def add_by_donor(totals: ArrayLike, terms: Array) -> Array:
            return jnp.asarray(totals).at[donors].add(terms, mode="drop")

        sums = _PosteriorSums(
            add_by_donor(sums.modes, mode),
            add_by_donor(sums.mode_products, mode[:, :, None] * mode[:, None]),
            add_by_donor(sums.reliabilities, identity - covariance),
            sums.gene_information + (is_real[:, None] * count_information).sum(0),
        )
        return sums, status

    vector_shape = donor_count, network.factor_count
    matrix_shape = *vector_shape, network.factor_count
    shapes = vector_shape, matrix_shape, matrix_shape, block.feature_count
    zeros = _PosteriorSums(*(jnp.zeros(shape, jnp.float32) for shape in shapes))
    return jax.lax.scan(add_minibatch, zeros, block)


@jax.default_matmul_precision("highest")
def _fit_states(refitted: _RefittedNetwork, cells: nn.Minibatch) -> tuple[Array, Array]:
    """Return each cell's posterior mode of c under the prior N(0, I), and its status."""
    u = refitted.interaction[cells.labels["donor_code"]]
    v = refitted.persistent[cells.labels["donor_code"]]
    whitening = (refitted.inverse_basis / (1 + u[:, None])) @ refitted.basis
    posterior = fit_laplace(refitted.network, cells, v @ refitted.inverse_basis.T, whitening.mT @ whitening)
    return (posterior.mode @ refitted.basis.T - v) / (1 + u), posterior.status


@eqx.filter_jit
def _sum_jacobians(network: LIVI, cells: nn.Minibatch) -> Array:
    def compute_logits(factors: Array) -> Array:
        return network.decoder(jnp.hstack([factors, cells.labels["batch"]]))

    factors = network.compute_factors(network.compute_posterior(cells).mean, cells)
    return (compute_jacobian(compute_logits, factors) * cells.labels["real"][:, None]).sum(1)


def _log_convergence(statuses: np.ndarray, quantity: str) -> None:
    if failure_count := np.count_nonzero(statuses != Status.OK):
        logger.info(
            f"Fisher scoring for the {quantity} did not converge in {failure_count:,} of {len(statuses):,} cells. "
            "Their last iterate is used."
        )
