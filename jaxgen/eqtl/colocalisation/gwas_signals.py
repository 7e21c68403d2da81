"""The signals of a GWAS in one window: one that is assumed, or several that are fine-mapped with a reference's LD."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array

from jaxgen import io
from jaxgen.engine.compilation import launch_kernel
from jaxgen.engine.device_loops import pad_rows, round_up_to_power_of_two
from jaxgen.stats.alleles import count_alleles, impute_dosages
from jaxgen.stats.colocalisation import compute_log_bayes_factors
from jaxgen.stats.credible_sets import find_credible_sets, standardise_rows
from jaxgen.stats.reference_ld import find_ld_outliers, fit_reference_susie
from jaxgen.stats.solve import Status

MIN_WIDTH = 512
_MAX_SIGNALS = 10
_MIN_REFERENCE_MAF = 0.01
# A window is fine-mapped if it has a p-value below 1e-5.
_MIN_Z = 4.42
_PROXY_FRACTION = 0.8
_PROXY_DIFFERENCE = 5.0


class GwasSignals(NamedTuple):
    """The signals of one window.

    Attributes:
        log_bayes_factors: Signals by variants; −∞ for a variant that was left out.
        is_fine_mapped: Whether they are SuSiE's. Otherwise there is one signal.
        is_outlier: Whether each variant contradicts the reference's LD.
    """

    log_bayes_factors: np.ndarray
    is_fine_mapped: bool
    is_outlier: np.ndarray


def find_gwas_signals(window: pd.DataFrame, prior_sd: float, reference: io.Genotypes | None) -> GwasSignals:
    """Return the signals among the rows `window` of `MatchedGwas.variants`.

    One is assumed if SuSiE finds none, or if the reference lacks a proxy of the window's lead variant.
    """
    slopes, errors = window.slope.to_numpy(), window.slope_se.to_numpy()
    width = round_up_to_power_of_two(len(window), MIN_WIDTH)
    padded = launch_kernel(
        compute_log_bayes_factors, pad_rows(slopes, width), pad_rows(errors, width), prior_sd
    )
    single = np.array(padded)[None, : len(window)]
    is_outlier = np.zeros(len(window), bool)
    if reference is None or not (np.abs(slopes) > _MIN_Z * errors).any():
        return GwasSignals(single, False, is_outlier)

    rows = np.flatnonzero(window.is_known & (window.reference_row >= 0))
    z = (slopes / errors * window.sign.to_numpy() * window.reference_sign.to_numpy())[rows]
    dosages = reference.read_compact(window.reference_row.to_numpy()[rows])
    width = round_up_to_power_of_two(len(rows), MIN_WIDTH)
    fitted, is_found, outliers = jax.device_get(
        launch_kernel(_map_window, pad_rows(z, width), pad_rows(dosages, width))
    )
    is_outlier[rows] = outliers[: len(rows)]
    single[:, is_outlier] = -np.inf
    log_bayes_factors = np.full((is_found.sum(), len(window)), -np.inf)
    log_bayes_factors[:, rows] = fitted[is_found, : len(rows)]
    is_mapped = np.isfinite(log_bayes_factors).any(0)
    if not is_proxy(single[0, is_mapped].max(initial=-np.inf), single.max()):
        return GwasSignals(single, False, is_outlier)
    return GwasSignals(log_bayes_factors, True, is_outlier)


def is_proxy(log_bf: np.ndarray, lead_log_bf: np.ndarray) -> np.ndarray:
    """Return whether a variant can stand for a lead: its `log_bf` is that of an r² of 0.8, or is little lower."""
    return log_bf >= np.minimum(_PROXY_FRACTION * lead_log_bf, lead_log_bf - _PROXY_DIFFERENCE)


def _map_window(z: Array, dosages: Array) -> tuple[Array, Array, Array]:
    """Return each effect's log Bayes factors, whether it has a credible set, and the outliers. Padding is 0."""
    counts, failures = count_alleles(dosages, _MIN_REFERENCE_MAF)
    standardised = standardise_rows(impute_dosages(dosages, counts.af).astype(jnp.float32))
    z = jnp.where(jnp.stack([*failures.values()]).any(0), jnp.nan, z)
    is_outlier = find_ld_outliers(z, standardised)
    fit = fit_reference_susie(jnp.where(is_outlier, jnp.nan, z), standardised, _MAX_SIGNALS)
    sets = find_credible_sets(fit, dosages=standardised)
    return fit.log_bayes_factors[sets.effects], sets.is_found & (fit.status == Status.OK), is_outlier
