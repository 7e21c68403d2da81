"""Gene positions from GTF, GFF3 and BED files, as chrom, start, end (1-based, inclusive), strand and ids."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxgen.errors import InputError
from jaxgen.io.formats import Path
from jaxgen.io.text import ARROW_STRING, parse_positions, read_line_blocks, require_valid_lines, split_fields

# Longer than any human intron. Records of one gene id that are further apart belong to separate copies.
_MAX_GAP = 1_500_000
_GFF_COLUMNS = ["chrom", "source", "type", "start", "end", "score", "strand", "phase", "attributes"]
_BED_COLUMNS = ["chrom", "start", "end", "gene_id", "score", "strand"]


def read_gff(path: Path) -> pd.DataFrame:
    """Return the gene records of a GTF or GFF3 file; for a gene without one, the span of its other records."""
    parts = []
    for block in read_line_blocks(path):
        is_sequence = (block == "##FASTA").astype(bool).cummax()
        lines = block[~is_sequence & ~block.str.match(r"#|(track|browser)\s")]
        parts.append(_drop_redundant_records(_parse_gff_lines(lines, path)))
        if is_sequence.any():
            break
    if not sum(map(len, parts)):
        raise InputError(
            "the file has no gene record with an ID, and no record with a gene_id attribute.", path
        )
    return merge_loci(_drop_redundant_records(pd.concat(parts, ignore_index=True)))


def read_bed(path: Path) -> pd.DataFrame:
    """Return a row for each line of a BED file. A line without a name gets chrom:start-end as its gene_id."""
    blocks = [block[~block.str.match(r"#|(track|browser)\s")] for block in read_line_blocks(path)]
    if not sum(map(len, blocks)):
        raise InputError("the file has no records. Each line needs a chromosome, a start and an end.", path)
    lines = pd.concat(blocks).str.replace('"', "")  # R quotes text by default
    # A name may hold spaces only where tabs separate the fields.
    is_spaced = ~lines.str.match(r"\S+\t\S+\t")
    lines[is_spaced] = lines[is_spaced].str.replace(r"\s+", "\t", regex=True)
    records = split_fields(lines, len(_BED_COLUMNS), "\t").set_axis(_BED_COLUMNS, axis=1)
    records = records.apply(lambda column: column.str.strip())
    is_header = records.start.str.lower().isin(["start", "chromstart"])
    records = _convert_positions(
        records[~is_header], lines[~is_header], "a chromosome, a start and an end", path
    )

    default_ids = records.chrom + ":" + records.start.astype(str) + "-" + records.end.astype(str)
    return records.assign(
        gene_id=records.gene_id.mask(records.gene_id.fillna("").isin(["", "."]), default_ids),
        start=records.start + 1,
        # tensorQTL's BED files have expression values in the strand's column.
        strand=records.strand.where(records.strand.isin(["+", "-"]), "."),
    )


def merge_loci(records: pd.DataFrame) -> pd.DataFrame:
    """Merge the transcripts or exons of each gene.

    Args:
        records: gene_id, gene_name, chrom, strand, start and end.

    Returns:
        The same columns with a row for each locus, in the order of the records. A gene id has several loci if
        its records are on different chromosomes or strands, or far apart.
    """
    records = records.reset_index(drop=True).sort_values("start", kind="stable")
    genes = records.groupby(["gene_id", "chrom", "strand"], sort=False).ngroup()
    previous_end = records.end.groupby(genes).cummax().groupby(genes).shift()
    copies = (records.start - previous_end > _MAX_GAP).groupby(genes).cumsum()
    aggregations = dict.fromkeys(["gene_id", "gene_name", "chrom", "strand"], "first") | {
        "start": "min",
        "end": "max",
    }
    loci = records.sort_index().groupby([genes, copies], sort=False).agg(aggregations)
    return loci.reset_index(drop=True)


def _parse_gff_lines(lines: pd.Series, path: Path) -> pd.DataFrame:
    records = split_fields(lines, len(_GFF_COLUMNS), "\t").set_axis(_GFF_COLUMNS, axis=1)
    layout = "the 9 tab-separated fields of GTF or GFF3"
    require_valid_lines(lines, records.attributes.notna(), layout, path)
    records = _convert_positions(records, lines, layout, path)
    is_gene = records.type.str.fullmatch("gene|pseudogene|.*RNA_gene|transposable_element_gene").astype(bool)
    # Ensembl and RefSeq put "gene:" and "gene-" before a gene record's ID.
    record_ids = _extract_attribute(records, "ID").str.replace("^gene[:-]", "", regex=True).where(is_gene)
    genes = records[["chrom", "start", "end", "strand"]].assign(
        gene_id=_extract_attribute(records, "gene_id").fillna(record_ids),
        gene_name=_extract_attribute(records, "gene_name").fillna(
            _extract_attribute(records, "Name").where(is_gene)
        ),
        is_gene=is_gene,
    )
    return genes.dropna(subset="gene_id")


def _extract_attribute(records: pd.DataFrame, key: str) -> pd.Series:
    """Return the value of each record's `key "value";` in GTF, or `key=value;` in GFF3."""
    matches = pc.extract_regex(pa.array(records.attributes), rf'(?:^"?|;)\s*{key}[ =]+"*(?P<value>[^";]+)')
    return pd.Series(pd.array(pc.struct_field(matches, "value"), ARROW_STRING), records.index)


def _convert_positions(records: pd.DataFrame, lines: pd.Series, layout: str, path: Path) -> pd.DataFrame:
    starts = parse_positions(records.start)
    ends = parse_positions(records.end)
    require_valid_lines(lines, (starts >= 0) & (ends >= 0), f"{layout}, with integers as positions", path)
    return records.assign(start=starts.astype(int), end=ends.astype(int))


def _drop_redundant_records(records: pd.DataFrame) -> pd.DataFrame:
    """Drop the transcripts and exons of the genes that have a gene record."""
    has_gene_record = records.groupby(["gene_id", "chrom"]).is_gene.transform("any")
    return records[records.is_gene | ~has_gene_record]
