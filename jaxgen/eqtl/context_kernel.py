"""The context of an interaction that need not be linear."""

import numpy as np
import pandas as pd

from jaxgen.eqtl.contrasts import find_binary_columns
from jaxgen.errors import InputError
from jaxgen.messages import logger
from jaxgen.prep.kernel_features import RbfFeatures


class RbfContext:
    """Replaces the continuous columns of a context by the features of their RBF kernel. Categories stay as they are.

    Columns that are constant within donors have a kernel of their own, as they are tested between donors.

    Args:
        context: Cells by columns.
        donors: The donor of each cell.

    Attributes:
        table: The new context.
    """

    def __init__(self, context: pd.DataFrame, donors: np.ndarray) -> None:
        values = context.to_numpy(float)
        self._is_linear = find_binary_columns(values)
        if self._is_linear.all():
            raise InputError(
                '`kernel="rbf"` needs a `context` with a continuous column, such as a pseudotime.'
            )
        varies = (context.groupby(donors).max() - context.groupby(donors).min()).max().to_numpy() > 1e-6
        kinds = {"rbf": ~self._is_linear & varies, "donor_rbf": ~self._is_linear & ~varies}
        self._blocks = []
        tables = [context.loc[:, self._is_linear]]
        for prefix, is_member in kinds.items():
            if is_member.any():
                features = RbfFeatures(values[:, is_member])
                self._blocks.append((is_member, features))
                tables.append(
                    pd.DataFrame(features.values).rename(columns=lambda x, name=prefix: f"{name}{x + 1}")
                )
        self.table = pd.concat(tables, axis=1)
        logger.info(f"Kernel: RBF, as {self.table.shape[1] - self._is_linear.sum()} features of the context.")

    def expand_context(self, values: np.ndarray) -> np.ndarray:
        """Return the columns of `table` for other `values` of the context, such as one fold's."""
        blocks = (features.compute_features(values[:, is_member]) for is_member, features in self._blocks)
        return np.hstack([values[:, self._is_linear], *blocks])
