"""The matrices of the totals and of allele 1, with their features."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from jaxgen.allelic.columns import STATUSES
from jaxgen.allelic.inputs import Inputs
from jaxgen.engine.statuses import OK
from jaxgen.errors import InputError, format_names
from jaxgen.matrix.operations import Matrix, to_canonical
from jaxgen.memory import MemoryConfig
from jaxgen.messages import logger
from jaxgen.prep.alleles import AlleleMatrices, get_allele_matrices
from jaxgen.prep.features import select_features


class AlleleCounts(NamedTuple):
    """Two matrices of cells by features."""

    total: Matrix
    allele1: Matrix
    features: pd.DataFrame
    """feature, a unique name; any variant_id that orients it; and status, the code of why it has no reads."""

    @classmethod
    def from_layers(cls, adata: AnnData, options: Inputs, memory: MemoryConfig) -> Self:
        """Take the layers of `adata` that `options` name. They stay on disk if they exceed `memory`."""
        allele2 = None if options.allele2 is None else str(options.allele2)
        matrices = get_allele_matrices(adata, str(options.allele1), allele2, options.layer, memory)
        return cls(*matrices, build_feature_table(adata.var_names))

    @property
    def matrices(self) -> AlleleMatrices:
        return AlleleMatrices(self.total, self.allele1)

    def take_features(self, names: Sequence[str] | pd.Series, source: object) -> "AlleleCounts":
        """Return the features with these `names`, in that order. Absent ones have no reads. Errors cite `source`."""
        table = self.features.set_index("feature")
        requested = pd.Index(names, dtype=object, name="feature")
        columns = table.index.get_indexer(requested)
        absent = requested[columns < 0]
        if len(absent) == len(requested) > 0:
            raise InputError(
                f"none of the listed features ({format_names(absent, 4)}) is in the counts "
                f"({format_names(table.index, 4)}).",
                source,
            )
        if len(absent):
            logger.info(
                f"{len(absent):,} listed features are not in the counts, such as {format_names(absent, 3)}."
            )
        total, allele1 = (select_features(to_canonical(matrix, "csr"), columns) for matrix in self.matrices)
        features = table.reindex(requested).fillna({"status": STATUSES.codes["unknown_feature"]})
        return AlleleCounts(total, allele1, features.astype({"status": int}).reset_index())


def build_feature_table(names: pd.Index | pd.Series) -> pd.DataFrame:
    """Return the `AlleleCounts.features` of features with these `names`, which are made unique."""
    return pd.DataFrame(
        {"feature": make_index_unique(pd.Index(names, dtype=object, copy=True)), "status": OK}
    )
