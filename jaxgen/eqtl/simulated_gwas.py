"""A simulated GWAS with the LD of given genotypes, for trying out `coloc`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxgen import io
from jaxgen.eqtl.inputs import GenotypeSource
from jaxgen.errors import InputError, format_names
from jaxgen.validation import require_integer

_MAX_DOSAGES = 5 * 10**8
# A causal variant affects the z-scores of those within this distance. Further ones correlate with it only by chance.
_MAX_DISTANCE = 1_000_000


def simulate_gwas(
    genotypes: GenotypeSource, causal: Mapping[str, float], *, sample_size: int = 100_000, seed: int = 0
) -> pd.DataFrame:
    """Draw the summary statistics of a quantitative trait with an sd of 1, whose z-scores have the genotypes' LD.

    Args:
        genotypes: As for `association`, with positions and alleles. All are read into memory.
        causal: The expected z-score of each causal variant's ALT allele, by variant id.
        sample_size: The size of the GWAS.
        seed: The seed of the random numbers.

    Returns:
        A row for each variant that varies, with the columns of GWAS-SSF.
    """
    require_integer(1, sample_size=sample_size)
    opened = io.read_genotypes(genotypes)
    variants = opened.variants
    if len(variants) * len(opened.donors) > _MAX_DOSAGES:
        raise InputError(f"it has over {_MAX_DOSAGES:,} dosages. Give fewer variants.", opened.source)
    rows = pd.Index(variants.variant_id).get_indexer([*causal])
    if absent := [name for name, row in zip(causal, rows, strict=True) if row < 0]:
        raise InputError(f"it lacks these variants of `causal`: {format_names(absent)}.", opened.source)

    dosages = opened.read(np.arange(len(variants)))
    centred = np.nan_to_num(dosages - np.nanmean(dosages, 1, keepdims=True))
    deviations = np.where(centred.any(1), centred.std(1), np.nan)
    standardised = centred / (deviations[:, None] * len(opened.donors) ** 0.5)
    z = np.zeros(len(variants))
    rng = np.random.default_rng(seed)
    for window in variants.groupby("chrom").indices.values():
        z[window] = standardised[window] @ rng.standard_normal(len(opened.donors), np.float32)
    for row, expected in zip(rows, causal.values(), strict=True):
        distances = (variants.pos - variants.pos[row]).abs()
        window = np.flatnonzero(
            ((variants.chrom == variants.chrom[row]) & (distances <= _MAX_DISTANCE)).fillna(False)
        )
        z[window] += expected * (standardised[window] @ standardised[row])
    errors = 1 / (deviations * np.sqrt(sample_size))
    sites = {
        "chrom": "chromosome",
        "pos": "base_pair_location",
        "alt": "effect_allele",
        "ref": "other_allele",
    }
    table = (
        variants[[*sites]].rename(columns=sites).assign(beta=z * errors, standard_error=errors, n=sample_size)
    )
    return table.dropna().reset_index(drop=True)
