"""Putting results where scanpy and other tools look for them."""

import pandas as pd
from anndata import AnnData

from jaxgen.errors import InputError
from jaxgen.prep.annotations import make_storable
from jaxgen.prep.features import get_feature_names
from jaxgen.prep.slots import add_prefixed_columns, align_rows


def annotate(adata: AnnData, result: object, key: str | None = None) -> None:
    """Add what a jaxgen call returned to `adata`, in place. Cells and features that it lacks get NaN.

    | Result | Default key | Slots |
    | --- | --- | --- |
    | `allelic.screen`, `custom.screen` | allelic, custom | `var[key_column]` |
    | `eqtl.interaction`, `association` | interaction, association | `var[key_column]`, from the genes' table |
    | `eqtl.finemap`, `coloc` | finemap, coloc | `var[key_n_sets]`; `var[key_pp_h4]` |
    | `allelic.rates`, `eqtl.effects` | rates, effects | `obsm[key]` and `obsm[key_sd]`, as tables |
    | `allelic.groups`, `livi.associate` | groups, associate | `uns[key]`: the table, or the hits |
    | `eqtl.variance`, `enrich` | variance, enrich | `uns[key]`: the table |
    | a model | scvi and so on, livi, pathways | `obsm[X_key]`, `varm[key_loadings]`, and the rest in `uns[key]` |

    Args:
        adata: The AnnData to add to.
        result: The result of a screen or a fit.
        key: The name, or the prefix of the names, of the new slots.
    """
    if isinstance(result, AnnData) and "sd" in result.layers:
        key = key or ("effects" if "contexts" in result.uns else "rates")
        adata.obsm[key] = align_rows(result.to_df(), adata.obs_names)
        adata.obsm[f"{key}_sd"] = align_rows(result.to_df("sd"), adata.obs_names)
    elif isinstance(result, pd.DataFrame) and "feature" in result:
        _annotate_table(adata, result, key)
    elif isinstance(result, pd.DataFrame) and "donor_context" in result:
        adata.uns[key or "variance"] = make_storable(result)
    elif hasattr(result, "write_to_anndata"):
        result.write_to_anndata(adata, key)
    else:
        raise InputError(
            f"`result` must be what a jaxgen screen or fit returned, not a {type(result).__name__}."
        )


def _annotate_table(adata: AnnData, table: pd.DataFrame, key: str | None) -> None:
    # A table that was read from a file has no manifest, and is recognised by its columns.
    inferred = "allelic groups" if "group" in table else "allelic screen" if "n_reads" in table else "custom"
    command = table.attrs.get("run", {}).get("command", inferred)
    if command == "allelic groups":
        adata.uns[key or "groups"] = make_storable(table)
    else:
        features = align_rows(table.set_index("feature"), get_feature_names(adata))
        add_prefixed_columns(adata.var, features, key or command.split()[0])
