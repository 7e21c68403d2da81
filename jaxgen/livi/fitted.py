"""A fitted LIVI model, and its application to new cells."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen import engine, io, nn
from jaxgen.errors import InputError
from jaxgen.livi.estimates import Embedding, Estimates, build_factor_table
from jaxgen.livi.inference import compute_donor_moments, create_loader, infer_states
from jaxgen.livi.inputs import CellData, prepare_new_cells
from jaxgen.livi.model import LIVI
from jaxgen.livi.refit import DonorEffects
from jaxgen.livi.serialization import create_saved_files
from jaxgen.memory import MemoryConfig
from jaxgen.prep.annotations import Annotation
from jaxgen.prep.slots import write_model_slots
from jaxgen.runs.directory import Files
from jaxgen.runs.models import FittedModel

# A minibatch has flat indices of type int32.
_MAX_MINIBATCH_VALUES = 10**9


@dataclass(frozen=True)
class Model(Estimates, FittedModel):
    """The result of `fit` or `load`.

    Attributes:
        states: c, as cells by factors.
        interaction: u, as donors by factors.
        persistent: v, as donors by factors.
        loadings: Genes by factors: the change in the log rate per unit of the factor.
        information_fractions: Genes by factors: each gene's fraction of the factor's Fisher information.
        donors: The obs columns with one value per donor. A loaded model reads them from the inputs of its fit.
        history: The ELBO and the log-likelihood in the course of training.
        run: The manifest of the fit.
        network: The trained numpyro model and guide.
        spec: The sizes, genes, donors and covariates of the network.
        refit: The basis of the factors and the priors of u and v, or None after `refit=False`.
        effects: u and v as arrays, without and with the part that the covariates explain.
        network_loadings: The mean Jacobian of the decoder's logits, as the network's factors by genes.
        gene_information: Each gene's mean Fisher information about its log rate, in one cell.
        cell_donors: The donor of each cell.
        donor_columns: The table of `donors` if it is in memory, or None. It is never saved.
    """

    network: LIVI = field(compare=False)

    def embed(
        self, adata: AnnData, *, covariates: Annotation | None = None, layer: str | None = None
    ) -> Embedding:
        """Infer the states of any cells, and the effects of their donors. A fitted donor keeps its effects.

        Args:
            adata: Cells by genes, which are matched by name, with the fit's obs column of donors.
            covariates: Those of the fit, if they are not the obs columns of the same names.
            layer: The layer of the counts, as for `fit`.

        Returns:
            The states, u and v. Cells without a donor, such as those labelled "doublet", are left out.
        """
        return embed_cells(self, adata, covariates, layer, engine.get_config().memory)

    def load_minibatch(
        self, adata: AnnData, *, covariates: Annotation | None = None, layer: str | None = None
    ) -> nn.Minibatch:
        """Convert cells to the argument of `network.model` and `network.guide`.

        Args:
            adata: As for `embed`. The network gives a new donor no effects.
            covariates: As for `embed`.
            layer: As for `embed`.

        Returns:
            The cells that have a donor, in order and without padding.
        """
        if adata.n_obs * len(self.spec.features) > _MAX_MINIBATCH_VALUES:
            raise InputError(
                f"the minibatch would have {adata.n_obs:,} × {len(self.spec.features):,} values, above the limit of "
                f"{_MAX_MINIBATCH_VALUES:,}. Subset `adata`."
            )
        cells = prepare_new_cells(adata, self.spec, covariates, layer, engine.get_config().memory)
        return _create_model_loader(self, cells).load_minibatch(np.arange(len(cells.donors)))

    def get_output_files(self) -> Files:
        """Describe what `save` writes.

        Returns:
            For each file name, the text or a function that writes the file.
        """
        tables = Embedding(self.states, self.interaction, self.persistent)._asdict()
        tables |= {"loadings": self.loadings, "history": self.history}
        return {**io.format_table_files(tables), **create_saved_files(self, self.network)}

    def write_to_anndata(self, adata: AnnData, key: str | None = None) -> None:
        """Add the states, the loadings, u and v to `adata`, in place.

        Args:
            adata: Cells and genes that the model lacks get NaN.
            key: Names the slots: `obsm[X_key]`, `varm[key_loadings]` and `uns[key]`. By default, "livi".
        """
        tables = {"interaction": self.interaction, "persistent": self.persistent}
        write_model_slots(adata, key or "livi", self.states, self.loadings, tables)


def embed_cells(
    model: Model, adata: AnnData, covariates: Annotation | None, layer: str | None, memory: MemoryConfig
) -> Embedding:
    """Compute `Model.embed` within the budget `memory`."""
    cells = prepare_new_cells(adata, model.spec, covariates, layer, memory)
    loader = _create_model_loader(model, cells)
    donor_ids = cells.donors.cat.categories
    donor_indices = pd.Index(model.spec.donors).get_indexer(donor_ids)
    effects = DonorEffects(*(array[donor_indices] for array in model.effects))
    is_new = donor_indices < 0
    if is_new.any():
        if model.refit is None:
            raise InputError(
                f"{is_new.sum():,} donors are new, but a model fitted without the refit cannot embed new donors. "
                "Fit it again with the refit, which is the default."
            )
        new_effects = model.refit.compute_effects(compute_donor_moments(model.network, loader)[0])
        for array, new_array in zip(effects, new_effects, strict=True):
            array[is_new] = new_array[is_new]
    return Embedding(
        build_factor_table(
            infer_states(model.network, loader, model.refit, effects), cells.donors.index, "cell"
        ),
        build_factor_table(effects.interaction, donor_ids, "donor"),
        build_factor_table(effects.persistent, donor_ids, "donor"),
    )


def _create_model_loader(model: Model, cells: CellData) -> nn.MinibatchLoader:
    gene_weights = np.asarray(model.network.gene_weights)
    return create_loader(
        cells.counts, gene_weights, cells.covariates, cells.donors, pd.Index(model.spec.donors)
    )
