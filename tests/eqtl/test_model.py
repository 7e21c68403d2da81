"""The robust model's steps, against statsmodels and against its formulas written out donor by donor."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize

from jaxgen import stats
from jaxgen.eqtl.models.association import AssociationTest
from jaxgen.eqtl.models.cells import fit_gaussian_cells, fit_poisson_cells, fit_poisson_slopes
from jaxgen.eqtl.models.glm_cells import fit_glm_cells
from jaxgen.eqtl.models.interaction import InteractionTest
from jaxgen.eqtl.models.study_arrays import StudyArrays
from jaxgen.eqtl.models.tiles import Tiles
from jaxgen.eqtl.models.within_donors import fit_random_slopes

pytestmark = pytest.mark.usefixtures("x64")

rng = np.random.default_rng(0)
DONOR = rng.permutation(np.repeat(np.arange(12), [1, 3, 300, *[40] * 9]))
X = rng.normal(size=(len(DONOR), 3))
SIZE = rng.uniform(0.5, 2, len(DONOR))
MEAN = SIZE * np.exp(1 + (X * rng.normal(0.4, 0.15, (12, 3))[DONOR]).sum(1))
COUNTS = rng.poisson(MEAN * rng.gamma(10, 0.1, len(DONOR))).astype(float)
TILES = Tiles.from_cells(X, DONOR)


@pytest.mark.parametrize("counts", [True, False])
def test_cell_fit_matches_a_glm_with_donor_columns(counts):
    y = np.where(np.arange(len(DONOR)) % 50 == 7, np.nan, COUNTS)
    design = np.column_stack([X, np.eye(12)[DONOR]])
    is_observed = ~np.isnan(y)
    if counts:
        actual = fit_poisson_cells(TILES.arrange_cells(y), TILES, TILES.arrange_cells(SIZE, 0))
        expected = sm.GLM(
            y[is_observed], design[is_observed], sm.families.Poisson(), exposure=SIZE[is_observed]
        ).fit()
        weights = expected.mu
        dispersion = (expected.resid_response**2).sum() / expected.mu.sum()
    else:
        actual = fit_gaussian_cells(TILES.arrange_cells(y), TILES)
        expected = sm.GLM(y[is_observed], design[is_observed]).fit()
        weights = np.ones(is_observed.sum())
        dispersion = expected.scale
        np.testing.assert_allclose(actual.levels + np.nanmean(y), expected.params[3:])
    for donor in range(12):
        is_donor = DONOR[is_observed] == donor
        x = X[is_observed][is_donor] - np.average(X[is_observed][is_donor], 0, weights[is_donor])
        np.testing.assert_allclose(
            actual.scores[donor], expected.resid_response[is_donor] @ x / dispersion, atol=1e-3
        )
        np.testing.assert_allclose(
            actual.information[donor], (weights[is_donor] * x.T) @ x / dispersion, 1e-4, 1e-6
        )


@pytest.mark.parametrize(
    ("family", "oracle", "y"),
    [
        (stats.NegativeBinomial(), sm.families.NegativeBinomial, COUNTS),
        (stats.Binomial(1.0), lambda alpha: sm.families.Binomial(), (COUNTS > 2).astype(float)),
    ],
    ids=["nb", "bernoulli"],
)
def test_any_family_matches_a_glm_with_donor_columns(family, oracle, y):
    # Donors with a few cells may have an infinite intercept, and say nothing about slopes.
    y = np.where(np.bincount(DONOR)[DONOR] < 10, np.nan, y)
    is_observed = ~np.isnan(y)
    design = np.column_stack([X, np.eye(12)[DONOR][:, 2:]])[is_observed]
    has_counts = isinstance(family, stats.NegativeBinomial)
    exposure = {"exposure": SIZE[is_observed]} if has_counts else {}
    alpha = (
        sm.NegativeBinomial(y[is_observed], design, **exposure).fit(disp=0).params[-1] if has_counts else 0
    )
    expected = sm.GLM(y[is_observed], design, oracle(alpha=alpha), **exposure).fit()
    weights = expected.family.weights(expected.mu)

    size_factors = TILES.arrange_cells(SIZE, 0) if has_counts else None
    actual = jax.jit(fit_glm_cells)(TILES.arrange_cells(y), TILES, size_factors, family)
    assert actual.status == stats.Status.OK
    for donor in range(2, 12):
        is_donor = DONOR[is_observed] == donor
        x = X[is_observed][is_donor] - np.average(X[is_observed][is_donor], 0, weights[is_donor])
        np.testing.assert_allclose(
            actual.scores[donor], (weights * expected.resid_working)[is_donor] @ x, atol=0.03
        )
        np.testing.assert_allclose(actual.information[donor], (weights[is_donor] * x.T) @ x, 0.01, 0.01)


def test_the_general_fit_gives_the_closed_form_levels_of_poisson_counts():
    arguments = TILES.arrange_cells(COUNTS), TILES, TILES.arrange_cells(SIZE, 0)
    actual = jax.jit(fit_glm_cells)(*arguments, stats.Poisson()).levels
    expected = fit_poisson_cells(*arguments).levels
    np.testing.assert_allclose(actual / actual.mean(), expected / expected.mean(), 1e-3)


def test_slopes_match_their_definition():
    scores, information = map(
        np.asarray, fit_poisson_cells(TILES.arrange_cells(COUNTS), TILES, TILES.arrange_cells(SIZE, 0))[:2]
    )

    def evaluate_variance(tau):
        shrinkage = np.linalg.inv(np.eye(3) + tau * information)
        r = (shrinkage @ scores[..., None])[..., 0]
        h = shrinkage @ information
        return r - h @ np.linalg.solve(h.sum(0), r.sum(0)), np.trace(h, axis1=1, axis2=2)

    residuals, weights = evaluate_variance(
        optimize.brentq(
            lambda tau: (evaluate_variance(tau)[0] ** 2).sum() - evaluate_variance(tau)[1].sum(), 0, 10
        )
    )
    actual = fit_random_slopes(scores, information, np.ones((12, 1)))
    np.testing.assert_allclose(actual.residuals, residuals, 0.01, 0.01)
    np.testing.assert_allclose(actual.weights, weights, 0.01, 1e-6)


def test_a_gene_seen_in_one_corner_of_the_context_converges():
    y = np.where(X[:, 0] > 2, 5000.0, 0.0)
    assert fit_poisson_cells(TILES.arrange_cells(y), TILES, TILES.arrange_cells(SIZE, 0)).status == 0


@pytest.mark.slow
def test_log_p_has_a_gradient_in_the_context():
    dosages = np.random.default_rng(1).binomial(2, 0.4, (1, 12)).astype(float)
    test = InteractionTest.from_study(StudyArrays.from_cells(DONOR, X, size_factors=SIZE))

    @jax.jit
    def compute_log_p(weights):
        cohort = replace(test.cohort, context_loadings=test.cohort.context_loadings * weights)
        return replace(test, cohort=cohort).test_gene(COUNTS, dosages)["log_p"][0]

    point = np.array([1.0, 0.7, 1.5])
    step = np.array([0.01, 0, 0])
    assert float(jax.jit(jax.grad(compute_log_p))(point) @ step) == pytest.approx(
        float(compute_log_p(point + step) - compute_log_p(point - step)) / 2, rel=0.03
    )


@pytest.mark.slow
def test_the_association_has_a_gradient_in_the_dosages():
    dosages = np.random.default_rng(1).uniform(0.2, 0.9, (1, 12))
    test = AssociationTest.from_study(StudyArrays.from_cells(DONOR, X, size_factors=SIZE))
    step = 1e-4 * np.eye(12)[:1]

    def compute_log_p(counts, dosages):
        return test.test_gene(counts, dosages)["log_p"][0]

    gradients = jax.grad(compute_log_p, (0, 1))(COUNTS, dosages)
    expected = (compute_log_p(COUNTS, dosages + step) - compute_log_p(COUNTS, dosages - step)) / 2
    assert np.isfinite(gradients[0]).all()
    assert float((gradients[1] * step).sum()) == pytest.approx(float(expected), rel=1e-3)


def test_a_large_cohort_is_fitted_in_one_float64_step_after_its_guesses():
    """The genes are a common one, a rare one, and one that is missing in every tile of the first guess."""
    rng = np.random.default_rng(0)
    donors = np.arange(80_000) // 400
    columns = np.column_stack([rng.normal(size=len(donors)), 4.0 * (rng.random(len(donors)) < 0.06)])
    sizes = rng.uniform(0.5, 2, len(donors))
    means = sizes * np.exp(columns @ [0.4, 0.7] + rng.normal(0, 0.5, 200)[donors])
    tiles = Tiles.from_cells(columns, donors)
    counts = rng.poisson(np.outer([1, 1e-3, 0.1], means)).astype(float)
    counts[2, tiles.cells[::8]] = np.nan

    def fit_gene(y):
        return fit_poisson_slopes(tiles.arrange_cells(y), tiles, tiles.arrange_cells(sizes, 0))

    solution = jax.jit(jax.vmap(fit_gene))(counts)
    assert solution.iterations.tolist() == [1, 1, 1]
    for y, slopes in zip(counts, np.asarray(solution.value), strict=True):
        exposures = ~np.isnan(y) * sizes * np.exp(columns @ slopes)
        y = np.nan_to_num(y)
        fitted = exposures * (np.bincount(donors, y) / np.bincount(donors, exposures))[donors]
        z_scores = (y - fitted) @ columns / np.sqrt(fitted @ columns**2)
        np.testing.assert_allclose(z_scores, 0, atol=1e-4)


@pytest.mark.parametrize("donor_count", [40, 400])
def test_the_markers_of_rare_cell_types_are_fitted_despite_overshooting(donor_count):
    rng = np.random.default_rng(0)
    donors = np.arange(200 * donor_count) // 200
    is_type = rng.random((len(donors), 3)) < [0.001, 0.005, 0.03]
    columns = (is_type - is_type.mean(0)) / is_type.std(0)
    log_folds = np.vstack([fold * np.eye(3) for fold in (6, 9)])
    counts = rng.poisson(0.5 * np.exp(log_folds @ is_type.T)).astype(float)
    tiles = Tiles.from_cells(columns, donors)
    sizes = tiles.arrange_cells(np.ones(len(donors)), 0)

    solution = jax.jit(jax.vmap(lambda y: fit_poisson_slopes(tiles.arrange_cells(y), tiles, sizes)))(counts)
    assert (solution.status == stats.Status.OK).all()
    np.testing.assert_allclose(solution.value / is_type.std(0), log_folds, atol=1)
