"""Cells arranged in tiles of one donor each, so that sums over a donor's cells are matrix products."""

from collections.abc import Callable
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxgen.devices import get_device_profile
from jaxgen.stats.linalg import get_triangle_indices

TiledValues = Float[Array, "tiles width"]

# The overhead of one tile, in cells.
_TILE_COST = 24
_WIDTHS = (1, 2, 4, *range(8, 257, 8))
# The rows that a step of `Tiles.sum_tiles` may read for each real one, and else the terms of each partial sum.
_MAX_PADDING = 4
_RADIX = 6
# The products of columns that are formed at a time. On a CPU they stay in cache.
_CPU_PRODUCTS = 2**16
_ACCELERATOR_PRODUCTS = 2**24


class Tiles(eqx.Module):
    """The cells' columns, after a column of ones. All are 0 in the padding.

    Attributes:
        columns: The columns of each tile's cells.
        donors: The donor of each tile.
        cells: The index of the cell at each position, or −1 in the padding.
        summands: The steps that sum tiles by donor. Each sums the rows that a column of it lists, or lacks.
        donor_count: The number of donors.
        batch_size: The tiles that are processed at a time. It divides their number.
        group_count: The number of groups of cells. With several, each donor in each group counts as a donor here,
            numbered group by group.
    """

    columns: Float[Array | np.ndarray, "tiles columns width"]
    donors: Int[Array | np.ndarray, " tiles"]
    cells: Int[Array | np.ndarray, "tiles width"]
    summands: tuple[Int[Array | np.ndarray, "terms sums"], ...]
    donor_count: int = eqx.field(static=True)
    batch_size: int = eqx.field(static=True)
    group_count: int = eqx.field(static=True)

    @classmethod
    def from_cells(
        cls, columns: np.ndarray, donors: np.ndarray, donor_count: int = 0, group_count: int = 1
    ) -> Self:
        """Arrange `columns`, which have a row for each cell, by the cells' `donors`, which are indices from 0."""
        columns = np.column_stack([np.ones(len(donors)), columns])
        cell_counts = np.bincount(donors, minlength=donor_count)
        width = min(_WIDTHS, key=lambda width: -(-cell_counts // width).sum() * (width + _TILE_COST))
        tile_counts = -(-cell_counts // width)
        padding = tile_counts * width - cell_counts
        order = np.argsort(donors, kind="stable")
        positions = np.arange(len(donors)) + (np.cumsum(padding) - padding)[donors[order]]

        products = _ACCELERATOR_PRODUCTS if get_device_profile().is_accelerator else _CPU_PRODUCTS
        batch_count = -(-tile_counts.sum() // max(1, 2 * products // (width * columns.shape[1] ** 2)))
        batch_size = int(-(-tile_counts.sum() // batch_count))
        tile_count = int(batch_count * batch_size)
        tiled = np.zeros((tile_count, columns.shape[1], width))
        tiled[positions // width, :, positions % width] = columns[order]
        cells = np.full((tile_count, width), -1, np.int32)
        cells.flat[positions] = order
        tile_donors = np.repeat(np.arange(len(cell_counts)), tile_counts)
        return cls(
            tiled,
            np.pad(tile_donors, (0, tile_count - len(tile_donors))),
            cells,
            _plan_sums(tile_counts, tile_count),
            len(cell_counts),
            batch_size,
            group_count,
        )

    def sample_tiles(self, stride: int) -> Self:
        """Return every `stride`-th tile, each as a donor of its own."""
        count = len(self.donors[::stride])
        batch_size = max(size for size in range(1, self.batch_size + 1) if count % size == 0)
        return type(self)(
            self.columns[::stride], np.arange(count), self.cells[::stride], (), count, batch_size, 1
        )

    def sum_by_group(self, values: Float[Array, " donors"]) -> Float[Array, " donors"]:
        """Return for each donor the sum of `values` over the donors of its group."""
        return values.reshape(self.group_count, -1).sum(1).repeat(self.donor_count // self.group_count)

    def arrange_cells(
        self, values: Float[Array | np.ndarray, " cells"], padding: float = np.nan
    ) -> TiledValues:
        """Return the cells' `values` in tiles, with `padding` elsewhere. NumPy input is arranged by NumPy."""
        return values.__array_namespace__().where(self.cells >= 0, values[self.cells.clip(0)], padding)

    def sum_columns(self, values: TiledValues) -> Float[Array, "donors columns"]:
        """Return each donor's Σ value · x, over its cells' columns x. NaN counts as 0."""
        return self.sum_by_donor(lambda x, y: x @ jnp.nan_to_num(y).astype(x.dtype), values)

    def sum_by_donor(self, function: Callable[..., PyTree], *arrays: Array) -> PyTree:
        """Return each donor's sum of `function(columns, *arrays)` over its tiles. `arrays` have a row for each tile."""
        return jax.tree.map(self.sum_tiles, self.map_tiles(function, *arrays))

    def map_tiles(self, function: Callable[..., PyTree], *arrays: Array) -> PyTree:
        """Return `function(columns, *arrays)` of each tile. `arrays` have a row for each tile."""

        def compute_batch(start: Array) -> PyTree:
            # Under `vmap`, a scan over the arrays themselves would first transpose them entirely.
            batches = (
                jax.lax.dynamic_slice_in_dim(x, start, self.batch_size) for x in (self.columns, *arrays)
            )
            return jax.vmap(function)(*batches)

        results = jax.lax.map(compute_batch, np.arange(0, len(self.donors), self.batch_size))
        return jax.tree.map(lambda values: values.reshape(-1, *values.shape[2:]), results)

    def sum_tiles(self, values: Float[Array, "tiles *shape"]) -> Float[Array, "donors *shape"]:
        """Return each donor's sum of `values`. It takes only gathers, since a CPU scatters one row at a time."""
        for rows in self.summands:
            values = values.at[rows].get(mode="fill", fill_value=0, wrap_negative_indices=False).sum(0)
        return values

    def compute_moments(
        self, compute_weights: Callable[..., Array], *arrays: Array
    ) -> Float[Array, "donors columns columns"]:
        """Return each donor's Σ w x xᵀ, for w = `compute_weights(x, *arrays)`."""
        triangles = self.sum_by_donor(lambda x, *rest: sum_products(x, compute_weights(x, *rest)), *arrays)
        return triangles[:, get_triangle_indices(self.columns.shape[1])]


def _plan_sums(counts: np.ndarray, row_count: int) -> tuple[np.ndarray, ...]:
    """Return the steps that sum consecutive runs of `counts` rows. The padding index is `row_count`."""
    starts = np.cumsum(counts) - counts
    if counts.max() * len(counts) <= _MAX_PADDING * counts.sum() or counts.max() <= _RADIX:
        offsets = np.arange(counts.max())[:, None]
        return (np.where(offsets < counts, starts + offsets, row_count).astype(np.int32),)
    # A few long runs would pad all others, so pieces of them are summed first.
    piece_counts = -(-counts // _RADIX)
    runs = np.repeat(np.arange(len(counts)), piece_counts)
    ranks = np.arange(len(runs)) - (np.cumsum(piece_counts) - piece_counts)[runs]
    pieces = np.minimum(counts[runs] - _RADIX * ranks, _RADIX)
    return *_plan_sums(pieces, row_count), *_plan_sums(piece_counts, len(pieces))


def sum_products(x: Float[Array, "columns width"], weights: Float[Array, " width"]) -> Float[Array, " pairs"]:
    """Return the upper triangle of one tile's Σ w x xᵀ, by rows. Under `vmap`, genes share x xᵀ."""
    i, j = np.triu_indices(len(x))
    return (x[i] * x[j]) @ weights
