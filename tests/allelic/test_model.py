import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from scipy.special import expit

from jaxgen.allelic import heterogeneity, homogeneity, joint
from jaxgen.stats import Design


def simulate_feature(seed, cells=80):
    rng = np.random.default_rng(seed)
    state = rng.normal(size=(cells, 3)) / 2
    total = rng.poisson(4, cells)
    rate = expit(0.3 + 0.7 * state[:, 0])
    return rng.binomial(total, rng.beta(3 * rate, 3 * (1 - rate))), total, state


@jax.jit
def compute_log_p_values(allele1, total, state, design=None):
    het = heterogeneity(allele1, total, state, design)
    combined = joint(allele1, total, state, design=design)
    return jax.numpy.stack([het.log_p, homogeneity(allele1, total, design=design), combined.log_p])


@pytest.mark.parametrize("change", ["cell order", "allele swap", "rotation", "padding"])
@given(seed=st.integers(0, 10**6))
@pytest.mark.slow
def test_p_values_are_invariant(change, seed):
    allele1, total, state = simulate_feature(seed)
    order = np.random.default_rng(seed).permutation(80)
    padded_state = np.pad(state, ((5, 5), (0, 0)), constant_values=9)
    changed = {
        "cell order": (allele1[order], total[order], state[order]),
        "allele swap": (total - allele1, total, state),
        "rotation": (allele1, total, state @ stats.ortho_group.rvs(3, random_state=seed)),
        "padding": (np.pad(allele1, 5), np.pad(total, 5), padded_state),
    }[change]
    with jax.enable_x64(True):
        expected = compute_log_p_values(allele1, total, state)
        np.testing.assert_allclose(compute_log_p_values(*changed), expected, rtol=1e-5, atol=1e-6)


def test_hom_is_the_quasi_score_test_at_the_null_dispersion(x64):
    allele1, total, _ = simulate_feature(0)
    fit = optimize.minimize_scalar(
        lambda theta: -stats.betabinom.logpmf(allele1, total, 0.5 / theta, 0.5 / theta).sum(),
        bounds=(0.01, 9),
    )
    inflation = (1 + total * fit.x) / (1 + fit.x)
    statistic = ((allele1 - total / 2) / inflation).sum() ** 2 / (total / 4 / inflation).sum()
    assert homogeneity(allele1, total) == pytest.approx(stats.chi2.logsf(statistic, 1), rel=1e-4)


def test_het_with_donors_is_the_cochran_mantel_haenszel_test_on_single_reads(x64):
    from statsmodels.stats.contingency_tables import StratifiedTable

    rng = np.random.default_rng(0)
    donor = np.repeat(np.arange(30), 8)
    state = np.tile([0, 1], 120)
    allele1 = rng.binomial(1, expit(0.8 * state + rng.normal(0, 0.3, 30)[donor] - 0.4))
    tables = np.zeros((2, 2, 30))
    np.add.at(tables, (state, allele1, donor), 1)
    test = heterogeneity(allele1, np.ones(240, int), 1.0 * state[:, None], Design(None, donor, 30))
    assert np.exp(test.log_p) == pytest.approx(StratifiedTable(tables).test_null_odds().pvalue, rel=1e-3)


@pytest.mark.slow
def test_vmap_agrees_with_a_loop(x64):
    features = [simulate_feature(seed) for seed in range(4)]
    batched = jax.vmap(compute_log_p_values)(*map(np.stack, zip(*features, strict=True)))
    np.testing.assert_allclose(batched, [compute_log_p_values(*feature) for feature in features], rtol=1e-8)


@pytest.mark.parametrize(("test", "tolerance"), [(heterogeneity, 1e-5), (joint, 0.01)])
@pytest.mark.slow
def test_the_gradient_in_the_state_matches_finite_differences(x64, test, tolerance):
    allele1, total, state = simulate_feature(1)
    rng = np.random.default_rng(0)
    design = Design(rng.normal(size=(80, 1)), np.arange(80) % 2, 2)
    function = jax.jit(lambda state: test(allele1, total, state, design=design).log_p)
    gradient = jax.jit(jax.grad(function))(state)
    for direction in rng.normal(size=(3, 80, 3)):
        difference = (function(state + 1e-4 * direction) - function(state - 1e-4 * direction)) / 2e-4
        assert (gradient * direction).sum() == pytest.approx(float(difference), rel=tolerance)
