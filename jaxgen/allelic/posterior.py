"""The posterior of each cell's allelic rate, for one feature: arrays in, arrays out."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.stats.design import Design
from jaxgen.stats.families import BetaBinomial, Gaussian
from jaxgen.stats.glmm import Basis, MixedFit, compute_quadrature_nodes, fit_glmm
from jaxgen.stats.gp import fit_gp, kernel_basis
from jaxgen.stats.kernels import Kernel

LENGTHSCALES = np.geomspace(1 / 8, 4, 6)
"""The candidates of a non-linear kernel, in units of the state, whose total variance is 1."""

_POINTS_PER_INDUCING_VARIABLE = 4
_MIN_COLUMN_VARIANCE = 1e-5
_TOLERANCE = 0.05
_QUADRATURE_NODE_COUNT = 7
# The prior of σ, in logits, is gamma with shape 2 and mean ½, which vanishes at 0. The grid is uniform in log σ.
_SIGMAS = np.geomspace(0.005, 20, 48)
_LOG_PRIOR = 2 * np.log(_SIGMAS) - 4 * _SIGMAS


class RateFit(NamedTuple):
    """The mixed model of one feature, and the index of the basis with the highest ELBO."""

    mixed: MixedFit
    basis_index: Int[Array, ""]


class RateModel(eqx.Module):
    """The mixed model of the rates, with the arrays that all features share."""

    bases: Basis
    """Along a first axis: the state itself, or a kernel's basis at each lengthscale."""
    design: Design
    level_cells: Int[Array, " levels"] | np.ndarray
    """The index of one cell in each level of each category."""
    family: type[BetaBinomial] | type[Gaussian] = eqx.field(static=True)
    is_linear: bool = eqx.field(static=True)

    @property
    def is_gaussian(self) -> bool:
        return self.family is Gaussian

    @property
    def memory_factor(self) -> float:
        """The memory that `fit_feature` needs for an entry, relative to a GLM."""
        basis_count, _, rank = self.bases.columns.shape
        return max(basis_count * rank / 8, 1)

    @property
    def values_per_feature(self) -> int:
        """The size of one feature's rates or of its posterior covariances, whichever is larger."""
        _, cell_count, rank = self.bases.columns.shape
        return max(cell_count, 4 * rank * (rank + self.design.n_groups))

    def fit_feature(self, cells: Array, allele1: Array, total: Array) -> RateFit:
        """Fit the covered `cells`. Each level gets a pseudo-read at the overall rate, to keep its logit finite."""
        allele1 = allele1.astype(float)
        total = total.astype(float)
        level_count = len(self.level_cells)
        is_covered = jnp.where(total > 0, 1.0, 0.0)
        fractions = allele1 / jnp.maximum(total, 1.0)
        overall_rate = (fractions.sum() + 0.5) / (is_covered.sum() + 1)
        # A pseudo-read is two weighted rows, one for each allele, without a random effect.
        rows = jnp.concatenate([cells, self.level_cells, self.level_cells])
        counts = jnp.concatenate(
            [is_covered, jnp.full(level_count, 1 - overall_rate), jnp.full(level_count, overall_rate)]
        )
        is_cell = np.arange(len(rows)) < len(cells)
        bases = Basis(
            self.bases.columns[:, rows] * is_cell[:, None], self.bases.residual_variances[:, rows] * is_cell
        )
        design = self.design.select_rows(rows)

        if not issubclass(self.family, BetaBinomial):
            y = jnp.append(fractions, jnp.full(2 * level_count, overall_rate))
            return RateFit(*fit_gp(Gaussian(), y, bases, design, counts=counts, tolerance=_TOLERANCE))
        family = self.family(jnp.append(total, np.ones(2 * level_count)))
        y = jnp.append(allele1, np.repeat([0.0, 1.0], level_count))
        if self.is_linear:
            mixed = fit_glmm(family, y, bases.columns[0], design, counts=counts, tolerance=_TOLERANCE)
            basis_index = jnp.int32(0)
        else:
            mixed, basis_index = fit_gp(family, y, bases, design, counts=counts, tolerance=_TOLERANCE)
        return RateFit(mixed.average_over_variances(_SIGMAS**2, _LOG_PRIOR), basis_index)

    def predict_rates(self, fit: RateFit) -> dict[str, Array]:
        """Return the posterior mean and sd of each cell's rate, and the variance of the fixed effects.

        If there are donors or covariates, `adjusted` and `adjusted_sd` are those moments at their average.
        """
        basis = Basis(*(part[fit.basis_index if len(part) > 1 else 0] for part in self.bases))
        outputs = {}
        outputs["rate"], outputs["sd"] = self._compute_moments(*fit.mixed.predict(basis, self.design))
        if jax.tree.leaves(self.design):
            outputs["adjusted"], outputs["adjusted_sd"] = self._compute_moments(*fit.mixed.predict(basis))
        outputs["covariate_variance"] = self.design.predict(fit.mixed.coefficients).var()
        return outputs

    def _compute_moments(self, mean: Array, variance: Array) -> tuple[Array, Array]:
        """Return the mean and sd of the rate, from the `mean` and `variance` of the linear predictor."""
        if self.is_gaussian:
            mean = jnp.clip(mean, 0, 1)
        else:
            nodes, weights = compute_quadrature_nodes(mean, variance, _QUADRATURE_NODE_COUNT)
            rates = [(weight, jax.nn.sigmoid(node)) for weight, node in zip(weights, nodes, strict=True)]
            mean = sum((weight * rate for weight, rate in rates), jnp.zeros(()))
            variance = sum((weight * (rate - mean) ** 2 for weight, rate in rates), jnp.zeros(()))
        return mean.astype(jnp.float32), jnp.sqrt(variance).astype(jnp.float32)


def build_kernel_bases(
    kernel: Kernel, states: Float[np.ndarray, "cells dims"], rank: int, seed: int
) -> Basis:
    """Return the basis of `kernel` at each lengthscale, of up to `rank` columns. Inducing points are random cells."""
    points = np.random.default_rng(seed).permutation(np.unique(states, axis=0))
    points = points[: _POINTS_PER_INDUCING_VARIABLE * rank]
    bases = [kernel_basis(kernel, states / scale, points / scale, rank) for scale in LENGTHSCALES]
    columns, residual_variances = map(np.stack, zip(*bases, strict=True))
    # A pseudotime or a few clusters need far fewer columns.
    used_rank = 1 + np.flatnonzero((columns.var(1) > _MIN_COLUMN_VARIANCE).any(0))[-1]
    return Basis(columns[..., :used_rank], residual_variances)
