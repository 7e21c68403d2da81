"""Each format of counts, and the choice of its features and its matrix."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import io, sparse

from jaxgen import InputError
from jaxgen.io import extract_raw, get_var_annotation, read_annotation, read_counts, write_counts
from jaxgen.io.formats import FORMATS, TABLE, load_reader
from jaxgen.memory import DEFAULT_MEMORY
from jaxgen.prep.counts import get_layer_matrix, require_natural_scale, use_raw_counts

COUNTS = np.array([[1, 0, 2], [0, 3, 4]])
PHENOTYPE_BED = (
    "#chr\tstart\tend\tphenotype_id\t007\t7\nchr1\t99\t100\tG1\t0.5\t-1\nchr2\t199\t5000\tG2\t2\t0\n"
)


@pytest.fixture
def multiome(write_file, tmp_path):
    write_file("10x/barcodes.tsv", "c1\nc2\n")
    write_file(
        "10x/features.tsv",
        "G1\tA\tGene Expression\nchr1:5-9\tchr1:5-9\tPeaks\nchr1:20-30\tchr1:20-30\tPeaks\n",
    )
    io.mmwrite(tmp_path / "10x/matrix.mtx", sparse.coo_array(COUNTS.T))
    return tmp_path / "10x"


def test_every_registered_reader_exists():
    for entry in (*FORMATS, TABLE):
        for content, reader in entry.readers.items():
            suffix = entry.suffixes[0] if entry.suffixes else ".txt"
            assert load_reader(f"file{suffix}", content).__name__ == reader.partition(":")[2]


@pytest.mark.parametrize(
    ("name", "message"),
    [("seurat.RDS", "R data file.*zellkonverter"), ("a.xlsx", "Excel.*CSV"), ("a.vcf.gz", "VCF.* as counts")],
)
def test_other_formats_are_named(write_file, name, message):
    with pytest.raises(InputError, match=message):
        read_counts(write_file(name, b"\x00\xff"))


def test_one_feature_type_of_a_multiome_is_read(multiome):
    assert read_counts(multiome).to_df().to_dict("list") == {"G1": [1, 0]}
    np.testing.assert_array_equal(read_counts(multiome, default_type="peaks").X.toarray(), COUNTS[:, 1:])
    assert read_counts(multiome, feature_type="RNA", default_type="peaks").var_names.tolist() == ["G1"]


def test_absent_feature_type_lists_the_available_ones(multiome):
    with pytest.raises(InputError, match="'Gene Expression', 'Peaks' with `feature_type`"):
        read_counts(multiome, feature_type="protein")


def test_peak_models_do_not_fit_the_genes_of_a_multiome(multiome):
    from jaxgen.states.inputs import select_feature_indices

    genes = read_counts(multiome)
    with pytest.raises(InputError, match=r"feature_type=.peaks"):
        select_feature_indices(genes, "lsi", None)
    assert select_feature_indices(genes, "lsi", "genes").tolist() == [0]
    both = anndata.concat([genes, read_counts(multiome, feature_type="peaks")], axis=1)
    assert select_feature_indices(both, "atac", None).tolist() == [1, 2]
    assert select_feature_indices(both, "scvi", None).tolist() == [0]


def test_cell_ranger_peaks_are_named_by_position(multiome, write_file):
    (multiome / "features.tsv").unlink()
    write_file("10x/peaks.bed", "# id=x\nchr1\t5\t9\nchr1\t20\t30\nchrX\t1\t2\n")
    assert read_counts(multiome).to_df().to_dict("list") == {
        "chr1:5-9": [1, 0],
        "chr1:20-30": [0, 3],
        "chrX:1-2": [2, 4],
    }


def test_barcodes_with_a_header_are_rejected(multiome, write_file):
    write_file("10x/barcodes.tsv", "barcode\nc1\nc2\n")
    with pytest.raises(InputError, match=r"3 x 2.*3 barcodes.*header"):
        read_counts(multiome)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_mudata_modality_has_the_shared_obs(multiome, tmp_path):
    import mudata

    data = mudata.MuData(
        {"rna": read_counts(multiome), "atac": read_counts(multiome, feature_type="peaks")[::-1].copy()}
    )
    data.obs["donor"] = data.obs_names.map({"c1": "d1", "c2": "d2"})
    data.write(tmp_path / "a.h5mu")
    assert read_counts(tmp_path / "a.h5mu").var_names.tolist() == ["G1"]
    peaks = read_counts(tmp_path / "a.h5mu", default_type="peaks")
    assert peaks.obs.donor.to_dict() == {"c2": "d2", "c1": "d1"}
    np.testing.assert_array_equal(peaks.X.toarray(), COUNTS[::-1, 1:])


def test_loom_is_transposed_with_its_annotations(tmp_path):
    with h5py.File(tmp_path / "a.loom", "w") as file:
        file["matrix"] = COUNTS.T
        file["layers/spliced"] = 2 * COUNTS.T
        file["row_attrs/Gene"] = [b"A", b"B", b"C"]
        file["col_attrs/CellID"] = np.array([b"c1", b"c2"], "S2")
        file["col_attrs/donor"] = [b"007", b"7"]
    adata = read_counts(tmp_path / "a.loom")
    assert adata.to_df("spliced").to_dict("list") == {"A": [2, 0], "B": [0, 6], "C": [4, 8]}
    assert adata.obs.donor.to_dict() == {"c1": "007", "c2": "7"}
    np.testing.assert_array_equal(adata.X.toarray(), COUNTS)


def test_public_loom_has_its_recorded_totals(shared):
    adata = read_counts(shared / "data/formats/expr_mat.loom")
    assert adata.shape == (100, 8146)
    np.testing.assert_array_equal(adata.X.sum(1), adata.obs.nUMI)


@pytest.mark.parametrize("backed", [False, True])
def test_counts_are_taken_from_raw(tmp_path, backed):
    adata = anndata.AnnData(sparse.csr_matrix(COUNTS))
    adata.raw = adata
    adata = adata[:, [2, 0]].copy()
    adata.X = np.log1p(adata.X)
    write_counts(adata, tmp_path / "a.h5ad")
    adata = read_counts(tmp_path / "a.h5ad", backed=backed)
    for layer in None, "raw":
        matrix = get_layer_matrix(use_raw_counts(adata, layer), layer, "layer", DEFAULT_MEMORY)
        np.testing.assert_array_equal(matrix.toarray(), COUNTS)
    assert extract_raw(adata).var_names.tolist() == ["0", "1", "2"]
    with pytest.raises(InputError, match="the layers are: 'raw'"):
        get_layer_matrix(adata, "counts", "layer", DEFAULT_MEMORY)
    with pytest.raises(InputError, match="other features"):
        get_layer_matrix(adata, "raw", "layer", DEFAULT_MEMORY)


@pytest.mark.parametrize("suffix", [".bed", ".bed.parquet"])
def test_phenotype_bed_has_its_positions(write_file, suffix):
    path = write_file("e.bed", PHENOTYPE_BED)
    pd.read_table(path).to_parquet(path.with_suffix(".bed.parquet"))
    adata = read_counts(path.with_suffix(suffix))
    assert adata.to_df().to_dict() == {"G1": {"007": 0.5, "7": -1}, "G2": {"007": 2, "7": 0}}
    for annotation in path, get_var_annotation(adata.var):
        spans = read_annotation(annotation)[["gene_id", "chrom", "span_start", "span_end"]]
        assert spans.to_numpy().tolist() == [["G1", "chr1", 100, 100], ["G2", "chr2", 200, 5000]]


@pytest.mark.parametrize(
    ("rows", "columns"),
    [
        (["gene0", "gene1"], "xyz"),
        (["ENSG00000000003", "ENSG00000000005"], "xyz"),
        (["CD4", "ACTB"], "xyz"),
        (["chr1:1000-1500", "chr2:2000-2500"], "xyz"),
        (["p", "q"], [f"AAACCTGAGAAACCA{base}-1" for base in "ACG"]),
    ],
)
def test_features_in_rows_are_detected_by_their_ids(tmp_path, rows, columns):
    table = pd.DataFrame(COUNTS, rows, list(columns))
    table.to_csv(tmp_path / "features.csv")
    table.T.to_csv(tmp_path / "cells.csv")
    with pytest.raises(InputError, match="`transpose=True`"):
        read_counts(tmp_path / "features.csv")
    for name in "features.csv", "cells.csv":
        assert read_counts(tmp_path / name, transpose=None).var_names.tolist() == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cell,a,b\nx,1,2\ny,3,4\nTotal,4,6\n", "row 'Total'"),
        ("cell,a,b,total_counts\nx,1,2,3\n", "column 'total_counts'"),
        ("cell,a,b,c,d,e\n" + "x,1,2,3,4,5\n" * 4 + "Gesamt,4,8,12,16,20\n", "row 'Gesamt'"),
        ("x1,0,1\nx2,2,3\n", "line 1 .* is not a header"),
        ("cell;a;b\nx;1.000;2\n", "line 2 has '1.000'.*thousands"),
    ],
)
def test_count_tables_that_would_be_misread_are_rejected(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_counts(write_file("counts.csv", text))


def test_logarithms_are_rejected_as_size_factors():
    rng = np.random.default_rng(0)
    library_sizes = rng.lognormal(8, 0.4, 1000)
    totals = rng.poisson(library_sizes / 50)  # of a small panel of genes
    for sizes in library_sizes, library_sizes / 1000, library_sizes / library_sizes.mean(), np.full(1000, 5):
        require_natural_scale(sizes, totals, "size")
    for log in np.log, np.log2, np.log10:
        with pytest.raises(InputError, match="'size' holds logarithms"):
            require_natural_scale(log(library_sizes), totals, "size")
