import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import jaxgen
from jaxgen.eqtl.models.variance import COMPONENTS

# The variance of each component but noise, for each gene.
VARIANCES = np.array([[0.3, 0.2, 0.2, 0.1, 0.1], [0, 0.4, 0, 0.4, 0], [0.5, 0, 0.3, 0, 0.3], [0, 0, 0, 0, 0]])
NOISE = 0.3


def simulate_components(donor_count, cell_count):
    """Return the cells, the genotypes, and the fraction of each gene's variance that each planted term has."""
    rng = np.random.default_rng(0)
    donors = np.arange(donor_count).repeat(cell_count)
    context = rng.normal(size=(len(donors), 2))
    dosages = rng.binomial(2, 0.3, donor_count)
    centred = (dosages - dosages.mean())[donors]
    terms = np.array(
        [
            centred,
            centred * (context @ [1, -0.5]),
            context @ [0.3, 1],
            rng.normal(size=donor_count)[donors],
            (context * rng.normal(size=(donor_count, 2))[donors]).sum(1),
            rng.normal(size=len(donors)),
        ]
    )
    variances = np.column_stack([VARIANCES, np.full(len(VARIANCES), NOISE)])
    obs = pd.DataFrame({"donor": donors.astype(str), "batch": rng.normal(size=len(donors))}).rename(index=str)
    values = (terms.T / terms.std(1)) @ np.sqrt(variances).T + obs.batch.to_numpy()[:, None]
    genotypes = pd.DataFrame({"variant": dosages}).rename(index=str)
    return (
        AnnData(values, obs, obsm={"X_context": context}),
        genotypes,
        variances / variances.sum(1, keepdims=True),
    )


def split_variance(adata, genotypes, **options):
    pairs = pd.DataFrame({"phenotype_id": adata.var_names, "variant_id": "variant"})
    options = {"donor": "donor", "context": "X_context", "covariates": "batch", "as_given": True} | options
    return jaxgen.eqtl.variance(adata, genotypes, pairs=pairs, **options, quiet=True)


def test_the_fractions_of_a_simulation_are_recovered():
    adata, genotypes, expected = simulate_components(1000, 15)
    adata.X[::7, 0] = np.nan
    table = split_variance(adata, genotypes, likelihood="gaussian")
    np.testing.assert_allclose(table[[*COMPONENTS]], expected, atol=0.05)
    np.testing.assert_allclose(table[[*COMPONENTS]].sum(axis=1), 1)
    jaxgen.annotate(adata, table)
    assert adata.uns["variance"].noise.tolist() == table.noise.tolist()
    assert "Variance components of 4 pairs" in jaxgen.report.eqtl_variance(table)


@pytest.mark.slow
def test_deep_counts_give_the_fractions_of_their_log_means():
    adata, genotypes, expected = simulate_components(1000, 15)
    adata.obs["size"] = np.exp(np.random.default_rng(1).normal(0, 0.5, adata.n_obs))
    adata.X = np.random.default_rng(2).poisson(np.exp(6 + 0.5 * adata.X) * adata.obs[["size"]].to_numpy())
    table = split_variance(adata, genotypes, size_factor="size")
    np.testing.assert_allclose(table[[*COMPONENTS]], expected, atol=0.05)


@pytest.mark.slow
def test_bulk_data_give_the_adjusted_r_squared():
    adata, genotypes, _ = simulate_components(300, 1)
    adata = adata[:, [0]].copy()
    table = split_variance(adata, genotypes, context=None, covariates=None, likelihood="gaussian")
    r_squared = np.corrcoef(adata.X[:, 0], genotypes.variant)[0, 1] ** 2
    assert table.persistent[0] == pytest.approx(1 - (1 - r_squared) * 299 / 298, abs=0.002)
    assert (table.loc[0, ["interaction", "context", "donor", "donor_context"]] == 0).all()
