"""f-scLVM as a numpyro program, for changing a prior or the likelihood."""

from collections.abc import Callable

import jax.numpy as jnp
import numpyro
from jaxtyping import Array, Float
from numpyro.distributions import Bernoulli, Distribution, Gamma, Normal

from jaxgen.pathways.model import AnyArray, Weights


def _create_normal(predictor: Array, precision: Array) -> Distribution:
    return Normal(predictor, precision**-0.5)


def program(
    values: Float[AnyArray, "cells genes"] | None,
    covariates: Float[AnyArray, "cells covariates"],
    log_odds: Weights,
    likelihood: Callable[[Array, Array], Distribution] = _create_normal,
) -> None:
    """Sample from f-scLVM, as a numpyro model.

    The sites are `slab_precision`, `noise_precision`, `states`, `switches`, `slabs` and `values`. The two precisions
    have vague Gamma priors here, where `fit` maximises the ELBO over them.

    Args:
        values: The observed expression, or None to simulate it.
        covariates: Cells by covariates, the first of which is a column of ones.
        log_odds: Factors by genes: the prior log odds of inclusion, as from `prior_odds`.
        likelihood: Maps the predictor XW and each gene's noise precision to the distribution of the values.
            By default, a normal distribution.
    """
    cell_count, covariate_count = covariates.shape
    factor_count, gene_count = log_odds.shape
    slab_precision = numpyro.sample("slab_precision", Gamma(0.1, 0.1).expand([factor_count, 1]).to_event())
    noise_precision = numpyro.sample("noise_precision", Gamma(0.1, 0.1).expand([gene_count]).to_event())
    states = numpyro.sample(
        "states", Normal().expand([cell_count, factor_count - covariate_count]).to_event()
    )
    with numpyro.plate("factors", factor_count, dim=-2), numpyro.plate("genes", gene_count, dim=-1):
        switches = numpyro.sample("switches", Bernoulli(logits=log_odds))
        slabs = numpyro.sample("slabs", Normal(0, slab_precision**-0.5))
    predictor = jnp.hstack([covariates, states]) @ (switches * slabs)
    numpyro.sample("values", likelihood(predictor, noise_precision).to_event(), obs=values)
