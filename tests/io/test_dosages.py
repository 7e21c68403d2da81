"""The dosages, statuses and ids that each genotype format gives."""

import pickle

import bed_reader
import numpy as np
import pandas as pd
import pgenlib
import pytest
from bgen import BgenWriter

from jaxgen import InputError
from jaxgen.io import list_genotype_files, list_variant_aliases, read_genotypes, read_phases
from tests.io.builders import format_vcf, read_all_dosages

NAN = np.nan
RECORDS = [
    "1 5 . A G . . . GT 0|1 1|1 0|0",
    "2 7 rs1 C T . . . GT 1|1 0|0 1|0",
    "10 9 rs1 G A . . . GT 0|0 0|1 1|1",
]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("GT:DS .:1.0 .:0.5 0/1:1", [1, 0.5, 1]),
        ("GT:DS 1:0.9 .:0.5 0/1:1", [1.8, 1, 1]),
        ("GT:DS ./.:-1 0/1:. 1/1:2.005", [NAN, 1, 2]),
        ("DS:HDS 1:1 1:0,1 0.25:0.25", [2, 1, 0.5]),
        ("GT:HDS 0|0:0.4,0.4 1:0.9 0|1:.", [0.8, 1.8, 1]),
        ("HDS 0.4,0.4 0,1 .", [0.8, 1, NAN]),
        ("GP 0.1,0.2,0.7 0.25,0.75 0,0,0", [1.6, 1.5, NAN]),
        ("GT:GP 0/1:40,0,30 0/0:0,10,90 1/1:0.1,0.2,0.7", [1, 0, 1.6]),
    ],
)
def test_vcf_dosage_comes_from_the_first_available_field(write_file, fields, expected):
    path = write_file("g.vcf", format_vcf([f"X 5 v A G . . . {fields}"]))
    np.testing.assert_allclose(read_all_dosages(read_genotypes(path)), [expected], atol=1e-6)


def test_vcf_probabilities_of_three_alleles(write_file):
    path = write_file("g.vcf", format_vcf(["1 5 v A G,T . . . GP 0,0,1,0,0,0 0,0,0,1,0,0 0,0,0,0,0.5,0.5"]))
    np.testing.assert_array_equal(read_all_dosages(read_genotypes(path)), [[2, 0, 0.5], [0, 1, 1.5]])


@pytest.mark.parametrize("declaration", ["ID=DS,Number=1,Type=Integer", "ID=DS,Number=1,Type=String"])
def test_missing_dosage_of_any_declared_type(write_file, declaration):
    text = format_vcf(["1 5 v A G . . . GT:DS ./.:. 0/0:1 1/1:2"]).replace(
        "ID=DS,Number=A,Type=Float", declaration
    )
    np.testing.assert_array_equal(read_all_dosages(read_genotypes(write_file("g.vcf", text))), [[NAN, 1, 2]])


def test_dosage_above_two_is_rejected(write_file):
    with pytest.raises(InputError, match="1:5 has the dosage 9"):
        read_genotypes(write_file("g.vcf", format_vcf(["1 5 v A G . . . DS 0 1 9"])))


@pytest.mark.parametrize(("alt_call", "expected"), [("1:2", 0.4), ("1:1", 0.8)])
def test_haploid_scale_comes_from_the_whole_file(write_file, alt_call, expected):
    records = ["X 5 v A G . . . GT:DS 0:0.4 0:0 0/1:1", f"X 6 w A G . . . GT:DS 0:0.4 {alt_call} 0/1:1"]
    genotypes = read_genotypes(write_file("g.vcf", format_vcf(records)), names={"v"})
    np.testing.assert_allclose(read_all_dosages(genotypes), [[expected, 0, 1]])


@pytest.fixture
def annotated_vcf(write_file):
    records = ["1 5 rs1;rs2 A G . LowQual . GT 0/0 0/1 1/1", "1 6 rs3 A C,* . NA . GT 0/0 0/1 1/2"]
    return write_file("g.vcf", format_vcf(records))


def test_vcf_status_marks_untestable_variants(annotated_vcf):
    variants = read_genotypes(annotated_vcf).variants
    assert variants.status.tolist() == ["failed_filter", "ok", "placeholder_allele"]


def test_variant_is_found_by_each_alias(annotated_vcf):
    variants = read_genotypes(annotated_vcf).variants
    assert sorted(list_variant_aliases(variants).items()) == [
        *[(0, name) for name in ("rs1", "rs1;rs2", "rs2")],
        *[(1, "rs3"), (1, "rs3:A:C"), (2, "rs3"), (2, "rs3:A:*")],
    ]
    assert read_genotypes(annotated_vcf, names={"rs2"}).variants.variant_id.tolist() == ["rs1;rs2"]


@pytest.mark.parametrize("read", [read_genotypes, read_phases])
def test_split_files_equal_one_file(write_file, tmp_path, read):
    expected = read(write_file("all.vcf", format_vcf(RECORDS)))
    paths = [write_file(f"chr{record.split()[0]}.vcf", format_vcf([record])) for record in RECORDS]
    write_file("chr2.vcf", format_vcf(["2 7 rs1 C T . . . GT 0|1 1|0 0|0 1|1"], ["extra", "c", "b", "a"]))
    write_file("chr2.log", "no genotypes")
    for source in tmp_path / "chr*", [paths[0], paths[2], paths[1], paths[0]]:
        genotypes = pickle.loads(pickle.dumps(opened := read(source)))  # as a Dask worker receives it
        pd.testing.assert_frame_equal(opened.variants, expected.variants)
        assert genotypes.donors.tolist() == ["a", "b", "c"]
        indices = np.array([2, 0, 1, 2]), np.array([2, 0])
        np.testing.assert_array_equal(genotypes.read(*indices), expected.read(*indices))
        assert sorted(list_genotype_files(source)) == sorted(paths)
    assert read(paths, names={"1:5:A:G"}).variants.pos.tolist() == [5]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (format_vcf(RECORDS[:2]), "in several files: '1:5:A:G'"),
        (format_vcf(RECORDS[1:], "xyz"), "none of its donors .*'x'.*'a'"),
    ],
    ids=["overlap", "other donors"],
)
def test_inconsistent_split_files_are_rejected(write_file, second, message):
    with pytest.raises(InputError, match=message):
        read_genotypes([write_file("1.vcf", format_vcf(RECORDS[:1])), write_file("2.vcf", second)])


def test_pattern_without_a_match_is_rejected(tmp_path):
    with pytest.raises(InputError, match="no file matches"):
        read_genotypes(tmp_path / "chr*.vcf")


@pytest.mark.parametrize(
    "text",
    [
        "id 1:5:A:G 1:9:C:T\na 0 1\nb 2 NA\nc 1 0\n",
        "id a b c\n1:5:A:G 0 2 1\n1:9:C:T 1 NA 0\n",
        "IID 1:5:A:G_A 1:9:C:T_T\na 2 1\nb 0 NA\nc 1 0\n",
        "FID IID PAT MAT SEX PHENOTYPE 1:5:A:G_A(/G) 1:9:C:T_T(/C)\n0 a 0 0 1 -9 2 1\n0 b 0 0 2 -9 0 NA\n"
        "0 c 0 0 0 -9 1 0\n",
        "CHR SNP (C)M POS COUNTED ALT 0_a 0_b c_c\n1 1:5:A:G 0 5 A G 2 0 1\n1 1:9:C:T 0 9 T C 1 NA 0\n",
    ],
    ids=["plain", "transposed", "counted allele", "raw", "traw"],
)
def test_every_table_layout_counts_alt(write_file, text):
    genotypes = read_genotypes(write_file("g.txt", text))
    assert genotypes.donors.tolist() == ["a", "b", "c"]
    assert genotypes.variants.iloc[:, :5].to_numpy().tolist() == [
        ["1:5:A:G", "1", 5, "A", "G"],
        ["1:9:C:T", "1", 9, "C", "T"],
    ]
    np.testing.assert_array_equal(read_all_dosages(genotypes), [[0, 2, 1], [1, NAN, 0]])


@pytest.mark.parametrize(("name", "expected"), [("rs1_T", ["rs1", "T"]), ("chr1_5_A_G", ["chr1_5_A_G", "G"])])
def test_counted_allele_is_reported_as_alt(write_file, name, expected):
    genotypes = read_genotypes(write_file("g.raw", f"FID IID {name}\n0 a 2\n0 b 1\n"))
    assert genotypes.variants.loc[0, ["variant_id", "alt"]].tolist() == expected
    np.testing.assert_array_equal(read_all_dosages(genotypes), [[2, 1]])


@pytest.mark.parametrize(
    ("donor_count", "message"), [(5, "more than the 5"), (7, "fewer than the 7"), (4, "size")]
)
def test_fam_with_another_donor_count_is_rejected(tmp_path, donor_count, message):
    bed_reader.to_bed(tmp_path / "g.bed", np.random.default_rng(0).integers(0, 3, (6, 100)).astype(float))
    (tmp_path / "g.fam").write_text("".join(f"0 d{index} 0 0 0 -9\n" for index in range(donor_count)))
    with pytest.raises(InputError, match=message):
        read_genotypes(tmp_path / "g")


def test_a_space_in_a_bim_id_is_rejected(tmp_path):
    bed_reader.to_bed(tmp_path / "g.bed", np.ones((3, 2)))
    (tmp_path / "g.bim").write_text("1 rs1 0 5 1 2 \n1\trs 2\t0\t9\tA\tG\n")
    with pytest.raises(InputError, match=r"line 2 .* must have the fields"):
        read_genotypes(tmp_path / "g")


def test_plink_ids_include_the_family_if_iids_repeat(tmp_path):
    bed_reader.to_bed(tmp_path / "g.bed", np.ones((3, 2)), {"fid": ["F", "F", "G"], "iid": ["1", "2", "1"]})
    assert read_genotypes(tmp_path / "g").donors.tolist() == ["F_1", "F_2", "G_1"]


def test_pvar_filter_sets_the_status(tmp_path):
    with pgenlib.PgenWriter(bytes(tmp_path / "g.pgen"), 2, 2) as writer:
        writer.append_biallelic_batch(np.array([[0, 1], [2, 1]], np.int8))
    (tmp_path / "g.pvar").write_text(
        "##x\n#CHROM POS ID REF ALT FILTER\n1 1e+05 v A G q10\r\n\n1 7 w A G PASS"
    )
    (tmp_path / "g.psam").write_text("#IID SEX\na 1\nb 2\n")
    variants = read_genotypes(tmp_path / "g").variants
    assert variants[["pos", "status"]].to_numpy().tolist() == [[100_000, "failed_filter"], [7, "ok"]]


@pytest.mark.parametrize(("last_dosage", "dtype"), [(1, np.int8), (0.25, np.float32)])
def test_a_pgen_is_read_as_int8_unless_any_block_has_a_fraction(tmp_path, last_dosage, dtype):
    dosages = np.random.default_rng(0).choice([0, 1, 2, NAN], (1500, 100)).astype(np.float32)
    dosages[-1, -1] = last_dosage
    with pgenlib.PgenWriter(bytes(tmp_path / "g.pgen"), 100, 1500, dosage_present=True) as writer:
        writer.append_dosages_batch(np.nan_to_num(dosages, nan=-9))
    records = "".join(f"1\t{pos}\t.\tA\tG\n" for pos in range(1, 1501))
    (tmp_path / "g.pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n" + records)
    (tmp_path / "g.psam").write_text("#IID\n" + "".join(f"d{index}\n" for index in range(100)))
    genotypes = read_genotypes(tmp_path / "g")
    compact = genotypes.read_compact(np.arange(1500))
    assert compact.dtype == dtype
    np.testing.assert_array_equal(np.where(compact < 0, NAN, compact), dosages)
    np.testing.assert_array_equal(read_all_dosages(genotypes), dosages)


def test_bgen_dosages_count_alt_in_every_record_layout(write_file, tmp_path):
    diploid = np.array([[1, 0, 0], [0.2, 0.8, 0], [NAN] * 3])
    mixed = np.array([[1, 0, NAN], [0, 1, NAN], [0, 1, 0]])
    phased = np.array([[1, 0, 0, 1], [0, 1, 0, 1], [NAN] * 4], float)
    with BgenWriter(tmp_path / "g.bgen", 3) as writer:
        writer.add_variant("", "rs1", "01", 5, ["A", "G"], diploid)
        writer.add_variant("1:6_A_G", "rs2", "1", 6, ["A", "G"], diploid)
        writer.add_variant("", "rs3", "X", 7, ["A", "G"], mixed, ploidy=np.array([1, 1, 2], np.uint8))
        writer.add_variant("", "rs4", "X", 8, ["A", "G"], phased, phased=True)
        writer.add_variant("", "rs5", "X", 9, ["A", "C", "G"], np.eye(6)[[0, 2, 4]])
    with pytest.raises(InputError, match=r"no donor ids.*g\.sample"):
        read_genotypes(tmp_path / "g.bgen")
    write_file("g.sample", "ID_1 ID_2 missing\n0 0 0\n0 a 0\n0 b 0\n0 c 0\n")
    genotypes = read_genotypes(tmp_path / "g.bgen")
    assert genotypes.donors.tolist() == ["a", "b", "c"]
    assert genotypes.variants.chrom[0] == "1"
    assert (genotypes.variants.ref + genotypes.variants.alt).tolist() == ["GA", "AG", "GA", "GA", "GA", "GC"]
    expected = [[2, 1.2, NAN], [0, 0.8, NAN], [2, 0, 1], [1, 0, NAN], [2, 0, 0], [0, 2, 1]]
    np.testing.assert_allclose(read_all_dosages(genotypes), expected, atol=1e-6)


def test_public_bgen_equals_its_vcf(shared):
    actual = read_genotypes(shared / "data/formats/bgen/EUR.bgen")
    expected = read_genotypes(shared / "data/formats/bgen/EUR.vcf.gz")
    assert actual.donors.equals(expected.donors)
    pd.testing.assert_frame_equal(actual.variants, expected.variants)
    np.testing.assert_array_equal(read_all_dosages(actual), read_all_dosages(expected))
