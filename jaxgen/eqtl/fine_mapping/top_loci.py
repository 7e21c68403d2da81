"""Keeping the variants of the few loci that a report plots, while all loci stream to a file."""

import pandas as pd
import pyarrow as pa

from jaxgen.runs.table_writer import TableWriter

PLOTTED_LOCI = 6


class TopLoci:
    """The variants of the loci with the highest scores, at most one for each gene."""

    def __init__(self) -> None:
        self._loci: dict[str, tuple[float, pa.Table]] = {}

    def add_locus(self, score: float, variants: pa.Table) -> None:
        """Keep the `variants` of a locus if its `score` is among the highest so far."""
        gene = variants["phenotype_id"][0].as_py()
        if gene not in self._loci or score > self._loci[gene][0]:
            self._loci[gene] = score, variants
        self._loci = dict(sorted(self._loci.items(), key=lambda item: (-item[1][0], item[0]))[:PLOTTED_LOCI])

    def to_frame(self) -> pd.DataFrame:
        """Return the variants of all kept loci, by descending score."""
        writer = TableWriter()
        for _, variants in self._loci.values():
            writer.append_rows(variants)
        return writer.to_frame() if self._loci else pd.DataFrame({"phenotype_id": []})
