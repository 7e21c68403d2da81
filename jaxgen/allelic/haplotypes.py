"""Making allele 1 mean the same in every donor: by the phase of the counted variants, and of an eQTL variant."""

import numpy as np
import pandas as pd
from anndata import AnnData

from jaxgen import io
from jaxgen.allelic.columns import STATUSES
from jaxgen.allelic.counts import AlleleCounts, build_feature_table
from jaxgen.allelic.heterozygotes import call_heterozygotes
from jaxgen.allelic.inputs import Inputs
from jaxgen.engine.statuses import OK
from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.memory import MemoryConfig
from jaxgen.messages import logger
from jaxgen.prep.alleles import validate_allele_matrices
from jaxgen.prep.annotations import get_obs_column, to_labels
from jaxgen.prep.haplotypes import (
    apply_orientations,
    build_region_membership,
    extract_sites,
    match_sites,
    read_orientations,
    sum_to_regions,
)

# An rs number, or a chromosome and a position with optional alleles, such as chr1:12345:A:G.
_VARIANT_NAME = r"(?i)rs\d+|(chr[a-z\d]+|\d\d?|[XY]|MT)[:_]\d+([:_][ACGT]+[:_>/][ACGT]+)?"
# Demultiplexers give these labels to cells without a single donor.
_NON_DONOR_LABELS = ("doublet", "multiplet", "unassigned", "ambiguous", "negative")


def orient_counts(
    counts: AlleleCounts, adata: AnnData, options: Inputs, memory: MemoryConfig
) -> AlleleCounts:
    """Restrict `counts` at variants to heterozygous donors, and apply the `regions` and `pairs` of `options`."""
    sites = extract_sites(adata.var)
    if options.genotypes is None and options.regions is None:
        has_variants = sites is not None or adata.var_names.astype(str).str.fullmatch(_VARIANT_NAME).all()
        if has_variants and not options.hybrid:
            return _select_called_heterozygotes(counts, adata, options)
        return counts
    if sites is None and (options.pairs is None or options.regions is not None):
        raise InputError(
            "`regions`, and `genotypes` without `pairs`, are for counts at variants, but the features have no "
            f"chrom and pos. Their columns are: {format_names(adata.var)}."
        )
    counts = _validate_counts(counts, adata)
    if sites is not None:
        if options.genotypes is not None:
            counts = _orient_by_sites(counts, sites, adata, options, memory)
        if options.regions is not None:
            regions = io.read_regions(options.regions)
            sums = sum_to_regions(counts.matrices, build_region_membership(sites, regions))
            counts = AlleleCounts(*sums, build_feature_table(regions.gene_id))
    if options.pairs is not None:
        counts = _orient_by_pairs(counts, options.pairs, adata, options, memory)
    return counts


def _validate_counts(counts: AlleleCounts, adata: AnnData) -> AlleleCounts:
    """Return the counts as CSR, after checking that they are counts and that allele 1 is within the total."""
    return AlleleCounts(*validate_allele_matrices(counts.matrices, adata), counts.features)


def _select_called_heterozygotes(counts: AlleleCounts, adata: AnnData, options: Inputs) -> AlleleCounts:
    """Keep each variant's reads in the donors whose counts show both alleles."""
    if options.one_individual:
        donors = np.zeros(adata.n_obs, int)
    elif options.donor is not None:
        labels = to_labels(get_obs_column(adata, options.donor, "donor"))
        donors = pd.factorize(labels.mask(labels.astype(str).str.lower().isin(_NON_DONOR_LABELS)))[0]
    else:
        raise InputError(
            "the counts are at variants, but the cells have no donor labels. In a pooled sample, homozygous donors "
            "look like allelic imbalance. Give the labels with `donor`, or add `one_individual=True` if all cells "
            "come from one individual, or `hybrid=True` if every cell is heterozygous at every variant."
        )
    counts = _validate_counts(counts, adata)
    calls = call_heterozygotes(counts.total, counts.allele1, donors)
    logger.info(
        f"No `genotypes`: called {calls.sum():,} heterozygous genotypes from the counts, at {calls.any(1).sum():,} "
        f"of {len(calls):,} variants. Only their reads are used."
    )
    return _apply_orientations(counts, np.pad(calls.astype(np.int8), [(0, 0), (0, 1)]), donors)


def _orient_by_sites(
    counts: AlleleCounts, sites: pd.DataFrame, adata: AnnData, options: Inputs, memory: MemoryConfig
) -> AlleleCounts:
    """Keep the heterozygous donors of the counted `sites`. For a sum or an eQTL, allele 1 becomes haplotype 1."""
    assert options.genotypes is not None
    needs_phase = options.regions is not None or options.pairs is not None
    phases = io.read_phases(
        options.genotypes,
        is_phase_used=needs_phase,
        regions=sites.assign(start=sites.pos, end=sites.pos),
        scratch_directory=memory.scratch_directory,
    )
    rows, signs = match_sites(sites, phases.variants)
    donors = _match_donors(phases, adata, options.donor)
    return _orient_by_phases(counts, phases, rows, signs if needs_phase else None, donors)


def _orient_by_pairs(
    counts: AlleleCounts, source: Path | pd.DataFrame, adata: AnnData, options: Inputs, memory: MemoryConfig
) -> AlleleCounts:
    """Return a feature for each pair in `source`, whose allele 1 is the haplotype with the variant's ALT."""
    assert options.genotypes is not None
    pairs = io.read_pairs(source)
    phases = io.read_phases(
        options.genotypes, names={*pairs.variant_id}, scratch_directory=memory.scratch_directory
    )
    aliases = io.list_variant_aliases(phases.variants)
    # An id that several ALT alleles share refers to the first whose status is ok.
    is_usable = (phases.variants.status == "ok").to_numpy()[aliases.index]
    aliases = pd.concat([aliases[is_usable], aliases[~is_usable]]).drop_duplicates()
    counts = counts.take_features(pairs.phenotype_id, pairs.attrs["source"])
    is_repeated = pairs.phenotype_id.duplicated(keep=False)
    names = pairs.phenotype_id.mask(is_repeated, pairs.phenotype_id + "|" + pairs.variant_id)
    features = counts.features.assign(
        feature=names.astype(object), variant_id=pairs.variant_id.astype(object)
    )
    rows = pairs.variant_id.map(pd.Series(aliases.index, aliases))
    donors = _match_donors(phases, adata, options.donor)
    return _orient_by_phases(
        counts._replace(features=features), phases, rows, pd.Series(1, rows.index), donors
    )


def _orient_by_phases(
    counts: AlleleCounts, phases: io.Genotypes, rows: pd.Series, signs: pd.Series | None, donors: np.ndarray
) -> AlleleCounts:
    """Keep each feature's reads in its heterozygous donors. The arguments are as for `read_orientations`."""
    orientations, variant_statuses = read_orientations(phases, rows, signs, ", or use `unphased=True`")
    status = np.where(
        counts.features.status == OK, variant_statuses.map(STATUSES.codes), counts.features.status
    )
    counts = counts._replace(features=counts.features.assign(status=status))
    return _apply_orientations(counts, orientations, donors)


def _apply_orientations(counts: AlleleCounts, orientations: np.ndarray, donors: np.ndarray) -> AlleleCounts:
    """Call `apply_orientations`, and give a status to the features without a heterozygous donor."""
    has_heterozygote = orientations[:, np.unique(donors)].any(1)
    status = counts.features.status
    status = status.mask((status == OK) & ~has_heterozygote, STATUSES.codes["no_heterozygote"])
    return AlleleCounts(
        *apply_orientations(counts.matrices, orientations, donors), counts.features.assign(status=status)
    )


def _match_donors(phases: io.Genotypes, adata: AnnData, donor: str | None) -> np.ndarray:
    """Return the index of each cell's donor in `phases`, or −1. `donor` is the obs column."""
    if donor is None:
        if len(phases.donors) > 1:
            raise InputError(
                f"the genotypes have {len(phases.donors):,} samples. Give the obs column of each cell's sample "
                "as `donor`.",
                phases.source,
            )
        return np.zeros(adata.n_obs, int)
    labels = to_labels(get_obs_column(adata, donor, "donor"))
    indices = phases.donors.get_indexer(labels.astype(object))
    if (indices < 0).all():
        raise InputError(
            f"none of the genotyped donors ({format_names(phases.donors, 4)}) is in the obs column {donor!r} "
            f"({format_names(labels.cat.categories, 4)}).",
            phases.source,
        )
    if len(absent := labels[indices < 0].dropna().unique()):
        logger.info(
            f"{len(absent):,} of {labels.nunique():,} donors have no genotypes, so their reads are not used: "
            f"{format_names(absent, 4)}."
        )
    return indices
