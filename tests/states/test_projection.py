"""PCA and LSI against a dense SVD."""

import anndata
import numpy as np
from scipy import sparse

from jaxgen.io import write_counts
from jaxgen.states import fit

CELL_COUNT = 300
FEATURE_COUNT = 120


def simulate_counts(mean_count, log_size_sd):
    """Return counts with three factors of decreasing variance, and log-normal library sizes."""
    rng = np.random.default_rng(0)
    log_rates = (rng.normal(size=(CELL_COUNT, 3)) * [0.6, 0.45, 0.3]) @ rng.normal(size=(3, FEATURE_COUNT))
    rates = np.exp(log_rates) / np.exp(log_rates).mean(1, keepdims=True)
    return rng.poisson(mean_count * rates * np.exp(log_size_sd * rng.normal(size=(CELL_COUNT, 1))))


def compute_components(counts, feature_weights):
    """Return the principal component scores of the log counts, in decreasing order of variance."""
    values = np.log1p(feature_weights * counts / np.maximum(counts.sum(1, keepdims=True), 1))
    left_vectors, singular_values, _ = np.linalg.svd(values - values.mean(0), full_matrices=False)
    return left_vectors * singular_values


def compute_lsi_components(counts):
    """Return the components of TF-IDF, and the absolute correlation of the first three with the log library size."""
    components = compute_components(counts, 1e4 / (counts > 0).mean(0))
    return components, np.abs(np.corrcoef(components[:, :3].T, np.log1p(counts.sum(1)))[-1, :-1])


def assert_states_equal(counts, model, expected):
    """Assert that the states are the columns of `expected`, in order and up to their signs."""
    states = fit(anndata.AnnData(sparse.csr_array(counts)), model, latent=2, quiet=True).states.to_numpy()
    errors = states * np.sign((states * expected).sum(0)) - expected
    np.testing.assert_array_less(np.linalg.norm(errors, axis=0), 1e-3 * np.linalg.norm(expected, axis=0))


def test_pca_gives_the_leading_components():
    counts = simulate_counts(2, 0.3)
    counts[5] = 0
    sizes = counts.sum(1)
    assert_states_equal(counts, "pca", compute_components(counts, np.median(sizes[sizes > 0]))[:, :2])


def test_lsi_drops_the_depth_component():
    counts = simulate_counts(1, 0.9)
    components, depth_correlations = compute_lsi_components(counts)
    assert (depth_correlations > 0.7).tolist() == [True, False, False]
    assert_states_equal(counts, "lsi", components[:, 1:3])


def test_lsi_gives_the_leading_components_if_none_measures_depth():
    counts = simulate_counts(2, 0)
    components, depth_correlations = compute_lsi_components(counts)
    assert depth_correlations.max() < 0.7
    assert_states_equal(counts, "lsi", components[:, :2])


def test_feature_type_selects_the_features_of_a_file(tmp_path):
    adata = anndata.AnnData(sparse.csr_array(simulate_counts(2, 0)))
    adata.var["feature_types"] = np.repeat(["Gene Expression", "Peaks"], [70, 50])
    write_counts(adata, tmp_path / "counts.h5ad")
    model = fit(tmp_path / "counts.h5ad", "pca", feature_type="peaks", latent=2, quiet=True)
    assert model.spec.features == adata.var_names[70:].tolist()
