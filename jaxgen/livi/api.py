"""LIVI's public functions."""

from collections.abc import Mapping, Sequence
from functools import partial

import pandas as pd

from jaxgen import engine, io
from jaxgen.engine.session import Out
from jaxgen.io.formats import Path
from jaxgen.io.genotypes import GenotypePaths
from jaxgen.livi.columns import EMBEDDING_FILES, HITS_FILE, PAIRS_FILE, VARIANTS_FILE
from jaxgen.livi.estimates import Embedding
from jaxgen.livi.fitted import Model, embed_cells
from jaxgen.livi.inputs import AssociateOptions, EmbedOptions, FitOptions
from jaxgen.livi.networks import Parts
from jaxgen.livi.results import Associations, create_result_files, summarise_hits
from jaxgen.livi.scan import run_association
from jaxgen.livi.serialization import read_estimates, restore_network
from jaxgen.livi.training import fit_model
from jaxgen.nn.layers import Layer
from jaxgen.prep.annotations import Annotation
from jaxgen.runs.counts_file import Counts, to_counts_source
from jaxgen.runs.models import MODEL_FILES
from jaxgen.stats.families import Family


def fit(
    adata: Counts,
    donor: str,
    *,
    covariates: Annotation | None = None,
    genes: int | None = None,
    latent: int = 40,
    epochs: int | None = None,
    likelihood: str | Family = "nb",
    hidden: Sequence[int] | None = None,
    adversary: float = 0.0,
    refit: bool = True,
    batch_size: int | None = None,
    learning_rate: float = 5e-3,
    encoder: Layer | None = None,
    decoder: Layer | None = None,
    layer: str | None = None,
    feature_type: str | None = None,
    subset: Mapping[str, object] | None = None,
    seed: int = 0,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Model:
    """Learn gene programmes from raw counts, and each donor's effects on them. `adata` is not changed.

    Args:
        adata: Cells by genes, or their file. Dominant genes, whose cis-eQTL would move many factors, are left out.
        donor: The obs column of the donors.
        covariates: Fixed effects, such as batch or sex: obs columns, or a table keyed by cell or by donor.
            Numbered labels, such as batches 1 to 8, are read as categories.
        genes: Fit only this many of the most variable genes; 0 keeps all. By default 5,000, or all with an
            `encoder` or `decoder`.
        latent: The number of factors.
        epochs: The number of passes over the cells. By default it depends on the number of cells.
        likelihood: The distribution of a count: "nb", "poisson" or any `stats.Family`.
        hidden: The widths of the built-in encoder's hidden layers. By default, one of 256.
        adversary: The weight of the adversary that keeps donors out of the states; 0 trains none.
        refit: After training, choose the basis of the factors, and fit each donor and cell given the decoder.
        batch_size: The number of cells in a minibatch. By default 128, and up to 1,024 on an accelerator.
        learning_rate: The peak of the learning rate schedule.
        encoder: A pytree that maps cells by [genes, covariates] to the states' means and then unconstrained sds.
        decoder: A pytree that maps cells by [factors, covariates] to a logit for each gene.
        layer: The layer of the counts, if not X; "raw" is `.raw`, which is also used if only it holds counts.
        feature_type: The features to fit, if there are several types. By default, the genes.
        subset: Use only cells with these values, as in `{"cell_type": ["B", "T"]}`.
        seed: The seed of the weights, the held-out cells and the minibatches.
        out: A directory to write the tables and the model to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The model, with the cells' states, the donors' effects and the loadings.
    """
    source = to_counts_source(adata)
    options = FitOptions(
        donor=donor,
        covariates=covariates,
        genes=genes,
        latent=latent,
        epochs=epochs,
        likelihood=likelihood,
        hidden=hidden,
        adversary=adversary,
        refit=refit,
        batch_size=batch_size,
        learning_rate=learning_rate,
        encoder=encoder,
        decoder=decoder,
        layer=layer,
        feature_type=feature_type,
        subset=subset,
        seed=seed,
    )
    files = [*EMBEDDING_FILES, "loadings.tsv", *MODEL_FILES]
    with engine.open_run(
        "livi fit",
        source,
        options,
        files=files,
        resume=engine.Resume.TRAINING,
        out=out,
        force=force,
        quiet=quiet,
    ) as session:
        cells = session.read_counts(
            layer=layer, label_columns=[donor, *(subset or ())], default_type=feature_type or "genes"
        )
        model = fit_model(cells, options, session)
        return session.publish_result(model, model.get_output_files)


def load(
    path: Path,
    *,
    encoder: Layer | None = None,
    decoder: Layer | None = None,
    likelihood: Family | None = None,
) -> Model:
    """Open a saved model. Give a part of the same structure for each custom part of its fit, and no other.

    Args:
        path: A run directory, or the directory `model` in it.
        encoder: As for `fit`. Its arrays are replaced by the saved ones.
        decoder: Likewise.
        likelihood: The `stats.Family` of the fit, if it was given one.

    Returns:
        The model.
    """
    estimates, network_arrays = read_estimates(path)
    parts = Parts(encoder, decoder, likelihood if isinstance(likelihood, Family) else None)
    return Model(**vars(estimates), network=restore_network(estimates.spec, parts, network_arrays, path))


def embed(
    model: Model | Path,
    adata: Counts,
    *,
    covariates: Annotation | None = None,
    layer: str | None = None,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Embedding:
    """Infer the states of any cells, and the effects of any new donors, under a fitted model.

    Args:
        model: The result of `fit` or `load`, or the directory of a model without custom parts.
        adata: Cells by genes, or their file, with the fit's obs column of donors. Genes are matched by name.
        covariates: Those of the fit, if they are not the obs columns of the same names.
        layer: The layer of the counts, as for `fit`.
        out: A directory to write states.tsv, interaction.tsv and persistent.tsv to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The states, u and v. Cells without a donor, such as those labelled "doublet", are left out.
    """
    source = to_counts_source(adata)
    options = EmbedOptions(model=model, covariates=covariates, layer=layer)
    with engine.open_run(
        "livi embed",
        source,
        options,
        files=EMBEDDING_FILES,
        resume=engine.Resume.NOTHING,
        out=out,
        force=force,
        quiet=quiet,
    ) as session:
        fitted = model if isinstance(model, Model) else load(model)
        cells = session.read_counts(layer=layer, label_columns=[fitted.spec.donor])
        with session.time_stage("embed"):
            embedding = embed_cells(fitted, cells, covariates, layer, session.config.memory)
        return session.publish_result(embedding, partial(io.format_table_files, embedding._asdict()))


def associate(
    model: Model | pd.DataFrame | Path,
    genotypes: GenotypePaths | pd.DataFrame | io.Genotypes | None = None,
    *,
    traits: Annotation | None = None,
    covariates: Annotation | None = None,
    kinship: Path | pd.DataFrame | None = "auto",
    genotype_pcs: int | str = "auto",
    annotation: Path | pd.DataFrame | None = None,
    window: int = 1_000_000,
    maf: float = 0.05,
    ranks: bool = True,
    max_p: float = 1.0,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> Associations:
    """Test every variant, or every trait, against every factor of the donor embeddings, by a linear mixed model.

    Args:
        model: The result of `fit`, or its directory. Or any donor embeddings: a numeric DataFrame indexed by
            donor, or a table file keyed by donor. Their columns are the factors of the effect "embedding".
        genotypes: PLINK 1 or 2, BGEN, VCF or BCF files, or tables of donors by variants: a path, a glob pattern or
            a list of those. Or a DataFrame.
        traits: In place of `genotypes`: obs columns with one value per donor, or a table keyed by donor.
        covariates: Fixed effects, given like `traits`. A table keyed by cell is averaged within donors.
            Numbered labels, such as batches 1 to 8, are read as categories.
        kinship: A GCTA, PLINK or KING file, or a square table or DataFrame. "auto" finds relatives in the
            genotypes, and does nothing with `traits`; "none" or None treats the donors as unrelated.
        genotype_pcs: The number of principal components of the genotypes to add as covariates. "auto" adds those
            that show ancestry, and does nothing with `traits`.
        annotation: A GTF or BED file, or a table of gene positions, to flag hits that a cis-eQTL could explain.
            It needs a model.
        window: The bases on each side of a gene's TSS that are in cis; without a strand, on each side of the gene.
        maf: The minimum minor allele frequency, among the donors used, that is tested.
        ranks: Test the normal scores of the embeddings, so that one outlying donor cannot cause a hit.
        max_p: Keep only the pairs with a p-value up to this. All other results still use every pair.
        out: A directory to write to. The pairs then stream to pairs.parquet, and are not held in memory.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        The tables of pairs, variants and hits.
    """
    options = AssociateOptions(
        model=model,
        genotypes=genotypes,
        traits=traits,
        covariates=covariates,
        kinship=kinship,
        genotype_pcs=genotype_pcs,
        annotation=annotation,
        window=window,
        maf=maf,
        ranks=ranks,
        max_p=max_p,
    )
    files = [PAIRS_FILE, VARIANTS_FILE, HITS_FILE]
    with engine.open_run(
        "livi associate", None, options, files=files, out=out, force=force, quiet=quiet
    ) as session:
        result = run_association(options, session)
        return session.publish_result(result, partial(create_result_files, result), summarise_hits(result))
