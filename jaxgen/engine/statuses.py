"""The `status` column of a result: small integers while tasks run, and names in the tables."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

OK = 0
"""The code of "ok" in every table."""


class StatusTable:
    """The statuses of one command.

    Args:
        descriptions: The meaning of each status other than "ok".

    Attributes:
        names: The name of each code.
        codes: The code of each name.
    """

    def __init__(self, descriptions: Mapping[str, str]) -> None:
        self.descriptions = dict(descriptions)
        self.names = np.array(["ok", *descriptions])
        self.codes = {str(name): code for code, name in enumerate(self.names)}

    def select_first(self, **conditions: ArrayLike) -> np.ndarray:
        """Encode the first reason why each row has no result.

        Args:
            conditions: For each status, in order of precedence, whether it holds in each row.

        Returns:
            The code of the first status that holds in each row, or `OK`. It is a JAX array if any condition is.
        """
        namespace = jnp if any(isinstance(mask, jax.Array) for mask in conditions.values()) else np
        masks = [namespace.asarray(mask) for mask in conditions.values()]
        return namespace.select(masks, [self.codes[name] for name in conditions], OK).astype(np.int8)
