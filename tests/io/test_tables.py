import gzip

import pandas as pd
import pytest

from jaxgen import InputError
from jaxgen.io import read_counts, read_table

CLEAN = "cell,time,type\n007,0.5,B cell\n1e5,-1.25,T\nNA,,T\n"
EXPECTED = pd.DataFrame({"time": [0.5, -1.25, None], "type": ["B cell", "T", "T"]}, ["007", "1e5", "NA"])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n"),
        "," + CLEAN.replace("\n", "\n,"),
        CLEAN.replace(",,T", ",NA,T"),
        CLEAN.removeprefix("cell,"),
        CLEAN.removeprefix("cell"),
        "\ufeff" + CLEAN,
        "\n,,\n" + CLEAN.replace("\n", "\n\n") + ",,\n",
        '"time" "type"\n"007" 0.5 "B cell"\n"1e5" -1.25 "T"\n"NA" NA "T"',
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_every_dialect_gives_the_same_table(write_file, content):
    table = read_table(write_file("table.csv", content))
    assert table.astype(object).equals(EXPECTED.astype(object))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("cell,time\n", "no rows"),
        ("States\n" + CLEAN, "title"),
        ("States of the cells\n" + CLEAN, "title"),
        ("States,,\n" + CLEAN, "title"),
        (CLEAN + "3 rows\n", "line 5.*footer"),
        (CLEAN.replace(",", ";").replace(".", ","), "line 2 has '0,5'.*decimal comma"),
        (CLEAN.replace("0.5", "50%"), "line 2 has '50%'"),
        (CLEAN.replace("NA,,T", "NA,,t"), "letter case"),
        (CLEAN.replace("type", "time"), "repeat"),
        (CLEAN.replace("007", ""), "line 2 has no id"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "complete"),
    ],
)
def test_an_ambiguous_table_names_the_cause(write_file, content, message):
    with pytest.raises(InputError, match=f"table.csv: .*{message}"):
        read_table(write_file("table.csv", content))


def test_non_numeric_count_is_named(write_file):
    with pytest.raises(InputError, match="line 3 has '1,200' in column 'b'"):
        read_counts(write_file("table.csv", "cell;a;b\nx;0;1\ny;2;1,200\n"))


@pytest.mark.parametrize(
    ("name", "shape"), [("anndata-v0.5.0.h5ad", (700, 765)), ("anndata-v0.7.8.h5ad", (30, 20))]
)
def test_h5ad_of_an_old_anndata_release_is_read(shared, name, shape):
    assert read_counts(shared / "data/formats" / name).shape == shape


def test_zarr_store_is_read(tmp_path, write_file):
    adata = read_counts(write_file("table.csv", "cell,a,b\nx,0,1\ny,2,3\n"))
    adata.write_zarr(tmp_path / "counts.zarr")
    assert read_counts(tmp_path / "counts.zarr").to_df().to_dict("list") == {"a": [0, 2], "b": [1, 3]}
