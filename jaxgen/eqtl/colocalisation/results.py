"""The tables of a colocalisation run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen.eqtl.colocalisation.columns import COLOC_COLUMNS, COLOC_STATUS_TABLE, SHARED_THRESHOLD
from jaxgen.eqtl.colocalisation.inputs import MatchedGwas
from jaxgen.eqtl.colocalisation.mapped_run import MappedRun
from jaxgen.eqtl.colocalisation.sites import encode_sites, find_keys
from jaxgen.eqtl.fine_mapping.top_loci import PLOTTED_LOCI
from jaxgen.errors import InputError
from jaxgen.io.chromosomes import is_in_regions
from jaxgen.prep.features import get_feature_names
from jaxgen.prep.slots import add_prefixed_columns, align_rows
from jaxgen.prep.z_scores import convert_z_to_mlog10p
from jaxgen.runs.checkpoint import Arrays
from jaxgen.runs.manifest import Manifest

OUTLIER_ROWS = "outlier_rows"
"""The array of a task that lists the GWAS's LD outliers."""
_OUTLIER_COLUMNS = ["chrom", "pos", "ref", "alt", "slope", "slope_se"]


@dataclass(frozen=True)
class Colocalisation:
    """The result of `coloc`.

    Attributes:
        coloc: A row for each signal of a gene with each signal of the GWAS in its window.
        ld_outliers: The GWAS's variants that contradict the reference's LD. Their alt is the effect allele.
        signals: The table `signals` of the fine-mapping run.
        contexts: Its table `contexts`, or None.
        top_variants: The variants of the loci with the highest pp_h4, which the report plots. They are those of the
            fine-mapping run with `gwas_z`, followed by the GWAS's other variants in the window.
        run: The manifest.
    """

    coloc: pd.DataFrame
    ld_outliers: pd.DataFrame
    signals: pd.DataFrame
    contexts: pd.DataFrame | None
    top_variants: pd.DataFrame
    run: Manifest

    def write_to_anndata(self, adata: AnnData, key: str | None = None) -> None:
        """Add each gene's highest pp_h4 to `adata.var`, in place.

        Args:
            adata: Genes without a compared signal get NaN.
            key: The prefix of the new column. By default, "coloc".
        """
        genes = self.coloc.groupby("phenotype_id")[["pp_h4"]].max()
        add_prefixed_columns(adata.var, align_rows(genes, get_feature_names(adata)), key or "coloc")


def collect_signals(rows: Arrays, run: MappedRun, gwas: MatchedGwas, manifest: Manifest) -> Colocalisation:
    """Build the result from the joined `rows` of all tasks. Raise InputError if no window overlaps the GWAS."""
    outliers = gwas.variants.loc[np.unique(rows.pop(OUTLIER_ROWS)), _OUTLIER_COLUMNS].reset_index(drop=True)
    table = pd.DataFrame(rows | {"status": COLOC_STATUS_TABLE.names[rows["status"]]})
    if table.status.isin(["no_gwas_variants", "low_overlap"]).all():
        inputs = "GWAS" if gwas.reference is None else "GWAS, the `ld_reference`"
        raise InputError(
            f"no fine-mapped window shares enough variants with the GWAS by position and alleles: the most is "
            f"{table.n_variants.max():,}. Check that the {inputs} and the genotypes have one genome build, such as "
            "GRCh37 or GRCh38, and lift one over if not.",
            gwas.source,
        )
    table = table.assign(
        gwas_mlog10p=convert_z_to_mlog10p(table.gwas_z),
        gwas_pos=table.gwas_pos.astype("Int64"),
        variant_id=table.variant_id.where(table.status == "ok"),
    )
    key = [*run.locus_key, "credible_set"]
    table = run.signals[[*key, "gene_name"]].merge(table, on=key).filter([*COLOC_COLUMNS])
    top = table[table.pp_h4 > SHARED_THRESHOLD / 2].sort_values("pp_h4", ascending=False, kind="stable")
    loci = top.drop_duplicates("phenotype_id").head(PLOTTED_LOCI)[run.locus_key]
    plotted = [_read_locus(run, gwas, loci[index : index + 1]) for index in range(len(loci))]
    top_variants = pd.concat(plotted, ignore_index=True) if plotted else loci
    return Colocalisation(table, outliers, run.signals, run.contexts, top_variants, manifest)


def create_empty_result(run: MappedRun, manifest: Manifest) -> Colocalisation:
    """Return the result for a `run` without a signal, which has the columns of any other."""
    table = pd.DataFrame(
        {name: np.zeros(0) for name in COLOC_COLUMNS if name != "group" or name in run.signals}
    )
    outliers = pd.DataFrame(columns=_OUTLIER_COLUMNS)
    return Colocalisation(table, outliers, run.signals, run.contexts, table[run.locus_key], manifest)


def _read_locus(run: MappedRun, gwas: MatchedGwas, locus: pd.DataFrame) -> pd.DataFrame:
    """Return the variants of the one `locus` with their `gwas_z`, and then the GWAS's other ones in its window."""
    regions = run.regions.merge(locus)
    variants = run.read_variants(regions.row_group[0]).merge(locus)
    window = gwas.variants[is_in_regions(gwas.variants, regions)]
    window = window.assign(gwas_z=window.slope / window.slope_se)
    sites = encode_sites(variants)
    matches = find_keys(sites.key.to_numpy(), window.key.to_numpy())
    variants["gwas_z"] = np.append(window.gwas_z * window.sign, np.nan)[matches] * sites.sign
    others = window.drop(window.index[matches[matches >= 0]])[["chrom", "pos", "ref", "alt", "gwas_z"]]
    return pd.concat([variants, others.merge(locus, how="cross")])
