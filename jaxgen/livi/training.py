"""Fitting LIVI: variational training, and then the refit of the donors and the cells."""

import pathlib

import equinox as eqx
import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen import engine, nn
from jaxgen.engine.training import (
    Training,
    choose_batch_size,
    count_training_steps,
    fit_network,
    require_weight_limit,
)
from jaxgen.livi.estimates import build_factor_table
from jaxgen.livi.fitted import Model
from jaxgen.livi.inference import compute_donor_moments, compute_loadings, create_loader, infer_states
from jaxgen.livi.inputs import FitOptions, prepare_training_cells
from jaxgen.livi.model import LIVI
from jaxgen.livi.networks import build_network
from jaxgen.livi.refit import DonorEffects, refit_donors
from jaxgen.messages import logger
from jaxgen.prep.features import compute_log_fractions
from jaxgen.prep.size_factors import compute_gene_weights
from jaxgen.runs.checksums import compute_checksums
from jaxgen.runs.counts_file import CountsFile

_ADVERSARY_HIDDEN = (256, 256)
_KL_WARM_UP_FRACTION = 0.5
_MIN_DEFAULT_STEPS = 2000


def fit_model(adata: AnnData, options: FitOptions, session: engine.RunSession) -> Model:
    """Prepare the cells of `adata`, train the network, and estimate the donor effects and the states."""
    rng = np.random.default_rng(options.seed)
    with session.time_stage("prepare"):
        if session.output is None and isinstance(session.source, CountsFile):
            # After `Model.save`, `associate` verifies these files before it reads obs columns from them.
            paths = [
                pathlib.Path(name) for names in session.manifest["input_arguments"].values() for name in names
            ]
            session.manifest["inputs"] = compute_checksums(paths)
        spec, cells, donor_columns = prepare_training_cells(adata, options, session.config.memory)
        gene_totals = cells.counts.sum(0, dtype=float)
        gene_weights = compute_gene_weights(gene_totals).astype(np.float32)
        loader = create_loader(
            cells.counts,
            gene_weights,
            cells.covariates,
            cells.donors,
            pd.Index(spec.donors),
            choose_batch_size(options.batch_size, *cells.counts.shape),
        )
        require_weight_limit(loader, [*spec.hidden, spec.latent**2 // 2])

    with session.time_stage("train"):
        network = build_network(spec, options.parts, rng, compute_log_fractions(cells.counts), gene_weights)
        network, history, _ = _train_network(network, loader, options, rng, session)

    with session.time_stage("embed"):
        if options.decoder is not None:
            logger.info("The loadings are the Jacobian of `decoder`, averaged over the cells.")
        loadings = compute_loadings(network, loader)
        if options.refit:
            moments, gene_information = compute_donor_moments(network, loader)
            refit = refit_donors(moments, loadings, gene_information)
            effects = refit.compute_effects(moments)
        else:
            refit = None
            interaction = np.asarray(network.interaction)
            persistent = np.asarray(network.persistent)
            effects = DonorEffects(interaction, persistent, interaction, persistent)
            mean_counts = gene_totals / loader.cell_count
            gene_information = np.asarray(
                eqx.filter_jit(LIVI.score_counts)(network, mean_counts, mean_counts)[1]
            )
        states = infer_states(network, loader, refit, effects)
    return Model(
        spec=spec,
        refit=refit,
        effects=effects,
        network_loadings=loadings,
        gene_information=gene_information,
        states=build_factor_table(states, cells.donors.index, "cell"),
        cell_donors=cells.donors,
        donor_columns=donor_columns,
        history=history,
        run=session.manifest,
        network=network,
    )


def _train_network(
    network: LIVI,
    loader: nn.MinibatchLoader,
    options: FitOptions,
    rng: np.random.Generator,
    session: engine.RunSession,
) -> Training[LIVI]:
    adversary = None
    if options.adversary:
        widths = [options.latent, *_ADVERSARY_HIDDEN, len(network.persistent)]
        adversary = nn.Adversary("donor", widths, options.adversary, rng)
    steps = count_training_steps(loader, options.epochs, _MIN_DEFAULT_STEPS)
    # The held-out ELBO excludes the adversary's penalty, so it cannot decide when to stop training with one.
    schedule = nn.Schedule(
        steps, options.learning_rate, _KL_WARM_UP_FRACTION, early_stopping=adversary is None
    )
    return fit_network(network, loader, schedule, options.seed, session, adversary)
