"""Fitting f-scLVM, opening a saved model, and embedding cells with it."""

from collections.abc import Mapping, Sequence
from os import PathLike

from jaxgen import engine
from jaxgen.engine.session import Out
from jaxgen.errors import InputError
from jaxgen.io.formats import Path
from jaxgen.pathways.inference import (
    EMBED_FILES,
    EmbeddedCells,
    create_embedding_files,
    infer_states,
    require_dense_size,
)
from jaxgen.pathways.inputs import EmbedOptions, FitOptions, prepare_training_data
from jaxgen.pathways.priors import FALSE_NEGATIVE_RATE, FALSE_POSITIVE_RATE
from jaxgen.pathways.results import FIT_FILES, Model, build_model, read_saved_model
from jaxgen.pathways.training import train_model
from jaxgen.prep.annotations import Annotation
from jaxgen.prep.gene_sets import GeneSets
from jaxgen.runs.counts_file import Counts, to_counts_source


def fit(
    adata: Counts,
    gene_sets: GeneSets,
    *,
    noise: str = "gaussian",
    covariates: Annotation | None = None,
    symbols: str | None = None,
    genes: int | None = None,
    annotated_only: bool = False,
    min_genes: int = 20,
    max_sets: int = 150,
    dense: int = 3,
    sparse: int | None = None,
    false_negative_rate: float = FALSE_NEGATIVE_RATE,
    false_positive_rate: float = FALSE_POSITIVE_RATE,
    tolerance: float = 1e-6,
    iterations: int = 2000,
    layer: str | None = None,
    feature_type: str | None = None,
    subset: Mapping[str, object] | None = None,
    seed: int = 0,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Model:
    """Fit f-scLVM: a factor for each gene set, unannotated factors and covariates.

    Args:
        adata: Cells by genes, or their file: raw counts, which are normalised here, or log expression. It is not
            modified.
        gene_sets: A GMT file, or a dict from names to lists of genes.
        noise: "gaussian"; "hurdle", for which a 0 may be a dropout; or "poisson", for raw counts.
        covariates: Observed factors, such as batch: obs columns, or a table keyed by cell.
        symbols: The var column that the sets' genes are matched to. By default, the one with the most matches.
        genes: The number of highly variable genes to use. By default 5,000 for counts, and all for log expression.
        annotated_only: Leave out the genes that are in no set, which is faster.
        min_genes: Drop the sets with fewer of the selected genes.
        max_sets: The maximum number of sets to fit. Those whose genes covary the most are kept.
        dense: The number of unannotated factors that regulate nearly all genes.
        sparse: The number of unannotated factors that regulate few genes. By default 0, or 5 if without them a set
            adds and removes as many genes as it had.
        false_negative_rate: The prior probability that a set's factor regulates a gene outside the set, above 0 and
            below 0.5. A higher rate lets more genes be added.
        false_positive_rate: The prior probability that a set's factor does not regulate a gene of the set, above 0
            and below 0.5. A higher rate lets more genes be removed.
        tolerance: Stop when three steps in a row each change the ELBO by less than this, in nats per cell and gene.
        iterations: The maximum number of steps.
        layer: The layer of the expression, if not X; "raw" is `.raw`, which Poisson noise also uses if only it
            holds counts.
        feature_type: The features to fit, if `var["feature_types"]` has several. By default, the genes.
        subset: Use only cells with these values, as in `{"cell_type": ["B", "T"]}`.
        seed: The seed of the principal components that initialise the factors.
        out: A directory to write the tables and the model to. An interrupted fit under hurdle or Poisson noise
            resumes from it.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The fitted model, with the tables `factors`, `states`, `weights` and `history`.
    """
    source = to_counts_source(adata)
    options = FitOptions(
        gene_sets=gene_sets,
        noise=noise,
        covariates=covariates,
        symbols=symbols,
        genes=genes,
        annotated_only=annotated_only,
        min_genes=min_genes,
        max_sets=max_sets,
        dense=dense,
        sparse=sparse,
        false_negative_rate=false_negative_rate,
        false_positive_rate=false_positive_rate,
        tolerance=tolerance,
        iterations=iterations,
        layer=layer,
        feature_type=feature_type,
        subset=subset,
        seed=seed,
    )
    with engine.open_run(
        "pathways fit",
        source,
        options,
        files=FIT_FILES,
        resume=engine.Resume.TRAINING,
        out=out,
        force=force,
        quiet=quiet,
    ) as session:
        if isinstance(gene_sets, Mapping):
            session.manifest["arguments"]["gene_sets"] = f"{len(gene_sets)} sets"
        with session.time_stage("prepare"):
            data = prepare_training_data(session.read_counts(layer=layer), options, session.config.memory)
        with session.time_stage("fit"):
            result = train_model(data, options, session)
        model = build_model(result, data, options, session.manifest)
        is_active = model.factors.active[model.factors.kind == "annotated"]
        summary = f"{is_active.sum():,} of {len(is_active):,} gene sets have an active factor."
        return session.publish_result(model, model.get_output_files, summary)


def embed(
    model: Model | Path,
    adata: Counts,
    *,
    remove: str | Sequence[str] | None = None,
    impute: bool = False,
    covariates: Annotation | None = None,
    layer: str | None = None,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> EmbeddedCells:
    """Infer the states of any cells under a fitted model, and from them any residuals and imputed values.

    Args:
        model: A fitted model, or its run directory.
        adata: Cells by genes, or their file, on the scale that the model was fitted to. Genes are matched by name.
        remove: Also compute residuals without these factors, kinds of factor or covariates.
        impute: Also compute the fitted expression.
        covariates: The model's covariates for these cells. By default, the obs columns of the same names.
        layer: The layer of the expression, if not X; "raw" is `.raw`.
        out: A directory to write states.tsv to, with any residuals.h5ad and imputed.h5ad.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The states, each cell's convergence status, and the requested matrices.
    """
    if not isinstance(model, Model | str | PathLike):
        raise InputError(
            f"`model` must be a `pathways.Model` or its run directory, not {type(model).__name__}."
        )
    source = to_counts_source(adata)
    removed_names = [remove] if isinstance(remove, str) else [] if remove is None else [*remove]
    options = EmbedOptions(
        model=model, remove=removed_names, impute=impute, covariates=covariates, layer=layer
    )
    with engine.open_run(
        "pathways embed",
        source,
        options,
        files=EMBED_FILES,
        resume=engine.Resume.NOTHING,
        out=out,
        force=force,
        quiet=quiet,
    ) as session:
        parameters = (model if isinstance(model, Model) else load(model)).parameters
        parameters.select_weights(removed_names)  # raises for an unknown name before the inference
        cells = session.read_counts(layer=layer)
        if removed_names or impute:
            require_dense_size(cells.n_obs, len(parameters.gene_ids))
        with session.time_stage("embed"):
            inference = infer_states(parameters, cells, covariates, layer, session.config.memory)
            residuals = inference.residuals(removed_names) if removed_names else None
            imputed = inference.impute() if impute else None
        result = EmbeddedCells(inference.states, inference.status, residuals, imputed, session.manifest)
        return session.publish_result(result, lambda: create_embedding_files(result, cells.obs))


def load(path: Path) -> Model:
    """Open a saved model, of this or any earlier release.

    Args:
        path: The run directory of `fit` or `Model.save`, or the directory `model` in it.

    Returns:
        The model.
    """
    return read_saved_model(path)
