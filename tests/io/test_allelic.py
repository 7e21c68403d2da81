import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

from jaxgen import InputError
from jaxgen.io import read_allelic

LONG_TABLE = """barcode,variant,REF,ALT,refCount,altCount,donor,x
c1,chr1:5:A:G,A,G,1,2,007,0.5
c2,chr1:5:A:G,A,G,0,4,7,1
c1,chr2:9:C:T,C,T,3,0,007,0.5
"""


@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda x: x.replace(",", "\t").replace("\n", "\r\n\r\n"),
        lambda x: x.replace("refCount", "Total").replace(",1,2", ",3,2").replace(",0,4", ",4,4"),
    ],
)
def test_long_table_is_pivoted(tmp_path, change):
    (path := tmp_path / "counts.csv").write_text(change(LONG_TABLE))
    adata = read_allelic(path, text=["donor"])
    assert adata.X.toarray().tolist() == [[3, 3], [4, 0]]
    assert adata.layers["allele1"].toarray().tolist() == [[2, 0], [4, 0]]
    assert adata.obs[["donor", "x"]].to_dict("list") == {"donor": ["007", "7"], "x": [0.5, 1]}
    assert adata.var.loc["chr2:9:C:T", ["chrom", "pos"]].tolist() == ["chr2", 9]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LONG_TABLE + LONG_TABLE.splitlines()[1], "'c1' has several rows for 'chr1:5:A:G'"),
        (LONG_TABLE.replace(",1,2,", ",1,,"), "'altCount' must have a count"),
        ("cell;a;b\nc1;1;2\n", "`allele1`"),
        ("cell;y;n;x\nc1;1;2;0,5\n", "line 2 has '0,5'"),
    ],
)
def test_invalid_long_table_names_the_cause(tmp_path, text, message):
    (tmp_path / "counts.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_allelic(tmp_path / "counts.csv")


@pytest.fixture
def vartrix_counts(tmp_path, monkeypatch):
    """The ALT and REF counts, whose VarTrix files are in the working directory."""
    monkeypatch.chdir(tmp_path)
    alt, ref = np.random.default_rng(0).poisson(1.0, (2, 2, 40))
    for name, matrix in {"alt": alt, "ref": ref, "codes": (ref > 0) + 2 * (alt > 0)}.items():
        io.mmwrite(f"{name}.mtx", sparse.coo_array(matrix.astype(float)))
    (tmp_path / "barcodes.tsv").write_text("".join(f"c{i}-1\n" for i in range(40)))
    (tmp_path / "sites.vcf").write_text("#CHROM\tPOS\tID\tREF\tALT\n1\t5\t.\tA\tG\nUn_x\t8\t.\tC\tT\n")
    (tmp_path / "variants.txt").write_text("1_4\nUn_x_7\n")
    return alt, ref


@pytest.mark.parametrize("variants", ["sites.vcf", "variants.txt"])
def test_vartrix_alt_is_allele1(vartrix_counts, variants):
    alt, ref = vartrix_counts
    adata = read_allelic("alt.mtx", allele2="ref.mtx", barcodes="barcodes.tsv", variants=variants)
    assert adata.var[["chrom", "pos"]].to_numpy().tolist() == [["1", 5], ["Un_x", 8]]
    np.testing.assert_array_equal(
        [adata.X.toarray().T, adata.layers["allele1"].toarray().T], [alt + ref, alt]
    )


@pytest.mark.parametrize(
    ("path", "barcodes", "message"),
    [
        ("codes.mtx", "barcodes.tsv", "1, 2 or 3.*genotype codes"),
        ("alt.mtx", None, "needs .*`barcodes`"),
        ("alt.mtx", "variants.txt", "lists 2 cells"),
    ],
)
def test_invalid_vartrix_input_names_the_cause(vartrix_counts, path, barcodes, message):
    with pytest.raises(InputError, match=message):
        read_allelic(path, allele2="ref.mtx", barcodes=barcodes, variants="sites.vcf")


@pytest.mark.parametrize(
    ("parameter", "total", "allele1"), [("allele1", [[5, 6]], [[2, 1]]), ("allele2", [[7, 7]], [[5, 6]])]
)
def test_second_table_is_matched_by_id(write_file, parameter, total, allele1):
    second = write_file("second.csv", "cell,b,a\nc1,1,2\n")
    adata = read_allelic(write_file("first.csv", "cell,a,b\nc1,5,6\n"), **{parameter: second})
    assert (adata.X.toarray().tolist(), adata.layers["allele1"].toarray().tolist()) == (total, allele1)


def test_cellsnp_matches_the_sums_in_its_vcf(shared):
    adata = read_allelic(shared / "data/cellsnp")
    info = pd.read_csv(shared / "data/cellsnp/cellSNP.base.vcf.gz", sep="\t", skiprows=1).INFO
    assert (adata.shape, adata.var_names[0]) == ((952, 3784), "1:1065797:G:C")
    np.testing.assert_array_equal(
        [adata.layers["allele1"].sum(0), adata.X.sum(0)], info.str.extract(r"AD=(\d+);DP=(\d+)").astype(int).T
    )
