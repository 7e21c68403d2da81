"""The first stage of the robust tests under any GLM family.

The mean of a cell is size factor × link⁻¹(the donor's intercept + covariates + context). The intercepts and the
slopes are fitted together by Fisher scoring, in turn with the dispersion.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxgen.eqtl.models.cells import MAX_STEPS, TOLERANCE, DonorSummary, centre_moments
from jaxgen.eqtl.models.tiles import TiledValues, Tiles
from jaxgen.stats import links
from jaxgen.stats.families import Family
from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal, invert_semidefinite
from jaxgen.stats.solve import Status, find_root

_DISPERSION_ROUNDS = 4
# A normal prior on each intercept, with this fraction of an average cell's information, keeps it finite for a donor
# whose responses all lie at a bound of the mean.
_PRIOR_WEIGHT = 1e-3


class _GeneData(NamedTuple):
    tiles: Tiles
    family: Family
    y: TiledValues
    is_observed: Bool[Array, "tiles width"]
    size_factors: TiledValues
    baseline: Float[Array, ""]
    """The linear predictor of the gene's overall mean."""
    dispersion: Float[Array, ""]

    def predict_offsets(self, parameters: Array) -> tuple[TiledValues, TiledValues]:
        """Return the two parts of the linear predictor, from the intercepts and then the slopes in `parameters`."""
        intercepts, slopes = jnp.split(parameters, [self.tiles.donor_count])
        return intercepts[self.tiles.donors, None], jnp.append(0.0, slopes) @ self.tiles.columns

    def compute_means(self, predictor: TiledValues) -> TiledValues:
        return self.size_factors * self.family.link.inverse(
            jnp.where(self.is_observed, predictor, self.baseline)
        )

    def compute_scores(self, predictor: TiledValues) -> tuple[TiledValues, TiledValues]:
        """Return each cell's score for its linear predictor, and the variance of that score."""
        means, derivatives = jax.jvp(self.compute_means, (predictor,), (jnp.ones_like(predictor),))
        residuals, variances = self.family.linearise(self.y, means, self.dispersion)
        factors = jnp.where(self.is_observed, derivatives / variances, 0.0)
        return factors * residuals, factors * derivatives

    def sum_scores(self, parameters: Array) -> tuple[Array, Array]:
        """Return each donor's score and information for the tiles' columns."""
        scores, weights = self.compute_scores(jnp.add(*self.predict_offsets(parameters)))
        return self.tiles.sum_columns(scores), self.tiles.compute_moments(lambda _, w: w, weights)


def fit_glm_cells(
    y: TiledValues, tiles: Tiles, size_factors: TiledValues | None, family: Family
) -> DonorSummary:
    """Fit the responses `y` under `family`. NaN marks a missing value, and without `size_factors` they are 1."""
    data, parameters = _initialise_fit(y.astype(float), tiles, size_factors, family)
    weights = data.is_observed.astype(float)
    guess = family.guess_dispersion(data.y, data.compute_means(jnp.full_like(data.y, data.baseline)), weights)
    donor_count = (tiles.sum_columns(weights)[:, 0] > 0).sum()
    # With one cell for each donor, as in bulk data, the intercepts leave no residuals to estimate a dispersion from.
    has_residuals = weights.sum() > donor_count + tiles.columns.shape[1]

    def fit_round(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        parameters, dispersion, _status = state
        current = data._replace(dispersion=dispersion)
        parameters, status, _iterations = find_root(_propose_step, parameters, current, TOLERANCE, MAX_STEPS)
        if guess is not None:
            dispersion = jnp.where(has_residuals, _update_dispersion(current, parameters), dispersion)
        return parameters, dispersion, status.astype(jnp.int32)

    start = parameters, jnp.asarray(0.0 if guess is None else guess, float), jnp.int32(Status.OK)
    parameters, dispersion, status = jax.lax.fori_loop(
        0, 1 if guess is None else _DISPERSION_ROUNDS, fit_round, start
    )
    return _summarise_donors(data._replace(dispersion=dispersion), parameters, status)


def _initialise_fit(
    y: TiledValues, tiles: Tiles, size_factors: TiledValues | None, family: Family
) -> tuple[_GeneData, Array]:
    """Return the data with valid values in the padding, and parameters that give each donor about its own mean."""
    is_observed = ~jnp.isnan(y)
    size_factors = jnp.where(is_observed, 1.0 if size_factors is None else size_factors, 1.0)
    totals = tiles.sum_columns(family.response(y))[:, 0]
    exposures = tiles.sum_columns(is_observed * size_factors)[:, 0]
    mean = totals.sum() / exposures.sum()
    # One more cell with the overall mean keeps a donor's mean inside the bounds.
    intercepts = family.link.forward((totals + mean) / (exposures + 1))
    y = jnp.where(is_observed, y, jnp.nanmax(y))
    data = _GeneData(tiles, family, y, is_observed, size_factors, family.link.forward(mean), jnp.zeros(()))
    return data, jnp.append(intercepts, jnp.zeros(tiles.columns.shape[1] - 1))


def _propose_step(parameters: Array, data: _GeneData) -> tuple[Array, Array]:
    """Return the score and the scoring step. The intercepts are eliminated donor by donor."""
    sums, moments = data.sum_scores(parameters)
    total_weight = moments[:, 0, 0].sum()
    prior_precision = _PRIOR_WEIGHT * total_weight / data.is_observed.sum()
    intercept_scores = sums[:, 0] - prior_precision * (parameters[: len(sums)] - data.baseline)
    weights, centres, products = centre_moments(moments.at[:, 0, 0].add(prior_precision))
    slope_score = sums[:, 1:].sum(0)
    min_pivots = jnp.full_like(slope_score, RANK_TOLERANCE * total_weight)
    slope_step = invert_semidefinite(products.sum(0), min_pivots)[0] @ (
        slope_score - intercept_scores @ centres
    )
    intercept_steps = intercept_scores / weights - centres @ slope_step
    return jnp.append(intercept_scores, slope_score), jnp.append(intercept_steps, slope_step)


def _update_dispersion(data: _GeneData, parameters: Array) -> Array:
    """Take Newton steps in the dispersion, each of which lowers it to a third at most."""
    means = data.compute_means(jnp.add(*data.predict_offsets(parameters)))

    def take_step(_: int, dispersion: Array) -> Array:
        terms = data.family.dispersion_score(data.y, means, dispersion)
        score, curvature = (jnp.where(data.is_observed, term, 0.0).sum() for term in terms)
        return jnp.maximum(dispersion + score * compute_reciprocal(jnp.abs(curvature)), dispersion / 3)

    return jax.lax.fori_loop(0, 2, take_step, data.dispersion)


def _summarise_donors(data: _GeneData, parameters: Array, status: Array) -> DonorSummary:
    sums, moments = data.sum_scores(parameters)
    _, centres, information = centre_moments(moments)
    scores = sums[:, 1:] - sums[:, :1] * centres

    # A level is one scoring step from an intercept that all donors of a group share. With a log link, that is a
    # weighted mean of observed over expected responses, which is unbiased even for a donor without a count.
    link = data.family.link
    tiles = data.tiles
    cell_counts = tiles.sum_columns(data.is_observed.astype(float))[:, 0]
    totals = tiles.sum_by_group(cell_counts * link.inverse(parameters[: tiles.donor_count]))
    shared_intercepts = link.forward(totals / tiles.sum_by_group(cell_counts))
    predictor = shared_intercepts[tiles.donors, None] + data.predict_offsets(parameters)[1]
    level_scores, precisions = (tiles.sum_columns(values)[:, 0] for values in data.compute_scores(predictor))
    levels = level_scores * compute_reciprocal(precisions)
    if link == links.log:
        return DonorSummary(scores, information, centres, (precisions > 0) + levels, precisions, status)
    cell_equivalents = precisions * data.is_observed.sum() / precisions.sum()
    return DonorSummary(scores, information, centres, levels, cell_equivalents, status)
