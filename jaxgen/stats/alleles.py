"""Allele counts as tensorQTL defines them, and the filters of variants that follow from them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int, Real

# Dosages with a smaller fraction of the variance that their frequency implies carry no information.
MIN_IMPUTATION_R_SQUARED = 0.1


class AlleleCounts(NamedTuple):
    """The called alleles of each variant.

    Attributes:
        af: The frequency of ALT, or NaN without any call.
        ma_samples: The number of donors that carry the minor allele.
        ma_count: The minor allele count, from the ALT dosages above 0.5.
    """

    af: Float[Array, " variants"]
    ma_samples: Int[Array, " variants"]
    ma_count: Int[Array, " variants"]


def count_alleles(
    dosages: Real[Array, "variants donors"], maf: ArrayLike
) -> tuple[AlleleCounts, dict[str, Bool[Array, " variants"]]]:
    """Count alleles, in float64.

    Args:
        dosages: ALT dosages. NaN or a negative value marks a missing call.
        maf: The minimum minor allele frequency that is tested.

    Returns:
        The counts; and whether each variant is monomorphic, has a low_maf or has a low_dosage_variance.
    """
    is_called = dosages >= 0
    values = jnp.where(is_called, dosages, 0).astype(float)
    called_count = is_called.sum(1, jnp.int32)
    alt_sum = values.sum(1)
    af = alt_sum / jnp.where(called_count > 0, 2 * called_count, jnp.nan)
    is_alt_minor = af <= 0.5
    alt_carriers = (values > 0.5).sum(1, jnp.int32)
    ref_carriers = called_count - (values >= 1.5).sum(1, jnp.int32)
    # The margin keeps a sum of float32 dosages that is an integer from being truncated below it.
    alt_count = (jnp.where(values > 0.5, values, 0).sum(1) + 1e-3).astype(jnp.int32)
    counts = AlleleCounts(
        af,
        jnp.where(is_alt_minor, alt_carriers, ref_carriers),
        jnp.where(is_alt_minor, alt_count, 2 * called_count - alt_count),
    )
    variance = (values**2).sum(1) / jnp.maximum(called_count, 1) - (2 * af) ** 2
    return counts, {
        "monomorphic": ~(variance > 1e-12),
        "low_maf": jnp.minimum(alt_sum, 2 * called_count - alt_sum) < 2 * called_count * maf - 1e-9,
        "low_dosage_variance": variance < MIN_IMPUTATION_R_SQUARED * 2 * af * (1 - af),
    }


def impute_dosages(
    dosages: Real[Array, "*variants donors"], af: Float[Array, "*variants"]
) -> Float[Array, "*variants donors"]:
    """Return `dosages` in float64, with each missing call replaced by the mean, twice the frequency `af`."""
    return jnp.where(dosages >= 0, dosages.astype(float), 2 * jnp.nan_to_num(af)[..., None])
