"""The sign-flip test, against enumeration, Monte Carlo simulation and importance sampling."""

from itertools import product

import jax
import numpy as np
import pytest
from scipy import stats

from benchmarks.flip_oracle import estimate_flip_tail
from jaxgen.stats import Families, flip_cumulants, sign_flip_test

pytestmark = pytest.mark.usefixtures("x64")

compute_log_p = jax.jit(sign_flip_test)


@pytest.mark.parametrize("labels", [None, [4, 4, 0, 1, 1, 1, 2, 3, 4, 7]])
def test_cumulants_match_the_enumeration_of_all_flips(labels):
    rng = np.random.default_rng(0)
    dosages = rng.normal(size=(2, 10))
    scores = rng.normal(size=(10, 3))
    signs = np.array([*product([-1, 1], repeat=10)])[:, labels or slice(None)]
    statistics = (((signs[:, None] * dosages) @ scores) ** 2).sum(2)
    families = None if labels is None else Families.from_labels(np.array(labels))
    cumulants = jax.jit(flip_cumulants)(dosages, scores, families)
    expected = [statistics.mean(0), statistics.var(0), stats.moment(statistics, 3)]
    np.testing.assert_allclose(cumulants[:3], expected)


def test_p_values_are_uniform_over_random_flips():
    rng = np.random.default_rng(1)
    scores = rng.standard_t(5, (80, 5))
    signs = rng.choice([-1.0, 1.0], (100_000, 80))
    p = np.exp(compute_log_p(signs * rng.normal(size=80), scores))
    for level in 0.5, 0.05, 0.01:
        assert (p < level).mean() == pytest.approx(level, rel=0.12)


@pytest.mark.slow
def test_leverage_restores_the_type_i_error_of_residuals():
    rng = np.random.default_rng(2)
    basis = np.linalg.qr(rng.normal(size=(200, 40)))[0]
    projection = np.eye(200) - basis @ basis.T
    dosages = (projection @ rng.normal(size=(200, 40_000))).T
    scores = projection @ rng.normal(size=(200, 10))
    corrected = np.exp(compute_log_p(dosages, scores, leverage=(basis**2).sum(1)))
    uncorrected = np.exp(compute_log_p(dosages, scores, leverage=np.zeros(200)))
    assert 0.007 < (corrected < 0.01).mean() < 0.013
    assert (uncorrected < 0.01).mean() > 0.03


@pytest.mark.parametrize(("degrees_of_freedom", "family_size"), [(4, 1), (100, 1), (6, 2)])
def test_far_tail_matches_importance_sampling(degrees_of_freedom, family_size):
    rng = np.random.default_rng(3)
    scores = rng.standard_t(degrees_of_freedom, (400, 8)) / np.arange(1, 9)
    families = Families.from_labels(np.arange(400) // family_size) if family_size > 1 else None
    # Each variant has the sign of the first context's score in 10 more donors than the previous variant.
    is_aligned = np.arange(400) < np.arange(60, 220, 10)[:, None]
    dosages = np.where(is_aligned, np.sign(scores[:, 0]), rng.choice([-1, 1], 400))
    log_p = np.asarray(compute_log_p(dosages, scores, families))
    for level in 1e-6, 1e-10:
        variant = np.abs(log_p - np.log(level)).argmin()
        terms = (dosages[variant, :, None] * scores).reshape(-1, family_size, 8).sum(1)
        expected = estimate_flip_tail(terms, (terms.sum(0) ** 2).sum(), rng, draw_count=1500)[0]
        assert expected < 1e-5
        assert 0.7 < expected / np.exp(log_p[variant]) < 1.4


def test_a_variant_with_one_nonzero_term_has_no_p_value():
    # The shapes are those of the previous test, whose compilation is reused.
    assert np.isnan(compute_log_p(np.eye(16, 400), np.ones((400, 8)), None)).all()
