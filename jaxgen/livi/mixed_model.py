"""Wald tests of many variants against many donor-level responses, by a linear mixed model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxgen.stats.lmm import fit_lmm
from jaxgen.stats.spectrum import Spectrum


class NullModels(NamedTuple):
    """The model of each response without a variant, rotated by the eigenvectors of the kinship.

    Attributes:
        responses: The rotated responses.
        variance_ratios: Each response's genetic over residual variance, or None without a kinship.
        design: The rotated fixed effects.
        spectrum: The eigendecomposition of the kinship, or None.
    """

    responses: Float[Array, "responses donors"]
    variance_ratios: Float[Array, " responses"] | None
    design: Float[Array, "donors covariates"]
    spectrum: Spectrum | None


def fit_null_models(
    responses: Float[Array, "donors responses"],
    design: Float[Array, "donors covariates"],
    kinship: Float[Array, "donors donors"] | None,
) -> NullModels:
    """Fit each response's variance ratio by REML. One rotation makes the covariances of all responses diagonal."""
    if kinship is None:
        return NullModels(responses.T, None, design, None)
    spectrum = Spectrum.from_kernel(kinship)
    rotated_responses = spectrum.to_eigenbasis(responses).T
    rotated_design = spectrum.to_eigenbasis(design)

    def fit_ratio(response: Array) -> Array:
        return fit_lmm(response, rotated_design, Spectrum(spectrum.values)).ratio

    ratios = jax.vmap(fit_ratio)(rotated_responses)
    return NullModels(rotated_responses, ratios, rotated_design, Spectrum(spectrum.values, spectrum.vectors))


def compute_wald_tests(
    null_models: NullModels, predictors: Float[Array, "variants donors"]
) -> dict[str, Float[Array, "variants responses"]]:
    """Return the slope, slope_se and log_p of each of the `predictors` for each response."""
    predictors = predictors.astype(float)
    spectrum = null_models.spectrum
    if spectrum is not None:
        predictors = predictors @ jnp.asarray(spectrum.vectors)
        spectrum = Spectrum(spectrum.values)

    def test_response(response: Array, ratio: Array | None) -> dict[str, Array]:
        tests = fit_lmm(response, null_models.design, spectrum, ratio=ratio).scan(predictors)
        return {"slope": tests.slope, "slope_se": tests.slope_se, "log_p": tests.wald}

    return jax.vmap(test_response, out_axes=1)(null_models.responses, null_models.variance_ratios)
