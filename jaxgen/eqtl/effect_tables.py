"""The result of `effects`: each cell's effect for the listed pairs, and the contexts that drive it."""

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen.eqtl.contrasts import compute_context_units, find_binary_columns
from jaxgen.eqtl.fold_designs import FoldDesigns
from jaxgen.eqtl.pair_table import PairFormatter
from jaxgen.eqtl.pairs import Pairs
from jaxgen.prep.embeddings import collect_cell_views
from jaxgen.prep.patterns import add_patterns
from jaxgen.runs.checkpoint import Arrays


def build_effects(posteriors: Arrays, pairs: Pairs, context: pd.DataFrame) -> AnnData:
    """Return cells by pairs, from the `posteriors` of the `pairs`' coefficients and each cell's `context`."""
    means = posteriors["mean"]
    covariances = posteriors["covariance"]
    design = np.column_stack([np.ones(len(context)), context])
    effects, deviations = np.empty((2, len(context), len(means)), np.float32)
    for pair in range(len(means)):
        effects[:, pair] = design @ means[pair]
        deviations[:, pair] = np.sqrt(np.einsum("ck,ck->c", design @ covariances[pair], design))

    table = (
        PairFormatter(pairs, [], {})
        .format_part(posteriors)
        .to_pandas(ignore_metadata=True, strings_to_categorical=True)
    )
    errors = np.sqrt(covariances.diagonal(0, 1, 2))
    # The covariance of each context's term with the total effect. They sum to that effect's variance over cells.
    contributions = means[:, 1:] * (means[:, 1:] @ context.cov().to_numpy())
    units = compute_context_units(context)
    # The average cell of each level, and NaN for a context that is no level.
    values = design[:, 1:]
    is_member = values == values.max(0)
    centres = is_member.T @ design / np.where(find_binary_columns(values), is_member.sum(0), np.nan)[:, None]
    contexts = table.loc[table.index.repeat(context.shape[1]), ["phenotype_id", "variant_id"]].assign(
        context=np.tile(context.columns, len(table)),
        slope=(means[:, 1:] * units).ravel(),
        slope_sd=(errors[:, 1:] * units).ravel(),
        share=(contributions / contributions.sum(1, keepdims=True)).ravel(),
        effect=(means @ centres.T).ravel(),
        effect_sd=np.sqrt(np.einsum("lk,pkj,lj->pl", centres, covariances, centres, optimize=True)).ravel(),
    )
    table = table.assign(
        persistent=means[:, 0],
        persistent_sd=errors[:, 0],
        spread=np.sqrt(contributions.sum(1)),
        gene_name=pd.Categorical(pairs.get_gene_names()[posteriors["gene"]]),
    )
    table.index = table.phenotype_id.astype(str) + "|" + table.variant_id.astype(str)
    result = AnnData(
        effects,
        obs=pd.DataFrame(index=context.index),
        var=table,
        uns={"contexts": contexts.reset_index(drop=True), "context_names": context.columns.to_numpy(str)},
        obsm={"context": context.to_numpy()},
        layers={"sd": deviations},
    )
    add_patterns(result, effects, deviations)
    return result


def add_cell_views(effects: AnnData, adata: AnnData, designs: FoldDesigns, context: object) -> None:
    """Give `effects` the labels and embeddings of the cells of `adata`. `context` is the user's argument.

    Columns that are constant within donors are donor metadata, which stays out of a run directory.
    """
    study = designs.study
    if designs.context is not designs.given_context:
        effects.obsm["given_context"] = designs.given_context.to_numpy()
        effects.uns["given_context_names"] = designs.given_context.columns.to_numpy(str)
    if not study.is_bulk:
        obs, embeddings = collect_cell_views(adata, study.rows, context)
        effects.obs = obs.loc[:, (obs.groupby(study.donors).nunique() > 1).any()]
        effects.obsm.update({key: x for key, x in embeddings.items() if key not in effects.obsm})
