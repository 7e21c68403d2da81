"""The first stage for reads by haplotype: one gene's cells are reduced to each donor's imbalance and context scores.

If one ALT allele adds b to the log of expression, the two haplotypes of a heterozygote differ by 2b. So the
imbalance (k₁ − k₂) / (k₁ + k₂) of their reads has the mean tanh(b h), where the phase h is +1, −1 or 0.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from jaxgen.eqtl.models.alleles.imbalance import ImbalanceNull, fit_imbalances
from jaxgen.eqtl.models.cells import DonorSummary, centre_moments
from jaxgen.eqtl.models.cohort import Cohort
from jaxgen.eqtl.models.pair_test import Expression
from jaxgen.eqtl.models.tiles import TiledValues, Tiles
from jaxgen.stats.linalg import compute_reciprocal
from jaxgen.stats.solve import Status


class AllelicSummary(NamedTuple):
    """What one gene's reads by haplotype say about each donor.

    Attributes:
        donors: Its levels are the imbalances, and its precisions the effective numbers of independent reads.
        bias: The imbalance that a reference bias of one prior sd would give each donor.
    """

    donors: DonorSummary
    bias: Float[Array, " donors"]

    def fit_imbalances(self, offset: ArrayLike = 0.0) -> ImbalanceNull:
        """Call `fit_imbalances` on these donors."""
        return fit_imbalances(self.donors.levels, self.donors.precisions, self.bias, offset)


def summarise_alleles(cohort: Cohort, values: Float[Array, " values"]) -> tuple[Expression, AllelicSummary]:
    """Return one gene's total counts, and the summary of its reads by haplotype.

    Args:
        cohort: The design of the cells.
        values: Each cell's total, then its reads of haplotype 1, then those of haplotype 2, and last
            `AllelicSummary.bias`.
    """
    tiles = cohort.tiles
    donor_count = tiles.donor_count // tiles.group_count
    totals, first, second = values[:-donor_count].reshape(3, -1)
    depths, differences = (tiles.arrange_cells(x, 0.0) for x in (first + second, first - second))
    summary = cohort.rotate_to_contexts(_fit_cells(depths, differences, tiles))
    return totals, AllelicSummary(summary, values[-donor_count:])


def _fit_cells(depths: TiledValues, differences: TiledValues, tiles: Tiles) -> DonorSummary:
    """Summarise the cells' k₁ + k₂ and k₁ − k₂. Each donor's own imbalance absorbs every persistent effect."""
    weights = 1 / (1 + _estimate_correlation(depths, differences, tiles) * jnp.maximum(depths - 1, 0))
    depths *= weights
    differences *= weights
    # These sums do not come from the moments, so that the compiler drops those if the caller needs no scores.
    totals, total_differences = (tiles.sum_tiles(x.sum(1)) for x in (depths, differences))
    imbalances = total_differences * compute_reciprocal(totals)

    _, centres, products = centre_moments(tiles.compute_moments(lambda _, depths: depths, depths))
    scores = tiles.sum_columns(differences)[:, 1:] - total_differences[:, None] * centres
    # The variance of a read, given the donor's total of each haplotype.
    variances = (1 - imbalances**2) * totals / jnp.maximum(totals - 1, 1)
    information = variances[:, None, None] * products
    return DonorSummary(scores, information, centres, imbalances, totals, jnp.int32(Status.OK))


def _estimate_correlation(depths: TiledValues, differences: TiledValues, tiles: Tiles) -> Array:
    """Return the beta-binomial correlation of one cell's reads, given its donor. With one cell a donor it is 0.

    It compares how often two reads agree within a cell with how often they do between one donor's cells.
    """
    cell_agreement = ((differences**2 - depths) / jnp.maximum(depths, 1)).sum()
    cell_agreement *= compute_reciprocal(jnp.maximum(depths - 1, 0).sum())
    totals, total_differences, squared_depths, squared_differences = (
        tiles.sum_tiles(x.sum(1)) for x in (depths, differences, depths**2, differences**2)
    )
    pair_count = (totals**2 - squared_depths) @ compute_reciprocal(totals)
    donor_agreement = (total_differences**2 - squared_differences) @ compute_reciprocal(totals)
    donor_agreement = (donor_agreement * compute_reciprocal(pair_count)).clip(0, 1)
    correlation = (cell_agreement - donor_agreement) * compute_reciprocal(1 - donor_agreement)
    return jnp.where(pair_count > 0, correlation.clip(0, 1), 0.0)
