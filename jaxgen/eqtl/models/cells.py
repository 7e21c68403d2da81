"""The first stage of the robust tests: one gene's cells are reduced to each donor's level and context scores.

Counts are Poisson with log mean = log size factor + the donor's intercept + covariates + context, and normalised
values are Gaussian about the same sum. The intercepts absorb every persistent effect. These two likelihoods have
closed forms for the intercepts; `glm_cells` fits any other.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxgen.eqtl.models.tiles import TiledValues, Tiles, sum_products
from jaxgen.stats.linalg import RANK_TOLERANCE, compute_reciprocal, get_triangle_indices, invert_semidefinite
from jaxgen.stats.precision import compute_fast_exp
from jaxgen.stats.solve import Solution, Status, find_root

TOLERANCE = 0.02
"""The length of a fit's last step, in standard errors."""
MAX_STEPS = 100
_GUESS_TOLERANCE = 0.2
_MAX_GUESS_STEPS = 12
# The first guess uses one tile in √(cells / this scale). With a smaller stride, it would not repay its compiling.
_SAMPLE_SCALE = 1000
_MIN_STRIDE = 8
_SAMPLE_TOLERANCE = 2.0

_PoissonData = tuple[Tiles, TiledValues, TiledValues, Array]
"""The tiles, the size factors, the counts, and each donor's `Tiles.sum_columns` of the counts."""


class DonorSummary(NamedTuple):
    """What one gene's cells say about each donor. x is the cells' columns, centred within the donor.

    Attributes:
        scores: The score for slopes of the donor's own, Σ x (y − μ) / φ.
        information: The covariance of that score.
        centres: The weighted means on which x is centred.
        levels: The donor's expression given its cells' columns: with a log link, observed over expected.
        precisions: The precisions of the levels, up to a factor.
        status: A `stats.Status`.
    """

    scores: Float[Array, "donors slopes"]
    information: Float[Array, "donors slopes slopes"]
    centres: Float[Array, "donors slopes"]
    levels: Float[Array, " donors"]
    precisions: Float[Array, " donors"]
    status: Int[Array, ""]


def fit_poisson_slopes(y: TiledValues, tiles: Tiles, size_factors: TiledValues) -> Solution:
    """Fit the slopes of the counts `y`, with the donors' intercepts profiled out. NaN marks a missing count."""
    data = tiles, size_factors, y, tiles.sum_columns(y)
    return find_root(_propose_step, _guess_slopes(data), data, TOLERANCE, MAX_STEPS)


def fit_poisson_cells(
    y: TiledValues, tiles: Tiles, size_factors: TiledValues, solution: Solution | None = None
) -> DonorSummary:
    """Summarise the counts `y` at the slopes of a `solution`, by default that of `fit_poisson_slopes`."""
    sums = tiles.sum_columns(y)
    slopes, status, _ = solution or fit_poisson_slopes(y, tiles, size_factors)

    def sum_tile(x: Array, size_factors: Array, y: Array) -> tuple[Array, ...]:
        exposures = _compute_exposures(slopes, x, size_factors, y)
        counts = jnp.where(jnp.isnan(y), 0.0, y.astype(float))
        squares = (counts * counts).sum(), (counts * exposures).sum(), (exposures * exposures).sum()
        return sum_products(x, exposures), x @ exposures, *squares

    # The compiler drops the products if the caller does not use the information.
    products, first_moments, *squares = tiles.sum_by_donor(sum_tile, size_factors, y)
    exposures = first_moments[:, 0]
    centres = first_moments[:, 1:] * compute_reciprocal(exposures)[:, None]
    rates = sums[:, 0] * compute_reciprocal(exposures)
    scores = sums[:, 1:] - sums[:, :1] * centres
    information = rates[:, None, None] * centre_moments(products[:, get_triangle_indices(sums.shape[1])])[2]
    squared_errors = squares[0] - 2 * rates * squares[1] + rates**2 * squares[2]
    group_totals = tiles.sum_by_group(sums[:, 0])
    dispersions = jnp.maximum(tiles.sum_by_group(squared_errors) * compute_reciprocal(group_totals), 1.0)
    # With observed counts as weights, a donor without any count would seem uninformative.
    expected = exposures * group_totals * compute_reciprocal(tiles.sum_by_group(exposures))
    levels = sums[:, 0] * compute_reciprocal(expected)
    return DonorSummary(
        scores / dispersions[:, None],
        information / dispersions[:, None, None],
        centres,
        levels,
        expected / dispersions,
        status,
    )


def _compute_exposures(slopes: Array, x: Array, size_factors: Array, y: Array) -> Array:
    """Return the means of one tile's cells, up to their donor's rate."""
    return jnp.where(jnp.isnan(y), 0.0, size_factors) * compute_fast_exp(jnp.pad(slopes, (1, 0)) @ x)


def _propose_step(slopes: Array, data: _PoissonData) -> tuple[Array, Array]:
    """Return the slopes' score and Newton step."""
    tiles, size_factors, y, sums = data
    products = tiles.map_tiles(
        lambda x, *arrays: sum_products(x, _compute_exposures(slopes, x, *arrays)), size_factors, y
    )
    column_count = sums.shape[1]
    totals = sums[:, 0]
    first_moments = tiles.sum_tiles(products[:, :column_count])
    inverse_exposures = compute_reciprocal(first_moments[:, 0])
    centres = first_moments[:, 1:] * inverse_exposures[:, None]
    moments = ((totals * inverse_exposures)[tiles.donors] @ products)[get_triangle_indices(column_count)]
    score = sums[:, 1:].sum(0) - moments[0, 1:]
    information = moments[1:, 1:] - (totals * centres.T) @ centres
    min_pivot = max(RANK_TOLERANCE, 1000 * float(jnp.finfo(score.dtype).eps)) * totals.sum()
    inverse, pivots = invert_semidefinite(information, jnp.full_like(score, min_pivot))
    step = inverse @ score
    # After an overshoot, a few cells hold all of the mean, and a direction has a score but no information. Without
    # a step in it, the fit would seem to have converged.
    remainder = (pivots == 0).any() * (score - information @ step) * compute_reciprocal(min_pivot)
    return score, step + jax.lax.stop_gradient(remainder)


def _guess_slopes(data: _PoissonData) -> Array:
    """Fit in float32, at under half the cost of a step. That usually leaves one step for float64."""
    data = jax.tree.map(
        lambda x: x.astype(jnp.float32) if x.dtype == jnp.float64 else x, jax.lax.stop_gradient(data)
    )
    _, _, y, sums = data
    slopes = jnp.zeros(sums.shape[1] - 1, jnp.float32)
    if (stride := int((y.size / _SAMPLE_SCALE) ** 0.5)) >= _MIN_STRIDE:
        slopes = _improve_guess(slopes, _sample_data(data, stride), _SAMPLE_TOLERANCE)
    return _improve_guess(slopes, data, _GUESS_TOLERANCE).astype(float)


def _sample_data(data: _PoissonData, stride: int) -> _PoissonData:
    """Return every `stride`-th tile, with sums that give it the total count and the score at 0 of all `data`.

    Its root is then near theirs, even if the gene has hardly a count in the sample.
    """
    tiles, size_factors, _, sums = data
    exposures = tiles.sum_columns(size_factors)
    score = sums.sum(0) - (sums[:, 0] * compute_reciprocal(exposures[:, 0])) @ exposures
    sample = tiles.sample_tiles(stride)
    size_factors = size_factors[::stride]
    expected = sample.sum_columns(size_factors)
    expected *= sums[:, 0].sum() / expected[:, 0].sum()
    return sample, size_factors, jnp.zeros_like(size_factors), expected.at[0].add(score.at[0].set(0))


def _improve_guess(start: Array, data: _PoissonData, tolerance: float) -> Array:
    """Return the slopes that fit `data` within `tolerance`, or zeros if a few steps from `start` do not find them."""
    slopes, status, _ = find_root(_propose_step, start, data, tolerance, _MAX_GUESS_STEPS)
    return jnp.where(status == Status.OK, slopes, 0)


def fit_gaussian_cells(y: TiledValues, tiles: Tiles) -> DonorSummary:
    """Fit the normalised values `y` by least squares. NaN marks a missing value."""
    moments = tiles.compute_moments(lambda _, y: jnp.where(jnp.isnan(y), 0.0, 1.0), y)
    cell_counts, centres, products = centre_moments(moments)
    y = jnp.nan_to_num(y - jnp.nanmean(y))
    sums = tiles.sum_columns(y)
    covariances = sums[:, 1:] - sums[:, :1] * centres
    means = sums[:, 0] * compute_reciprocal(cell_counts)
    min_pivots = jnp.full(centres.shape[1], RANK_TOLERANCE * cell_counts.sum())
    inverse, pivots = invert_semidefinite(products.sum(0), min_pivots)
    slopes = inverse @ covariances.sum(0)

    total_squares = (y**2).sum()
    residual_squares = total_squares - means @ sums[:, 0] - slopes @ covariances.sum(0)
    residual_squares *= residual_squares > RANK_TOLERANCE * total_squares
    degrees_of_freedom = cell_counts.sum() - (cell_counts > 0).sum() - (pivots > 0).sum()
    precision = degrees_of_freedom * compute_reciprocal(residual_squares)
    scores = precision * (covariances - products @ slopes)
    levels = means - centres @ slopes
    return DonorSummary(scores, precision * products, centres, levels, cell_counts, jnp.int32(Status.OK))


def centre_moments(moments: Float[Array, "donors columns columns"]) -> tuple[Array, Array, Array]:
    """Return each donor's total weight, and the weighted means and centred products of its other columns."""
    totals = moments[:, 0, 0]
    centres = moments[:, 0, 1:] * compute_reciprocal(totals)[:, None]
    return totals, centres, moments[:, 1:, 1:] - moments[:, 1:, :1] * centres[:, None]
