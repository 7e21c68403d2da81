"""Random valid files are read back as they were written."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxgen.io import read_annotation, read_genotypes, read_kinship
from tests.io.builders import format_vcf, read_all_dosages

IDS = st.sampled_from(["007", "7", "1e5", "NA1", "a_b", "x-1", "HG00096", "é"])
LINE_ENDINGS = st.sampled_from(["\n", "\r\n"])
CALLS = st.lists(st.sampled_from([0, 1, 2, None]), min_size=1, max_size=2)
GENES = st.lists(
    st.tuples(
        st.sampled_from(["1", "chr2", "X"]),
        st.integers(1, 2**31),
        st.integers(0, 10**6),
        st.sampled_from("+-"),
    ),
    min_size=1,
    max_size=6,
)


def read_written_files(read, files):
    """Write the files, and read the first."""
    with tempfile.TemporaryDirectory() as directory:
        for name, content in files.items():
            Path(directory, name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(Path(directory, next(iter(files))))


@given(st.lists(IDS, min_size=1, max_size=4, unique=True), st.sampled_from("/|"), LINE_ENDINGS, st.data())
def test_vcf_calls_round_trip(donors, separator, line_ending, data):
    rows = data.draw(
        st.lists(st.lists(CALLS, min_size=len(donors), max_size=len(donors)), min_size=1, max_size=4)
    )
    records = []
    expected = []
    for position, calls in enumerate(rows, 1):
        fields = [separator.join(map(str, call)).replace("None", ".") for call in calls]
        records.append(f"1 {position} . A C,G . . . GT {' '.join(fields)}")
        for allele in 1, 2:
            expected.append(
                [np.nan if None in call else 2 * call.count(allele) / len(call) for call in calls]
            )
    genotypes = read_written_files(
        read_genotypes, {"g.vcf": format_vcf(records, donors).replace("\n", line_ending)}
    )
    assert genotypes.donors.tolist() == donors
    np.testing.assert_array_equal(read_all_dosages(genotypes), expected)


@given(GENES, LINE_ENDINGS)
def test_tss_round_trips_in_every_annotation_format(genes, line_ending):
    lines = {"a.gtf": [], "a.gff3": [], "a.bed": []}
    expected = []
    for index, (chrom, start, length, strand) in enumerate(genes):
        end = start + length
        for position in end, start:
            lines["a.gtf"].append(
                f'{chrom}\t.\texon\t{position}\t{position}\t.\t{strand}\t.\tgene_id "g{index}";'
            )
        lines["a.gff3"].append(f"{chrom}\t.\tgene\t{start}\t{end}\t.\t{strand}\t.\tID=g{index}")
        lines["a.bed"].append(f"{chrom}\t{start - 1}\t{end}\tg{index}\t0\t{strand}")
        expected.append([f"g{index}", chrom, start if strand == "+" else end])
    for name, records in lines.items():
        annotation = read_written_files(read_annotation, {name: line_ending.join(records)})
        assert annotation[["gene_id", "chrom", "tss"]].to_numpy().tolist() == expected


@given(st.lists(IDS, min_size=2, max_size=5, unique=True), st.integers(0, 2**32 - 1))
def test_kinship_round_trips_in_every_format(donors, seed):
    expected = np.corrcoef(np.random.default_rng(seed).normal(size=(len(donors), 20)))
    triangle = [
        (row, column, expected[row, column])
        for row, column in zip(*np.tril_indices(len(donors)), strict=True)
    ]
    ids = "".join(f"0\t{donor}\n" for donor in donors)
    king = "".join(
        f"{donors[row]} {donors[column]} {value / 2}\n" for row, column, value in triangle if row > column
    )
    filesets = [
        {"k.grm.bin": np.array([value for *_, value in triangle], "<f4").tobytes(), "k.grm.id": ids},
        {
            "k.grm": "".join(f"{row + 1} {column + 1} 20 {value}\n" for row, column, value in triangle),
            "k.grm.id": ids,
        },
        {
            "k.grm.sp": "".join(f"{row} {column} {value}\n" for row, column, value in triangle),
            "k.grm.id": ids,
        },
        {"k.rel.bin": expected.tobytes(), "k.rel.id": ids},
        {"k.rel": "\n".join("\t".join(map(str, row)) for row in expected), "k.rel.id": ids},
        {"k.kin0": "#IID1 IID2 KINSHIP\n" + king},
    ]
    for files in filesets:
        np.testing.assert_allclose(
            read_written_files(read_kinship, files).loc[donors, donors], expected, atol=1e-7
        )
