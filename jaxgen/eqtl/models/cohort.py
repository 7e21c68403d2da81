"""What the robust tests of all genes share: the cells' design within donors, and the donors' covariates."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxgen.eqtl.models.cells import DonorSummary, fit_gaussian_cells, fit_poisson_cells, fit_poisson_slopes
from jaxgen.eqtl.models.donor_counts import fit_donor_counts
from jaxgen.eqtl.models.glm_cells import fit_glm_cells
from jaxgen.eqtl.models.pair_test import Expression
from jaxgen.eqtl.models.study_arrays import StudyArrays
from jaxgen.eqtl.models.tiles import TiledValues, Tiles
from jaxgen.errors import InputError
from jaxgen.stats import links
from jaxgen.stats.families import Family, Gaussian, Poisson
from jaxgen.stats.linalg import invert_matrix
from jaxgen.stats.lmm import fit_lmm
from jaxgen.stats.spectrum import Spectrum

ROUNDING_VARIANCE = 1e-10
"""A direction of standardised columns with less variance is rounding error: float32 leaves about 1e-14."""


class Cohort(eqx.Module):
    """The null model of the robust tests.

    Attributes:
        tiles: The directions of the contexts and covariates that vary within donors.
        size_factors: Those of counts; None for normalised values.
        context_loadings: Within a donor, the context is the tiles' columns times this.
        covariates: An intercept, and the directions that are constant within donors.
        likelihood: The distribution of a cell's expression.
        group_tiles: With groups, the same columns and size factors arranged by group, or None. Poisson slopes are
            fitted to those, because a donor has too few cells in one group for fast matrix products.
    """

    tiles: Tiles
    size_factors: TiledValues | None
    context_loadings: Float[Array | np.ndarray, "slopes contexts"]
    covariates: Float[Array | np.ndarray, "donors covariates"]
    likelihood: Family
    group_tiles: tuple[Tiles, TiledValues] | None = None

    @classmethod
    def from_study(cls, study: StudyArrays, group_count: int = 1) -> Self:
        """Split the contexts and covariates of `study` into the directions that vary within donors, and the others.

        `group_count` is as for `Tiles`.
        """
        context = study.context
        columns = stack_cell_columns(study)
        donor_means = average_rows(columns, study.donors, study.donor_count)
        within = columns - donor_means[study.donors]
        variances, axes = np.linalg.eigh(within.T @ within / len(within))
        varies = variances > ROUNDING_VARIANCE
        deviations = np.sqrt(variances[varies])

        whitened = columns @ (axes[:, varies] / deviations)
        tiles = Tiles.from_cells(whitened, study.donors, study.donor_count, group_count)
        size_factors = None if study.size_factors is None else tiles.arrange_cells(study.size_factors, 0.0)
        loadings = (axes[: context.shape[1], varies] * deviations).T * context.std(0, ddof=1)
        covariates = whiten_columns(
            np.hstack([scale_columns(study.donor_covariates), donor_means @ axes[:, ~varies]])
        )
        if covariates.shape[1] + 3 > study.donor_count:
            raise InputError(
                f"{covariates.shape[1]} covariates and contexts that are constant within donors are too many for "
                f"{study.donor_count} donors. Use fewer `covariates`, and do not list the donors themselves."
            )
        covariates = np.column_stack([np.ones(study.donor_count), covariates])
        group_tiles = None
        if study.groups is not None and study.size_factors is not None and varies.any():
            by_group = Tiles.from_cells(whitened, study.groups.labels)
            group_tiles = by_group, by_group.arrange_cells(study.size_factors, 0.0)
        return cls(tiles, size_factors, loadings, covariates, study.likelihood, group_tiles)

    @property
    def has_log_link(self) -> bool:
        """Whether effects are multiplicative, and the donors' levels are ratios."""
        return self.likelihood.link == links.log

    @property
    def context_count(self) -> int:
        return self.context_loadings.shape[1]

    def summarise_donors(self, expression: Expression) -> DonorSummary:
        """Fit one gene's `expression`, and return the donors' scores in terms of the contexts."""
        y = self.tiles.arrange_cells(expression)
        family = self.likelihood
        if type(family) is Poisson and self.has_log_link and self.size_factors is not None:
            # Counts are exact in float32, which halves the memory that each step reads.
            solution = None
            if self.group_tiles is not None:
                by_group = self.group_tiles[0].arrange_cells(expression).astype(jnp.float32)
                solution = fit_poisson_slopes(by_group, *self.group_tiles)
            summary = fit_poisson_cells(y.astype(jnp.float32), self.tiles, self.size_factors, solution)
        elif type(family) is Gaussian and family.link == links.identity and self.size_factors is None:
            summary = fit_gaussian_cells(y, self.tiles)
        else:
            summary = fit_glm_cells(y, self.tiles, self.size_factors, family)
        return self.rotate_to_contexts(summary)

    def rotate_to_contexts(self, summary: DonorSummary) -> DonorSummary:
        """Return a `summary` of the tiles' columns in terms of the contexts."""
        loadings = self.context_loadings
        return summary._replace(
            scores=summary.scores @ loadings,
            information=jnp.einsum("dpq,pk,ql->dkl", summary.information, loadings, loadings),
            centres=summary.centres @ loadings,
        )

    def weigh_donors(self, summary: DonorSummary) -> tuple[Float[Array, " donors"], Float[Array, " donors"]]:
        """Return the donors' levels in `summary`, and their precisions given the variation between donors."""
        covariates = jnp.asarray(self.covariates)
        if self.has_log_link:
            return fit_donor_counts(summary.levels, summary.precisions, covariates)
        # A level varies by sampling, and between donors. The ratio of the two sets the donors' weights.
        observed = jnp.sign(summary.precisions)
        noise = observed / (summary.precisions + 0.5)
        sampling = fit_lmm(summary.levels, covariates, Spectrum(noise), weights=observed)
        return summary.levels, observed / (1 + sampling.ratio * noise)


def compute_projection(
    covariates: Float[Array | np.ndarray, "donors covariates"], weights: Float[Array, " donors"]
) -> Float[Array, "donors covariates"]:
    """Return the A for which x − (x A) `covariates`ᵀ is the residual of a regression with these `weights`."""
    weighted = weights[:, None] * covariates
    return weighted @ invert_matrix(covariates.T @ weighted)


def stack_cell_columns(study: StudyArrays) -> np.ndarray:
    """Return the standardised columns of the context, any separate background and the cell covariates of `study`."""
    background = [] if np.array_equal(study.background, study.context) else [study.background]
    return scale_columns(np.hstack([study.context, *background, study.cell_covariates]))


def average_rows(columns: np.ndarray, labels: np.ndarray, label_count: int) -> np.ndarray:
    """Return the mean of the rows of `columns` with each of the `labels`, or 0 for a label without a row."""
    sums = np.array([np.bincount(labels, column, label_count) for column in columns.T])
    return (sums.reshape(-1, label_count) / np.bincount(labels, minlength=label_count).clip(1)).T


def scale_columns(columns: np.ndarray) -> np.ndarray:
    """Return `columns` with a mean of 0 and a variance of 1. A constant one becomes 0."""
    # In column-major order, this takes under half the time for a million cells.
    columns = np.array(columns, float, order="F")
    varies = np.ptp(columns, axis=0) > 0
    columns -= columns.mean(0)
    columns /= np.where(varies, columns.std(0, ddof=1), np.inf)
    return columns


def whiten_columns(columns: np.ndarray) -> np.ndarray:
    """Return uncorrelated columns of variance 1 that, with a constant, span the same space as `columns` do."""
    columns = columns - columns.mean(0)
    variances, axes = np.linalg.eigh(columns.T @ columns / len(columns))
    varies = variances > ROUNDING_VARIANCE
    return columns @ (axes[:, varies] / np.sqrt(variances[varies]))
