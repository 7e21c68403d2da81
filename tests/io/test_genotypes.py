import gzip
import shutil

import bed_reader
import cyvcf2
import numpy as np
import pandas as pd
import pgenlib
import pytest

from jaxgen import InputError
from jaxgen.io import read_genotypes
from jaxgen.io.chromosomes import is_autosome, match_chromosome_names
from tests.io.builders import read_all_dosages

VCF = """##fileformat=VCFv4.2
##contig=<ID=chr1>
##contig=<ID=chrX>
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT 007 1e5 c
chr1 10 . A G . . . GT 0/1 1|1 ./.
chr1 20 rs1 A G,T . . . GT 1/2 2/2 0/.
chr1 30 rs2 A C . . . GT:DS 0/1:0.75 0/0:0.25 1/1:.
chr1 40 rs3 A . . . . GT 0/0 0/0 0/0
chr1 50 rs4 A C . . . DS 1.5 0 .
chrX 60 rs5 A C . . . GT 1 0/1 0
chrX 70 rs6 A C . . . GT:DS 1:0.75 0/1:1 0:0
""".replace(" ", "\t")
NAN = np.nan
DOSAGES = [
    [1, 2, NAN],
    [1, 0, NAN],
    [1, 2, NAN],
    [0.75, 0.25, 2],
    [0, 0, 0],
    [1.5, 0, NAN],
    [2, 1, 0],
    [1.5, 1, 0],
]


@pytest.fixture
def vcf(tmp_path):
    (tmp_path / "g.vcf").write_text(VCF)
    return tmp_path / "g.vcf"


@pytest.mark.parametrize("suffix", [".vcf", ".vcf.gz", ".bcf"])
def test_every_vcf_encoding_gives_the_same_dosages(vcf, suffix):
    path = vcf.with_name("copy" + suffix)
    source = cyvcf2.VCF(str(vcf))
    writer = cyvcf2.Writer(str(path), source)
    for record in source:
        writer.write_record(record)
    writer.close()
    genotypes = read_genotypes(path)
    assert genotypes.donors.tolist() == ["007", "1e5", "c"]
    assert genotypes.variants.variant_id[:4].tolist() == ["chr1:10:A:G", "rs1:A:G", "rs1:A:T", "rs2"]
    np.testing.assert_array_equal(read_all_dosages(genotypes), DOSAGES)


def test_dosages_are_read_in_any_order(vcf):
    genotypes = read_genotypes(vcf)
    np.testing.assert_array_equal(
        genotypes.read(np.array([3, 0, 3]), np.array([1, 0])), [[0.25, 0.75], [2, 1], [0.25, 0.75]]
    )


def test_vcf_keeps_only_the_selected_records(vcf):
    assert read_genotypes(vcf, names={"rs2", "chr1:10:A:G"}).variants.pos.tolist() == [10, 30]
    regions = pd.DataFrame({"chrom": ["1", "1", "X"], "start": [15, 18, -5], "end": [25, 30, 60]})
    assert read_genotypes(vcf, regions=regions).variants.pos.tolist() == [20, 20, 30, 60]
    with pytest.raises(InputError, match="none of the variants"):
        read_genotypes(vcf, names={"rs99"})


@pytest.mark.parametrize("compress", [False, True])
def test_truncated_vcf_is_an_error(tmp_path, compress):
    text = (VCF + VCF.splitlines(keepends=True)[-1] * 5000).encode()
    path = tmp_path / ("g.vcf.gz" if compress else "g.vcf")
    path.write_bytes((gzip.compress(text) if compress else text)[:-15])
    with pytest.raises(InputError, match="complete"):
        read_genotypes(path)


def test_plink1_counts_the_allele_of_column_five(tmp_path):
    dosages = np.random.default_rng(0).choice([0, 1, 2, NAN], (9, 6))
    names = {"sid": list("..aabc"), "bp_position": [1, 2, 3, 3, 4, 5], "chromosome": ["1"] * 6}
    bed_reader.to_bed(tmp_path / "g.bed", dosages, names | {"allele_1": ["T"] * 6, "allele_2": ["C"] * 6})
    for name in "g", "g.bed", "g.fam":
        genotypes = read_genotypes(tmp_path / name)
        np.testing.assert_array_equal(read_all_dosages(genotypes), dosages.T)
    assert genotypes.variants.variant_id.tolist() == ["1:1:C:T", "1:2:C:T", "a:C:T", "a:C:T-1", "b", "c"]


def test_missing_file_of_a_plink_fileset_is_named(tmp_path):
    bed_reader.to_bed(tmp_path / "g.bed", np.ones((2, 2)))
    (tmp_path / "g.bim").unlink()
    with pytest.raises(InputError, match=r"Missing: .*g\.bim"):
        read_genotypes(tmp_path / "g.bed")


def test_dosage_table_takes_positions_from_its_ids(tmp_path):
    (path := tmp_path / "g.csv").write_text("donor,chr2_55_A_T_b38,rs1\n007,0.5,NA\n7,2,1\n")
    genotypes = read_genotypes(path)
    assert genotypes.donors.tolist() == ["007", "7"]
    assert genotypes.variants.loc[0, "chrom":"alt"].tolist() == ["chr2", 55, "A", "T"]
    np.testing.assert_array_equal(read_all_dosages(genotypes), [[0.5, 2], [NAN, 1]])


def test_negative_dosage_is_rejected(write_file):
    path = write_file("g.csv", "donor,a\nx,-9\n")
    with pytest.raises(InputError, match="'a' is -9 for 'x'"):
        read_genotypes(path)


def test_chromosome_numbers_are_synonyms_only_where_the_species_allows():
    assert match_chromosome_names(pd.Series(["1", "23", "26"]), ["chr1", "chrX", "chrM"]).tolist() == [
        "chr1",
        "chrX",
        "chrM",
    ]
    assert match_chromosome_names(pd.Series(["X", "23"]), ["chrX"]).isna().tolist() == [False, True]
    assert is_autosome(pd.Series(["1", "23"])).tolist() == [True, False]
    assert is_autosome(pd.Series(["23", "chrX"])).tolist() == [True, False]


@pytest.mark.parametrize("name", ["1KG_phase3_subset_chr22", "1KG_phase3_subset_chrX", "apoe"])
def test_public_vcfs_match_their_text(shared, name):
    path = shared / f"data/genotypes/{name}.vcf.gz"
    expected = []
    with gzip.open(path, "rt") as file:
        for fields in (line.split() for line in file if line[0] != "#"):
            calls = [call.split(":")[0].replace("|", "/").split("/") for call in fields[9:]]
            for allele in range(1, fields[4].count(",") + 2):
                expected.append([NAN if "." in c else 2 * c.count(str(allele)) / len(c) for c in calls])
    genotypes = read_genotypes(path)
    np.testing.assert_array_equal(read_all_dosages(genotypes), expected)
    assert genotypes.variants.variant_id.is_unique


@pytest.mark.parametrize("pvar", [".pvar", ".pvar.zst"])
def test_public_pgen_matches_its_allele_counts(shared, tmp_path, pvar):
    prefix = shared / "data/genotypes/chr21_phase3_start"
    for suffix in ".pgen", ".psam", pvar:
        shutil.copy(f"{prefix}{suffix}", tmp_path / f"g{suffix}")
    info = pd.read_csv(f"{prefix}.pvar", sep="\t", comment="#", header=None)[7]
    genotypes = read_genotypes(tmp_path / "g.pgen")
    assert genotypes.donors[0] == "HG00096"
    np.testing.assert_array_equal(
        read_all_dosages(genotypes).sum(1),
        info.str.extract("^AC=([^;]+)")[0].str.split(",").explode().astype(int),
    )


def test_pgen_dosages_keep_their_fractions(tmp_path):
    with pgenlib.PgenWriter(bytes(tmp_path / "g.pgen"), 3, 1, dosage_present=True) as writer:
        writer.append_dosages(np.array([0.25, -9, 1.5]))
    (tmp_path / "g.pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n1\t5\trs1\tA\tG\n")
    (tmp_path / "g.psam").write_text("#FID\tIID\nf\ta\nf\tb\nf\tc\n")
    assert read_genotypes(tmp_path / "g").donors.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(read_all_dosages(read_genotypes(tmp_path / "g")), [[0.25, NAN, 1.5]])


def test_public_bed_matches_bed_reader(shared):
    path = shared / "data/geuvadis/Geuvadis.bed"
    np.testing.assert_array_equal(read_all_dosages(read_genotypes(path)), bed_reader.open_bed(path).read().T)
