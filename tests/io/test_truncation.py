"""A compressed or binary input that is truncated gives an error, never a partial result."""

import bz2
import gzip
import lzma
import os

import anndata
import bed_reader
import cyvcf2
import numpy as np
import pandas as pd
import pgenlib
import pyarrow as pa
import pytest
from bgen import BgenWriter

from jaxgen import InputError, io
from tests.io.builders import encode_bgzf, format_vcf

VCF = format_vcf([f"1 {position} . A G . . . GT 0/1 1/1 0/0" for position in range(1, 4)])
TABLE = "id,a,b\na,1,0\nb,0,1\n"
GTF = "".join(f'1\t.\tgene\t5\t9\t.\t+\t.\tgene_id "{name}";\n' for name in "ab")
# JAXGEN_TEST_CUTS=100000 tries every byte.
CUT_COUNT = int(os.environ.get("JAXGEN_TEST_CUTS", "40"))


def assert_truncation_is_rejected(read, path, source=None):
    """Truncate `path` to seeded random lengths, and to those at which a header, a BGZF block or a trailer ends."""
    data = path.read_bytes()
    read(source or path)
    lengths = {*np.random.default_rng(0).permutation(len(data))[:CUT_COUNT].tolist(), 0, 1, 3}
    lengths |= {len(data) - count for count in (1, 4, 8)}
    lengths |= {index for index in range(len(data)) if data.startswith(b"\x1f\x8b", index)}
    for length in sorted(lengths):
        path.unlink()
        path.write_bytes(data[:length])
        with pytest.raises(InputError):
            read(source or path)


@pytest.mark.parametrize("compress", [gzip.compress, encode_bgzf])
@pytest.mark.parametrize(
    ("read", "name", "text"),
    [
        (io.read_genotypes, "g.vcf.gz", VCF),
        (io.read_genotypes, "g.csv.gz", TABLE),
        (io.read_table, "t.csv.gz", TABLE),
        (io.read_counts, "t.csv.gz", TABLE),
        (io.read_kinship, "k.csv.gz", TABLE),
        (io.read_kinship, "k.kin0.gz", "ID1 ID2 Kinship\na b 0.2\na c 0.1\n"),
        (io.read_annotation, "a.gtf.gz", GTF),
        (io.read_annotation, "a.bed.gz", "1\t5\t9\ta\n1\t5\t9\tb\n"),
        (io.read_gene_sets, "s.gmt.gz", "s\tna\ta\nt\tna\tb\n"),
        (io.read_names, "n.txt.gz", "a\nb\n"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.endswith(".gz") else "",
)
def test_truncated_gzip_is_rejected(write_file, read, name, text, compress):
    assert_truncation_is_rejected(read, write_file(name, compress(text.encode())))


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [(".bz2", bz2.compress), (".xz", lzma.compress), (".zst", pa.Codec("zstd").compress)],
)
def test_truncated_table_of_other_compression_is_rejected(write_file, suffix, compress):
    assert_truncation_is_rejected(
        io.read_table, write_file(f"t.csv{suffix}", bytes(compress(TABLE.encode())))
    )


def test_corrupt_block_of_an_indexed_vcf_is_rejected(write_file):
    data = bytearray(encode_bgzf(VCF.encode()))
    data[-35] ^= 1  # in the CRC of the last record's block
    path = write_file("g.vcf.gz", bytes(data))
    write_file("g.vcf.gz.tbi", b"")
    with pytest.raises(InputError, match=r"(?i)crc|checksum"):
        io.read_genotypes(path, regions=pd.DataFrame({"chrom": ["1"], "start": [1], "end": [9]}))


def test_truncated_bcf_is_rejected(write_file, tmp_path):
    source = cyvcf2.VCF(str(write_file("g.vcf", VCF)))
    writer = cyvcf2.Writer(str(tmp_path / "g.bcf"), source, mode="wb")
    for record in source:
        writer.write_record(record)
    writer.close()
    assert_truncation_is_rejected(io.read_genotypes, tmp_path / "g.bcf")


def test_truncated_bed_is_rejected(tmp_path):
    bed_reader.to_bed(tmp_path / "g.bed", np.ones((6, 5)))
    assert_truncation_is_rejected(io.read_genotypes, tmp_path / "g.bed")


def test_truncated_pgen_is_rejected(write_file, tmp_path):
    with pgenlib.PgenWriter(bytes(tmp_path / "g.pgen"), 3, 2, dosage_present=True) as writer:
        writer.append_dosages_batch(np.array([[0.25, 1, 1.5], [2, 0.5, 0]]))
    write_file("g.pvar", "#CHROM POS ID REF ALT\n1 5 v A G\n1 6 w A G\n")
    write_file("g.psam", "#IID\na\nb\nc\n")
    assert_truncation_is_rejected(io.read_genotypes, tmp_path / "g.pgen")


@pytest.mark.parametrize("compression", ["zstd", "zlib", None])
def test_truncated_bgen_is_rejected(tmp_path, compression):
    with BgenWriter(tmp_path / "g.bgen", 3, list("abc"), compression) as writer:
        for position in 5, 6:
            writer.add_variant("", f"rs{position}", "1", position, ["A", "G"], np.eye(3))
    (tmp_path / "g.bgen.bgi").unlink()
    assert_truncation_is_rejected(io.read_genotypes, tmp_path / "g.bgen")


def test_truncated_binary_kinship_is_rejected(write_file):
    write_file("k.rel.id", "a\nb\nc\nd\n")
    matrix = np.corrcoef(np.random.default_rng(0).normal(size=(4, 100)))
    assert_truncation_is_rejected(io.read_kinship, write_file("k.rel.bin", matrix.tobytes()))


def test_truncated_h5ad_is_rejected(tmp_path):
    io.write_counts(anndata.AnnData(np.ones((2, 3))), tmp_path / "a.h5ad")
    assert_truncation_is_rejected(io.read_counts, tmp_path / "a.h5ad")


@pytest.mark.parametrize("name", ["matrix.mtx", "barcodes.tsv", "features.tsv"])
def test_truncated_cell_ranger_file_is_rejected(write_file, tmp_path, name):
    files = {
        "matrix.mtx": "%%MatrixMarket matrix coordinate integer general\n1 2 2\n1 1 3\n1 2 14\n",
        "barcodes.tsv": "c1\nc2\n",
        "features.tsv": "G\tA\tGene Expression\n",
    }
    for file, text in files.items():
        write_file(f"{file}.gz", gzip.compress(text.encode()))
    assert_truncation_is_rejected(io.read_counts, tmp_path / f"{name}.gz", tmp_path)
