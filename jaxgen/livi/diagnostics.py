"""A nearest-neighbour diagnostic of the donor signal that remains in the cell states."""

import numpy as np

from jaxgen.livi.fitted import Model

_MAX_CELLS = 15_000
_MAX_QUERIES = 1500
_NEIGHBOUR_COUNT = 15


def compute_donor_enrichment(model: Model) -> dict[str, float]:
    """Measure how often a cell's 15 nearest neighbours have its donor, in a sample of up to 15,000 cells.

    Args:
        model: A fitted model.

    Returns:
        The observed over the expected fraction of such neighbours: under "c" for the states, and under "z" for
        the factors, which include the donor effects. 1 means no donor signal.
    """
    rows = np.random.default_rng(0).permutation(len(model.states))[:_MAX_CELLS]
    donors = model.cell_donors.cat.codes.to_numpy()[rows]
    states = model.states.to_numpy()[rows]
    factors = states + states * model.effects.interaction[donors] + model.effects.persistent[donors]
    return {
        "c": _compute_enrichment(states, donors),
        "z": _compute_enrichment(factors.astype(np.float32), donors),
    }


def _compute_enrichment(points: np.ndarray, donors: np.ndarray) -> float:
    query_donors = donors[:_MAX_QUERIES]
    # These are squared distances up to a constant for each query.
    distances = (points**2).sum(1) - 2 * points[:_MAX_QUERIES] @ points.T
    np.fill_diagonal(distances, np.inf)
    neighbour_count = min(_NEIGHBOUR_COUNT, len(points) - 1)
    neighbours = distances.argpartition(neighbour_count)[:, :neighbour_count]
    expected_fraction = (np.bincount(donors)[query_donors] - 1).mean() / (len(points) - 1)
    return float((donors[neighbours] == query_donors[:, None]).mean() / expected_fraction)
