"""Builds the content of input files for the tests of the readers."""

import struct
import zlib

import numpy as np

VCF_HEADER = """##fileformat=VCFv4.2
##contig=<ID=1>
##contig=<ID=2>
##contig=<ID=10>
##contig=<ID=X>
##FILTER=<ID=LowQual,Description="">
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="">
##FORMAT=<ID=HDS,Number=.,Type=Float,Description="">
##FORMAT=<ID=GP,Number=G,Type=Float,Description="">
"""


def format_vcf(records, donors=("a", "b", "c")):
    """Return the text of a VCF. Each of the `records` is a line with spaces between its fields."""
    lines = [" ".join(["#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT", *donors]), *records]
    return VCF_HEADER + "".join(line.replace(" ", "\t") + "\n" for line in lines)


def encode_bgzf(data):
    """Compress each line as a block, so that a file cut between blocks is still valid gzip and valid text."""
    blocks = []
    for line in [*data.splitlines(keepends=True), b""]:
        deflated = zlib.compress(line, wbits=-15)
        header = bytes.fromhex("1f8b08040000000000ff060042430200") + struct.pack("<H", len(deflated) + 25)
        blocks.append(header + deflated + struct.pack("<II", zlib.crc32(line), len(line)))
    return b"".join(blocks)


def read_all_dosages(genotypes):
    return genotypes.read(np.arange(len(genotypes.variants)))
