"""The annotation's false-negative and false-positive rates."""

from pathlib import Path

import numpy as np
import pytest
from pathways_quality import select_active_weights
from scipy import special

from jaxgen import InputError
from jaxgen.pathways import fit, load, prior_odds

RELEASED_MODEL = Path(__file__).parents[1] / "released/0.2.0/pathways"


@pytest.fixture(scope="module")
def fit_inclusion(simulate_small):
    """A function that fits noisy data, in which the prior matters, and labels the active sets' weights."""
    adata, gene_sets, truth = simulate_small(missing=0.3, spurious=0.3, noise=1.5)

    def fit_with_rates(**rates):
        weights = select_active_weights(fit(adata, gene_sets, min_genes=10, sparse=0, **rates), truth)
        return weights.assign(is_included=weights.inclusion > 0.5)

    return fit_with_rates


@pytest.fixture(scope="module")
def default_weights(fit_inclusion):
    return fit_inclusion()


def test_a_higher_false_negative_rate_adds_more_missing_genes(fit_inclusion, default_weights):
    weights = fit_inclusion(false_negative_rate=0.1)
    added = "member and not annotated and is_included"
    assert len(weights.query(added)) >= len(default_weights.query(added)) + 3
    assert weights.query("not annotated and is_included").member.mean() > 0.7


def test_a_higher_false_positive_rate_removes_more_spurious_genes(fit_inclusion, default_weights):
    weights = fit_inclusion(false_positive_rate=0.3)
    removed = "annotated and not member and not is_included"
    assert len(weights.query(removed)) >= len(default_weights.query(removed)) + 10
    assert weights.query("annotated and member").is_included.mean() > 0.7


@pytest.mark.parametrize(("cells", "multiplier"), [(50, 1), (300, 3)])
def test_the_rates_are_prior_probabilities(cells, multiplier):
    membership = np.array([[True, False]])
    log_odds = prior_odds(membership, cells, false_negative_rate=0.02, false_positive_rate=0.2)
    np.testing.assert_allclose(log_odds[1], [special.logit(0.8), multiplier * special.logit(0.02)])


@pytest.mark.parametrize("parameter", ["false_negative_rate", "false_positive_rate"])
@pytest.mark.parametrize("rate", [0, 0.5, -0.1, np.nan, "0.1", None])
def test_an_invalid_rate_is_refused(simulation, parameter, rate):
    with pytest.raises(InputError, match=f"`{parameter}` must be a probability above 0 and below 0.5"):
        fit(simulation.adata, simulation.gene_sets, **{parameter: rate})


def test_a_saved_model_keeps_its_rates(simulation, tmp_path):
    rates = {"false_negative_rate": 0.02, "false_positive_rate": 0.2}
    fit(simulation.adata, simulation.gene_sets, min_genes=10, sparse=0, iterations=2, out=tmp_path, **rates)
    model = load(tmp_path)
    assert (model.false_negative_rate, model.false_positive_rate) == (0.02, 0.2)


def test_a_model_of_an_earlier_release_has_the_default_rates():
    model = load(RELEASED_MODEL)
    assert (model.false_negative_rate, model.false_positive_rate) == (0.001, 0.01)
