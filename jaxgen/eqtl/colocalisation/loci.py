"""Comparing the signals of one fine-mapped locus with those of the GWAS in its window."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxgen.engine.compilation import launch_kernel
from jaxgen.engine.device_loops import round_up_to_power_of_two
from jaxgen.engine.statuses import OK
from jaxgen.eqtl.colocalisation.columns import COLOC_STATUS_TABLE, POSTERIOR_COLUMNS
from jaxgen.eqtl.colocalisation.gwas_signals import MIN_WIDTH, GwasSignals, is_proxy
from jaxgen.eqtl.colocalisation.sites import MIN_OVERLAP, find_keys
from jaxgen.eqtl.fine_mapping.columns import LOG_BF_PREFIX
from jaxgen.runs.checkpoint import Arrays
from jaxgen.stats.colocalisation import compute_coloc_posteriors

_MIN_SHARED_VARIANTS = 10
_MAX_OUTLIER_FRACTION = 0.05
_MIN_SHARED_PROBABILITY = 0.5


class Locus(NamedTuple):
    """The variants of one gene in one group.

    Attributes:
        keys: Those of `encode_sites`, like `signs`.
        log_bf: Signals by variants: the log Bayes factors, or −∞.
        correlations: Signals by variants: those with the signal's lead, or 0 for a variant nearer to another.
    """

    keys: np.ndarray
    signs: np.ndarray
    log_bf: np.ndarray
    correlations: np.ndarray

    @classmethod
    def from_rows(cls, rows: pd.DataFrame) -> Self:
        """Convert the `rows` of variants.parquet, with the columns of `encode_sites`."""
        log_bf = rows.filter(like=LOG_BF_PREFIX).to_numpy(float, na_value=-np.inf).T
        log_bf = log_bf[np.isfinite(log_bf).any(1)]
        is_nearest = rows.nearest_set.to_numpy(int) == 1 + np.arange(len(log_bf))[:, None]
        return cls(rows.key.to_numpy(), rows.sign.to_numpy(), log_bf, is_nearest * rows.r.to_numpy())


def compare_signals(locus: Locus, window: pd.DataFrame, gwas: GwasSignals, prior_shared: float) -> Arrays:
    """Return a row for each signal of `locus` with each of the `gwas`, whose variants are the `window`.

    "variant" is the row in `locus` of the most probable shared variant. It is arbitrary without posteriors.
    """
    matches = find_keys(locus.keys, window.key.to_numpy())
    overlap = (matches >= 0).sum() / max(min(len(window), len(matches)), 1)
    # The last element of each of these stands for a variant that the GWAS lacks.
    is_known = np.append(window.is_known, False)
    gwas_log_bf = np.pad(gwas.log_bayes_factors, [(0, 0), (0, 1)], constant_values=-np.inf)
    z = np.append(window.slope / window.slope_se, np.nan)

    signals, gwas_signals = np.indices((len(locus.log_bf), len(gwas_log_bf))).reshape(2, -1)
    first = np.where(is_known[matches], gwas_log_bf[:, matches], -np.inf)[gwas_signals]
    second = locus.log_bf[signals]
    is_shared = np.isfinite(first) & np.isfinite(second)
    weights = np.exp(second - second.max(1, keepdims=True))
    leads = gwas_log_bf.argmax(1)[gwas_signals] if len(window) else np.zeros_like(signals)
    statuses = COLOC_STATUS_TABLE.select_first(
        no_gwas_variants=np.full(len(signals), window.empty),
        low_overlap=(is_shared.sum(1) < _MIN_SHARED_VARIANTS) | (overlap < MIN_OVERLAP),
        ld_mismatch=gwas.is_outlier.sum()
        > _MAX_OUTLIER_FRACTION * np.isfinite(gwas_log_bf).sum(1)[gwas_signals],
        eqtl_signal_missing=(weights * is_shared).sum(1) < _MIN_SHARED_PROBABILITY * weights.sum(1),
        gwas_signal_missing=~is_proxy(first.max(1), gwas_log_bf[gwas_signals, leads]),
    )

    padding = [(0, 0), (0, 0), (0, round_up_to_power_of_two(len(matches), MIN_WIDTH) - len(matches))]
    pairs = np.pad(np.stack([first, second], 1), padding, constant_values=-np.inf)
    posteriors = np.array([launch_kernel(_compute_posteriors, pair, prior_shared) for pair in pairs])
    posteriors[statuses != OK] = np.nan
    variants = (first + second).argmax(1)
    slopes = np.append(window.slope * window.sign, 0.0)[matches] * locus.signs
    proxies = np.where(locus.correlations[signals] != 0, first + second, -np.inf).argmax(1)
    directions = np.sign(slopes[proxies] * locus.correlations[signals, proxies])
    return {
        "credible_set": signals + 1,
        "gwas_signal": gwas_signals + 1,
        "n_variants": is_shared.sum(1),
        **dict(zip(POSTERIOR_COLUMNS, posteriors.T, strict=True)),
        "status": statuses,
        "variant": variants,
        "gwas_slope": np.where(statuses == OK, slopes[variants], np.nan),
        "direction": np.where(statuses == OK, directions, np.nan),
        "gwas_pos": np.append(window.pos, np.nan)[leads],
        "gwas_z": z[leads],
        "gwas_method": np.full(len(signals), "susie" if gwas.is_fine_mapped else "single"),
        "n_ld_outliers": np.full(len(signals), gwas.is_outlier.sum()),
    }


def _compute_posteriors(log_bayes_factors: Array, prior_shared: Array) -> Array:
    return compute_coloc_posteriors(*log_bayes_factors, prior_shared=prior_shared)
