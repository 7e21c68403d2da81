"""Fitting the network of a model of cell states."""

from itertools import pairwise

import numpy as np
import pandas as pd

from jaxgen import nn
from jaxgen.engine.session import RunSession
from jaxgen.engine.training import (
    Training,
    choose_batch_size,
    count_training_steps,
    fit_network,
    require_weight_limit,
    skip_training,
)
from jaxgen.errors import InputError
from jaxgen.memory import MemoryConfig
from jaxgen.prep.features import compute_log_fractions, mark_detected
from jaxgen.states.inputs import FitOptions, TrainingData
from jaxgen.states.model import Accessibility, Projection
from jaxgen.states.networks import build_network
from jaxgen.states.projection import fit_projection
from jaxgen.states.spec import Network, Spec

# The weights, their gradients, Adam's two moments, the updated weights and the best ones so far.
_WEIGHT_COPIES = 6
# A hidden unit's value before and after normalisation, after its activation, and its gradient.
_ACTIVATION_COPIES = 4


def create_training_loader(
    data: TrainingData, options: FitOptions, memory: MemoryConfig
) -> nn.MinibatchLoader:
    """Return the loader of `data`. Raise InputError, before any weight is allocated, if the network is too large."""
    architecture = data.spec.architecture
    loader = nn.MinibatchLoader(
        data.counts, data.labels, choose_batch_size(options.batch_size, *data.counts.shape)
    )
    _require_training_memory(data.spec, loader.batch_size * (options.samples or architecture.samples), memory)
    require_weight_limit(loader, data.spec.hidden or architecture.encoder_widths)
    return loader


def train_network(
    data: TrainingData, loader: nn.MinibatchLoader, options: FitOptions, session: RunSession
) -> Training[Network]:
    """Fit the network of `data.spec`: a projection by SVD, or an autoencoder by stochastic variational inference."""
    architecture = data.spec.architecture
    if architecture.network_type is Projection:
        projection = fit_projection(
            data.counts, data.spec.latent, options.seed, uses_tf_idf=architecture.uses_tf_idf
        )
        return skip_training(projection, loader)
    is_binary = architecture.network_type is Accessibility
    log_fractions = compute_log_fractions(mark_detected(data.counts) if is_binary else data.counts)
    size_prior = _estimate_size_prior(data.labels["size"], data.batch_indices)
    network = build_network(data.spec, options.user_parts, options.seed, log_fractions, size_prior)
    schedule = nn.Schedule(
        steps=count_training_steps(loader, options.epochs, architecture.min_steps),
        learning_rate=options.learning_rate or architecture.learning_rate,
        warm_up=architecture.warm_up,
        samples=options.samples or architecture.samples,
        early_stopping=options.early_stopping,
    )
    return fit_network(network, loader, schedule, options.seed, session)


def _require_training_memory(spec: Spec, rows_per_step: int, memory: MemoryConfig) -> None:
    if spec.hidden is None:
        return
    widths = [len(spec.features), *spec.hidden, 2 * spec.latent]
    weight_count = 2 * sum(inputs * outputs for inputs, outputs in pairwise(widths))  # encoder and decoder
    activation_count = 2 * sum(spec.hidden) * rows_per_step
    gigabytes = 4 * (_WEIGHT_COPIES * weight_count + _ACTIVATION_COPIES * activation_count) / 1e9
    if gigabytes > max(memory.gigabytes, 1):
        raise InputError(
            f"`hidden` {' '.join(map(str, spec.hidden))} gives about {weight_count:,} weights, whose training needs "
            f"about {gigabytes:,.0f} GB. Use narrower layers, or raise `memory` from {memory.gigabytes:g} GB."
        )


def _estimate_size_prior(sizes: np.ndarray, batch_indices: np.ndarray) -> np.ndarray:
    """Return the mean and the sd of the log library size, batches by 2."""
    log_sizes = np.log1p(sizes)
    groups = pd.Series(log_sizes).groupby(batch_indices)
    # A pseudo-observation with the overall variance keeps the sd positive in a batch of one cell.
    variances = (groups.var(ddof=0) * groups.size() + log_sizes.var() + 0.01) / groups.size()
    return np.column_stack([groups.mean(), np.sqrt(variances)])
