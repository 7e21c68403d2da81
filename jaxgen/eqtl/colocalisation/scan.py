"""The scan of a fine-mapping run's loci against a GWAS. A task is one row group of its variants."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from jaxgen import engine
from jaxgen.engine.compilation import is_precompiling
from jaxgen.eqtl.colocalisation.gwas_signals import find_gwas_signals
from jaxgen.eqtl.colocalisation.inputs import MatchedGwas
from jaxgen.eqtl.colocalisation.loci import Locus, compare_signals
from jaxgen.eqtl.colocalisation.mapped_run import MappedRun
from jaxgen.eqtl.colocalisation.results import OUTLIER_ROWS, Colocalisation, collect_signals
from jaxgen.eqtl.colocalisation.sites import encode_sites
from jaxgen.eqtl.scan import join_parts
from jaxgen.io.chromosomes import find_sites_in_regions
from jaxgen.runs.checkpoint import Arrays


@dataclass
class ColocScan:
    """An `engine.Scan` of the loci of `run`, with the prior probability `prior_shared` of a shared variant."""

    run: MappedRun
    gwas: MatchedGwas
    prior_shared: float

    def __post_init__(self) -> None:
        self._order, starts, stops = find_sites_in_regions(self.gwas.variants, self.run.regions)
        self._regions = self.run.regions.assign(first_row=starts, last_row=stops)

    def plan_tasks(self) -> list[engine.Task]:
        """Each task is a range of the run's regions."""
        groups = self._regions.groupby("row_group").indices.values()
        return [engine.Task(number, rows[0], rows[-1] + 1) for number, rows in enumerate(groups)]

    def load_batch(self, task: engine.Task) -> pd.DataFrame:
        variants = self.run.read_variants(self._regions.row_group[task.start])
        return variants.join(encode_sites(variants))

    def compute_batch(self, variants: pd.DataFrame) -> Arrays:
        if is_precompiling():  # the shapes of later kernels depend on the results of earlier ones
            return {}
        parts = []
        outliers = []
        for gene, gene_variants in variants.groupby("phenotype_id", sort=False):
            window = self.get_window(gene)
            signals = find_gwas_signals(window, self.gwas.prior_sd, self.gwas.reference)
            outliers.append(window.index[signals.is_outlier])
            for _, rows in gene_variants.groupby(self.run.locus_key, sort=False):
                part = compare_signals(Locus.from_rows(rows), window, signals, self.prior_shared)
                described = rows.iloc[part.pop("variant")]
                part |= {name: described[name].to_numpy(str) for name in (*self.run.locus_key, "variant_id")}
                parts.append(part)
        return join_parts(parts) | {OUTLIER_ROWS: np.concatenate(outliers)}

    def collect_results(self, parts: Iterator[Arrays], session: engine.RunSession) -> Colocalisation:
        return collect_signals(join_parts([*parts]), self.run, self.gwas, session.manifest)

    def get_window(self, gene: str) -> pd.DataFrame:
        """Return the GWAS's variants in the window of `gene`."""
        regions = self._regions[self._regions.phenotype_id == gene]
        ranges = map(slice, regions.first_row, regions.last_row)
        return self.gwas.variants.iloc[np.concatenate([self._order[rows] for rows in ranges])]
