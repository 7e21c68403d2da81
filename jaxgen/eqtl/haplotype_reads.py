"""Reading each gene's reads by haplotype, and matching them to the cells, genes and phased genotypes of a study."""

import os
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from jaxgen import io
from jaxgen.eqtl.inputs import Inputs
from jaxgen.eqtl.pairs import Pairs
from jaxgen.eqtl.reference_bias import ReferenceBias, locate_marker_candidates
from jaxgen.eqtl.study import Study
from jaxgen.errors import InputError, format_names
from jaxgen.io.genes import locate_genes, read_gene_bodies
from jaxgen.io.phases import UNPHASED
from jaxgen.io.variants import parse_variant_ids
from jaxgen.matrix.operations import Matrix, map_chunks, take_rows, to_canonical
from jaxgen.messages import logger
from jaxgen.prep.alleles import AlleleMatrices, get_allele_matrices, validate_allele_matrices
from jaxgen.prep.counts import get_layer_matrix, require_counts
from jaxgen.prep.expression import fill_missing
from jaxgen.prep.features import select_features
from jaxgen.prep.haplotypes import (
    apply_orientations,
    build_region_membership,
    extract_sites,
    match_sites,
    read_orientations,
    sum_to_regions,
)
from jaxgen.runs.allele_files import ALLELE1_LAYER, AlleleNames, list_allele_file, open_alleles
from jaxgen.runs.counts_file import to_counts_source
from jaxgen.stats import links

# The tested variants whose calls show whether the genotypes are phased.
_SAMPLED_VARIANTS = 1000


class _Reads(NamedTuple):
    """The reads of each haplotype, as CSC; and for counts at variants, the ALT shares of `ReferenceBias`."""

    first: Matrix
    second: Matrix
    alt_shares: sparse.csc_array | None = None


def read_haplotype_reads(
    adata: AnnData, study: Study, genes: pd.DataFrame, pairs: Pairs, genotypes: io.Genotypes, options: Inputs
) -> tuple[Matrix, Matrix, sparse.csc_array]:
    """Return `Study.alleles`.

    Args:
        adata: The user's expression, whose layers may hold the reads.
        study: The matched inputs.
        genes: The `name` of each column of the expression.
        pairs: The pairs to test.
        genotypes: The genotypes, with their phases.
        options: The command's options.
    """
    if not study.has_counts or study.likelihood.link != links.log:
        raise InputError(
            "reads by haplotype can only be combined with raw counts, whose effects are on the same log scale. "
            "Choose the counts with `layer`, and leave out a `likelihood` that has no log link."
        )
    phases = genotypes.to_phases()
    _require_phased_calls(phases, pairs, study.genotyped)
    annotation = io.get_var_annotation(adata.var) if options.annotation is None else options.annotation
    bodies = None
    if annotation is not None:
        bodies = locate_genes(pd.Index(genes.name), read_gene_bodies(annotation))
        bodies = bodies.rename(columns={"span_start": "start", "span_end": "end"})
        bodies.attrs["source"] = annotation if isinstance(annotation, str | os.PathLike) else "`annotation`"

    if options.allelic_counts is None and not list_allele_file(options.allele1):
        reads = _read_layers(adata, study, genes, options)
    else:
        reads = _read_separate_counts(study, genes, bodies, phases, options)
    bias = ReferenceBias(study, reads.first, reads.second)
    bias.log_coverage()
    shares = reads.alt_shares
    if shares is None:
        shares = bias.infer_alt_shares(phases, locate_marker_candidates(bodies, pairs, phases), pairs)
    return reads.first, reads.second, bias.scale_shares(shares)


def _require_phased_calls(phases: io.Genotypes, pairs: Pairs, donors: np.ndarray) -> None:
    """Raise InputError if most heterozygous calls of the tested variants have no phase."""
    variants = pairs.order[pairs.order < len(phases.variants)]
    codes = phases.read_compact(variants[:: 1 + len(variants) // _SAMPLED_VARIANTS], donors)
    fraction = float((codes == UNPHASED).sum() / max((codes != 0).sum(), 1))
    if fraction > 0.5:
        raise InputError(
            f"{fraction:.0%} of the heterozygous calls are not phased (0/1, not 0|1). Reads by haplotype need the "
            "phased genotypes that they were counted with. Phase them, or leave out the allelic reads.",
            phases.source,
        )
    if fraction > 0:
        logger.info(
            f"{fraction:.1%} of the heterozygous calls are not phased, and count only through their totals."
        )


def _read_layers(adata: AnnData, study: Study, genes: pd.DataFrame, options: Inputs) -> _Reads:
    """Take the reads from two layers of the expression, in which NaN means no read."""
    if options.allele2 is None:
        raise InputError("give the layer of each haplotype's reads: `allele2` as well as `allele1`.")
    matrices = []
    for parameter, layer in ("allele1", options.allele1), ("allele2", options.allele2):
        matrix = get_layer_matrix(adata, str(layer), parameter, study.memory)
        if not adata.var_names.equals(pd.Index(genes.name)):  # the totals are those of `.raw`
            matrix = select_features(
                to_canonical(matrix, "csr"), _match_names(adata.var_names, genes.name, "genes")
            )
        matrix = fill_missing(to_canonical(matrix, "csc"))
        require_counts(matrix, adata.obs_names, pd.Index(genes.name), f"the layer {layer!r}", parameter)
        matrices.append(take_rows(matrix, study.rows))
    return _Reads(*matrices)


def _read_separate_counts(
    study: Study, genes: pd.DataFrame, bodies: pd.DataFrame | None, phases: io.Genotypes, options: Inputs
) -> _Reads:
    """Read counts that are apart from the expression: by haplotype for each gene, or by allele at each variant."""
    if options.allelic_counts is None:
        if options.allele2 is None:
            raise InputError("give the table of each haplotype's reads: `allele2` as well as `allele1`.")
        source, names = options.allele1, AlleleNames(allele2=options.allele2)
    else:
        source, names = options.allelic_counts, AlleleNames(options.allele1 or ALLELE1_LAYER, options.allele2)
    assert source is not None
    adata, names = open_alleles(to_counts_source(source), names, detect_orientation=True)
    if not adata.obs_names.isin(study.cells).any() and adata.var_names.isin(study.cells).any():
        adata = adata.to_memory().T
    allele2 = None if names.allele2 is None else str(names.allele2)
    matrices = get_allele_matrices(adata, str(names.allele1), allele2, None, study.memory)
    rows = _match_names(adata.obs_names, study.cells, "cells")
    matrices = AlleleMatrices(*(_select_cells(x, rows) for x in validate_allele_matrices(matrices, adata)))

    sites = extract_sites(adata.var)
    if sites is None:
        sites = extract_sites(parse_variant_ids(adata.var_names))
    shares = None
    if sites is None or adata.var_names.isin(genes.name).any():
        columns = _match_names(adata.var_names, genes.name, "genes")
        matrices = AlleleMatrices(*(select_features(matrix, columns) for matrix in matrices))
    else:
        matrices, shares = _sum_sites(matrices, sites, bodies, phases, study)
    second = map_chunks(lambda total, first, _: total - first, *matrices)
    return _Reads(to_canonical(matrices.allele1, "csc"), to_canonical(second, "csc"), shares)


def _sum_sites(
    matrices: AlleleMatrices,
    sites: pd.DataFrame,
    bodies: pd.DataFrame | None,
    phases: io.Genotypes,
    study: Study,
) -> tuple[AlleleMatrices, sparse.csc_array]:
    """Orient the reads of heterozygous `sites` by their phase, and sum them to genes. Also return the ALT shares."""
    if bodies is None or not (bodies.end > bodies.start).any():
        raise InputError(
            "the allelic counts are at variants. Summing them to genes needs an `annotation` with each gene's "
            "start and end, such as a GTF."
        )
    membership = build_region_membership(sites, bodies)
    orientations, _ = read_orientations(phases, *match_sites(sites, phases.variants))
    oriented = apply_orientations(matrices, orientations, study.genotyped[study.donors])
    depths = study.sum_by_donor(oriented.total)
    signed = depths.multiply(orientations[:, study.genotyped].T) @ membership
    return sum_to_regions(oriented, membership), sparse.csc_array(
        signed.multiply((depths @ membership).power(-1))
    )


def _select_cells(matrix: Matrix, rows: np.ndarray) -> Matrix:
    """Return the `rows` of a CSR `matrix`. The index −1 gives a row of zeros."""
    is_found = (rows >= 0)[:, None]
    selected = take_rows(matrix, rows.clip(0))
    return (
        selected
        if is_found.all()
        else map_chunks(lambda x, part: x.multiply(is_found[part]).tocsr(), selected)
    )


def _match_names(names: pd.Index, targets: pd.Index | pd.Series, kind: str) -> np.ndarray:
    """Return the index of each of the `targets` among the allelic counts' `names` of cells or genes, or −1."""
    targets = pd.Index(targets)
    if names.equals(targets):
        return np.arange(len(names))
    repeated = names[names.duplicated()].append(targets[targets.duplicated()])
    if len(ambiguous := repeated[repeated.isin(names) & repeated.isin(targets)]):
        raise InputError(
            f"the allelic counts are matched to the expression by name, but these {kind} repeat: "
            f"{format_names(ambiguous.unique(), 4)}. Make the names unique."
        )
    indices = (
        pd.Series(range(len(names)), names)[~names.duplicated()].reindex(targets, fill_value=-1).to_numpy()
    )
    if (indices < 0).all():
        raise InputError(
            f"none of the allelic counts' {kind} ({format_names(names, 4)}) is in the expression "
            f"({format_names(targets, 4)})."
        )
    logger.info(f"The allelic counts have {(indices >= 0).sum():,} of the {len(targets):,} {kind}.")
    return indices
