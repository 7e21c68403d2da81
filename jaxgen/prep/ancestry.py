"""Detection of ancestry and relatives from genotypes.

Both act on the whole genome, so they count only if what one half of the genome shows is confirmed by the other.
The principal components of a few loci fail that test, and so never absorb those loci's effects.
"""

import numpy as np
from scipy import linalg, stats

from jaxgen.prep.grm import WeightedVariants, compute_components
from jaxgen.prep.relatedness import RELATEDNESS_THRESHOLD

MIN_VARIANTS = 200
"""The effective number of independent variants below which neither ancestry nor relatives are detected."""
_MAX_COMPONENTS = 10
# A component's variance must exceed its null expectation by this many standard errors, in the median segment
# of the other half.
_CONFIRMATION_SES = 5.0
_SEGMENTS_PER_HALF = 3
# It must also be this fraction of the variance in the half that defines it. A locus's component that merely
# correlates with ancestry falls short of that.
_MIN_REPLICATION = 0.25
# The minimum fraction of a component of the whole genome that lies in the span of the halves' confirmed components.
_MIN_OVERLAP = 0.3
# More donors than this who resemble each other are a population, and not a family.
_MAX_FAMILY_SIZE = 10
# The expected number of unrelated pairs that are classified as relatives.
_FALSE_PAIRS = 0.01
# Relatives can inflate the average test's variance by up to this fraction before they are modelled.
_NEGLIGIBLE_INFLATION = 0.005


class StructureDetector:
    """Holds the GRMs and principal components of the genome and of its halves."""

    def __init__(self, variants: WeightedVariants) -> None:
        self._halves = variants.split_genome(2)
        self._half_grms = [half.compute_grm() for half in self._halves]
        self._grm = (self._half_grms[0] + self._half_grms[1]) / 2
        donor_count = len(self._grm)
        component_count = int(np.clip(donor_count // 5, 1, _MAX_COMPONENTS))
        self._half_components = [compute_components(grm, component_count) for grm in self._half_grms]
        self._components = compute_components(self._grm, component_count)

        noise = stats.norm.isf(2 * _FALSE_PAIRS / donor_count**2) / np.sqrt(variants.effective_count)
        self.threshold: float = max(RELATEDNESS_THRESHOLD, noise)
        """The minimum relatedness of a family, raised to exceed the sampling noise of these variants."""
        # Relatedness to more donors than `_MAX_FAMILY_SIZE` is the background of a population.
        rank = min(_MAX_FAMILY_SIZE, donor_count // 4) + 1
        background = np.partition(self._grm, -rank, axis=1)[:, -rank]
        excess = self._grm - np.maximum.outer(background, background)
        self._families = _build_kinship(excess, excess > self.threshold)

    def find_ancestry(self, covariates: np.ndarray) -> np.ndarray:
        """Return the genotype PCs that show ancestry beyond `covariates`, donors by components."""
        basis = _build_basis(covariates)
        confirmed = []
        for components, grm, other_half in zip(
            self._half_components, self._half_grms, self._halves[::-1], strict=True
        ):
            residuals = components - basis @ (basis.T @ components)
            variances = [
                ((segment.factors @ residuals.astype(np.float32)) ** 2).sum(0) / segment.effective_count
                for segment in other_half.split_genome(_SEGMENTS_PER_HALF)
            ]
            # Close relatives alone would give this variance.
            expected = _compute_variances(self._families, residuals) + 1e-6
            margin = _CONFIRMATION_SES * np.sqrt(2 / other_half.effective_count)
            required = np.maximum(
                (1 + margin) * expected, _MIN_REPLICATION * _compute_variances(grm, residuals)
            )
            confirmed.append(components[:, np.median(variances, axis=0) > required])
        overlaps = np.max([((half.T @ self._components) ** 2).sum(0) for half in confirmed], axis=0)
        return self._components[:, overlaps > _MIN_OVERLAP]

    def find_relatives(self) -> np.ndarray:
        """Return the kinship of close relatives given their ancestry, with 0 for all other pairs."""
        basis = _build_basis(self.find_ancestry(self._grm[:, :0]))
        first, second = (_adjust_grm(grm, basis) for grm in self._half_grms)
        relatedness = (first + second) / 2
        is_related = (relatedness > self.threshold) & (np.minimum(first, second) > self.threshold / 2)
        return _build_kinship(relatedness, is_related)


def is_negligible(kinship: np.ndarray) -> bool:
    """Return whether the relatives in `kinship` are too few to affect a test, even of a wholly heritable trait."""
    return bool((kinship**2).sum() / len(kinship) < 1 + _NEGLIGIBLE_INFLATION)


def _compute_variances(grm: np.ndarray, directions: np.ndarray) -> np.ndarray:
    return (directions * (grm @ directions)).sum(0)


def _build_basis(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of `columns` and a constant."""
    return linalg.orth(np.column_stack([np.ones(len(columns)), columns]))


def _adjust_grm(grm: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the donors' correlations given `basis`. Projection also links unrelated donors, so `grm` caps them."""
    residual = grm - basis @ (basis.T @ grm)
    residual -= (residual @ basis) @ basis.T
    scales = np.sqrt(residual.diagonal().clip(1e-9))
    return np.minimum(residual / np.outer(scales, scales), grm)


def _build_kinship(relatedness: np.ndarray, is_related: np.ndarray) -> np.ndarray:
    kinship = relatedness * is_related
    np.fill_diagonal(kinship, 1.0)
    return kinship
