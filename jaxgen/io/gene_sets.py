"""GMT files: on each line a set's name, a description and then its genes, with tabs between."""

from collections.abc import Collection, Mapping

import pandas as pd
from anndata.utils import make_index_unique

from jaxgen.errors import InputError
from jaxgen.io.formats import Path
from jaxgen.io.text import read_lines


def read_gene_sets(path: Path) -> dict[str, list[str]]:
    """Read a GMT file.

    Args:
        path: The file, which may be compressed.

    Returns:
        The genes of each set, by its name. Repeated names get the suffixes -1, -2 and so on.
    """
    # Each line is split separately, so that an unmatched quote in a description does not affect the next set.
    lines = [[field.strip().strip('"').strip() for field in line.split("\t")] for line in read_lines(path)]
    for number, fields in enumerate(lines, 1):
        if any(fields[1:]) and not fields[0]:
            raise InputError(f"line {number} has no name in its first field. Give it one.", path)
    lines = [fields for fields in lines if any(fields)]
    if not any(any(fields[2:]) for fields in lines):
        raise InputError(
            "the file holds no gene set. Each line needs a name, a description and the genes, with tabs between.",
            path,
        )
    names = make_index_unique(pd.Index([fields[0] for fields in lines]))
    return {name: [*filter(None, fields[2:])] for name, fields in zip(names, lines, strict=True)}


def format_gene_sets(sets: Mapping[str, Collection[str]]) -> str:
    """Format gene sets as a GMT file.

    Args:
        sets: The genes of each set, by its name.

    Returns:
        The text of the file. Every description is "na".
    """
    return "".join("\t".join([name, "na", *genes]) + "\n" for name, genes in sets.items())
