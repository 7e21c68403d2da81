"""Both ways to compute the sums of powers, against NumPy."""

import jax
import numpy as np
import pytest

from jaxgen.stats.power_sums import PowerSum, compute_power_sums

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("column_count", [1, 4, 20])
def test_sums_and_their_gradients_match_numpy(column_count):
    rng = np.random.default_rng(0)
    dosages = rng.normal(size=(5, 30))
    first, second = rng.normal(size=(2, 30, column_count))
    vector = rng.normal(size=30)
    factors = rng.normal(size=column_count)

    def compute_sums(dosages):
        declarations = (
            PowerSum(4, first),
            PowerSum(1, second),
            PowerSum(4, first, factors),
            PowerSum(6, vector),
        )
        return compute_power_sums(dosages, [*declarations, PowerSum(1, first), dosages])

    fourth = dosages**4 @ first
    expected = fourth, dosages @ second, fourth * factors, dosages**6 @ vector, dosages @ first, dosages
    for actual, values in zip(jax.jit(compute_sums)(dosages), expected, strict=True):
        np.testing.assert_allclose(actual, values, rtol=1e-11, strict=True)
    gradient = jax.jit(jax.grad(lambda x: compute_sums(x)[0].sum()))(dosages)
    np.testing.assert_allclose(gradient, 4 * dosages**3 * first.sum(1), rtol=1e-11)
