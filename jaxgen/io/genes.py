"""The genomic positions of genes and peaks, and lists of gene-variant pairs."""

import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow.parquet

from jaxgen.errors import InputError, format_names, report_read_errors
from jaxgen.io.chromosomes import strip_chromosome_prefix
from jaxgen.io.formats import Path, load_reader
from jaxgen.io.gene_records import merge_loci
from jaxgen.io.rows import MISSING_VALUES
from jaxgen.io.tables import find_columns, read_columns
from jaxgen.io.text import ARROW_STRING, parse_positions

# The names that a table may give to each column, in lower case and without punctuation.
_GENE_COLUMNS = {
    "gene_id": (
        "geneid",
        "featureid",
        "phenotypeid",
        "ensemblgeneid",
        "genestableid",
        "gene",
        "peak",
        "peakid",
        "id",
    ),
    "gene_name": ("genename", "symbol", "genesymbol", "hgncsymbol", "externalgenename"),
    "chrom": (
        "chrom",
        "chr",
        "chromosome",
        "seqname",
        "seqnames",
        "chromosomename",
        "chromosomescaffoldname",
    ),
    "tss": ("tss", "transcriptionstartsitetss", "transcriptionstartsite", "pos", "position"),
    "start": (
        "start",
        "startposition",
        "genestartbp",
        "genestart",
        "chromstart",
        "txstart",
        "transcriptstartbp",
        "left",
    ),
    "end": (
        "end",
        "endposition",
        "geneendbp",
        "geneend",
        "chromend",
        "txend",
        "transcriptendbp",
        "stop",
        "right",
    ),
    "strand": ("strand",),
}
_PAIR_COLUMNS = {"phenotype_id": ("phenotypeid",), "variant_id": ("variantid",)}
_STRANDS = (
    dict.fromkeys(["+", "1", "+1", "1.0", "plus", "forward"], "+")
    | dict.fromkeys(["-", "−", "-1", "−1", "-1.0", "minus", "reverse"], "-")
    | dict.fromkeys([".", "*", "?", "0", "0.0"], ".")
)
# ENSG00000223972.5, with GENCODE's suffixes for a mapping to GRCh37 (_4) and for a copy on Y (_PAR_Y).
_VERSIONED_ID = r"^(ENS\w+?)\.\d+(_\d+)?(_PAR_Y)?$"
# Alternate haplotypes, patches and unplaced scaffolds, as UCSC, Ensembl, RefSeq and GenBank name them.
_SECONDARY_CONTIG = r"_(?:ALT|FIX|RANDOM|DECOY|HAP\d+)$|^UN|PATCH|HSCHR|^_|^N[TW]_|^[A-Z]{2}\d{6}"
_POSITION_COLUMNS = ["chrom", "tss", "span_start", "span_end"]


def read_annotation(source: Path | pd.DataFrame) -> pd.DataFrame:
    """Read the positions that cis windows are measured from.

    Args:
        source: A GTF, GFF3 or BED file, or a table or DataFrame with a row for each gene or transcript.

    Returns:
        A row for each locus: gene_id, gene_name, chrom, tss, span_start and span_end, all 1-based. A window of
        w bases is [span_start − w, span_end + w]. With a strand, both equal the gene's most upstream TSS.
        Without one, they are the gene's start and end, and tss is its start.
    """
    return _read_loci(source, spans_bodies=False)


def read_gene_bodies(source: Path | pd.DataFrame) -> pd.DataFrame:
    """Return what `read_annotation` does, but with each gene's start and end, if known, as its span."""
    return _read_loci(source, spans_bodies=True)


def _read_loci(source: Path | pd.DataFrame, spans_bodies: bool) -> pd.DataFrame:
    genes, name = _read_genes(source, "annotation")
    genes["strand"] = _parse_strands(genes, name)
    if "tss" in genes and not (spans_bodies and {"start", "end"} <= {*genes}):
        genes = genes.assign(start=genes.tss, end=genes.tss)
    elif "start" not in genes or ("end" not in genes and (genes.strand == "-").any()):
        absent = "end" if "start" in genes else "start"
        raise InputError(
            f"the table needs a column 'tss', or 'start' and 'end', but has no {absent!r}.", name
        )
    ends = genes.get("end", genes.start)
    ends = ends.fillna(genes.start.where(genes.strand != "-"))
    # Some tables list a minus-strand gene from its TSS, so that its start is above its end.
    genes = genes.assign(start=np.minimum(genes.start, ends), end=np.maximum(genes.start, ends))

    loci = merge_loci(_select_located(genes, ["strand", "start", "end"], name))
    loci["tss"] = loci.start.mask(loci.strand == "-", loci.end)
    is_body = spans_bodies | (loci.strand == ".")
    loci["span_start"] = loci.start.where(is_body, loci.tss)
    loci["span_end"] = loci.end.where(is_body, loci.tss)
    annotation = loci[["gene_id", "gene_name", *_POSITION_COLUMNS]]
    annotation.attrs["source"] = name
    return annotation


def get_var_annotation(var: pd.DataFrame) -> pd.DataFrame | None:
    """Extract the gene positions that an AnnData holds, such as those of a phenotype BED.

    Args:
        var: The AnnData's `var`, indexed by gene.

    Returns:
        A table for `read_annotation`, or None if `var` lacks a chromosome, or both a TSS and a start.
    """
    columns = find_columns(var.columns, _GENE_COLUMNS)
    if "chrom" not in columns or columns.keys().isdisjoint(["tss", "start"]):
        return None
    positions = {name: var.iloc[:, index].to_numpy() for name, index in columns.items()}
    return pd.DataFrame(positions | {"gene_id": var.index})


def read_regions(source: Path | pd.DataFrame) -> pd.DataFrame:
    """Read the intervals of genes or peaks.

    Args:
        source: A GTF, GFF3 or BED file, or a table or DataFrame with an id, a chromosome, a start and an end.

    Returns:
        A row for each interval: gene_id, gene_name, chrom, start and end, 1-based and inclusive.
    """
    genes, name = _read_genes(source, "regions")
    if not {"start", "end"} <= {*genes}:
        raise InputError("the table needs the columns 'start' and 'end'.", name)
    if len(inverted := genes[genes.start > genes.end + 1]):
        raise InputError(f"{inverted.gene_id.iloc[0]!r} starts after its end.", name)
    return _select_located(genes, ["start", "end"], name)


def locate_genes(names: pd.Index, annotation: pd.DataFrame | None) -> pd.DataFrame:
    """Look up genes by id, then by id without its version, then by symbol.

    Args:
        names: The genes of the expression.
        annotation: The result of `read_annotation`.

    Returns:
        chrom, tss, span_start, span_end and gene_name for each name. They are missing for a name that is absent,
        or that has several loci on the primary assembly.
    """
    positions = pd.DataFrame(np.nan, range(len(names)), _POSITION_COLUMNS).assign(chrom=None, gene_name=None)
    if annotation is None:
        return positions
    # A gene may be listed again on Y, if it is pseudoautosomal, and on alternate contigs.
    contigs = annotation.chrom.map(strip_chromosome_prefix)
    ranks = (contigs == "Y").astype(int) + 2 * contigs.str.contains(_SECONDARY_CONTIG).astype(int)
    for keys, queries in _iter_lookups(names, annotation):
        loci = annotation[[*positions]].assign(key=keys)[ranks == ranks.groupby(keys).transform("min")]
        loci = (
            loci.drop_duplicates([*_POSITION_COLUMNS, "key"])
            .drop_duplicates("key", keep=False)
            .set_index("key")
        )
        positions = positions.where(
            positions.tss.notna(), loci.reindex(queries).reset_index(drop=True), axis=0
        )
        if positions.tss.notna().all():
            break
    if positions.tss.isna().all():
        raise InputError(
            f"none of its genes ({format_names(annotation.gene_id, 4)}) is among the expression's "
            f"({format_names(names, 4)}) and has a single locus.",
            annotation.attrs["source"],
        )
    return positions


def _iter_lookups(
    names: pd.Index, annotation: pd.DataFrame
) -> Iterator[tuple[pd.Series, pd.Index | pd.Series]]:
    """Yield the keys of `annotation` and the queries of `names`, in order of preference."""
    yield annotation.gene_id, names
    yield _remove_versions(annotation.gene_id), _remove_versions(names)
    yield annotation.gene_name, names


def read_pairs(source: Path | pd.DataFrame) -> pd.DataFrame:
    """Read a list of gene-variant pairs.

    Args:
        source: A text table, a Parquet file or a DataFrame, with the columns phenotype_id and variant_id.

    Returns:
        Those two columns, without duplicate or incomplete rows.
    """
    name = _get_source_name(source, "pairs")
    table = source if isinstance(source, pd.DataFrame) else load_reader(source, "pairs")(source)
    pairs = _select_columns(table, name, _PAIR_COLUMNS, [*_PAIR_COLUMNS])[[*_PAIR_COLUMNS]]
    pairs = pairs.dropna().drop_duplicates(ignore_index=True)
    if pairs.empty:
        raise InputError("the table lists no pair. Each row needs a phenotype_id and a variant_id.", name)
    pairs.attrs["source"] = name
    return pairs


def read_pair_table(path: Path) -> pd.DataFrame:
    """Return the columns of the text table at `path`."""
    return read_columns(path).reset_index(drop=True)


def read_parquet_pairs(path: Path) -> pd.DataFrame:
    """Return the id columns of the Parquet file or directory at `path`; or all columns, if it lacks one."""
    with report_read_errors(path, "Parquet"):
        dataset = pyarrow.parquet.ParquetDataset(path)
        names = [
            dataset.schema.names[index]
            for index in find_columns(dataset.schema.names, _PAIR_COLUMNS).values()
        ]
        return dataset.read(names if len(names) == len(_PAIR_COLUMNS) else None).to_pandas()


def read_gene_table(path: Path) -> pd.DataFrame:
    """Return the recognised columns of the table of gene positions at `path`."""
    return _parse_gene_table(read_columns(path).reset_index(drop=True), str(path))


def _read_genes(source: Path | pd.DataFrame, parameter: str) -> tuple[pd.DataFrame, str]:
    """Return the columns of `source`, with 1-based positions, and its name in messages."""
    name = _get_source_name(source, parameter)
    if isinstance(source, pd.DataFrame):
        return _parse_gene_table(source, name), name
    return load_reader(source, "gene positions")(source), name


def _get_source_name(source: object, parameter: str) -> str:
    if not isinstance(source, pd.DataFrame | str | os.PathLike):
        raise InputError(f"give a path or a DataFrame, not {type(source).__name__}.", f"`{parameter}`")
    return f"`{parameter}`" if isinstance(source, pd.DataFrame) else str(source)


def _parse_gene_table(table: pd.DataFrame, name: str) -> pd.DataFrame:
    # Whatever its prefix, a strand column must not be overlooked: the TSS would be at the wrong end.
    table = table.rename(columns=lambda column: "strand" if "strand" in str(column).lower() else column)
    genes = _select_columns(table, name, _GENE_COLUMNS, ["chrom"])
    for column, text in genes.filter(["tss", "start", "end"]).items():
        genes[column] = parse_positions(text)
        is_missing = text.fillna("").str.lower().isin(MISSING_VALUES)
        if len(invalid := text[~is_missing & ~(genes[column] >= 0)]):
            raise InputError(
                f"gene {genes.gene_id[invalid.index[0]]!r} is at {invalid.iloc[0]!r}. Write positions as "
                "integers, without thousands separators.",
                name,
            )
    return genes


def _parse_strands(genes: pd.DataFrame, name: str) -> pd.Series:
    strands = genes.get("strand", pd.Series(".", genes.index)).fillna(".").str.lower()
    if len(invalid := strands[~strands.isin(_STRANDS)]):
        raise InputError(f"a strand is +, -, 1 or -1, not {format_names(invalid.unique(), 4)}.", name)
    return strands.map(_STRANDS)


def _select_located(genes: pd.DataFrame, columns: list[str], name: str) -> pd.DataFrame:
    genes = genes.reindex(columns=["gene_id", "gene_name", "chrom", *columns])
    genes = genes.dropna(subset=["gene_id", "chrom", *columns])
    if genes.empty:
        raise InputError("no row has an id, a chromosome and a position.", name)
    genes.attrs["source"] = name
    return genes.astype({"start": int, "end": int}).reset_index(drop=True)


def _remove_versions(ids: "pd.Series | pd.Index") -> "pd.Series | pd.Index":
    return ids.astype(ARROW_STRING).str.replace(_VERSIONED_ID, r"\1", regex=True)


def _select_columns(
    table: pd.DataFrame, name: str, spellings: Mapping[str, Sequence[str]], required: Sequence[str]
) -> pd.DataFrame:
    """Return the columns of `table` that `spellings` lists, as text. gene_id defaults to the first column."""
    if not isinstance(table.index, pd.RangeIndex):
        table = table.reset_index(allow_duplicates=True)
    indices = {"gene_id": 0} | find_columns(table.columns, spellings)
    if absent := [column for column in required if column not in indices]:
        raise InputError(
            f"the table has no column {format_names(absent)}. Its columns are: {format_names(table.columns)}. "
            "The first line must be the header.",
            name,
        )
    text = pd.DataFrame(
        {column: table.iloc[:, index].astype("string").str.strip() for column, index in indices.items()}
    )
    return text.mask(text.isin(["", "NA", "NaN", "N/A", "#N/A", "NULL", "null"])).reset_index(drop=True)
