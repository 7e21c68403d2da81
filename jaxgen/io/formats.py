"""The registry of file formats: the suffixes of each, and the function that reads each kind of content from it."""

import pathlib
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal

from jaxgen.errors import InputError

Path = str | PathLike[str]
Content = Literal["counts", "genotypes", "gene positions", "kinship", "pairs", "covariates"]

_COMPRESSION_SUFFIX = re.compile(r"\.(gz|bgz|bz2|xz|zst)$")


@dataclass(frozen=True)
class Format:
    """A file format.

    Attributes:
        name: Its name in messages.
        suffixes: The lower-case endings of its file names, without any compression suffix.
        readers: For each kind of content, "module:function" within `jaxgen.io`. It is imported on first use.
        is_text: Whether the text readers can open it.
        conversion: How to convert it, for a format without a reader.
    """

    name: str
    suffixes: tuple[str, ...]
    readers: Mapping[Content, str] = field(default_factory=dict)
    is_text: bool = False
    conversion: str = ""


TABLE = Format(
    "a text table",
    (),
    {
        "counts": "count_tables:read_count_table",
        "genotypes": "dosage_tables:open_dosage_table",
        "gene positions": "genes:read_gene_table",
        "kinship": "kinship:read_square_table",
        "pairs": "genes:read_pair_table",
        "covariates": "tables:read_columns",
    },
    is_text=True,
)
CELL_RANGER = Format("Cell Ranger output", (".h5",), {"counts": "tenx:read_10x"})
PLINK = Format(
    "a PLINK fileset",
    (".pgen", ".pvar", ".psam", ".bed", ".bim", ".fam"),
    {"genotypes": "plink:open_plink"},
    is_text=True,
)
VCF = Format("a VCF or BCF file", (".vcf", ".bcf"), {"genotypes": "vcf:open_vcf"}, is_text=True)
BGEN = Format("a BGEN file", (".bgen",), {"genotypes": "bgen:open_bgen"})
KINSHIP_MATRIX = Format(
    "a GCTA or PLINK relationship matrix",
    (".grm", ".grm.bin", ".grm.sp", ".grm.id", ".grm.n.bin", ".rel", ".rel.bin", ".rel.id"),
    {"kinship": "kinship:read_relationship_matrix"},
    is_text=True,
)
KING = Format("a KING table", (".kin0", ".kin"), {"kinship": "kinship:read_king"}, is_text=True)

FORMATS = (
    Format("an AnnData file", (".h5ad", ".zarr"), {"counts": "anndata_files:read_anndata"}),
    Format("a MuData file", (".h5mu",), {"counts": "anndata_files:read_mudata"}),
    Format("a Loom file", (".loom",), {"counts": "loom:read_loom"}),
    CELL_RANGER,
    Format(
        "a BED file",
        (".bed", ".narrowpeak", ".broadpeak"),
        {"counts": "count_tables:read_phenotype_bed", "gene positions": "gene_records:read_bed"},
        is_text=True,
    ),
    Format("a Parquet phenotype BED", (".bed.parquet",), {"counts": "count_tables:read_phenotype_parquet"}),
    Format(
        "a GTF or GFF3 file",
        (".gtf", ".gff", ".gff3"),
        {"gene positions": "gene_records:read_gff"},
        is_text=True,
    ),
    PLINK,
    VCF,
    BGEN,
    KINSHIP_MATRIX,
    KING,
    Format("an .eigenvec file", (".eigenvec",), {"covariates": "keyed_tables:read_eigenvec"}, is_text=True),
    Format(
        "a Parquet file",
        (".parquet",),
        {"pairs": "genes:read_parquet_pairs"},
        conversion="Save it as TSV with pandas.",
    ),
    Format(
        "an R data file (RDS, RData or qs)",
        (".rds", ".rda", ".rdata", ".qs", ".qs2"),
        conversion="In R, save counts as .h5ad with zellkonverter::writeH5AD, or a table with write.csv.",
    ),
    Format("an h5Seurat file", (".h5seurat",), conversion="Convert it to .h5ad with SeuratDisk::Convert."),
    Format(
        "an Excel or OpenDocument spreadsheet",
        (".xlsx", ".xls", ".ods"),
        conversion="Save it as 'CSV UTF-8'.",
    ),
    Format("a GDS file", (".gds",), conversion="Convert it to VCF with SeqArray::seqGDS2VCF."),
    Format("a Savvy or SPSS file", (".sav",), conversion="Export it as VCF or CSV."),
    Format("a PLINK text fileset", (".ped", ".tped"), conversion="Convert it with plink --make-bed."),
    Format("an Oxford .gen file", (".gen",), conversion="Convert it with plink2 --make-pgen."),
    Format("a Matrix Market file", (".mtx",), conversion="Give the directory that also has barcodes.tsv."),
    Format("a BAM or CRAM alignment", (".bam", ".cram"), conversion="Count its reads first."),
    Format("a NumPy file", (".npy", ".npz"), conversion="Save it with its ids as .h5ad or TSV."),
    Format("a Python pickle", (".pkl", ".pickle"), conversion="Save it as .h5ad or TSV."),
    Format("a MATLAB file", (".mat",), conversion="Save it with its ids as TSV."),
    Format("an Arrow or Feather file", (".arrow", ".feather"), conversion="Save it as .h5ad or TSV."),
    Format("an archive", (".zip", ".tar", ".tgz", ".7z"), conversion="Extract it first."),
)


def match_formats(path: Path) -> list[Format]:
    """Return the registered formats that match the suffix of `path`. `.bed` may match two."""
    path = pathlib.Path(path)
    if path.suffix == ".bed" and path.with_suffix(".bim").exists():
        return [PLINK]
    name = _COMPRESSION_SUFFIX.sub("", path.name.lower())
    return [candidate for candidate in FORMATS if name.endswith(candidate.suffixes)]


def find_format(path: Path, content: Content) -> Format:
    """Choose the format in which to read an input.

    Args:
        path: A file or a directory.
        content: What the caller needs from it.

    Returns:
        The format of its suffix. Without a registered suffix, a directory of counts is Cell Ranger output
        and anything else is a text table.

    Raises:
        InputError: The format has no reader for `content`.
    """
    candidates = match_formats(path)
    for candidate in candidates:
        if content in candidate.readers:
            return candidate
    if candidates:
        raise _create_format_error(candidates[0], content, path)
    return CELL_RANGER if content == "counts" and pathlib.Path(path).is_dir() else TABLE


def load_reader(path: Path, content: Content) -> Callable[..., Any]:
    """Import and return the function that reads `content` from the format of `path`.

    Its parameters and its result depend on `content`, and are the same for every format.
    """
    return pkgutil.resolve_name(f"jaxgen.io.{find_format(path, content).readers[content]}")


def require_text_format(path: Path) -> None:
    """Raise InputError, with the name of the format, if the suffix of `path` rules out a text reader."""
    for candidate in match_formats(path):
        if not candidate.is_text:
            raise _create_format_error(candidate, "a text table", path)


def _create_format_error(actual: Format, expected: str, path: Path) -> InputError:
    advice = actual.conversion or "Check which option the file was given to."
    return InputError(f"the file is {actual.name}, which jaxgen cannot read as {expected}. {advice}", path)
