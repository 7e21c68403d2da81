"""Reading gene sets, and refusing invalid input."""

import gzip
from pathlib import Path

import anndata
import numpy as np
import pytest

import jaxgen
from jaxgen import InputError, pathways


def test_a_gmt_file_may_have_quotes_padding_or_repeated_names(write_file):
    text = '\ufeffa b\t"an open quote\tX\t"Y,1"\t\t\r\n\t\t\r\na b\t\t x \r\nempty\tna\r\n'
    path = write_file("sets.gmt.gz", gzip.compress(text.encode()))
    assert jaxgen.io.read_gene_sets(path) == {"a b": ["X", "Y,1"], "a b-1": ["x"], "empty": []}


def test_a_gmt_file_without_tabs_is_refused(write_file):
    with pytest.raises(InputError, match="tabs between"):
        jaxgen.io.read_gene_sets(write_file("sets.gmt", "a,na,X,Y\n"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gene_sets": {"a": ["TP53"]}}, "'TP53'.*'gene0'"),
        ({"gene_sets": ["gene0"]}, "`gene_sets` must be a GMT file or a dict of lists, not list"),
        ({"min_genes": 500}, "Lower `min_genes`"),
        ({"noise": "poisson"}, "but counts are"),
        ({"noise": "hurdle"}, 'must be non-negative with `noise="hurdle"`'),
        ({"noise": "normal"}, "`noise` must be one of 'gaussian', 'hurdle', 'poisson'"),
        ({"symbols": "name"}, "not a var column"),
        ({"dense": -1}, "`dense` must be an integer of at least 0"),
        ({"dense": 120}, "need at least 126 cells"),
        ({"max_sets": 2000}, "2,003 factors, above the limit of 2,000"),
    ],
)
def test_an_invalid_option_is_named(simulation, options, message):
    with pytest.raises(InputError, match=message):
        pathways.fit(simulation.adata, **{"gene_sets": simulation.gene_sets, **options})


def test_normalised_counts_without_a_log_are_refused(simulation):
    with pytest.raises(InputError, match="neither counts nor log expression"):
        pathways.fit(anndata.AnnData(np.exp(simulation.adata.to_df())), simulation.gene_sets)


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_repeated_cell_ids_are_refused_with_a_subset(simulation):
    adata = simulation.adata.copy()
    adata.obs_names = ["repeated", "repeated", *adata.obs_names[2:]]
    with pytest.raises(InputError, match="'repeated'"):
        pathways.fit(adata, simulation.gene_sets, subset={"batch": "a"})


@pytest.fixture
def model_without_inference(monkeypatch):
    """A saved model of 30 genes, whose inference raises NameError."""
    model = pathways.load(Path(__file__).parents[1] / "released/0.2.0/pathways")
    monkeypatch.delattr("jaxgen.pathways.inference._prepare_cells")
    return model


@pytest.mark.parametrize("compute_residuals", [pathways.Model.residuals, pathways.embed])
def test_an_unknown_factor_is_refused_before_inference(
    model_without_inference, simulation, compute_residuals
):
    with pytest.raises(InputError, match="no factor 'absent'"):
        compute_residuals(model_without_inference, simulation.adata, remove="absent")


@pytest.mark.parametrize(
    ("compute_matrix", "options"),
    [
        (pathways.Model.impute, {}),
        (pathways.Model.residuals, {"remove": "dense"}),
        (pathways.embed, {"impute": True}),
        (pathways.embed, {"remove": "dense"}),
    ],
)
def test_an_oversized_matrix_is_refused_before_inference(
    model_without_inference, simulation, monkeypatch, compute_matrix, options
):
    monkeypatch.setattr("jaxgen.pathways.inference.MAX_DENSE_VALUES", 10)
    with pytest.raises(InputError, match="120 × 30 values, above the limit of 10"):
        compute_matrix(model_without_inference, simulation.adata, **options)
