import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit

import jaxgen
from jaxgen.errors import InputError
from jaxgen.prep.kernel_features import RbfFeatures


def test_the_features_reproduce_the_centred_rbf_kernel():
    states = np.random.default_rng(0).uniform(size=(300, 1))
    features = RbfFeatures(states)
    centring = np.eye(300) - 1 / 300
    kernel = (
        centring
        @ np.exp(-cdist(states, states, "sqeuclidean") / (2 * 0.6**2 * states.var(ddof=1)))
        @ centring
    )
    assert np.corrcoef(kernel.ravel(), (features.values @ features.values.T).ravel())[0, 1] > 0.995
    assert features.values.var(0, ddof=1).sum() == pytest.approx(states.var(ddof=1))
    np.testing.assert_allclose(RbfFeatures(states[::-1]).values[::-1], features.values, atol=1e-8)
    np.testing.assert_allclose(features.compute_features(states), features.values)


@pytest.mark.slow
def test_the_allelic_screen_finds_a_peak_that_is_not_linear():
    rng = np.random.default_rng(0)
    adata = jaxgen.allelic.simulate(cells=2000, features=400, coverage=0.5, affected=0)
    adata.obs["time"] = rng.uniform(-1, 1, 2000)
    has_peak = np.arange(400) < 100
    logits = 1.2 * np.exp(-((adata.obs[["time"]].to_numpy() / 0.3) ** 2)) * has_peak
    adata.layers["allele1"] = rng.binomial(adata.X.toarray(), expit(logits))
    linear, rbf = (
        jaxgen.allelic.screen(adata, "time", kernel=x, quiet=True).p_het for x in ("linear", "rbf")
    )
    assert (rbf[has_peak] < 1e-3).mean() > 0.8 > 0.1 > (linear[has_peak] < 1e-3).mean()
    assert (rbf[~has_peak] < 0.05).mean() < 0.08


@pytest.mark.slow
def test_an_interaction_with_a_peak_is_found_and_painted(tmp_path):
    rng = np.random.default_rng(0)
    adata, genotypes, annotation, _ = jaxgen.eqtl.simulate(
        donors=100, cells=80, genes=60, contexts=1, variants=1, affected=0, cases=0.5, cell_types=2
    )
    adata.obs["time"] = rng.uniform(-1, 1, adata.n_obs)
    adata.obsm["X_umap"] = rng.normal(size=(adata.n_obs, 2))
    peak = 0.5 * np.exp(-((adata.obs[["time"]].to_numpy() / 0.35) ** 2))
    has_peak = np.arange(60) < 20
    dosages = (genotypes - genotypes.mean()).to_numpy()[adata.obs.donor.cat.codes]
    adata.X = jaxgen.sim.thin_counts(adata.X.toarray(), peak * dosages * has_peak, rng)
    study = {"donor": "donor", "context": "time,disease", "annotation": annotation, "quiet": True}
    linear, rbf = (jaxgen.eqtl.interaction(adata, genotypes, kernel=x, **study) for x in ("linear", "rbf"))
    is_hit = rbf.genes.qval < 0.05
    assert (
        is_hit[has_peak].sum() >= 12
        and is_hit[~has_peak].sum() <= 2
        and (linear.genes.qval < 0.05).sum() <= 2
    )
    assert (rbf.top_expression.context == "quintile of time").all()

    effects = jaxgen.eqtl.effects(adata, genotypes, kernel="rbf", pairs=rbf.genes[is_hit & has_peak], **study)
    assert np.corrcoef(effects.X.mean(1), peak[:, 0])[0, 1] > 0.9
    assert (effects.var.pattern == 1).mean() > 0.8
    assert [*effects.obs] == ["cell_type", "time"]
    np.testing.assert_array_equal(effects.obsm["X_umap"], adata.obsm["X_umap"])
    jaxgen.io.write_counts(effects, tmp_path / "effects.h5ad")
    assert "Pattern 1" in jaxgen.report.eqtl_effects(jaxgen.io.read_counts(tmp_path / "effects.h5ad"))
    with pytest.raises(InputError, match="needs a `context` with a continuous column"):
        jaxgen.eqtl.interaction(adata, genotypes, kernel="rbf", **study | {"context": "cell_type"})
