"""The variational updates and the ELBO of f-scLVM: Y = XW + noise, with a spike-and-slab prior on W.

The first columns of X are covariates, starting with the intercept. The others are the states, with a N(0, 1) prior and
one posterior covariance for all cells. A weight is z·w, with the paired posterior q(w | z) q(z). Each factor's slab
variance (its relevance) and each gene's noise precision are point estimates that maximise the ELBO.
"""

from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.stats.precision import compute_fast_log

AnyArray: TypeAlias = Array | np.ndarray
Weights: TypeAlias = Float[AnyArray, "factors genes"]
GeneVector: TypeAlias = Float[AnyArray, " genes"]
FactorMatrix: TypeAlias = Float[AnyArray, "factors factors"]
Projection: TypeAlias = Float[AnyArray, "genes+covariates factors"]

# The floor of a gene's noise variance, as a fraction of its variance. Without it, a factor could raise the ELBO
# without limit by copying one gene.
MIN_NOISE_FRACTION = 1e-4
_POWER_ITERATIONS = 40


class WeightPosterior(NamedTuple):
    """The posterior of the weights, with the two point estimates.

    Attributes:
        slab_mean: Factors by genes: the mean of a weight if it is included.
        slab_variance: Factors by genes: its variance if it is included.
        inclusion: Factors by genes: its posterior inclusion probability.
        relevance: The prior variance of each factor's included weights.
        precision: The inverse noise variance of each gene.
    """

    slab_mean: Weights
    slab_variance: Weights
    inclusion: Weights
    relevance: Float[AnyArray, " factors"]
    precision: GeneVector

    @property
    def mean(self) -> Weights:
        """The posterior mean of each weight."""
        return self.inclusion * self.slab_mean

    @property
    def variance(self) -> Weights:
        """The posterior variance of each weight."""
        return self.inclusion * (self.slab_variance + (1 - self.inclusion) * self.slab_mean**2)


class StateMoments(NamedTuple):
    """The expected sufficient statistics of X, the covariates and the states.

    Attributes:
        cell_count: The number of cells.
        cross_product: E[X]ᵀY, factors by genes.
        mean_product: E[X]ᵀE[X], factors by factors.
        covariance: The posterior covariance of one row of X. It is 0 for the covariates.
    """

    cell_count: Float[AnyArray, ""]
    cross_product: Weights
    mean_product: FactorMatrix
    covariance: FactorMatrix

    @property
    def second_moment(self) -> FactorMatrix:
        """E[XᵀX]."""
        return self.mean_product + self.cell_count * self.covariance


class VariationalState(NamedTuple):
    """The variational posterior under Gaussian noise. Factors are ordered as the rows of the prior log odds.

    Attributes:
        posterior: The posterior of the weights.
        projection: The matrix P with E[X] = [values − `GramMatrix.centre`, covariates] P.
        moments: The sufficient statistics of that E[X], and the covariance of the states.
    """

    posterior: WeightPosterior
    projection: Projection
    moments: StateMoments


class GramMatrix(NamedTuple):
    """ZᵀZ for Z = [centred values, covariates]: the sufficient statistic of the cells under Gaussian noise.

    Attributes:
        matrix: ZᵀZ; or Z itself if there are more than twice as many genes as cells, as its products cost less.
        cell_count: The number of cells.
        centre: The mean of each gene.
        sum_of_squares: Each gene's sum of squared centred values.
    """

    matrix: Float[Array, "rows genes+covariates"]
    cell_count: Float[AnyArray, ""]
    centre: GeneVector
    sum_of_squares: GeneVector

    @classmethod
    def from_values(
        cls,
        values: Float[AnyArray, "cells genes"],
        covariates: Float[AnyArray, "cells covariates"] | None = None,
    ) -> "GramMatrix":
        """Compute the statistic of a dense matrix.

        Args:
            values: Log expression. No gene may be constant.
            covariates: Cells by covariates, the first of which is a column of ones. By default, that column alone.

        Returns:
            The statistic, in the precision that JAX is set to.
        """
        cell_count, gene_count = values.shape
        centre = jnp.asarray(values, float).mean(0)
        centred = values - centre
        columns = jnp.hstack([centred, jnp.ones((cell_count, 1)) if covariates is None else covariates])
        matrix = columns if has_few_cells(cell_count, gene_count) else columns.T @ columns
        return cls(matrix, jnp.asarray(cell_count, float), centre, (centred**2).sum(0))

    @property
    def gene_count(self) -> int:
        """The number of genes."""
        return len(self.sum_of_squares)

    @property
    def covariate_count(self) -> int:
        """The number of covariates, with the intercept."""
        return self.matrix.shape[1] - self.gene_count


def has_few_cells(cell_count: int, gene_count: int) -> bool:
    """Return whether a `GramMatrix` of this shape stores Z in place of ZᵀZ."""
    return 2 * cell_count < gene_count


@partial(jax.jit, static_argnames="unannotated_count")
def compute_principal_components(
    gram: GramMatrix, membership: Float[AnyArray, "sets genes"], unannotated_count: int, key: Array
) -> tuple[Array, Array]:
    """Compute the first principal component of each gene set, and the leading ones of all genes.

    The covariates are regressed out first.

    Args:
        gram: The statistic of the cells.
        membership: Sets by genes: 1 or True where a set has a gene.
        unannotated_count: The number of components of all genes, one for each dense or sparse factor.
        key: The random key for the start of the power iteration.

    Returns:
        The projection from [centred values, covariates] to components of variance 1, with a column for each set
        and then for each unannotated factor; and the variance of each component before that scaling.
    """
    set_count, gene_count = membership.shape
    covariate_products = _apply_gram(gram, _build_covariate_projection(gram))
    regression = jnp.linalg.pinv(covariate_products[gene_count:], 1e-6) @ covariate_products[:gene_count].T

    def residualise_vectors(vectors: Array) -> Array:
        return jnp.vstack([vectors, -regression @ vectors])

    def update_vectors(_: int, vectors: Array) -> Array:
        products = _apply_gram(gram, residualise_vectors(vectors))[:gene_count]
        annotated, unannotated = jnp.split(products, [set_count], axis=1)
        annotated *= membership.T
        annotated /= jnp.linalg.norm(annotated, axis=0) + 1e-100
        return jnp.hstack([annotated, jnp.linalg.qr(unannotated)[0]])

    vectors = jax.random.normal(key, (gene_count, set_count + unannotated_count))
    vectors = residualise_vectors(jax.lax.fori_loop(0, _POWER_ITERATIONS, update_vectors, vectors))
    variances = (vectors * _apply_gram(gram, vectors)).sum(0) / gram.cell_count
    variances = jnp.maximum(variances, 1e-12 * gram.sum_of_squares.mean() / gram.cell_count)
    return vectors / jnp.sqrt(variances), variances


def init_state(
    components: Float[AnyArray, "genes+covariates states"], gram: GramMatrix, log_odds: Weights
) -> VariationalState:
    """Create the first state of coordinate ascent, by fitting the weights to fixed states.

    Args:
        components: The projection from [centred values, covariates] to the initial states, such as that of
            `compute_principal_components`.
        gram: The statistic of the cells.
        log_odds: Factors by genes: the prior log odds of inclusion, as from `prior_odds`.

    Returns:
        A state whose posterior of X is a point mass. Its ELBO is −∞, and is finite after one `update_state`.
    """
    factor_count = len(log_odds)
    projection = jnp.hstack([_build_covariate_projection(gram), components])
    moments = _compute_moments(gram, projection, jnp.zeros((factor_count, factor_count)))
    zeros = jnp.zeros_like(log_odds)
    variances = gram.sum_of_squares / gram.cell_count
    posterior = WeightPosterior(zeros, zeros, zeros, jnp.full(factor_count, variances.mean()), 1 / variances)
    return VariationalState(update_weights(posterior, moments, log_odds), projection, moments)


def update_state(state: VariationalState, gram: GramMatrix, log_odds: Weights) -> VariationalState:
    """Take one step of coordinate ascent under Gaussian noise. It never lowers the ELBO.

    The step updates the states, their scales, the weights, the relevances and the noise precisions, in that order.

    Args:
        state: The current state. Only its `posterior` is read.
        gram: The statistic of the cells.
        log_odds: Factors by genes: the prior log odds of inclusion.

    Returns:
        The next state, of the same shapes.
    """
    projection, covariance = compute_projection(state.posterior, gram.covariate_count)
    moments = _compute_moments(gram, projection, covariance)
    posterior, moments, scales = rescale_factors(state.posterior, moments, gram.covariate_count)
    posterior = update_weights(posterior, moments, log_odds)
    errors = _compute_squared_errors(posterior, moments, gram.sum_of_squares)
    precision = gram.cell_count / jnp.maximum(errors, MIN_NOISE_FRACTION * gram.sum_of_squares)
    return VariationalState(posterior._replace(precision=precision), projection / scales, moments)


def compute_elbo(state: VariationalState, gram: GramMatrix, log_odds: Weights) -> Float[Array, ""]:
    """Compute the evidence lower bound (ELBO) under Gaussian noise.

    Args:
        state: A state whose `moments` are those of the cells in `gram`.
        gram: The statistic of the cells.
        log_odds: Factors by genes: the prior log odds of inclusion.

    Returns:
        The ELBO of the centred values in nats, summed over cells and genes, at the state's relevances and precisions.
    """
    precision = state.posterior.precision
    errors = _compute_squared_errors(state.posterior, state.moments, gram.sum_of_squares)
    log_likelihood = (gram.cell_count * jnp.log(precision / (2 * jnp.pi)) - precision * errors).sum() / 2
    divergence = compute_kl_divergence(state.posterior, state.moments, log_odds, gram.covariate_count)
    return log_likelihood - divergence


@partial(jax.jit, static_argnames="covariate_count")
def compute_projection(posterior: WeightPosterior, covariate_count: int) -> tuple[Array, Array]:
    """Return the matrix that maps a cell's [values, covariates] to the optimal E[x], and the covariance of x."""
    weighted = (posterior.mean * posterior.precision)[covariate_count:]
    products = weighted @ posterior.mean.T
    diagonal = 1 + posterior.variance[covariate_count:] @ posterior.precision
    covariance = jnp.linalg.inv(products[:, covariate_count:] + jnp.diag(diagonal))
    state_rows = covariance @ jnp.hstack([weighted, -products[:, :covariate_count]])
    covariate_rows = jnp.pad(jnp.eye(covariate_count), [(0, 0), (len(posterior.precision), 0)])
    return jnp.vstack([covariate_rows, state_rows]).T, jnp.pad(covariance, (covariate_count, 0))


def rescale_factors(
    posterior: WeightPosterior, moments: StateMoments, covariate_count: int
) -> tuple[WeightPosterior, StateMoments, Array]:
    """Scale each state to a mean square of 1 and its weights inversely, and also return the states' divisors.

    XW does not change, and the KL divergence of the states can only fall.
    """
    scales = jnp.sqrt(moments.second_moment.diagonal() / moments.cell_count).at[:covariate_count].set(1)
    row_scales = scales[:, None]
    scale_products = jnp.outer(scales, scales)
    posterior = posterior._replace(
        slab_mean=posterior.slab_mean * row_scales,
        slab_variance=posterior.slab_variance * row_scales**2,
        relevance=posterior.relevance * scales**2,
    )
    moments = moments._replace(
        cross_product=moments.cross_product / row_scales,
        mean_product=moments.mean_product / scale_products,
        covariance=moments.covariance / scale_products,
    )
    return posterior, moments, scales


def update_weights(posterior: WeightPosterior, moments: StateMoments, log_odds: Weights) -> WeightPosterior:
    """Update the weights of each factor in turn, for all genes at once, and then the relevances."""
    second_moment = moments.second_moment
    precision = posterior.precision
    prior_variance = posterior.relevance[:, None]
    variance = 1 / (precision * second_moment.diagonal()[:, None] + 1 / prior_variance)
    base_log_odds = log_odds + compute_fast_log(variance / prior_variance) / 2
    off_diagonal = second_moment - jnp.diag(second_moment.diagonal())

    def update_factor(weights: Array, index: Array) -> tuple[Array, tuple[Array, Array]]:
        mean = variance[index] * precision * (moments.cross_product[index] - off_diagonal[index] @ weights)
        inclusion = jax.nn.sigmoid(base_log_odds[index] + mean**2 / variance[index] / 2)
        return weights.at[index].set(inclusion * mean), (mean, inclusion)

    weights = jnp.asarray(posterior.mean)
    _, updates = jax.lax.scan(update_factor, weights, jnp.arange(len(second_moment)))
    mean, inclusion = updates
    included_count = inclusion.sum(1)
    relevance = (inclusion * (mean**2 + variance)).sum(1) / jnp.maximum(included_count, 1e-30)
    relevance = jnp.where(included_count > 1e-30, relevance, posterior.relevance)
    return WeightPosterior(mean, variance, inclusion, relevance, precision)


def compute_predictor_variance(posterior: WeightPosterior, moments: StateMoments) -> GeneVector:
    """Return the posterior variance of XW, summed over the cells."""
    from_states = moments.cell_count * (posterior.mean * (moments.covariance @ posterior.mean)).sum(0)
    return from_states + moments.second_moment.diagonal() @ posterior.variance


def compute_kl_divergence(
    posterior: WeightPosterior, moments: StateMoments, log_odds: Weights, covariate_count: int
) -> Float[Array, ""]:
    """Return the KL divergence of the posterior of the states and the weights from their prior."""
    _, log_determinant = jnp.linalg.slogdet(moments.covariance[covariate_count:, covariate_count:])
    state_squares = moments.second_moment.diagonal()[covariate_count:]
    states = (state_squares - moments.cell_count).sum() - moments.cell_count * log_determinant

    inclusion = posterior.inclusion
    prior_variance = posterior.relevance[:, None]
    ratio = jnp.asarray(posterior.slab_variance / prior_variance)
    slabs = inclusion * (ratio + posterior.slab_mean**2 / prior_variance - 1 - compute_fast_log(ratio))
    negative_entropy = sum(p * compute_fast_log(jnp.maximum(p, 1e-30)) for p in (inclusion, 1 - inclusion))
    log_normaliser = jnp.maximum(log_odds, 0) + compute_fast_log(1 + jnp.exp(-jnp.abs(log_odds)))
    indicators = negative_entropy - inclusion * log_odds + log_normaliser
    return states / 2 + (slabs / 2 + indicators).sum()


def _apply_gram(gram: GramMatrix, columns: Array) -> Array:
    """Return ZᵀZ `columns`."""
    product = gram.matrix @ columns
    return product if len(product) == len(columns) else (product.T @ gram.matrix).T


def _build_covariate_projection(gram: GramMatrix) -> Array:
    """Return the matrix that selects the covariates from Z."""
    return jnp.eye(gram.gene_count + gram.covariate_count, gram.covariate_count, -gram.gene_count)


def _compute_moments(gram: GramMatrix, projection: Array, covariance: Array) -> StateMoments:
    """Return the statistics of E[X] = Z `projection`."""
    product = _apply_gram(gram, projection)
    return StateMoments(gram.cell_count, product[: gram.gene_count].T, projection.T @ product, covariance)


def _compute_squared_errors(
    posterior: WeightPosterior, moments: StateMoments, sum_of_squares: GeneVector
) -> GeneVector:
    """Return each gene's E[Σ (y − xW)²], where `sum_of_squares` is Σ y²."""
    second_moment = moments.second_moment
    from_means = (posterior.mean * (second_moment @ posterior.mean - 2 * moments.cross_product)).sum(0)
    return sum_of_squares + from_means + second_moment.diagonal() @ posterior.variance
