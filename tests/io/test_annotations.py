"""Gene positions, and lists of relatives."""

import numpy as np
import pandas as pd
import pytest

from jaxgen import InputError
from jaxgen.io import read_annotation, read_kinship
from jaxgen.io.genes import locate_genes


def format_gtf(*records):
    """Return the text of a GTF. Each record is chrom, type, start, end, strand and attributes."""
    return "".join(
        "{}\t.\t{}\t{}\t{}\t.\t{}\t.\t{}\n".format(*record.split(maxsplit=5)) for record in records
    )


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.gtf", format_gtf('1 gene 1 9 + gene_id "other";', '1 exon 100 200 + gene_id "G";'), [100] * 3),
        ("a.gtf", format_gtf('1 exon 50 200 - gene_id "G";', '1 gene 100 150 - gene_id "G";'), [150] * 3),
        (
            "a.gtf",
            format_gtf('1_KI2v1_alt exon 1 9 + gene_id "G";', '1 exon 100 200 + gene_id "G";'),
            [100] * 3,
        ),
        ("a.gtf", format_gtf('1 gene 100 200 + note "#1"; ref_gene_id "x"; gene_id "G";'), [100] * 3),
        ("a.gff3", format_gtf("1 gene 100 200 - ID=gene:G;Name=A", "1 exon 1 900 - Parent=t"), [200] * 3),
        ("a.gff", format_gtf("1 ncRNA_gene 100 200 + ID=gene-1;Name=G") + "##FASTA\n>1\nACGT\n", [100] * 3),
        ("a.bed", '"chrom" "start" "end" "name"\n"1" 99 1e+05 "G"\n', [100, 100, 100_000]),
        ("a.bed", "1\t1\t2\ttwo words\t0\t+\n1\t99\t200\tG\t0\t-\n", [200] * 3),
        ("a.tsv", "feature_id\tchromosome\tstart\tend\tfeature_strand\nG\t1\t100\t5000\t-1\n", [5000] * 3),
        ("a.tsv", "gene_id\tchrom\tstart\tend\nG\t1\t100\t5000\n", [100, 100, 5000]),
        ("a.csv", "Gene stable ID,chr,Transcription start site (TSS)\nG,1,300\nG,1,100\n", [100, 100, 300]),
        (
            "a.csv",
            "Gene stable ID,chr,Transcription start site (TSS),Strand\nG,1,300,-1\nG,1,100,-1\n",
            [300] * 3,
        ),
    ],
)
def test_gene_position_follows_its_strand(write_file, name, text, expected):
    positions = locate_genes(pd.Index(["G"]), read_annotation(write_file(name, text)))
    assert positions.drop(columns="gene_name").to_numpy().tolist() == [["1", *expected]]


@pytest.mark.parametrize(
    "second_copy", ["1 exon 90000000 90000100 +", "1 exon 300 400 -", "2 exon 100 200 +"]
)
def test_gene_with_two_loci_has_no_position(write_file, second_copy):
    text = format_gtf(
        '1 exon 100 200 + gene_id "G";', f'{second_copy} gene_id "G";', '1 exon 5 9 + gene_id "H";'
    )
    positions = locate_genes(pd.Index(["G", "H"]), read_annotation(write_file("a.gtf", text)))
    np.testing.assert_array_equal(positions.tss, [np.nan, 5])


def test_gencode_suffixes_are_ignored(write_file):
    text = format_gtf(
        'chrY gene 7 9 + gene_id "ENSG01.14_PAR_Y";',
        'chrX gene 5 9 + gene_id "ENSG01.14";',
        'chr1 gene 3 9 + gene_id "ENSG02.5_4";',
    )
    positions = locate_genes(pd.Index(["ENSG01", "ENSG02.6"]), read_annotation(write_file("a.gtf", text)))
    assert positions[["chrom", "tss"]].to_numpy().tolist() == [["chrX", 5], ["chr1", 3]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.gtf", "My genes\n" + format_gtf('1 gene 1 9 + gene_id "G";'), "line 1 is 'My genes'.*title"),
        ("a.bed", "1\t5\t9\tG\n\n1\t5\n", "line 3"),
        ("a.tsv", "G\t1\t5\t9\t+\nH\t1\t5\t9\t+\n", "first line must be the header"),
        ("a.csv", "gene;chr;tss\nG;1;1.000\n", "'G' is at '1.000'"),
    ],
)
def test_invalid_annotation_names_the_cause(write_file, name, text, message):
    with pytest.raises(InputError, match=message):
        read_annotation(write_file(name, text))


@pytest.mark.parametrize("donors", ["abcd", ""])
def test_list_with_every_pair_of_one_family_is_not_complete(write_file, donors):
    pairs = [f"{first} {second} 0.25\n" for first in donors for second in donors if first < second]
    kinship = read_kinship(write_file("a.kin0", "#IID1 IID2 KINSHIP\n" + "".join(pairs)))
    assert not kinship.attrs["complete"]
    np.testing.assert_array_equal(kinship, 0.5 + 0.5 * np.eye(len(donors)))


def test_king_ids_include_the_family_if_iids_repeat(write_file):
    kinship = read_kinship(write_file("a.kin0", "FID1 ID1 FID2 ID2 Kinship\nF 1 G 1 0.25\n"))
    assert kinship.to_dict() == {"F_1": {"F_1": 1, "G_1": 0.5}, "G_1": {"F_1": 0.5, "G_1": 1}}
