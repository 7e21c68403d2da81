import gzip

import numpy as np
import pandas as pd
import pytest

from jaxgen.errors import InputError
from jaxgen.io import read_gwas
from jaxgen.io.chromosomes import merge_pseudoautosomal

# Each has the effects 0.5 of G against A at 100, and −0.25 of C against T at 200; and a row without a result.
LAYOUTS = {
    "ssf": """chromosome base_pair_location effect_allele other_allele beta standard_error n p_value
        23 100 G A 0.5 0.1 900 1e-6
        23 200 C T -0.25 0.2 #NA 0.2
        23 300 C T #NA #NA #NA #NA""",
    "ssf ratios": """chromosome base_pair_location effect_allele other_allele odds_ratio standard_error
        X 100 G A 1.6487213 0.1
        X 200 C T 0.7788008 0.2
        X 300 C T 0 0.2""",
    "plink2": """#CHROM POS ID REF ALT PROVISIONAL_REF? A1 OMITTED TEST OBS_CT BETA SE T_STAT P ERRCODE
        X 100 a A G N G A ADD 900 0.5 0.1 5 1e-6 .
        X 100 a A G N G A age 900 9 0.1 90 0 .
        X 200 b C T N C T ADD 900 -0.25 0.2 -1.25 0.2 .
        X 300 c C T N C T ADD 900 NA NA NA NA CONST_OMITTED_ALLELE""",
    "plink2 ratios": """#CHROM POS ID REF ALT A1 FIRTH? TEST OBS_CT OR LOG(OR)_SE Z_STAT P
        X 100 a A G G N ADD 900 1.6487213 0.1 5 1e-6
        X 200 b C T C N ADD 900 0.7788008 0.2 -1.25 0.2""",
    "either allele": """rsid chrom pos ref alt effect_allele beta odds_ratio se
        . X 100 A G G 0.5 NA 0.1
        . X 200 C T C -0.25 NA 0.2""",
    "regenie": """CHROM GENPOS ID ALLELE0 ALLELE1 A1FREQ N TEST BETA SE CHISQ LOG10P EXTRA
        23 100 a A G 0.2 900 ADD 0.5 0.1 25 6 NA
        23 200 b T C 0.2 900 ADD -0.25 0.2 1.6 0.7 NA
        23 300 c T C 0.2 900 ADD NA NA NA NA TEST_FAIL""",
    "bolt": """SNP CHR BP GENPOS ALLELE1 ALLELE0 A1FREQ F_MISS BETA SE P_BOLT_LMM_INF
        a 23 100 0.01 G A 0.2 0 0.5 0.1 1.0E-6
        b 23 200 0.02 C T 0.2 0 -0.25 0.2 2.0E-1
        c 23 300 0.03 C T 0 0 -nan -nan 1.0E+0""",
    "fastgwa": """CHR SNP POS A1 A2 N AF1 BETA SE P
        chrX a 100 G A 900 0.2 0.5 0.1 1e-6
        chrX b 2e+02 C T 900 0.2 -0.25 0.2 0.2""",
}
REGIONS = pd.DataFrame({"chrom": ["X", "1"], "start": [100, 1], "end": [300, 9]})


def format_layout(name, separator="\t"):
    return "".join(separator.join(line.split()) + "\n" for line in LAYOUTS[name].splitlines())


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("separator", "\t, ")
def test_every_layout_gives_the_same_variants(write_file, name, separator):
    gwas = read_gwas(write_file("gwas.txt", format_layout(name, separator)), REGIONS)
    assert gwas.variants.iloc[:, :4].to_numpy().tolist() == [["X", 100, "A", "G"], ["X", 200, "T", "C"]]
    np.testing.assert_allclose(gwas.variants[["slope", "slope_se"]], [[0.5, 0.1], [-0.25, 0.2]], rtol=1e-6)
    assert gwas.is_case_control == name.endswith("ratios")


def test_compression_line_endings_and_comments_change_nothing(write_file):
    text = format_layout("regenie", " ")
    saved = gzip.compress(f"\ufeff##MASKS=<>\n{text}\n\n".replace("\n", "\r\n").encode())
    expected = read_gwas(write_file("clean.txt", text)).variants
    pd.testing.assert_frame_equal(read_gwas(write_file("saved.txt.gz", saved)).variants, expected)


def test_empty_columns_at_either_end_change_nothing(write_file):
    text = format_layout("fastgwa", ",")
    saved = "".join(f",{line},\n" for line in text.splitlines())
    expected = read_gwas(write_file("clean.csv", text)).variants
    pd.testing.assert_frame_equal(read_gwas(write_file("saved.csv", saved)).variants, expected)


def test_a_first_row_without_an_id_and_r_row_names_change_nothing(write_file):
    header, *rows = format_layout("either allele").splitlines(keepends=True)
    expected = read_gwas(write_file("clean.tsv", header + "".join(rows))).variants
    for changed in [row[1:] for row in rows], [f"7\t{row}" for row in rows]:
        pd.testing.assert_frame_equal(
            read_gwas(write_file("saved.tsv", header + "".join(changed))).variants, expected
        )


def test_x_is_found_beside_the_pseudoautosomal_regions(write_file):
    regions = REGIONS.assign(
        chrom=merge_pseudoautosomal(pd.Series(["chrX", "PAR1"])), start=[200, 1], end=[300, 100]
    )
    assert read_gwas(write_file("gwas.txt", format_layout("regenie")), regions).variants.pos.tolist() == [
        100,
        200,
    ]


def test_aligned_columns_are_refused(write_file):
    with pytest.raises(InputError, match="several spaces"):
        read_gwas(write_file("gwas.txt", format_layout("fastgwa", "  ")))


def test_only_the_regions_are_kept(write_file):
    path = write_file("gwas.txt", format_layout("ssf"))
    assert read_gwas(path, REGIONS.assign(start=101)).variants.pos.tolist() == [200]
    assert read_gwas(path, REGIONS[1:]).variants.empty


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\tA1\tA2", "\tAllele1\tAllele2", "effect_allele and other_allele"),
        ("\tSE", "\tZ", "standard_error"),
        ("0.5", "0,5", "decimal point"),
        ("\t100\t", "\t1.000\t", "'1.000' is not an integer"),
        ("\t0.2\t0.2\n", "", "has 8 fields|Expected 10 columns"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(write_file, old, new, message):
    with pytest.raises(InputError, match=message):
        read_gwas(write_file("gwas.txt", format_layout("fastgwa").replace(old, new)), REGIONS)
