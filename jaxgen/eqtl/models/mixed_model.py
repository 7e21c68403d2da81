"""CellRegMap's mixed model of one gene, from sums over each donor's cells.

The null is y ~ N(Xα + gβ, σ² (I + δ₁ BBᵀ + δ₀ R ⊙ ZZᵀ)), for background contexts B and relatedness R. Z is B in
the interaction tests, a constant in the association test, and absent in StructLMM. R ⊙ ZZᵀ has the same
eigenvectors for every gene, so no matrix of cells by cells is formed.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.eqtl.models.pair_test import Dosages, Expression
from jaxgen.eqtl.models.tiles import Tiles
from jaxgen.stats.linalg import RANK_TOLERANCE
from jaxgen.stats.score import Score
from jaxgen.stats.spectrum import Spectrum
from jaxgen.stats.variance_ratio import ProfileFit, RotatedData, fit_ratios

Columns = tuple[int, ...]
"""Indices among the tiles' columns, of which 0 is the constant."""


class MixedModelNull(NamedTuple):
    """A gene's sums Σ y x for each donor, its Σ y², and its variance ratios δ."""

    sums: Float[Array, "donors columns"]
    sum_of_squares: Float[Array, ""]
    ratios: Float[Array, " 2"]
    status: Int[Array, ""]


class MixedModel(eqx.Module):
    """What all genes share.

    Attributes:
        tiles: All columns.
        grams: Each donor's Σ x xᵀ.
        whitening: Maps a donor's sums to coordinates on an orthonormal basis of its rows of Z.
        spectrum: That of R ⊙ ZZᵀ, on those bases.
        null_columns: B, then X.
        background_count: The number of columns of B.
        tested_columns: What a dosage multiplies: the constant, then any contexts.
    """

    tiles: Tiles
    grams: Float[Array, "donors columns columns"]
    whitening: Float[Array, "donors random columns"]
    spectrum: Spectrum
    null_columns: Columns = eqx.field(static=True)
    background_count: int = eqx.field(static=True)
    tested_columns: Columns = eqx.field(static=True)

    @classmethod
    def from_columns(
        cls,
        tiles: Tiles,
        background: Columns,
        fixed: Columns,
        random: Columns,
        tested: Columns,
        kinship: np.ndarray | None,
    ) -> Self:
        """Decompose the model with the columns `background` (B), `fixed` (X), `random` (Z) and the `kinship` R."""
        grams = np.zeros((tiles.donor_count, *[tiles.columns.shape[1]] * 2))
        np.add.at(grams, tiles.donors, tiles.columns @ tiles.columns.mT)
        values, vectors = np.linalg.eigh(grams[:, random][:, :, random])
        values[values <= RANK_TOLERANCE * values.max(initial=0)] = 0
        whitening = np.zeros((tiles.donor_count, len(random), grams.shape[1]))
        whitening[:, :, random] = vectors.mT / np.sqrt(np.where(values > 0, values, np.inf))[:, :, None]
        spectrum = Spectrum(jnp.asarray(values.ravel()))
        if kinship is not None and random:
            factors = (vectors.mT * np.sqrt(values)[:, :, None]).reshape(-1, len(random))
            spectrum = Spectrum.from_kernel(
                np.kron(kinship, np.ones((len(random),) * 2)) * (factors @ factors.T)
            )
        return cls(
            tiles,
            jnp.asarray(grams),
            jnp.asarray(whitening),
            spectrum,
            background + fixed,
            len(background),
            tested,
        )

    def fit_null(self, expression: Expression, restricted: bool) -> MixedModelNull:
        """Fit the variance ratios without a variant, by REML if `restricted`. A missing value counts as the mean."""
        y = self.tiles.arrange_cells(expression)
        y = jnp.nan_to_num(y - jnp.nanmean(y))
        null = MixedModelNull(self.tiles.sum_columns(y), (y**2).sum(), jnp.ones(2), jnp.int32(0))
        ratios, status, _ = fit_ratios(self._rotate_data(null), restricted)
        return null._replace(ratios=ratios, status=status)

    def refit_with_variant(
        self, null: MixedModelNull, dosage: Float[Array, " donors"], column_count: int, restricted: bool
    ) -> tuple[MixedModelNull, ProfileFit]:
        """Refit the ratios, with `dosage` times the first `column_count` tested columns among the fixed effects."""
        rotated = self._rotate_data(null)
        cross, tested_grams = self._compute_products(null)
        g = self._centre_dosages(dosage)
        tested = np.array(self.tested_columns[:column_count])
        cross = jnp.tensordot(g, cross[:, tested], 1)
        variant_gram = jnp.tensordot(g**2, tested_grams[:, :column_count, :column_count], 1)
        gram = jnp.block([[rotated.gram, cross.T], [cross, variant_gram]])
        added = self._project_products(g[:, None, None] * self.grams[:, :, tested])
        null_count = len(self.null_columns)
        order = np.r_[:null_count, null_count + 1 : len(gram), null_count]  # y stays last
        projections = jnp.hstack([rotated.projections, added])[:, order]
        data = replace(rotated, gram=gram[order][:, order], projections=projections)
        ratios, status, _ = fit_ratios(data, restricted)
        return null._replace(ratios=ratios, status=status), data.fit_profile(ratios, restricted)

    def score_variants(
        self, null: MixedModelNull, dosages: Dosages, restricted: bool
    ) -> tuple[Score, ProfileFit]:
        """Return each variant's TᵀPy and TᵀPT in units of σ², for T = dosage · tested columns; and the null's fit."""
        data = self._rotate_data(null)
        cross, tested_grams = self._compute_products(null)
        g = self._centre_dosages(dosages)
        tested = np.array(self.tested_columns)
        profile = data.fit_profile(null.ratios, restricted)
        shrinkage = data.compute_shrinkage(null.ratios)
        local = self.whitening @ self.grams[:, :, tested]
        smoothed = self.spectrum.from_eigenbasis(shrinkage[:, None] * data.projections)
        cross = cross[:, tested] - local.mT @ smoothed.reshape(*local.shape[:2], smoothed.shape[1])
        value = g @ (cross @ jnp.append(-profile.coefficients, 1.0))

        squares = g**2 @ tested_grams.diagonal(0, 1, 2)
        if self.spectrum.vectors is None:  # unrelated donors leave no products between two of them
            shrunk = local.mT @ (shrinkage.reshape(*local.shape[:2], 1) * local)
            information = jnp.tensordot(g**2, tested_grams - shrunk, 1)
        else:
            vectors = (self.spectrum.vectors * jnp.sqrt(shrinkage)).reshape(*local.shape[:2], -1)
            rotated = jnp.tensordot(g, local.mT @ vectors, 1)
            information = jnp.tensordot(g**2, tested_grams, 1) - rotated @ rotated.mT
        cross = jnp.tensordot(g, cross[..., :-1], 1)
        information -= cross @ profile.inverse @ cross.mT
        is_estimable = information.diagonal(0, 1, 2) > RANK_TOLERANCE * squares
        return Score(
            is_estimable * value, (is_estimable[:, None] & is_estimable[..., None]) * information
        ), profile

    def _centre_dosages(self, dosages: Array) -> Array:
        """Remove the mean over cells, so that a test does not depend on which allele is counted."""
        cell_counts = self.grams[:, 0, 0]
        return dosages - (dosages @ cell_counts / cell_counts.sum())[..., None]

    def _compute_products(self, null: MixedModelNull) -> tuple[Array, Array]:
        """Return each donor's products of all columns with [B X y], and of the tested columns with each other."""
        tested = np.array(self.tested_columns)
        cross = jnp.dstack([self.grams[:, :, np.array(self.null_columns)], null.sums])
        return cross, self.grams[:, tested][:, :, tested]

    def _project_products(self, products: Float[Array, "donors columns n"]) -> Float[Array, "rank n"]:
        return self.spectrum.to_eigenbasis((self.whitening @ products).reshape(-1, products.shape[2]))

    def _rotate_data(self, null: MixedModelNull) -> RotatedData:
        cross, _ = self._compute_products(null)
        rows = cross.sum(0)[np.array(self.null_columns)]
        gram = jnp.vstack([rows, jnp.append(rows[:, -1], null.sum_of_squares)])
        cell_count = self.grams[:, 0, 0].sum()
        return RotatedData(
            gram, self._project_products(cross), self.spectrum.values, cell_count, self.background_count
        )
