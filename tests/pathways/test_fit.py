"""What a fit under Gaussian noise recovers."""

import numpy as np
import pandas as pd
import pytest
from pathways_quality import compute_auc, select_active_weights

import jaxgen
from jaxgen.pathways import fit


@pytest.fixture(scope="module")
def active_weights(model, simulation):
    return select_active_weights(model, simulation.truth)


def test_relevance_ranks_the_active_sets_first(simulation, model):
    is_active = simulation.truth.groupby("factor").active.first()
    assert compute_auc(model.factors.set_index("factor").relevance[is_active.index], is_active) == 1


def test_states_match_the_truth(simulation, model, correlate_with_truth):
    assert correlate_with_truth(model.states, simulation).min() > 0.95


def test_the_elbo_never_falls(model):
    assert len(model.history) > 10
    assert model.history.elbo.diff().min() > -1e-6


def test_the_history_has_a_row_for_each_step(model):
    assert f"Converged in {model.history.index[-1]} steps." in model.run["notes"]


def test_the_step_limit_is_reported(simulation):
    model = fit(simulation.adata, simulation.gene_sets, min_genes=10, iterations=3, sparse=0)
    assert model.history.index.tolist() == [1, 2, 3]
    assert "Not converged in 3 steps: raise `iterations`." in model.run["notes"]


@pytest.mark.parametrize("is_annotated", [True, False], ids=["spurious", "missing"])
def test_inclusion_probabilities_identify_annotation_errors(active_weights, is_annotated):
    weights = active_weights[active_weights.annotated == is_annotated]
    assert compute_auc(weights.inclusion, weights.member) > 0.9


def test_n_added_counts_the_included_genes_outside_a_set(model, active_weights):
    is_added = (active_weights.inclusion > 0.5) & ~active_weights.annotated
    expected = is_added.groupby(active_weights.factor).sum()
    assert expected.min() > 0
    assert model.factors.set_index("factor").n_added[expected.index].tolist() == expected.tolist()


def test_states_do_not_depend_on_units_or_cell_order(simulation, model):
    adata = simulation.adata[::-1].copy()
    adata.X = adata.X * 1e-3
    assert fit(adata, simulation.gene_sets, min_genes=10).states.corrwith(model.states).min() > 0.999


@pytest.mark.slow
def test_sparse_factors_absorb_extra_confounders(simulate_small):
    adata, gene_sets, _ = simulate_small(confounders=6)
    factors = fit(adata, gene_sets, min_genes=10).factors
    assert (factors.kind == "sparse").sum() == 5
    assert (factors.n_added < factors.n_genes.clip(1)).all()


def test_the_manifest_counts_the_sets_of_a_dict(model):
    assert model.run["arguments"]["gene_sets"] == "7 sets"


def test_annotate_stores_the_weights_in_the_order_of_the_states(simulation, model):
    adata = simulation.adata[:, ::-1].copy()
    jaxgen.annotate(adata, model)
    weights = model.weights.pivot(index="gene", columns="factor", values="weight")
    np.testing.assert_array_equal(adata.obsm["X_pathways"], model.states)
    np.testing.assert_array_equal(
        adata.varm["pathways_loadings"], weights.loc[adata.var_names, model.states.columns]
    )


@pytest.mark.slow
def test_hallmark_sets_find_the_cell_cycle_of_stem_cells(shared):
    factors = fit(shared / "data/mesc/mesc.h5ad", shared / "data/gene-sets/h.all.v7.0.symbols.gmt").factors
    assert "HALLMARK_G2M_CHECKPOINT" in [*factors.factor[factors.kind == "annotated"][:3]]


@pytest.mark.slow
def test_the_leading_reactome_factor_separates_cell_cycle_phases_for_every_seed(shared):
    adata = jaxgen.io.read_counts(shared / "data/mesc/mesc.h5ad")
    leading_states = []
    for seed in range(5):
        model = fit(adata, shared / "data/gene-sets/c2.cp.reactome.v4.0.symbols.gmt", seed=seed)
        leading_states.append(model.states[model.factors.factor[model.factors.kind == "annotated"].iloc[0]])
    assert all("CELL_CYCLE" in states.name for states in leading_states)
    assert min(compute_auc(states, adata.obs.phase == "G2M") for states in leading_states) >= 0.9
    assert pd.concat(leading_states, axis=1).corr().min(axis=None) > 0.95
