from functools import partial

import numpy as np
import pytest

from jaxgen import pathways


@pytest.fixture(scope="session")
def simulate_small():
    """`simulate` with the shapes that all fits of simulated data have, so that they share compiled code."""
    return partial(pathways.simulate, cells=120, genes=400, active=3, inactive=4, confounders=2, seed=1)


@pytest.fixture(scope="session")
def simulation(simulate_small):
    """Log expression with an obs column `batch`, and sets with 10% missing and 10% spurious genes."""
    result = simulate_small(missing=0.1, spurious=0.1)
    result.adata.obs["batch"] = np.tile(["a", "b"], 60)
    return result


@pytest.fixture(scope="session")
def model(simulation):
    return pathways.fit(simulation.adata, simulation.gene_sets, min_genes=10)


@pytest.fixture(scope="session")
def correlate_with_truth():
    """A function that returns the absolute correlation of each active set's states with the true ones."""

    def compute_correlations(states, simulation):
        active_sets = simulation.truth.factor[simulation.truth.active].unique()
        return states.corrwith(simulation.adata.obsm["X_state"])[active_sets].fillna(0).abs()

    return compute_correlations
