import pytest

import jaxgen


@pytest.fixture(scope="session")
def cohort():
    """Half of the genes have an eQTL. Tests that keep its shapes share their compiled code."""
    simulation = jaxgen.eqtl.simulate(
        donors=60,
        cells=60,
        genes=60,
        contexts=1,
        variants=8,
        cell_types=2,
        cases=0.5,
        affected=0.5,
        rho=0,
        allelic=0.4,
    )
    simulation.adata.obs["size"] = simulation.adata.X.sum(1)
    return simulation


@pytest.fixture(scope="session")
def run(cohort):
    """A function that calls `jaxgen.eqtl.<command>` on the cohort, with any argument replaced."""

    def run_command(command="association", **changes):
        arguments = {"adata": cohort.adata, "genotypes": cohort.genotypes, "annotation": cohort.annotation}
        arguments |= {"donor": "donor", "context": "X_context", "size_factor": "size", "as_given": True}
        arguments |= {
            "allele1": "allele1",
            "allele2": "allele2",
            "kinship": None,
            "genotype_pcs": 0,
            "quiet": True,
        }
        return getattr(jaxgen.eqtl, command)(**arguments | changes)

    return run_command


@pytest.fixture(scope="session")
def screen(run):
    return run()
