"""Fitting, opening and applying a model of cell states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
from numpyro.distributions import Distribution

from jaxgen import engine
from jaxgen.engine.session import Out
from jaxgen.io.formats import Path
from jaxgen.nn.layers import Layer
from jaxgen.prep.counts import use_raw_counts
from jaxgen.runs.counts_file import Counts, to_counts_source
from jaxgen.runs.models import MODEL_FILES, list_model_files
from jaxgen.runs.options import Options, declare_input
from jaxgen.states.inputs import FitOptions, create_matched_loader, prepare_training_data
from jaxgen.states.neighbour_graph import compute_umap_and_clusters
from jaxgen.states.networks import UserParts
from jaxgen.states.results import (
    DENOISED_FILE,
    TABLE_FILES,
    CellEmbedding,
    Model,
    compute_cell_tables,
    compute_denoised_table,
    read_saved_model,
    select_denoised_features,
)
from jaxgen.states.spec import ARCHITECTURES
from jaxgen.states.training import create_training_loader, train_network
from jaxgen.stats.families import Family


@dataclass(frozen=True, kw_only=True)
class _EmbedOptions(Options):
    model: Model | Path = declare_input(list_model_files)
    denoise: bool
    layer: str | None


def fit(
    adata: Counts,
    model: str,
    *,
    batch: str | None = None,
    time: str | None = None,
    feature_type: str | None = None,
    genes: int | None = None,
    latent: int | None = None,
    epochs: int | None = None,
    likelihood: str | Family = "nb",
    hidden: Sequence[int] | None = None,
    batch_size: int | None = None,
    samples: int | None = None,
    learning_rate: float | None = None,
    early_stopping: bool = True,
    encoder: Layer | None = None,
    decoder: Layer | None = None,
    prior: Distribution | None = None,
    umap: bool = True,
    layer: str | None = None,
    subset: Mapping[str, object] | None = None,
    seed: int = 0,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Model:
    """Learn each cell's latent state from raw counts. Options left at None take the model's default.

    Args:
        adata: Cells by genes or peaks, or the path of such counts. It is not changed.
        model: "scvi" or "ldvae" for RNA, "atac" for peaks; or the faster "pca" and "lsi".
        batch: The obs column of the batches, whose effects are removed from the states.
        time: For "atac", the obs column of coarse time labels, from which a latent time is learnt. Some may be
            missing.
        feature_type: The features to fit, if `var["feature_types"]` has several: by default, the peaks for
            "atac" and "lsi", and the genes for the other models.
        genes: Fit only this many of the most variable genes; 0 keeps all. By default 5,000 for RNA, and all
            for peaks or with an `encoder` or `decoder`.
        latent: The number of latent dimensions.
        epochs: The number of passes over the training cells.
        likelihood: For RNA: "nb", "zinb", "poisson", or any `stats.Family`.
        hidden: The widths of the encoder's hidden layers. The decoder has them in reverse.
        batch_size: The number of cells in a minibatch. By default 128, and up to 1,024 on an accelerator.
        samples: The number of Monte Carlo samples per cell and step.
        learning_rate: The peak of the one-cycle schedule.
        early_stopping: Return the network with the highest held-out ELBO, and stop when that no longer improves.
        encoder: A pytree that maps cells by [features, batches] to the posterior means and then the
            unconstrained standard deviations.
        decoder: A pytree that maps cells by [latent, batches] to a logit for each feature.
        prior: A numpyro distribution of a state, with event shape `(latent,)`.
        umap: If scanpy and igraph are installed, add a UMAP and Leiden clusters of the states to `cells`.
        layer: The layer of the counts, if not X. "raw" is `adata.raw`, which is also used if only it has counts.
        subset: Use only cells with these values, as in `{"cell_type": ["B", "T"]}`.
        seed: The seed of the weights, the held-out cells and the minibatches.
        out: A directory to write the tables and the model to. An interrupted fit resumes from it.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The fitted model, with the states of the selected cells.
    """
    source = to_counts_source(adata)
    options = FitOptions(
        model=model,
        batch=batch,
        time=time,
        feature_type=feature_type,
        genes=genes,
        latent=latent,
        epochs=epochs,
        likelihood=likelihood,
        hidden=hidden,
        batch_size=batch_size,
        samples=samples,
        learning_rate=learning_rate,
        early_stopping=early_stopping,
        encoder=encoder,
        decoder=decoder,
        prior=prior,
        umap=umap,
        layer=layer,
        subset=subset,
        seed=seed,
    )
    with engine.open_run(
        "states fit",
        source,
        options,
        files=[*TABLE_FILES, *MODEL_FILES],
        resume=engine.Resume.TRAINING,
        out=out,
        force=force,
        quiet=quiet,
    ) as session:
        with session.time_stage("prepare"):
            default_type = feature_type or ARCHITECTURES[model].feature_type
            adata = session.read_counts(layer=layer, label_columns=[batch], default_type=default_type)
            data = prepare_training_data(adata, options, session.config.memory)
            loader = create_training_loader(data, options, session.config.memory)
        with session.time_stage("train"):
            network, history, is_held_out = train_network(data, loader, options, session)
        with session.time_stage("embed"):
            states, cells = compute_cell_tables(network, loader, data.cell_names)
        cells = cells.assign(held_out=is_held_out)
        if umap:
            with session.time_stage("umap"):
                cells = pd.concat([cells, compute_umap_and_clusters(states, seed)], axis=1)
        result = Model(data.spec, network, states, cells, history, session.manifest)
        return session.publish_result(result, result.get_output_files)


def load(
    path: Path,
    *,
    encoder: Layer | None = None,
    decoder: Layer | None = None,
    prior: Distribution | None = None,
    likelihood: Family | None = None,
) -> Model:
    """Open a saved model. Pass the parts that `fit` was given, with arrays of the same shapes and any values.

    Args:
        path: A directory that `fit` or `Model.save` wrote, or its `model` subdirectory.
        encoder: The encoder, if `fit` was given one.
        decoder: The decoder, if `fit` was given one.
        prior: The prior, if `fit` was given one.
        likelihood: The likelihood, if `fit` was given a `stats.Family`.

    Returns:
        The model, with the saved arrays in its network.
    """
    return read_saved_model(path, UserParts(encoder, decoder, prior, likelihood))


def embed(
    model: Model | Path,
    adata: Counts,
    *,
    denoise: bool = False,
    layer: str | None = None,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> CellEmbedding:
    """Apply a fitted model to any cells, as `jaxgen states embed` does.

    Args:
        model: A fitted model, or the directory of a saved one.
        adata: Raw counts with the model's batch column, or their path. Features are matched by name.
        denoise: Also compute each feature's expected fraction of each cell's reads.
        layer: The layer of the counts, if not X. "raw" is `adata.raw`, which is also used if only it has counts.
        out: A directory to write states.tsv, cells.tsv and any denoised.h5ad to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The cells' states, their size factors, any latent times and any denoised values.
    """
    with engine.open_run(
        "states embed",
        to_counts_source(adata),
        _EmbedOptions(model=model, denoise=denoise, layer=layer),
        files=[*TABLE_FILES, DENOISED_FILE],
        resume=engine.Resume.NOTHING,
        out=out,
        force=force,
        quiet=quiet,
    ) as session:
        with session.time_stage("prepare"):
            model = model if isinstance(model, Model) else load(model)
            default_type = model.spec.architecture.feature_type
            adata = session.read_counts(
                layer=layer, label_columns=[model.spec.batch], default_type=default_type
            )
            adata = use_raw_counts(adata, layer)
            features = select_denoised_features(model, adata, None) if denoise else None
            loader = create_matched_loader(adata, model.spec, layer, session.config.memory)
        with session.time_stage("embed"):
            states, cells = compute_cell_tables(model.network, loader, adata.obs_names)
            denoised = (
                None if features is None else compute_denoised_table(model, loader, adata.obs_names, features)
            )
        result = CellEmbedding(model.spec.model, states, cells, denoised, session.manifest)
        return session.publish_result(result, result.get_output_files)
