"""Matching variants between files by position and alleles, whichever allele is counted and on whichever strand."""

import numpy as np
import pandas as pd

MIN_OVERLAP = 0.3
"""Two sets of variants have one genome build if this fraction of the smaller set is in both."""
_COMPLEMENTS = {"A": "T", "C": "G", "G": "C", "T": "A"}


def encode_sites(variants: pd.DataFrame) -> pd.DataFrame:
    """Describe each of the `variants`, which have chrom, pos, ref and alt.

    Returns:
        With the same index: a `key` that a swap of the alleles or of the strand leaves unchanged; a `sign` that a swap
        of the alleles reverses; and `is_ambiguous`, for A/T and C/G, where those two swaps look the same.
    """
    codes, alleles = pd.concat([variants.ref, variants.alt]).factorize(use_na_sentinel=False)
    alleles = pd.Series(alleles, dtype=object).fillna("").str.upper()
    ref, alt = codes.reshape(2, -1)
    forward = pd.util.hash_array(alleles.to_numpy())
    reverse = pd.util.hash_array(alleles.map(_COMPLEMENTS).fillna(alleles).to_numpy())
    is_base = alleles.isin(_COMPLEMENTS).to_numpy()
    is_snp = is_base[ref] & is_base[alt]
    is_ambiguous = is_snp & (forward[ref] == reverse[alt])
    is_thymine = (alleles == "T").to_numpy()
    is_reversed = is_snp & ~is_ambiguous & (is_thymine[ref] | is_thymine[alt])
    first, second = (np.where(is_reversed, reverse[x], forward[x]) for x in (ref, alt))
    site = {"chrom": variants.chrom, "pos": variants.pos.fillna(-1).astype(int)}
    site |= {"lower": np.minimum(first, second), "upper": np.maximum(first, second)}
    return pd.DataFrame(
        {
            "key": pd.util.hash_pandas_object(pd.DataFrame(site), index=False),
            "sign": np.where(first < second, 1.0, -1.0),
            "is_ambiguous": is_ambiguous,
        }
    )


def find_keys(keys: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return the index of each of the `keys` among the `candidates`, or −1 unless it occurs once in both."""
    unique = np.flatnonzero(~pd.Index(candidates).duplicated(keep=False))
    indices = np.append(unique, -1)[pd.Index(candidates[unique]).get_indexer(keys)]
    return np.where(pd.Index(keys).duplicated(keep=False), -1, indices)
