"""Matching the donors of the expression to those of genotypes and kinship, and counting their alleles."""

from typing import TypeAlias

import numpy as np
import pandas as pd

from jaxgen import io
from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.messages import logger
from jaxgen.prep.ancestry import MIN_VARIANTS, StructureDetector, is_negligible
from jaxgen.prep.grm import compute_components, sample_variants
from jaxgen.stats.alleles import MIN_IMPUTATION_R_SQUARED

OpenedKinship: TypeAlias = pd.DataFrame | str | None
"""A table of donors by donors, "auto", or None."""

VARIANT_STATUSES = {name: meaning for name, meaning in io.VARIANT_STATUSES.items() if name != "ok"} | {
    "monomorphic": "All called donors have the same dosage.",
    "low_maf": "The minor allele is rarer than `maf`.",
    "low_dosage_variance": f"The dosages have under {MIN_IMPUTATION_R_SQUARED:.0%} of the variance that their "
    "frequency implies, as after a failed imputation.",
}
"""Why a variant is not tested against any trait."""


def is_keyword(argument: object, *keywords: str) -> bool:
    """Return whether `argument` is one of the `keywords`, and not a path or a table."""
    return isinstance(argument, str) and argument in keywords


def count_requested_pcs(genotype_pcs: int | str) -> int:
    """Return the number of genotype PCs that the user asked for, which is 0 for "auto"."""
    if genotype_pcs == "auto":
        return 0
    if not str(genotype_pcs).isdecimal():
        raise InputError(f"`genotype_pcs` must be 'auto' or an integer of at least 0, not {genotype_pcs!r}.")
    return int(genotype_pcs)


def open_kinship(kinship: Path | pd.DataFrame | None) -> OpenedKinship:
    """Return the table of `kinship`, "auto" as it is, and None for None or "none"."""
    if kinship is None or is_keyword(kinship, "none"):
        return None
    return "auto" if is_keyword(kinship, "auto") else io.read_kinship(kinship)


def select_genotyped_cells(
    ids: pd.Series, is_selected: np.ndarray, genotypes: io.Genotypes | None, kinship: OpenedKinship
) -> np.ndarray:
    """Restrict the mask `is_selected` to cells whose donor, in `ids`, is in `genotypes` and any complete `kinship`."""
    if genotypes is not None:
        is_selected = is_selected & _has_listed_donor(
            ids, is_selected, genotypes.donors, genotypes.source, "genotypes"
        )
    if isinstance(kinship, pd.DataFrame) and kinship.attrs["complete"]:
        is_selected = is_selected & _has_listed_donor(
            ids, is_selected, kinship.index, kinship.attrs["source"], "a kinship"
        )
    return is_selected


def compute_population_structure(
    donors: pd.Index,
    genotypes: io.Genotypes | None,
    kinship: OpenedKinship,
    pcs: int | str,
    covariates: np.ndarray,
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the donors' kinship, or None if they are unrelated, and their genotype PCs.

    Args:
        donors: The ids of the donors.
        genotypes: None if only traits are tested. "auto" then finds nothing.
        kinship: What `open_kinship` returned.
        pcs: The number of genotype PCs, or "auto" for those that show ancestry beyond the covariates.
        covariates: Donors by the covariates that the user gave.
    """
    matrix = _align_kinship(kinship, donors) if isinstance(kinship, pd.DataFrame) else None
    components = np.zeros((len(donors), 0))
    requested_count = count_requested_pcs(pcs)
    should_detect = pcs == "auto" or is_keyword(kinship, "auto")
    if genotypes is None and requested_count:
        raise InputError("`genotype_pcs` needs `genotypes`.")
    if genotypes is None or not (requested_count or should_detect):
        return matrix, components

    variants = sample_variants(genotypes, genotypes.donors.get_indexer(donors))
    source = (
        f"{len(variants.weights):,} common autosomal variants ({variants.effective_count:,.0f} independent)"
    )
    if requested_count:
        if not len(variants.weights):
            raise InputError(
                "`genotypes` has no common autosomal variant for `genotype_pcs`.", genotypes.source
            )
        components = compute_components(variants.compute_grm(), requested_count)
        logger.info(f"Genotype PCs: {requested_count}, from {source}.")
    if not should_detect:
        return matrix, components
    if variants.effective_count < MIN_VARIANTS:
        logger.info(
            f"Ancestry and relatives cannot be detected from {source}. If the cohort has either, give "
            "genome-wide `genotypes`, or `covariates` and `kinship`."
        )
        return matrix, components

    detector = StructureDetector(variants)
    if pcs == "auto":
        components = detector.find_ancestry(covariates)
        outcome = (
            f"genotype PCs added as covariates: {components.shape[1]}" if components.size else "none detected"
        )
        logger.info(
            f"Ancestry{' beyond the covariates' if covariates.size else ''}, from {source}: {outcome}."
        )
    if is_keyword(kinship, "auto"):
        relatives = detector.find_relatives()
        matrix = None if is_negligible(relatives) else relatives
        pair_count = np.count_nonzero(np.triu(relatives, 1))
        logger.info(
            f"Pairs of donors with a relatedness above {detector.threshold:.2f}: {pair_count:,}"
            + (", too few to affect the tests." if pair_count and matrix is None else ".")
        )
    return matrix, components


def _has_listed_donor(
    ids: pd.Series, is_selected: np.ndarray, available_ids: pd.Index, source: str, content: str
) -> np.ndarray:
    """Return False for each selected cell whose donor is not in `available_ids`, the donors of the file `source`."""
    study_ids = pd.Index(ids[is_selected].dropna().unique().astype(str))
    absent = study_ids.difference(available_ids)
    if 0 < len(absent) == len(study_ids):
        raise InputError(
            f"none of its donors ({format_names(available_ids, 4)}) is among the expression's "
            f"({format_names(study_ids, 4)}). Name the obs column of the donors with `donor`. "
            "A table needs a row for each donor: check that it is not transposed.",
            source,
        )
    if len(absent):
        logger.info(
            f"{len(study_ids) - len(absent):,} of {len(study_ids):,} donors have {content}. "
            f"Left out: {format_names(absent, 4)}."
        )
    return ~ids.isin(absent).to_numpy()


def _align_kinship(kinship: pd.DataFrame, donors: pd.Index) -> np.ndarray | None:
    """Return the kinship of `donors` with a mean diagonal of 1. A donor that `kinship` lacks is unrelated."""
    matrix = kinship.reindex(index=donors, columns=donors).to_numpy()
    if np.isnan(matrix).all():
        logger.info(
            f"Kinship: none of the listed relatives ({format_names(kinship.index, 4)}) is among the study's donors "
            f"({format_names(donors, 4)}), so all count as unrelated."
        )
        return None
    return np.where(np.isnan(matrix), np.eye(len(donors)), matrix / np.nanmean(matrix.diagonal()))
