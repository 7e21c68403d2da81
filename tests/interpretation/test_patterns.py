import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib.figure import Figure
from scipy import sparse

import jaxgen
from jaxgen.prep.embeddings import collect_cell_views
from jaxgen.prep.patterns import add_patterns
from jaxgen.prep.variable_genes import choose_model_genes
from jaxgen.states import neighbour_graph


def test_features_are_grouped_by_their_pattern_whatever_its_sign():
    rng = np.random.default_rng(0)
    shapes = rng.normal(size=(300, 3))
    estimates = shapes[:, [0, 1, 1, 0, 1, 2, 1, 1]] * [1, 2, -1, -3, 1, 1, 0.01, np.nan] + 0.5
    estimates += 0.1 * rng.normal(size=estimates.shape) * (np.arange(8) < 6)
    result = AnnData(estimates)
    add_patterns(result, estimates, np.full(estimates.shape, 0.5))
    assert result.var.pattern.tolist() == [2, 1, 1, 2, 1, 0, 0, 0]
    signs = np.sign(result.var.pattern_correlation.to_numpy())
    assert signs[1] == signs[4] == -signs[2]
    assert abs(np.corrcoef(result.obsm["patterns"][:, 0], shapes[:, 1])[0, 1]) > 0.99


def test_variable_genes_are_selected_only_among_many():
    rng = np.random.default_rng(0)
    means = np.tile(np.geomspace(0.2, 10, 60), (400, 100))
    means[:, :300] = np.geomspace(2, 10, 300)
    means[:200, :300] *= 0.1
    counts = sparse.csr_array(rng.poisson(means))
    assert len(choose_model_genes(counts, None, True)) == 5000
    assert (choose_model_genes(counts, 300, False) < 300).mean() > 0.9
    for arguments in (None, False), (0, True):
        assert len(choose_model_genes(counts, *arguments)) == 6000


def test_the_umap_of_a_fit_follows_its_states(write_file):
    adata = AnnData(np.zeros((3, 1)), pd.DataFrame(index=["a", "b", "c"]))
    write_file("fit/cells.tsv", "cell\tumap1\tumap2\tleiden\nc\t3\t30\tc01\na\t1\t10\tc00\nb\t2\t20\tc00\n")
    obs, embeddings = collect_cell_views(adata, np.array([0, 2]), write_file("fit/states.tsv", ""))
    assert obs.leiden.tolist() == ["c00", "c01"]
    np.testing.assert_array_equal(embeddings["umap"], [[1, 10], [3, 30]])


@pytest.mark.slow
def test_scanpy_adds_a_umap_and_clusters_that_are_saved(tmp_path, monkeypatch):
    pytest.importorskip("scanpy")
    monkeypatch.setattr(neighbour_graph, "_MAX_CELLS", 200)
    rng = np.random.default_rng(0)
    labels = np.arange(300) % 3
    adata = AnnData(rng.poisson(rng.gamma(1, 3, (3, 100))[labels]))
    model = jaxgen.states.fit(adata, "pca", latent=3, out=tmp_path, quiet=True)
    assert (pd.Series(labels).groupby(model.cells.leiden.to_numpy()).nunique() == 1).all()
    assert jaxgen.states.load(tmp_path).cells.leiden.tolist() == model.cells.leiden.tolist()
    jaxgen.annotate(adata, model)
    assert adata.obsm["X_pca_umap"].shape == (300, 2)
    assert "A UMAP of 3 dimensions" in jaxgen.report.states(model)


def test_the_heat_map_counts_effects_of_similar_size():
    table = pd.DataFrame(
        {
            "phenotype_id": np.repeat(["same", "weaker", "opposite", "untested", "none"], 2),
            "group": ["B", "T"] * 5,
            "posterior_slope": [1, 0.6, 1, 0.3, 1, -1, 1, 1, 0.1, 0.1],
            "slope": [1] * 7 + [np.nan, 1, 1],
            "lfsr": [0.01] * 8 + [0.5] * 2,
        }
    )
    ax = jaxgen.plot.sharing(table, ax=Figure().subplots())
    np.testing.assert_allclose(ax.images[0].get_array(), [[1, 1 / 3], [1 / 3, 1]])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["B", "T"]


def test_the_manhattan_plot_orders_chromosomes_by_number():
    genes = pd.DataFrame({"chrom": ["chrX", "chr10", "chr2", "chr2"], "pos": [5, 5, 900, 100]})
    genes = genes.assign(phenotype_id=[*"abcd"], gene_name=[*"abcd"], pval_nominal=1e-9, qval=0.01)
    ax = jaxgen.plot.manhattan(genes, ax=Figure().subplots())
    assert [text.get_text() for text in sorted(ax.texts, key=lambda text: text.xy[0])] == [*"dcba"]
