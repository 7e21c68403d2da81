"""The options of `coloc`, and the GWAS and LD reference that it matches to the loci of a fine-mapping run."""

import pathlib
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxgen import io
from jaxgen.eqtl.colocalisation.sites import MIN_OVERLAP, encode_sites, find_keys
from jaxgen.eqtl.fine_mapping.columns import CONTEXTS_FILE, SIGNALS_FILE, VARIANTS_FILE
from jaxgen.eqtl.inputs import GenotypeSource, Table
from jaxgen.errors import InputError, format_names
from jaxgen.io.chromosomes import match_chromosome_names
from jaxgen.io.formats import Path
from jaxgen.messages import logger
from jaxgen.runs.options import Options, declare_input, list_genotype_files, list_run_files
from jaxgen.stats.colocalisation import PRIOR_SINGLE
from jaxgen.validation import require_choice, require_ranges

# coloc's prior sd of an effect: in sd of a quantitative trait, and in log odds.
_QUANTITATIVE_SD = 0.15
_CASE_CONTROL_SD = 0.2
# The sample sizes that the standard errors of a trait with an sd of 1 may imply.
_PLAUSIBLE_SAMPLE_SIZES = 500, 10_000_000
_MIN_REFERENCE_DONORS = 50


@dataclass(frozen=True, kw_only=True)
class ColocOptions(Options):
    """The arguments of `coloc`, which documents them."""

    run: Path = declare_input(partial(list_run_files, names=[VARIANTS_FILE, SIGNALS_FILE, CONTEXTS_FILE]))
    gwas: Table = declare_input()
    ld_reference: GenotypeSource | None = declare_input(list_genotype_files)
    trait: str
    trait_sd: float | None
    prior_shared: float
    keep_ambiguous: bool

    def __post_init__(self) -> None:
        require_choice("trait", self.trait, ["auto", "quantitative", "case-control"])
        require_ranges(prior_shared=(self.prior_shared, PRIOR_SINGLE**2, PRIOR_SINGLE))
        if self.trait_sd is not None:
            require_ranges(trait_sd=(self.trait_sd, 1e-12, 1e12))
            if self.trait == "case-control":
                raise InputError(
                    '`trait_sd` is for a quantitative trait. Remove it, or `trait="case-control"`.'
                )


class MatchedGwas(NamedTuple):
    """A GWAS in the regions of a run.

    Attributes:
        variants: In genome order: chrom, pos, ref, alt, the `key` and `sign` of `encode_sites`, slope, slope_se, and
            whether the strand `is_known`. With a reference also `reference_row`, or −1, and `reference_sign`.
        prior_sd: That of a causal variant's slope.
        reference: The genotypes that give the LD, or None.
        source: The name of the GWAS in messages.
    """

    variants: pd.DataFrame
    prior_sd: float
    reference: io.Genotypes | None
    source: str


def load_gwas(
    options: ColocOptions, regions: pd.DataFrame, scratch_directory: pathlib.Path | None
) -> MatchedGwas:
    """Read the GWAS and any LD reference within the `regions`, a table of chrom, start and end."""
    gwas = io.read_gwas(options.gwas, regions)
    if gwas.variants.empty:
        raise InputError(
            f"the GWAS has no result in any fine-mapped window, on {format_names(regions.chrom.unique(), 4)}. Check "
            "that it has those chromosomes, standard errors, and the genotypes' genome build.",
            gwas.source,
        )
    variants = gwas.variants.join(encode_sites(gwas.variants))
    variants = variants.assign(oriented=variants.slope * variants.sign).drop_duplicates(
        ["key", "oriented", "slope_se"]
    )
    is_repeated = variants.duplicated("key", keep=False)
    variants = variants[~is_repeated].sort_values(["chrom", "pos", "key"], ignore_index=True)
    variants["is_known"] = options.keep_ambiguous | ~variants.is_ambiguous
    logger.info(
        f"GWAS: {len(variants) + is_repeated.sum():,} variants in the windows. Left out: "
        f"{(~variants.is_known).sum():,} A/T or C/G of ambiguous strand, and {is_repeated.sum():,} rows that give one "
        "variant several results."
    )
    prior_sd = _choose_prior_sd(gwas._replace(variants=variants), options)
    if options.ld_reference is None:
        return MatchedGwas(variants, prior_sd, None, gwas.source)
    reference = io.read_genotypes(options.ld_reference, regions=regions, scratch_directory=scratch_directory)
    return MatchedGwas(_match_reference(variants, reference), prior_sd, reference, gwas.source)


def _choose_prior_sd(gwas: io.Gwas, options: ColocOptions) -> float:
    is_detected = options.trait == "auto" and options.trait_sd is None and gwas.is_case_control
    if options.trait == "case-control" or is_detected:
        logger.info("The trait is taken as case-control.")
        return _CASE_CONTROL_SD
    trait_sd = options.trait_sd or _estimate_trait_sd(gwas)
    logger.info(f"The trait is taken as quantitative, with an sd of {trait_sd:.3g}.")
    return _QUANTITATIVE_SD * trait_sd


def _estimate_trait_sd(gwas: io.Gwas) -> float:
    """Solve se² = sd² / (2 N f (1 − f)) for the most precise variants, whose frequency f is about a half."""
    variances = gwas.variants.slope_se**2 / 2
    sample_sizes = gwas.variants.sample_size
    if (sample_sizes > 0).any():
        return float(np.sqrt((variances * sample_sizes)[sample_sizes > 0].quantile(0.01)))
    implied = 1 / variances.quantile(0.01)
    if not _PLAUSIBLE_SAMPLE_SIZES[0] <= implied <= _PLAUSIBLE_SAMPLE_SIZES[1]:
        raise InputError(
            f"the GWAS has no column n, and with an sd of 1 its standard errors would mean {implied:,.0f} people. "
            'Give the `trait_sd`, or `trait="case-control"`.',
            gwas.source,
        )
    return 1.0


def _match_reference(variants: pd.DataFrame, reference: io.Genotypes) -> pd.DataFrame:
    if len(reference.donors) < _MIN_REFERENCE_DONORS:
        message = f"an LD reference needs {_MIN_REFERENCE_DONORS} donors, and has {len(reference.donors)}."
        raise InputError(message, reference.source)
    candidates = reference.variants
    sites = encode_sites(
        candidates.assign(chrom=match_chromosome_names(candidates.chrom, variants.chrom.unique()))
    )
    rows = find_keys(variants.key.to_numpy(), sites.key.to_numpy())
    rows[(candidates.status.iloc[rows] != "ok").to_numpy()] = -1
    if (rows >= 0).sum() < MIN_OVERLAP * min(len(variants), len(candidates)):
        raise InputError(
            f"only {(rows >= 0).sum():,} of the GWAS's {len(variants):,} variants in the windows are in this "
            "`ld_reference`, by position and alleles. Check that both have one genome build.",
            reference.source,
        )
    logger.info(
        f"LD reference: {len(reference.donors):,} donors, with {(rows >= 0).sum():,} of those variants."
    )
    return variants.assign(reference_row=rows, reference_sign=sites.sign.to_numpy()[rows])
