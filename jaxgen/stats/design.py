"""The design matrix of fixed effects, with group intercepts stored as indices instead of indicator columns."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxgen.errors import InputError


class Design(eqx.Module):
    """The design matrix X of the fixed effects: covariates, and one intercept for each group.

    A vector of coefficients holds the slopes of the covariates, then the intercepts.

    Attributes:
        covariates: The covariates, of shape (rows, slopes) and without a constant column; or None.
        groups: The zero-based group index of each row, or None for a single intercept.
        n_groups: The number of intercepts. Defaults to the largest index plus 1, and is required if `groups` is traced.
        constraint: A vector t that restricts the coefficients b to t · b = 0. None or zeros impose no restriction.

    Raises:
        InputError: If `groups` has values that are not integers from 0 to `n_groups` − 1.
    """

    covariates: Float[Array, "rows slopes"] | np.ndarray | None
    groups: Int[Array, " rows"] | np.ndarray | None
    n_groups: int = eqx.field(static=True)
    constraint: Float[Array, " coefficients"] | None

    def __init__(
        self,
        covariates: Float[Array, "rows slopes"] | np.ndarray | None = None,
        groups: Int[Array, " rows"] | np.ndarray | None = None,
        n_groups: int | None = None,
        constraint: Float[Array, " coefficients"] | None = None,
    ) -> None:
        self.covariates = covariates
        self.groups = groups
        self.n_groups = _resolve_group_count(groups, n_groups)
        self.constraint = constraint

    @property
    def n_slopes(self) -> int:
        """The number of covariates."""
        return 0 if self.covariates is None else self.covariates.shape[1]

    def select_rows(self, rows: Int[Array, " selected"]) -> "Design":
        """Select rows of the design.

        Args:
            rows: Non-negative row indices. Indices out of range are clipped.

        Returns:
            The design of those rows, with the same groups and constraint.
        """
        covariates, groups = jax.tree.map(
            lambda array: gather_rows(array, rows), (self.covariates, self.groups)
        )
        return Design(covariates, groups, self.n_groups, self.constraint)

    def add_constraint(self, constraint: Float[Array, " coefficients"]) -> "Design":
        """Replace the linear constraint on the coefficients.

        Args:
            constraint: The vector t of t · b = 0.

        Returns:
            A copy of the design with that constraint.
        """
        return Design(self.covariates, self.groups, self.n_groups, constraint)

    def expand_groups(self, group_values: Float[Array, "groups *columns"]) -> Float[Array, "#rows *columns"]:
        """Broadcast values from groups to rows.

        Args:
            group_values: An array with one entry for each group along its first axis.

        Returns:
            The entry of each row's group. Without `groups`, the first axis has length 1.
        """
        return group_values if self.groups is None else gather_rows(group_values, self.groups)

    def sum_by_group(self, values: Float[Array, "rows *columns"]) -> Float[Array, "groups *columns"]:
        """Sum values over the rows of each group.

        Args:
            values: An array with one entry for each row along its first axis.

        Returns:
            The sums, with `n_groups` entries along the first axis.
        """
        if self.groups is None:
            return values.sum(0, keepdims=True)
        return jax.ops.segment_sum(values, self.groups, self.n_groups)

    def predict(self, coefficients: Float[Array, "coefficients *columns"]) -> Float[Array, "#rows *columns"]:
        """Multiply the design matrix by coefficients.

        Args:
            coefficients: The slopes, then the intercepts, along the first axis.

        Returns:
            X · `coefficients`. If the design is a single intercept, the first axis has length 1.
        """
        intercept = self.expand_groups(coefficients[self.n_slopes :])
        if self.covariates is None:
            return intercept
        return intercept + self.covariates @ coefficients[: self.n_slopes]

    def apply_transpose(self, values: Float[Array, " rows"]) -> Float[Array, " coefficients"]:
        """Multiply the transposed design matrix by a vector.

        Args:
            values: One value for each row.

        Returns:
            Xᵀ · `values`, in the order of the coefficients.
        """
        sums = self.sum_by_group(values)
        return sums if self.covariates is None else jnp.concatenate([values @ self.covariates, sums])


def gather_rows(values: Array | np.ndarray, rows: Int[Array, " selected"] | np.ndarray) -> Array:
    """Return `values[rows]`, without the cost of handling indices that are negative or out of range."""
    return jnp.asarray(values).at[rows].get(mode="clip", wrap_negative_indices=False)


def _resolve_group_count(groups: Array | np.ndarray | None, n_groups: int | None) -> int:
    """Return the number of intercepts. Segment sums silently drop an index that is out of range, so validate them."""
    if groups is None:
        return 1 if n_groups is None else n_groups
    if isinstance(groups, jax.core.Tracer):
        if n_groups is None:
            raise InputError(
                "Design cannot infer `n_groups` from traced `groups`. Pass `n_groups`, or build the Design outside "
                "jit and vmap and pass it as an argument."
            )
        return n_groups
    indices = np.asarray(groups)
    is_integer = indices.dtype.kind in "iu"
    if not is_integer or indices.min(initial=0) < 0:
        problem = f"the value {indices.min()}" if is_integer else f"dtype {indices.dtype}"
        raise InputError(
            f"`groups` has {problem}, but must hold integer indices from 0, without missing values. "
            "pandas.factorize converts labels to indices."
        )
    required_count = int(indices.max(initial=0)) + 1
    if n_groups is not None and n_groups < required_count:
        raise InputError(
            f"`n_groups` is {n_groups}, but `groups` has the index {required_count - 1}. "
            f"Pass at least {required_count}."
        )
    return required_count if n_groups is None else n_groups
