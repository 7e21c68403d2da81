import numpy as np
import pandas as pd
import pytest

import jaxgen
from jaxgen.eqtl.simulation import Simulation


def compute_fold_changes(simulation, dosages, is_selected):
    """Return the log ratio of the mean counts of donors with two ALT alleles and with none, for each affected gene."""
    adata = simulation.adata[is_selected]
    changes = []
    for row in simulation.truth.itertuples():
        means = (
            adata[:, row.phenotype_id]
            .to_df()
            .groupby(dosages[row.variant_id][adata.obs.donor].to_numpy())
            .mean()
        )
        changes.append(np.log(means.iloc[-1, 0] / means.iloc[0, 0]) / np.ptp(means.index))
    return np.array(changes)


@pytest.mark.parametrize(("by", "level"), [("cell_type", "type1"), ("disease", "case")])
def test_an_effect_acts_in_its_group_alone(by, level):
    simulation = jaxgen.eqtl.simulate(
        donors=1500, cells=10, genes=60, cell_types=2, cases=0.5, by=by, affected=1, rho=0
    )
    changes = compute_fold_changes(simulation, simulation.genotypes, simulation.adata.obs[by] == level)
    is_active = simulation.truth.group.isin([level, "all"])
    assert 0.5 < is_active.mean() < 0.9
    assert np.corrcoef(changes, simulation.truth.persistent * is_active)[0, 1] > 0.9


def test_effects_are_planted_for_real_genotypes(cli, shared):
    directory = shared / "data/onek1k-cohort"
    inputs = {"counts": "cells.h5ad", "genotypes": "genotypes.bed", "annotation": "genes.tsv"}
    flags = (f"--{name}={directory / file}" for name, file in inputs.items())
    cli("simulate eqtl --context lineage --affected 1 --rho 0 --variance 0.3 --out sim", *flags)
    genotypes = jaxgen.io.read_genotypes(directory / "genotypes.bed")
    dosages = pd.DataFrame(
        genotypes.read(np.arange(len(genotypes.variants))).T, genotypes.donors, genotypes.variants.variant_id
    )
    simulation = Simulation(
        jaxgen.io.read_counts("sim/counts.h5ad"), None, None, pd.read_table("sim/truth.tsv")
    )
    changes = compute_fold_changes(simulation, dosages, slice(None))
    assert len(changes) > 15
    assert np.corrcoef(changes, simulation.truth.persistent)[0, 1] > 0.8


def test_synthetic_donors_take_the_ids_of_real_genotypes():
    genotypes = jaxgen.eqtl.simulate(genes=10).genotypes.rename(index=str.upper)
    simulation = jaxgen.eqtl.simulate(genotypes=genotypes, donors=20, cells=5, genes=5, affected=1)
    assert simulation.adata.obs.donor.unique().tolist() == genotypes.index[:20].tolist()
    assert simulation.truth.variant_id.isin(genotypes.columns).tolist() == [True] * 5
