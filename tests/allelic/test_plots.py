import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib.figure import Figure
from scipy import sparse

from jaxgen import plot


@pytest.fixture
def rates():
    """Alternate cells have 1 read at a rate of 1, and 100 reads at a rate of 0.6."""
    rate = np.tile([[1.0], [0.6]], (60, 1))
    total = np.tile([[1], [100]], (60, 1))
    layers = {"sd": 0 * rate, "total": sparse.csr_array(total), "allele1": sparse.csr_array(total * rate)}
    obs = pd.DataFrame({"time": range(120)}, [f"cell{i}" for i in range(120)])
    return AnnData(rate, obs, obsm={"state": np.eye(120, 2)}, layers=layers)


def test_the_colour_scale_spans_0_to_1_for_extreme_rates(rates):
    ax = plot.rate_on_embedding(rates, "0", ax=Figure().add_subplot())
    assert ax.collections[0].get_clim() == (0, 1)


@pytest.mark.parametrize("covariate_effect", [0, 0.3])
def test_dots_lie_on_the_line_when_counts_match_the_rates(rates, covariate_effect):
    rates.layers["adjusted"] = rates.X - covariate_effect
    line, dots = plot.rate_along(rates, "0", "time", ax=Figure().add_subplot()).lines
    np.testing.assert_allclose(dots.get_ydata(), 0.8 - covariate_effect)
    assert np.median(line.get_ydata()) == pytest.approx(0.8 - covariate_effect)
