import numpy as np
import pytest

import jaxgen
from jaxgen.cli.main import app


@pytest.fixture(scope="session")
def cohort():
    """Half of the donors have 5 cells, one has a single cell, and one cell has no counts."""
    cohort = jaxgen.livi.simulate(
        cells=12_000, donors=80, genes=100, factors=6, causal=2, controls=3000, variance=0.05, density=0.2
    )
    donors = cohort.adata.obs.donor.cat.codes
    max_cell_counts = np.select([donors == 0, donors % 2 == 1], [1, 5], 1000)
    adata = cohort.adata[donors.groupby(donors).cumcount() < max_cell_counts].copy()
    adata.X.data[: adata.X.indptr[1]] = 0
    adata.obs["sex"] = np.where(adata.obs.donor.cat.codes % 3, "f", "m")
    adata.var_names = ["<b>", *adata.var_names[1:]]
    return cohort._replace(adata=adata)


@pytest.fixture(scope="session")
def fit_directory(cohort, tmp_path_factory):
    """The output of `livi fit`, beside its input counts.h5ad."""
    directory = tmp_path_factory.mktemp("livi")
    jaxgen.io.write_counts(cohort.adata, directory / "counts.h5ad")
    options = "--donor donor --covariates sex --latent 6 --hidden 32 --epochs 25"
    paths = [str(directory / "counts.h5ad"), "--out", str(directory)]
    app(["livi", "fit", *paths, *options.split()], standalone_mode=False)
    return directory


@pytest.fixture(scope="session")
def model(fit_directory):
    return jaxgen.livi.load(fit_directory)
