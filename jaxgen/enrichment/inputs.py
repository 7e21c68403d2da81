"""The options of `enrich`, and the hit lists or loadings that it reads from a run directory."""

import pathlib
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen import io
from jaxgen.errors import InputError, report_read_errors
from jaxgen.io.formats import Path
from jaxgen.io.tables import parse_column, read_columns
from jaxgen.matrix.operations import to_canonical
from jaxgen.memory import MemoryConfig
from jaxgen.messages import logger
from jaxgen.prep.counts import get_layer_matrix, use_raw_counts
from jaxgen.prep.expression import fill_missing
from jaxgen.prep.features import get_feature_names
from jaxgen.prep.gene_sets import GeneSets
from jaxgen.runs.allele_files import ALLELE1_LAYER, AlleleNames, open_alleles
from jaxgen.runs.counts_file import CountsFile, CountsSource
from jaxgen.runs.follow_up import read_parent_manifest
from jaxgen.runs.manifest import Manifest, restore_arguments
from jaxgen.runs.options import Options, declare_input, list_run_files
from jaxgen.validation import require_fraction, require_integer

_RESULT_FILES = ("features.tsv", "genes.tsv", "egenes.tsv", "loadings.tsv", "factors.tsv", "weights.parquet")
_ALLELIC_SCREEN = "allelic screen"


@dataclass(frozen=True, kw_only=True)
class EnrichmentOptions(Options):
    """The arguments of `enrich`, which documents them."""

    run: Path = declare_input(partial(list_run_files, names=_RESULT_FILES))
    gene_sets: GeneSets = declare_input()
    fdr: float
    match_expression: bool
    min_genes: int
    max_genes: int
    symbols: str | None

    def __post_init__(self) -> None:
        require_fraction("fdr", self.fdr)
        require_integer(1, min_genes=self.min_genes)
        require_integer(self.min_genes, max_genes=self.max_genes)


class Sources(NamedTuple):
    """What a run says about its genes.

    Attributes:
        values: Genes by sources: their q-values, or their loadings. A gene with NaN is not in that source.
        genes: What is known of their names; and for q-values, any "expression".
        has_hits: Whether the values are q-values.
    """

    values: pd.DataFrame
    genes: pd.DataFrame
    has_hits: bool


def read_sources(options: EnrichmentOptions, source: CountsSource | None, memory: MemoryConfig) -> Sources:
    """Read the run of `options`, and its counts for the genes' symbols and expression. `source` replaces those."""
    manifest = read_parent_manifest(options.run, [*_READERS])
    values, genes, has_hits = _READERS[manifest["command"]](pathlib.Path(options.run))
    needs_expression = has_hits and options.match_expression and "expression" not in genes
    if source is None and "counts" in manifest["arguments"]:
        source = CountsFile(**restore_arguments(manifest, [field.name for field in fields(CountsFile)]))
    if source is None and needs_expression:
        raise InputError(
            "this run was given its counts in memory, and the background is matched by their expression. In Python, "
            "pass them as `counts`; or add `match_expression=False`.",
            options.run,
        )
    if source is not None:
        var = _describe_genes(source, manifest, values.index, needs_expression, memory)
        genes = genes.join(var.drop(columns=genes.columns, errors="ignore"))
    if manifest["arguments"].get("regions") is not None:
        regions = io.read_regions(restore_arguments(manifest, ["regions"])["regions"])
        genes["region_name"] = regions.drop_duplicates("gene_id").set_index("gene_id").gene_name
    return Sources(values, genes, has_hits)


def _describe_genes(
    source: CountsSource, manifest: Manifest, ids: pd.Index, needs_expression: bool, memory: MemoryConfig
) -> pd.DataFrame:
    """Return the `var` of the run's counts, and if needed each gene's total "expression"."""
    layer = manifest["arguments"].get("layer")
    adata: AnnData = source
    if manifest["command"] == _ALLELIC_SCREEN:
        names = restore_arguments(manifest, ["allele1", "allele2"])
        adata = open_alleles(
            source, AlleleNames(names.get("allele1") or ALLELE1_LAYER, names.get("allele2"), layer)
        )[0]
    elif isinstance(source, CountsFile):
        adata = source.read_counts(layer=layer, detect_orientation=True)
    if needs_expression:
        adata = use_raw_counts(adata, layer)
    if not get_feature_names(adata).isin(ids).any() and adata.obs_names.isin(ids).any():
        adata = adata.to_memory().T
    var = adata.var.set_axis(get_feature_names(adata))
    if not needs_expression:
        return var
    if not ids.isin(var.index).any():
        raise InputError("`counts` has none of the run's genes.")
    matrix = fill_missing(to_canonical(get_layer_matrix(adata, layer, "layer", memory), "csc"))
    totals = np.ravel(matrix.sum(0, dtype=float))
    if (totals < 0).any():
        logger.info("The expression is centred, so the background cannot be matched by it.")
    return var.assign(expression=totals * (totals >= 0).all())


def _read_result(path: pathlib.Path, key: str, numbers: list[str]) -> pd.DataFrame:
    """Return a table of the run, indexed by `key`, with those of the columns `numbers` that it has parsed."""
    with report_read_errors(path, "a result of the run"):
        table = read_columns(path).set_index(key)
    table = table.set_axis(pd.Index(table.index, object, name=None))
    return table.assign(
        **{x: parse_column(table[x], False, path).to_numpy(float) for x in numbers if x in table}
    )


def _read_allelic_screen(directory: pathlib.Path) -> Sources:
    tests = {f"q_{name}": name for name in ("het", "hom", "joint")}
    table = _read_result(directory / "features.tsv", "feature", [*tests, "n_reads"])
    return Sources(table.filter(tests).rename(columns=tests), table.n_reads.to_frame("expression"), True)


def _read_eqtl_screen(directory: pathlib.Path) -> Sources:
    table = _read_result(directory / "genes.tsv", "phenotype_id", ["qval"])
    genes = table.filter(["gene_name"])[~table.index.duplicated()]
    if "group" not in table:
        return Sources(table.qval.to_frame("hits"), genes, True)
    sources = {"qval": "any group", "qval_heterogeneity": "heterogeneity"}
    egenes = _read_result(directory / "egenes.tsv", "phenotype_id", [*sources])
    by_group = table.pivot(columns="group", values="qval").add_prefix("in ")
    return Sources(egenes[[*sources]].rename(columns=sources).join(by_group), genes, True)


def _read_loadings(directory: pathlib.Path) -> Sources:
    path = directory / "loadings.tsv"
    if not path.exists():
        raise InputError(
            "this model has no loadings, since its decoder is not linear. Fit ldvae or pca.", directory
        )
    loadings = io.read_table(path)
    return Sources(loadings, loadings[[]], False)


def _read_unannotated_factors(directory: pathlib.Path) -> Sources:
    factors = _read_result(directory / "factors.tsv", "factor", [])
    names = factors.index[factors.kind.isin(["dense", "sparse"]) & (factors.active == "True")]
    if names.empty:
        raise InputError(
            "this model has no active factor without a gene set, so there is none to name.", directory
        )
    with report_read_errors(directory / "weights.parquet", "Parquet"):
        weights = pd.read_parquet(directory / "weights.parquet", filters=[("factor", "in", [*names])])
    weights = weights.astype({"gene": object, "factor": object}).drop_duplicates(["gene", "factor"])
    loadings = weights.pivot(index="gene", columns="factor", values="weight")[names]
    return Sources(loadings, loadings[[]], False)


_READERS: dict[str, Callable[[pathlib.Path], Sources]] = {
    _ALLELIC_SCREEN: _read_allelic_screen,
    "eqtl association": _read_eqtl_screen,
    "eqtl interaction": _read_eqtl_screen,
    "states fit": _read_loadings,
    "livi fit": _read_loadings,
    "pathways fit": _read_unannotated_factors,
}
