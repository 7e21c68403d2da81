"""The matrix of cell states that a kernel is built from."""

from itertools import compress

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, svds

from jaxgen.errors import InputError
from jaxgen.matrix.operations import Matrix, map_chunks
from jaxgen.prep.annotations import is_numeric, require_width
from jaxgen.prep.coding import expand_columns, standardise_columns
from jaxgen.stats.score import normalise_kernel


def build_state_table(
    table: pd.DataFrame, parameter: str, *, keep_scale: bool = False, degree: int = 1
) -> pd.DataFrame:
    """Encode `table`, the argument of `parameter`, as centred, named columns with a total variance of 1.

    Categories become one-hot columns. Numbers are standardised one by one, unless `keep_scale` is set and
    all columns are numeric. With a `degree`, each number is joined by its powers, standardised in turn.
    """
    numeric = [is_numeric(column) for _, column in table.items()]
    blocks = expand_columns(table, parameter)
    names = []
    for (name, column), is_number in zip(table.items(), numeric, strict=True):
        names += (
            [str(name)] if is_number else [f"{name}={level}" for level in sorted(column.astype(str).unique())]
        )
    if degree > 1:
        require_width(len(names) + (degree - 1) * sum(numeric), parameter, f" with `degree={degree}`")
        # Powers of a centred column are far less collinear than those of the raw one, and span the same space.
        blocks += [standardise_columns(x ** np.arange(2, degree + 1)) for x in compress(blocks, numeric)]
        names += [f"{name}^{power}" for name in table.columns[numeric] for power in range(2, degree + 1)]
    elif keep_scale and all(numeric):
        blocks = [table.to_numpy(float)]
    matrix = np.hstack([np.zeros((len(table), 0)), *blocks])
    is_variable = np.ptp(matrix, axis=0) > 0
    if not is_variable.any():
        raise InputError(
            f"`{parameter}` is the same in every cell that is used. Choose another `{parameter}`."
        )
    return pd.DataFrame(normalise_kernel(matrix[:, is_variable]), columns=[*compress(names, is_variable)])


def build_state_matrix(table: pd.DataFrame, *, keep_scale: bool = False, degree: int = 1) -> np.ndarray:
    """Encode cell states as a centred matrix with a total variance of 1.

    Args:
        table: Cells by numeric or categorical columns. Categories become one-hot columns.
        keep_scale: Keep the relative scales of the columns if all are numeric, and do not standardise each.
        degree: Add the powers of each numeric column up to this.

    Returns:
        Cells by dimensions, without constant columns.
    """
    return np.ascontiguousarray(build_state_table(table, "state", keep_scale=keep_scale, degree=degree))


def principal_components(counts: Matrix, dims: int = 10, seed: int = 0) -> np.ndarray:
    """Compute the leading principal components of log(1 + counts), after scaling to the median library size.

    Args:
        counts: Cells by features.
        dims: The number of components.
        seed: The seed of the iterative SVD.

    Returns:
        Cells by components, in order of decreasing variance.
    """
    sizes = np.ravel(counts.sum(1, dtype=float))  # a SciPy matrix sums to a column
    return compute_leading_components(log_normalise(counts, sizes), dims, seed)


def log_normalise(counts: Matrix, sizes: np.ndarray, target_size: float | None = None) -> Matrix:
    """Return log(1 + counts) after scaling each row from its `sizes` to `target_size`, by default their median."""
    factors = (target_size or np.median(sizes[sizes > 0])) / np.where(sizes > 0, sizes, 1)

    def normalise_chunk(chunk: sparse.sparray, rows: slice) -> sparse.csr_array:
        chunk = sparse.csr_array(chunk)
        values = np.repeat(factors[rows], np.diff(chunk.indptr))
        values *= chunk.data
        return sparse.csr_array((np.log1p(values, out=values), chunk.indices, chunk.indptr), chunk.shape)

    return map_chunks(normalise_chunk, counts)


def compute_leading_components(matrix: Matrix, dims: int, seed: int) -> np.ndarray:
    """Return the scores of the rows of `matrix` on its `dims` leading principal components."""
    # Centring is left to the products, which keeps the matrix sparse.
    means = np.ones(matrix.shape[0]) @ matrix / matrix.shape[0]
    centred = LinearOperator(
        matrix.shape,
        lambda v: matrix @ v.ravel() - means @ v.ravel(),
        lambda u: u.ravel() @ matrix - u.sum() * means,
        dtype=float,
    )
    left, singular_values, _ = svds(centred, min(dims, min(matrix.shape) - 1), tol=1e-3, rng=seed)
    # Rounding alone can flip a component's sign, so each is oriented to a positive skew.
    return (left * np.copysign(singular_values, (left**3).sum(0)))[:, ::-1]
