"""The result of `enrich`."""

from dataclasses import dataclass

import pandas as pd
from anndata import AnnData

from jaxgen.prep.annotations import make_storable
from jaxgen.runs.manifest import Manifest

FDR = 0.05
"""A set names a source if its q-value is below this."""
ENRICHMENT_COLUMNS = {
    "source": "A list of hits, or a factor.",
    "gene_set": "The set.",
    "n_genes": "Its number of genes among those that were tested or modelled.",
    "effect": "For hits, their number in the set over that expected. For a factor, the rank-biserial correlation.",
    "p": "The p-value: of more hits than expected; or of higher or lower loadings than the other genes'.",
    "q": "The Benjamini-Hochberg q-value (FDR), among the sets of that source.",
    "n_hits": "For hits, their number in the set.",
}
NAME_COLUMNS = {"name": "In names.tsv, a source's most significant set, if that has q < 0.05."}


@dataclass(frozen=True)
class Enrichment:
    """The result of `enrich`.

    Attributes:
        table: A row for each source and gene set, with the strongest sets of a source first.
        run: The manifest.
    """

    table: pd.DataFrame
    run: Manifest

    @property
    def names(self) -> pd.DataFrame:
        """A row for each source: the `name`, `effect` and `q` of its strongest set; NaN unless q is below 0.05."""
        best = self.table.drop_duplicates("source").set_index("source").rename(columns={"gene_set": "name"})
        return best[["name", "effect", "q"]].where(best.q < FDR, axis=0).reset_index()

    def write_to_anndata(self, adata: AnnData, key: str | None = None) -> None:
        """Add `table` to `adata.uns`, in place.

        Args:
            adata: The AnnData to add to.
            key: The name of the slot, by default "enrich".
        """
        adata.uns[key or "enrich"] = make_storable(self.table)
