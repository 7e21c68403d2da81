"""A fitted f-scLVM: its tables, and its saved form."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy.special import expit

from jaxgen import engine, io
from jaxgen.errors import report_read_errors
from jaxgen.io.formats import Path
from jaxgen.pathways.inference import DEFAULT_KEY, Inference, infer_states, require_dense_size
from jaxgen.pathways.inputs import FitOptions, TrainingData
from jaxgen.pathways.model import AnyArray, WeightPosterior
from jaxgen.pathways.parameters import FittedParameters, PathwaySpec
from jaxgen.pathways.priors import FALSE_NEGATIVE_RATE, FALSE_POSITIVE_RATE
from jaxgen.pathways.training import FitState, pad_membership
from jaxgen.prep.annotations import Annotation
from jaxgen.prep.slots import write_model_slots
from jaxgen.runs.directory import Files
from jaxgen.runs.manifest import Manifest
from jaxgen.runs.models import MODEL_FILES, FittedModel, create_model_files, read_model, read_model_manifest

FIT_FILES = ("states.tsv", "factors.tsv", "weights.parquet", *MODEL_FILES)
# A factor whose mean states have a lower variance than this is inactive. The prior's variance is 1.
_MIN_ACTIVE_VARIANCE = 0.01

# The saved key of each attribute: under "spec" in model.json, and in arrays.npz.
_SPEC_KEYS = {
    "noise": "noise",
    "feature_ids": "features",
    "gene_indices": "genes",
    "symbols": "symbols",
    "median_library_size": "median",
    "coding": "covariates",
    "factor_names": "factors",
    "factor_kinds": "kinds",
}
_PARAMETER_KEYS = {"centre": "centre", "is_annotated": "annotated", "state_variances": "variances"}
_POSTERIOR_KEYS = {
    "slab_mean": "posterior.slab_mean",
    "slab_variance": "posterior.slab_variance",
    "inclusion": "posterior.inclusion",
    "relevance": "posterior.relevance",
    "precision": "posterior.precision",
}


@dataclass(frozen=True, eq=False)
class Model(FittedModel):
    """A fitted f-scLVM, as `fit` and `load` return it.

    Attributes:
        parameters: The posterior of the weights and its labels, from which the tables are computed.
        state_values: The values of `states`, in the order of `parameters`.
        cell_ids: The ids of the fitted cells.
        history: The column `elbo`, in nats, by step. Under hurdle or Poisson noise it omits the Gaussian stage.
        run: The manifest of the fit.
    """

    parameters: FittedParameters
    state_values: np.ndarray
    cell_ids: pd.Index
    history: pd.DataFrame
    run: Manifest

    @property
    def factors(self) -> pd.DataFrame:
        """A row for each factor: the active ones first, by decreasing relevance."""
        return self.parameters.factor_table

    @cached_property
    def states(self) -> pd.DataFrame:  # type: ignore[override]
        """The fitted cells by factors, in the order of `factors`."""
        return self.parameters.build_state_table(self.state_values, self.cell_ids)

    @property
    def weights(self) -> pd.DataFrame:
        """A row for each factor and gene."""
        return self.parameters.build_weight_table()

    @property
    def genes(self) -> pd.Index:
        """The ids of the modelled genes."""
        return self.parameters.gene_ids

    @property
    def false_negative_rate(self) -> float:
        """The annotation's false-negative rate that the fit assumed."""
        return self.parameters.spec.false_negative_rate

    @property
    def false_positive_rate(self) -> float:
        """The annotation's false-positive rate that the fit assumed."""
        return self.parameters.spec.false_positive_rate

    def infer(
        self, adata: AnnData, *, covariates: Annotation | None = None, layer: str | None = None
    ) -> Inference:
        """Infer the states of any cells once, for their residuals and imputed values too.

        Args:
            adata: Cells by genes, on the scale that the model was fitted to. Genes are matched by name.
            covariates: The model's covariates for these cells. By default, the obs columns of the same names.
            layer: The layer of the expression, if not X; "raw" is `.raw`.

        Returns:
            An object with `states`, `status`, `residuals(remove)` and `impute()`.
        """
        return infer_states(self.parameters, adata, covariates, layer, engine.get_config().memory)

    def embed(
        self, adata: AnnData, *, covariates: Annotation | None = None, layer: str | None = None
    ) -> pd.DataFrame:
        """Infer the states of any cells.

        Args:
            adata: As for `infer`.
            covariates: As for `infer`.
            layer: As for `infer`.

        Returns:
            Cells by factors, in the order of `factors`.
        """
        return self.infer(adata, covariates=covariates, layer=layer).states

    def residuals(
        self,
        adata: AnnData,
        remove: str | Sequence[str],
        *,
        covariates: Annotation | None = None,
        layer: str | None = None,
    ) -> pd.DataFrame:
        """Subtract the effects of some factors from the normalised expression of any cells.

        Args:
            adata: As for `infer`.
            remove: Names of factors, kinds of factor or covariates.
            covariates: As for `infer`.
            layer: As for `infer`.

        Returns:
            Cells by the modelled genes, as from `Inference.residuals`.
        """
        self.parameters.select_weights(remove)  # raises for an unknown name before the inference
        require_dense_size(adata.n_obs, len(self.genes))
        return self.infer(adata, covariates=covariates, layer=layer).residuals(remove)

    def impute(
        self, adata: AnnData, *, covariates: Annotation | None = None, layer: str | None = None
    ) -> pd.DataFrame:
        """Compute the fitted expression of any cells.

        Args:
            adata: As for `infer`.
            covariates: As for `infer`.
            layer: As for `infer`.

        Returns:
            Cells by the modelled genes, as from `Inference.impute`.
        """
        require_dense_size(adata.n_obs, len(self.genes))
        return self.infer(adata, covariates=covariates, layer=layer).impute()

    def write_to_anndata(self, adata: AnnData, key: str | None = None) -> None:
        """Add the states, the weights and the table of factors to `adata`, in place.

        Args:
            adata: Cells and genes that the model lacks get NaN.
            key: Names the slots: `obsm[X_key]`, `varm[key_loadings]` and `uns[key]`. By default, "pathways".
        """
        parameters = self.parameters
        weights = pd.DataFrame(parameters.posterior.mean.T, self.genes, parameters.spec.factor_names)
        loadings = weights[self.states.columns]
        write_model_slots(adata, key or DEFAULT_KEY, self.states, loadings, {"factors": self.factors})

    def get_output_files(self) -> Files:
        """Describe what `save` writes: states.tsv, factors.tsv, weights.parquet and model/.

        Returns:
            For each file name, the text or a function that writes the file.
        """
        parameters = self.parameters
        description: dict[str, object] = {
            "spec": {key: getattr(parameters.spec, name) for name, key in _SPEC_KEYS.items()}
        }
        # A model.json without these keys has the default rates.
        if self.false_negative_rate != FALSE_NEGATIVE_RATE:
            description["false_negative_rate"] = self.false_negative_rate
        if self.false_positive_rate != FALSE_POSITIVE_RATE:
            description["false_positive_rate"] = self.false_positive_rate
        arrays = {
            **{key: getattr(parameters, name) for name, key in _PARAMETER_KEYS.items()},
            **{key: getattr(parameters.posterior, name) for name, key in _POSTERIOR_KEYS.items()},
            "cell_states": self.state_values,
            "cells": self.cell_ids.to_numpy(str),
            "bounds": self.history["elbo"].to_numpy(),
        }
        return {
            **io.format_table_files({"states": self.states, "factors": self.factors.set_index("factor")}),
            "weights.parquet": self.weights.to_parquet,
            **create_model_files("pathways", description, arrays),
        }


def read_saved_model(path: Path) -> Model:
    """Return the model in the run directory, or the `model` directory, at `path`."""
    description, arrays = read_model(path, "pathways")
    with report_read_errors(path, "a saved model"):
        spec = PathwaySpec(
            **{name: description["spec"][key] for name, key in _SPEC_KEYS.items()},
            false_negative_rate=description.get("false_negative_rate", FALSE_NEGATIVE_RATE),
            false_positive_rate=description.get("false_positive_rate", FALSE_POSITIVE_RATE),
        )
        parameters = FittedParameters(
            spec=spec,
            posterior=WeightPosterior(**{name: arrays[key] for name, key in _POSTERIOR_KEYS.items()}),
            **{name: arrays[key] for name, key in _PARAMETER_KEYS.items()},
        )
        history = _build_history(arrays["bounds"])
        return Model(
            parameters, arrays["cell_states"], pd.Index(arrays["cells"]), history, read_model_manifest(path)
        )


def build_model(fit: FitState, data: TrainingData, options: FitOptions, manifest: Manifest) -> Model:
    """Label `fit`, restore its pruned factors, set the states of inactive ones to 0, and choose each factor's sign."""
    spec = _build_spec(fit, data, options)
    covariate_count = spec.covariate_count
    factor_count = len(spec.factor_names)

    def expand_factors(retained_rows: AnyArray, fill_value: float | np.ndarray = 0.0) -> np.ndarray:
        rows = np.full((factor_count, *retained_rows.shape[1:]), fill_value, retained_rows.dtype)
        rows[fit.retained_indices] = retained_rows
        return rows

    posterior = WeightPosterior(
        expand_factors(fit.posterior.slab_mean),
        expand_factors(fit.posterior.slab_variance),
        expand_factors(fit.posterior.inclusion, expit(fit.log_odds)),
        expand_factors(fit.posterior.relevance),
        np.asarray(fit.posterior.precision),
    )
    is_annotated = pad_membership(data.membership.to_numpy()[fit.set_indices], covariate_count, factor_count)
    signs = _choose_signs(np.asarray(posterior.mean), is_annotated, covariate_count)
    design = expand_factors(fit.design.T.astype(np.float32)).T
    variances = design.var(0, dtype=float)
    variances[covariate_count:] *= variances[covariate_count:] >= _MIN_ACTIVE_VARIANCE
    states = np.where(variances > 0, design * signs.astype(np.float32), 0)[:, covariate_count:]
    parameters = FittedParameters(
        spec=spec,
        posterior=posterior._replace(slab_mean=posterior.slab_mean * signs[:, None]),
        centre=fit.centre,
        is_annotated=is_annotated,
        state_variances=variances,
    )
    return Model(parameters, states, data.cell_ids, _build_history(np.array(fit.trace.elbos)), manifest)


def _build_spec(fit: FitState, data: TrainingData, options: FitOptions) -> PathwaySpec:
    covariate_names = ["intercept"]
    for code in data.coding:
        is_categorical = "levels" in code
        covariate_names += (
            [f"{code['name']}={x}" for x in code["levels"]] if is_categorical else [code["name"]]
        )
    sparse_count = len(fit.log_odds) - len(covariate_names) - len(fit.set_indices) - options.dense
    names_by_kind = {
        "covariate": covariate_names,
        "annotated": [*data.membership.index[fit.set_indices]],
        "dense": [f"dense{index + 1}" for index in range(options.dense)],
        "sparse": [f"sparse{index + 1}" for index in range(sparse_count)],
    }
    names = [name for group in names_by_kind.values() for name in group]
    # "cell" is the first column of states.tsv, so no factor may have that name.
    unique_names = make_index_unique(pd.Index(["cell", *names]))[1:]
    return PathwaySpec(
        noise=options.noise,
        feature_ids=[*data.feature_ids],
        gene_indices=data.gene_indices.tolist(),
        symbols=[*data.symbols],
        median_library_size=data.median_library_size,
        coding=data.coding,
        factor_names=[*unique_names],
        factor_kinds=[kind for kind, group in names_by_kind.items() for _ in group],
        false_negative_rate=float(options.false_negative_rate),
        false_positive_rate=float(options.false_positive_rate),
    )


def _choose_signs(weights: np.ndarray, is_annotated: np.ndarray, covariate_count: int) -> np.ndarray:
    """Return the signs that make the sum of each set's weights positive, or without a set, the sum of their cubes."""
    totals = np.where(is_annotated.any(1), (is_annotated * weights).sum(1), (weights**3).sum(1))
    signs = np.where(totals < 0, -1, 1)
    signs[:covariate_count] = 1
    return signs


def _build_history(elbos: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"elbo": elbos}, pd.RangeIndex(1, len(elbos) + 1, name="step"))
