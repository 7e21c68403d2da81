"""The fitted parameters of f-scLVM with their labels: all that is needed to embed new cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jaxgen.errors import InputError, format_names
from jaxgen.pathways.model import WeightPosterior
from jaxgen.pathways.noise import NOISE_TYPES, Noise
from jaxgen.pathways.priors import FALSE_NEGATIVE_RATE, FALSE_POSITIVE_RATE
from jaxgen.prep.coding import Coding


@dataclass(frozen=True, kw_only=True)
class PathwaySpec:
    """How cells are prepared for the model, and how its results are labelled.

    Attributes:
        noise: A key of `NOISE_TYPES`.
        feature_ids: All features of the fitted type. Their sum is the library size.
        gene_indices: The indices of the modelled genes among those.
        symbols: The symbol of each modelled gene.
        median_library_size: The size that counts are scaled to; None for log expression.
        coding: How the covariates are encoded.
        factor_names: The name of every factor, starting with the intercept.
        factor_kinds: "covariate", "annotated", "dense" or "sparse" for every factor.
        false_negative_rate: As in `fit`.
        false_positive_rate: As in `fit`.
    """

    noise: str
    feature_ids: list[str]
    gene_indices: list[int]
    symbols: list[str]
    median_library_size: float | None
    coding: Coding
    factor_names: list[str]
    factor_kinds: list[str]
    false_negative_rate: float = FALSE_NEGATIVE_RATE
    false_positive_rate: float = FALSE_POSITIVE_RATE

    @property
    def noise_type(self) -> type[Noise]:
        return NOISE_TYPES[self.noise]

    @property
    def covariate_count(self) -> int:
        """The number of covariates, with the intercept."""
        return self.factor_kinds.count("covariate")


@dataclass(frozen=True, kw_only=True)
class FittedParameters:
    """The parameters of all factors, in the order of `spec.factor_names`.

    Attributes:
        spec: Their labels.
        posterior: The posterior of the weights.
        centre: What is subtracted from each gene's values.
        is_annotated: Factors by genes: whether a factor's set has a gene.
        state_variances: The variance of each factor's mean states over the fitted cells; 0 if it is inactive.
    """

    spec: PathwaySpec
    posterior: WeightPosterior
    centre: np.ndarray
    is_annotated: np.ndarray
    state_variances: np.ndarray

    @cached_property
    def gene_ids(self) -> pd.Index:
        return pd.Index(self.spec.feature_ids, name="gene")[self.spec.gene_indices]

    @cached_property
    def factor_table(self) -> pd.DataFrame:
        """The content of factors.tsv, which omits the intercept."""
        posterior = self.posterior
        is_annotated = self.is_annotated
        is_included = posterior.inclusion > 0.5
        has_set = is_annotated.any(1)
        explained = self.state_variances * (posterior.mean**2).sum(1)
        columns = {
            "factor": self.spec.factor_names,
            "kind": self.spec.factor_kinds,
            "relevance": posterior.relevance,
            "n_genes": np.where(has_set, is_annotated.sum(1), is_included.sum(1)),
            "n_added": has_set * (is_included & ~is_annotated).sum(1),
            "n_removed": (is_annotated & ~is_included).sum(1),
            "variance_explained": explained / (explained.sum() + (1 / posterior.precision).sum()),
            "active": self.state_variances > 0,
        }
        table = pd.DataFrame(columns).iloc[1:]
        return table.sort_values(["active", "relevance"], ascending=False, ignore_index=True)

    def build_weight_table(self) -> pd.DataFrame:
        """Return the content of weights.parquet, which omits the intercept."""
        factor_names = self.spec.factor_names[1:]
        factor_indices, gene_indices = np.indices((len(factor_names), len(self.gene_ids))).reshape(2, -1)
        columns = {
            "gene": pd.array(self.gene_ids, "string[pyarrow]").take(gene_indices),
            "factor": pd.array(factor_names, "string[pyarrow]").take(factor_indices),
            "weight": self.posterior.mean[1:].ravel(),
            "inclusion": self.posterior.inclusion[1:].ravel(),
            "annotated": self.is_annotated[1:].ravel(),
            "symbol": pd.array(self.spec.symbols, "string[pyarrow]").take(gene_indices),
        }
        return pd.DataFrame(columns)

    def build_state_table(self, states: np.ndarray, cell_ids: pd.Index) -> pd.DataFrame:
        """Return `states`, which has no covariates, with labels and in the order of `factor_table`."""
        names = self.spec.factor_names[self.spec.covariate_count :]
        ordered_names = self.factor_table.factor[self.factor_table.kind != "covariate"]
        return pd.DataFrame(states, cell_ids.rename("cell"), names)[[*ordered_names]]

    def select_weights(self, remove: str | Sequence[str]) -> np.ndarray:
        """Return the weights of the factors, kinds or covariates that `remove` names, and 0 for all other factors."""
        spec = self.spec
        requested = [remove] if isinstance(remove, str) else [*remove]
        # The factors of a categorical covariate are named COLUMN=LEVEL.
        column_names = [
            name.partition("=")[0] if kind == "covariate" else name
            for name, kind in zip(spec.factor_names, spec.factor_kinds, strict=True)
        ]
        if absent := {*requested} - {*spec.factor_names, *spec.factor_kinds, *column_names}:
            raise InputError(
                f"the model has no factor {format_names(absent)}. `remove` takes a kind, a covariate or any of "
                f"{format_names(self.factor_table.factor)}."
            )
        is_selected = np.isin([spec.factor_names, spec.factor_kinds, column_names], requested).any(0)
        weights = np.reshape(is_selected, (-1, 1)) * np.asarray(self.posterior.mean)
        weights[0] = 0  # the intercept is never removed
        return weights
