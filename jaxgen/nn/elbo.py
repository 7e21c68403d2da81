"""The evidence lower bound (ELBO) of a network."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro import handlers
from numpyro.infer import TraceMeanField_ELBO

from jaxgen.nn.compilation import compile_function
from jaxgen.nn.minibatch import Minibatch, MinibatchLoader, get_first_minibatch
from jaxgen.nn.sites import MaskPadding, Sites, VariationalNetwork, classify_sites


def compute_elbo_terms(
    network: VariationalNetwork,
    cells: Minibatch,
    key: Array,
    samples: int = 1,
    *,
    sites: Sites | None = None,
    cell_count: int | None = None,
) -> tuple[Array, Array]:
    """Estimate a minibatch's contribution to the ELBO, which is the log-likelihood minus the KL divergence.

    Args:
        network: Has a numpyro `model` and `guide`.
        cells: The minibatch. Per-cell sites are summed over its cells, without the padding.
        key: The random key.
        samples: The number of Monte Carlo samples from the guide.
        sites: `Trainer.sites`, which saves tracing the network again.
        cell_count: The number of cells in the data set, by default that of the minibatch. A global site is weighted
            by the minibatch's fraction of them, so that it counts once per epoch.

    Returns:
        The expected log-likelihood and the KL divergence, in nats.
    """
    sites = sites or classify_sites(network, cells)
    is_real = cells.labels["real"]
    model = MaskPadding(network.model, sites, is_real)
    guide = MaskPadding(network.guide, sites, is_real)
    # All samples use the same dropout mask in the guide, so that the encoder runs only once.
    seeded_guide = handlers.seed(guide, jax.random.fold_in(key, 1), hide_types=["sample"])
    losses = TraceMeanField_ELBO(samples, sum_sites=False).loss(key, {}, model, seeded_guide, cells)
    fraction = 1.0 if cell_count is None else is_real.sum() / cell_count
    losses = {name: loss if name in sites.cell_axes else fraction * loss for name, loss in losses.items()}
    divergence = jnp.asarray(sum(loss for name, loss in losses.items() if name in sites.latent))
    return divergence - sum(losses.values()), divergence


def compute_mean_elbo(
    network: VariationalNetwork,
    loader: MinibatchLoader,
    cell_indices: np.ndarray,
    key: Array,
    sites: Sites,
    cell_count: int,
) -> tuple[float, float]:
    """Return the ELBO and the log-likelihood per cell of `cell_indices`. See `compute_elbo_terms`."""
    terms = [
        compile_function(_compute_block_terms)(network, block, key, np.array(index), sites, cell_count)
        for index, block in enumerate(loader.iter_blocks(cell_indices, 1))
    ]
    log_likelihood, divergence = np.sum(terms, 0, float) / len(cell_indices)
    return log_likelihood - divergence, log_likelihood


def _compute_block_terms(
    network: VariationalNetwork, block: Minibatch, key: Array, index: Array, sites: Sites, cell_count: int
) -> tuple[Array, Array]:
    block_key = jax.random.fold_in(key, index)
    return compute_elbo_terms(
        network, get_first_minibatch(block), block_key, sites=sites, cell_count=cell_count
    )
