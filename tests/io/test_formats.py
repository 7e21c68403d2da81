import gzip

import numpy as np
import pandas as pd
import pytest

from jaxgen import InputError
from jaxgen.io import read_annotation, read_counts, read_kinship, read_pairs

GENES = {
    "genes.gtf": '#!x\n1\t.\tgene\t101\t200\t.\t+\t.\tgene_id "a";\n1\t.\tgene\t301\t400\t.\t-\t.\tgene_id "b";\n',
    "exons.gtf": "".join(
        f'1\t.\texon\t{start}\t{start + 49}\t.\t{strand}\t.\tgene_id "{gene}"; transcript_id "t";\n'
        for gene, strand, start in [("a", "+", 151), ("a", "+", 101), ("b", "-", 351), ("b", "-", 301)]
    ),
    "genes.bed": "track name=x\r\n1\t100\t200\ta\t0\t+\r\n1\t300\t400\tb\t0\t-\r\n",
    "genes.csv": "Gene stable ID;Chromosome;Start;End;Strand\na;1;101;200;1\nb;1;301;400;-1\nc;NA;NA;NA;NA\n",
    "sites.tsv": "chr\ttss\tgene_id\n1\t101\ta\n1\t400\tb\n",
}


@pytest.mark.parametrize("name", GENES)
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_every_annotation_format_gives_the_same_tss(tmp_path, name, suffix):
    (path := tmp_path / (name + suffix)).write_bytes(
        (gzip.compress if suffix else bytes)(GENES[name].encode())
    )
    assert read_annotation(path)[["gene_id", "chrom", "tss"]].to_numpy().tolist() == [
        ["a", "1", 101],
        ["b", "1", 400],
    ]


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (read_annotation, "gene,start\na,1\n", "no column 'chrom'. Its columns are: 'gene', 'start'"),
        (read_annotation, "gene;chr;start\na;1;1.234.567\n", "'a' is at '1.234.567'"),
        (read_annotation, "gene,chr,start,strand\na,1,5,-\n", "has no 'end'"),
        (read_pairs, "gene,snp\na,b\n", "no column 'phenotype_id', 'variant_id'"),
        (read_kinship, "id,a,b\na,1,0.5\nb,0,1\n", "symmetric"),
        (read_kinship, "id,a,b\na,1,0\nc,0,1\n", "differ in 'b', 'c'"),
    ],
)
def test_invalid_tables_name_the_cause(tmp_path, read, text, message):
    (path := tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(path)


def test_public_gtf_has_its_known_tss(shared):
    genes = read_annotation(shared / "data/formats/gencode-v19.gtf")
    assert genes.to_numpy().tolist() == [["ENSG00000223972.4", "DDX11L1", "chr1", 11869, 11869, 11869]]


@pytest.mark.parametrize(
    "name", ["grm-bin/plink", "grm-bin/plink.grm.bin", "grm-gz/plink.grm.gz", "rel/plink.rel.id"]
)
def test_public_triangles_agree(shared, name):
    kinship = read_kinship(shared / "data/formats/kinship" / name)
    assert kinship.shape == (10, 10)
    assert kinship.HG01105[["HG00419", "HG00650", "HG01105"]].tolist() == pytest.approx(
        [-0.194127, -0.447202, 1.38787], 1e-5
    )
    np.testing.assert_allclose(
        kinship, read_kinship(shared / "data/formats/kinship/rel/plink.rel"), atol=1e-5
    )


def test_public_square_matrix_equals_its_bytes(shared):
    path = shared / "data/formats/kinship/rel-bin/plink2.rel.bin"
    np.testing.assert_allclose(read_kinship(path), np.fromfile(path).reshape(10, 10))


def test_public_king_coefficients_are_doubled(shared):
    king = read_kinship(shared / "data/formats/kinship/king/MXL_ASW.kin0")
    assert king.shape == (173, 173)
    assert king.attrs["complete"]
    assert king.NA19649[["NA19649", "NA19650", "NA19669"]].tolist() == pytest.approx([1, 0.5026, -0.0492])


def test_a_list_of_relatives_is_not_complete(tmp_path):
    (path := tmp_path / "close.kin0").write_text("#IID1\tIID2\tKINSHIP\n007\t7\t0.25\nc\td\t0.125\n")
    kinship = read_kinship(path)
    assert (kinship["007"]["7"], kinship["007"]["c"], kinship.attrs["complete"]) == (0.5, 0, False)


@pytest.mark.parametrize(
    ("directory", "h5", "shape"),
    [
        ("10x-v3/filtered_feature_bc_matrix", "10x-v3/filtered_feature_bc_matrix.h5", (1107, 507)),
        ("10x-v1/hg19_chr21", "10x-v1/filtered_gene_bc_matrices_h5.h5", (12, 343)),
    ],
)
def test_10x_directory_equals_its_h5_file(shared, directory, h5, shape):
    first = read_counts(shared / "data/formats" / directory)
    second = read_counts(shared / "data/formats" / h5)
    assert first.shape == shape
    pd.testing.assert_frame_equal(first.to_df(), second.to_df(), check_dtype=False)
