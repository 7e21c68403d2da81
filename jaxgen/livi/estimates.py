"""The results of a fit, which do not depend on its network object and so open without a user's parts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgen.livi.donor_columns import read_donor_columns
from jaxgen.livi.networks import Spec
from jaxgen.livi.refit import DonorEffects, Refit
from jaxgen.runs.manifest import Manifest


class Embedding(NamedTuple):
    """The result of `embed`.

    Attributes:
        states: c, as cells by factors.
        interaction: u, as donors by factors.
        persistent: v, as donors by factors.
    """

    states: pd.DataFrame
    interaction: pd.DataFrame
    persistent: pd.DataFrame


def build_factor_table(values: np.ndarray, ids: Sequence[str] | pd.Index, index_name: str) -> pd.DataFrame:
    """Label the rows of `values` with `ids`, in an index named `index_name`, and its columns as factors."""
    factor_names = [f"factor{index + 1}" for index in range(values.shape[1])]
    return pd.DataFrame(values, pd.Index(ids, name=index_name), factor_names)


@dataclass(frozen=True)
class Estimates:
    """A `Model` without its network. `Model` documents the attributes."""

    spec: Spec
    refit: Refit | None
    effects: DonorEffects
    network_loadings: np.ndarray
    gene_information: np.ndarray
    states: pd.DataFrame
    cell_donors: pd.Series
    donor_columns: pd.DataFrame | None
    history: pd.DataFrame
    run: Manifest = field(compare=False)

    @cached_property
    def donors(self) -> pd.DataFrame:
        """The obs columns with one value per donor. A loaded model reads them from the inputs of its fit."""
        if self.donor_columns is not None:
            return self.donor_columns
        return read_donor_columns(self.run, self.spec.donor, self.cell_donors)

    @property
    def interaction(self) -> pd.DataFrame:
        """u, as donors by factors."""
        return build_factor_table(self.effects.interaction, self.spec.donors, "donor")

    @property
    def persistent(self) -> pd.DataFrame:
        """v, as donors by factors."""
        return build_factor_table(self.effects.persistent, self.spec.donors, "donor")

    @property
    def loadings(self) -> pd.DataFrame:
        """Genes by factors. Each factor's median is 0, because the softmax ignores a shift of all genes."""
        matrix = self.network_loadings
        if self.refit is not None:
            matrix = np.linalg.solve(self.refit.basis.T, matrix)
        matrix = matrix.T - np.median(matrix, 1)
        matrix[self.spec.dominant_genes] = 0
        return build_factor_table(matrix, self.spec.features, "gene")

    @property
    def information_fractions(self) -> pd.DataFrame:
        """Genes by factors: each gene's fraction of the factor's Fisher information."""
        information = (self.loadings**2).mul(self.gene_information, axis=0)
        return information / information.sum()
