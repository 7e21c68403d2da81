"""Matching tables of covariates and states to cells and donors."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

from jaxgen import InputError
from jaxgen.io import read_table
from jaxgen.messages import logger
from jaxgen.prep.annotations import resolve_annotation
from jaxgen.prep.cells import require_matchable_ids, select_usable_cells

ADATA = AnnData(obs=pd.DataFrame(index=["c1", "c2", "c3", "c4"]))
DONORS = pd.Series(["1", "2", "3", "1"])
EXPECTED = {"PC1": [0.5, -1.5, 2.5, 0.5]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.tsv", "donor\tPC1\n3\t2.5\n1\t0.5\n2\t-1.5\n"),
        ("c.tsv", "\t3\t1\t2\nPC1\t2.5\t0.5\t-1.5\n"),
        ("c.tsv", "PC1\tdonor\n2.5\t3\n0.5\t1\n-1.5\t2\n"),
        ("c.csv", '"","donor","PC1"\n"1",3,2.5\n"2",1,0.5\n"3",2,-1.5\n'),
        ("c.txt", '"donor" "PC1"\n"1" 3 2.5\n"2" 1 0.5\n"3" 2 -1.5\n'),
        ("c.csv", ",donor,PC1\n0,3,2.5\n1,1,0.5\n2,2,-1.5\n"),
        ("c.csv", ",FID,IID,PC1\n1,F,3,2.5\n2,G,1,0.5\n3,G,2,-1.5\n"),
        ("c.cov", "FID IID PC1\n1 3 2.5\n2 1 0.5\n3 2 -1.5\n"),
        ("c.eigenvec", "#IID\tPC1\n3\t2.5\n1\t0.5\n2\t-1.5\n"),
        ("c.eigenvec", "1 3 2.5\n2 1 0.5\n3 2 -1.5\n"),
    ],
)
def test_every_layout_gives_the_same_covariates(write_file, name, text):
    assert resolve_annotation(ADATA, write_file(name, text), "covariates", DONORS).to_dict("list") == EXPECTED


def test_dataframe_ids_may_be_a_column_or_the_index():
    table = pd.DataFrame({"donor": [3, 1, 2], "PC1": [2.5, 0.5, -1.5]})
    for layout in table, table.set_index("donor"):
        assert resolve_annotation(ADATA, layout, "covariates", DONORS).to_dict("list") == EXPECTED


def test_transposed_rows_keep_their_types(write_file):
    path = write_file("c.tsv", "ID\t1\t2\t3\nsex\tF\tM\tF\nage\t21\t49\t71\n")
    table = resolve_annotation(ADATA, path, "covariates", DONORS)
    assert table.to_dict("list") == {"sex": list("FMFF"), "age": [21, 49, 71, 21]}


def test_plink_missing_code_is_kept_among_similar_values(write_file):
    path = write_file("c.cov", "FID IID age centred\nF 1 -9 -9\nF 2 40 -8\n")
    table = resolve_annotation(ADATA, path, "covariates", DONORS)
    np.testing.assert_array_equal(table, [[np.nan, -9], [40, -8], [np.nan, np.nan], [np.nan, -9]])


def test_plink_table_matches_joined_ids(write_file):
    path = write_file("c.cov", "FID IID age\nF 1 30\nF 2 40\n")
    table = resolve_annotation(ADATA, path, "covariates", pd.Series(["F_1", "F_2", "F_1", "G_1"]))
    np.testing.assert_array_equal(table.age, [30, 40, 30, np.nan])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",line,PC1\n1,3,2.5\n2,1,0.5\n3,2,-1.5\n", "first column or in 'line'.*row numbers"),
        ("c1,B,0.5\nc2,T,1.5\nc3,T,2.5\n", "no header"),
        ("c1,0.5\nc2,1.5\nc3,2.5\n", "not a header"),
        ("Covariates, 2024\ncell,x,y\nc1,1,2\nc2,3,4\nc3,5,6\n", "title"),
    ],
)
def test_ambiguous_table_names_the_cause(write_file, text, message):
    with pytest.raises(InputError, match=message):
        resolve_annotation(ADATA, write_file("c.csv", text), "covariates", DONORS)


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
def test_repeated_barcodes_match_only_a_table_of_all_cells_in_order(write_file):
    adata = AnnData(obs=pd.DataFrame(index=["a", "b", "a"]))
    require_matchable_ids(adata.obs_names, np.arange(3))
    assert resolve_annotation(
        adata, write_file("s.csv", "cell,x\na,1\nb,2\na,3\n"), "context"
    ).x.tolist() == [1, 2, 3]
    with pytest.raises(InputError, match="repeat: 'a'"):
        require_matchable_ids(adata.obs_names, np.arange(2))
    with pytest.raises(InputError, match="repeat: 'a'"):
        resolve_annotation(adata, write_file("s.csv", "cell,x\na,1\nb,2\n"), "context")


def test_demultiplexer_labels_are_not_donors(caplog):
    donors = pd.DataFrame({"donor": ["d1", "doublet", "d2", "unassigned", "doublet"]}, dtype="category")
    caplog.set_level("INFO", logger.name)
    assert select_usable_cells(np.ones(5, bool), {"donor": donors}, donors[[]]).tolist() == [
        0,
        2,
    ]
    assert "3 labelled 'doublet', 'unassigned'" in caplog.text
    assert "from 2 donors" in caplog.text


def test_numbers_do_not_become_python_strings(write_file):
    row_count = 20_000
    header = "cell" + "".join(f"\tstate{index}" for index in range(20))
    rows = [f"c{index}" + "\t0.125" * 20 for index in range(row_count)]
    path = write_file("states.tsv", "\n".join([header, *rows]))
    tracemalloc.start()
    table = read_table(path)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table.shape == (row_count, 20)
    assert peak_bytes < 40 * table.size  # an empty Python string takes more
