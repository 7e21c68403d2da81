"""`Family.sample`, against the moments of SciPy's distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxgen.nn.weights import export_arrays
from jaxgen.stats import (
    BetaBinomial,
    Binomial,
    Detected,
    Family,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Poisson,
    ZeroInflated,
)

DRAW_COUNT = 20_000
MEAN = 0.3
TOTAL = np.float32(8)
NEGATIVE_BINOMIAL = stats.nbinom(2, 2 / (2 + MEAN))
POISSON = stats.poisson(MEAN)
BINOMIAL = stats.binom(8, MEAN)


def build_zero_inflated(distribution, dropout_probability):
    support = np.arange(50)
    masses = (1 - dropout_probability) * distribution.pmf(support) + dropout_probability * (support == 0)
    return stats.rv_discrete(values=(support, masses))


# For each family, the expected distribution at each dispersion.
CASES = [
    (Gaussian(), {0.5: stats.norm(MEAN, 0.5**0.5)}),
    (Gamma(), {0.5: stats.gamma(2, scale=MEAN / 2)}),
    (Poisson(), {0: POISSON, 2: POISSON}),
    (NegativeBinomial(), {0: POISSON, 1e-9: POISSON, 0.5: NEGATIVE_BINOMIAL}),
    (Binomial(TOTAL), {0: BINOMIAL}),
    (
        BetaBinomial(TOTAL),
        {
            0: BINOMIAL,
            0.5: stats.betabinom(8, 2 * MEAN, 2 * (1 - MEAN)),
            np.inf: stats.rv_discrete(values=([0, 8], [1 - MEAN, MEAN])),
        },
    ),
    (
        ZeroInflated(NegativeBinomial(), np.float32(special.logit(0.4))),
        {0: build_zero_inflated(POISSON, 0.4), 0.5: build_zero_inflated(NEGATIVE_BINOMIAL, 0.4)},
    ),
    (Detected(np.float32(3)), {0: stats.bernoulli(1 - (1 - MEAN) ** 3)}),
]


@pytest.mark.parametrize(("family", "expected"), CASES, ids=[type(family).__name__ for family, _ in CASES])
def test_draws_have_the_expected_moments(family, expected):
    dispersions = np.resize(np.float32(list(expected)), (3, 1))
    samples = jax.jit(type(family).sample)(family, jax.random.key(0), jnp.full(DRAW_COUNT, MEAN), dispersions)
    for draws, distribution in zip(np.float64(samples), expected.values(), strict=False):
        for values, moment in [
            (draws, distribution.mean()),
            ((draws - draws.mean()) ** 2, distribution.var()),
        ]:
            assert abs(values.mean() - moment) < 4 * stats.sem(values)


@pytest.mark.parametrize(
    "family",
    [
        BetaBinomial(np.ones((4, 1, 1), int)),
        ZeroInflated(Poisson(), np.ones((4, 1, 1))),
        Detected(np.ones((4, 1, 1))),
    ],
    ids=lambda family: type(family).__name__,
)
def test_draws_broadcast_array_fields_in_the_dtype_of_the_mean(family, x64):
    draws = jax.eval_shape(
        lambda: family.sample(jax.random.key(0), np.full(2, MEAN, np.float32), np.ones((3, 1)))
    )
    assert draws.shape == (4, 3, 2)
    assert draws.dtype == np.float32


def test_a_subclass_without_sample_names_the_missing_method():
    class Custom(Family):
        log_prob = Gaussian.log_prob
        variance = Gaussian.variance

    with pytest.raises(NotImplementedError, match=r"Custom .* `sample\(self, key, mean, dispersion\)`"):
        Custom().sample(jax.random.key(0), 0.0, 1.0)


def test_array_fields_have_stable_saved_keys():
    assert set(export_arrays(ZeroInflated(BetaBinomial(np.ones(2)), np.ones(2)))) == {
        "counts.total",
        "logits",
    }
    assert set(export_arrays(Detected(np.ones(2)))) == {"reads"}
