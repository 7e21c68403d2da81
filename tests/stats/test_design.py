import jax
import numpy as np
import pytest

from jaxgen.errors import InputError
from jaxgen.stats import Design

GROUPS = np.array([0, 3, 1, 3])


def test_the_group_count_is_inferred_from_the_largest_index():
    assert Design(groups=GROUPS).n_groups == 4


@pytest.mark.parametrize(
    ("groups", "n_groups", "message"),
    [
        (GROUPS, 3, "`n_groups` is 3, .* at least 4"),
        (GROUPS - 1, None, "the value -1, .* indices from 0"),
        (GROUPS / 2, None, "dtype float64, .* indices from 0"),
    ],
)
def test_invalid_group_indices_are_rejected(groups, n_groups, message):
    with pytest.raises(InputError, match=message):
        Design(groups=groups, n_groups=n_groups)


def test_traced_groups_require_the_group_count():
    with pytest.raises(InputError, match="cannot infer `n_groups`"):
        jax.jit(lambda groups: Design(groups=groups))(GROUPS)
