import numpy as np
import pytest

import jaxgen


@pytest.fixture(scope="session")
def cohort():
    """Small, with strong effects. Tests that keep its shapes share their compiled code."""
    simulation = jaxgen.eqtl.simulate(donors=30, cells=24, genes=60, contexts=3, variants=4, variance=0.5)
    obs = simulation.adata.obs
    obs["size"], obs["x"] = simulation.adata.X.sum(1), np.random.default_rng(0).normal(size=len(obs))
    return simulation


@pytest.fixture(scope="session")
def run(cohort):
    """A function that calls `jaxgen.eqtl.<command>` on the cohort, with any argument replaced.

    The context and size factors are kept as given, so that a change to one gene leaves the others' tests alone.
    """

    def run_command(command="interaction", **changes):
        arguments = {
            "adata": cohort.adata,
            "genotypes": cohort.genotypes,
            "donor": "donor",
            "context": "X_context",
        }
        if not {"pairs", "all_pairs"} & {*changes}:
            arguments["annotation"] = cohort.annotation
        arguments |= {"size_factor": "size", "as_given": True, "quiet": True}
        return getattr(jaxgen.eqtl, command)(**arguments | changes)

    return run_command
