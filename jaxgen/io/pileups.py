"""Read counts at each variant, from cellsnp-lite and VarTrix. Both store variants by cells. ALT becomes allele 1."""

import pathlib

import pandas as pd
from anndata import AnnData
from scipy import io, sparse

from jaxgen.errors import InputError, format_names, report_read_errors
from jaxgen.io.formats import Path
from jaxgen.io.tables import read_names

_VARTRIX_ADVICE = "Run VarTrix with --scoring-method coverage: its default writes genotype codes, not counts."
_MAX_GENOTYPE_CODE = 3
# With fewer entries that have a REF read, real counts can look like genotype codes.
_MIN_ENTRIES_FOR_CODES = 20
_VCF_COLUMNS = {0: "chrom", 1: "pos", 3: "ref", 4: "alt"}


def read_cellsnp(directory: pathlib.Path) -> AnnData:
    """Read cellsnp-lite's output `directory`, in which AD counts the ALT reads, and DP those of REF and ALT."""
    vcf_paths = [file for suffix in ("", ".gz") if (file := directory / f"cellSNP.base.vcf{suffix}").exists()]
    if not vcf_paths:
        names = format_names(sorted(file.name for file in directory.iterdir()))
        raise InputError(
            f"a cellsnp-lite directory holds cellSNP.base.vcf, but this holds {names}.", directory
        )
    total = _read_matrix(directory / "cellSNP.tag.DP.mtx")
    alt = _read_matrix(directory / "cellSNP.tag.AD.mtx")
    return _build_anndata(total, alt, directory / "cellSNP.samples.tsv", vcf_paths[0])


def read_vartrix(
    alt_path: pathlib.Path, ref_path: Path | None, barcodes: Path | None, variants: Path | None
) -> AnnData:
    """Read VarTrix's ALT and REF matrices, with the files of its `barcodes` and `variants`. All four are required."""
    if ref_path is None or barcodes is None or variants is None:
        raise InputError(
            f"VarTrix's ALT matrix also needs `allele2` (its REF matrix), `barcodes` and `variants`. {_VARTRIX_ADVICE}",
            alt_path,
        )
    alt = _read_matrix(alt_path)
    ref = _read_matrix(ref_path)
    if alt.shape != ref.shape:
        raise InputError(
            f"the shape is {ref.shape[::-1]}, but that of {alt_path} is {alt.shape[::-1]}. "
            "Give the matrices of one VarTrix run.",
            ref_path,
        )
    # A genotype code is never 0 where there is a read of either allele.
    if alt.max() <= _MAX_GENOTYPE_CODE and (ref > 0).sum() == (alt * ref > 0).sum() >= _MIN_ENTRIES_FOR_CODES:
        raise InputError(f"every cell with a REF read has a 1, 2 or 3 here. {_VARTRIX_ADVICE}", alt_path)
    return _build_anndata(alt + ref, alt, barcodes, variants)


def _read_matrix(path: Path) -> sparse.csr_array:
    """Read the Matrix Market file at `path`, and transpose it to cells by variants."""
    with report_read_errors(path, "a Matrix Market file"):
        return sparse.csr_array(io.mmread(path, spmatrix=False).T)


def _build_anndata(total: sparse.csr_array, alt: sparse.csr_array, barcodes: Path, variants: Path) -> AnnData:
    cells = read_names(barcodes)
    sites = _read_sites(pathlib.Path(variants))
    if not total.shape == alt.shape == (len(cells), len(sites)):
        raise InputError(
            f"the file lists {len(cells):,} cells and {variants} lists {len(sites):,} variants, but the matrices "
            f"have {total.shape[0]:,} and {total.shape[1]:,}. Give the files of one run, without a header line.",
            barcodes,
        )
    return AnnData(total, pd.DataFrame(index=cells), sites, layers={"allele1": alt})


def _read_sites(path: pathlib.Path) -> pd.DataFrame:
    """Read the variants of a VCF, or of VarTrix's list of chrom_pos, whose positions are 0-based."""
    with report_read_errors(path, "a VCF or VarTrix's list of variants"):
        if ".vcf" in path.suffixes:
            sites = pd.read_csv(
                path, sep="\t", comment="#", header=None, usecols=[*_VCF_COLUMNS], dtype=str, na_filter=False
            )
            sites = sites.rename(columns=_VCF_COLUMNS).astype({"pos": int})
        else:
            fields = pd.Series(read_names(path)).str.rsplit("_", n=1, expand=True)
            sites = pd.DataFrame({"chrom": fields[0], "pos": fields[1].astype(int) + 1})
    return sites.set_axis(sites.chrom.str.cat(sites.iloc[:, 1:].astype(str), ":").to_numpy())
