"""Long tables of allelic counts: a row for each cell and feature, or for each cell if there is one feature."""

import pathlib
import warnings
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from jaxgen.errors import InputError, format_names
from jaxgen.io.formats import Path
from jaxgen.io.tables import find_columns, parse_column, read_columns
from jaxgen.io.variants import parse_variant_ids
from jaxgen.validation import require_unique

# For each role, the names that its column may have, in lower case and without punctuation.
_COLUMNS = {
    "cell": ("cell", "cellid", "barcode", "cellbarcode", "cb"),
    "variant": ("variant", "variantid", "snp", "snpid"),
    "feature": ("feature", "featureid", "gene", "geneid", "genename", "peak", "peakid", "phenotypeid"),
    "chrom": ("chrom", "chr", "contig", "chromosome"),
    "pos": ("pos", "position"),
    "ref": ("refallele", "ref"),
    "alt": ("altallele", "alt"),
    "allele1": ("allele1", "altcount", "ad", "alt", "y", "k"),
    "allele2": ("allele2", "refcount", "ref"),
    "total": ("total", "totalcount", "dp", "n"),
}


def read_long_table(
    path: pathlib.Path, count_columns: Mapping[str, Path | None], text: Collection[str]
) -> AnnData:
    """Read a long table of allelic counts.

    Args:
        path: The file.
        count_columns: For "allele1", "allele2" and "total", the name of the column, or None to detect it.
        text: Columns that hold labels, even if those look like numbers.

    Returns:
        Cells by features. The other columns that are constant within each cell are in `obs`.
    """
    columns = read_columns(path)
    header = require_unique(columns.columns, "column names", path)
    explicit_names = {role: str(name) for role, name in count_columns.items() if name is not None}
    names = _assign_roles(header, explicit_names, path)
    # allele2 is preferred, because a total may include reads of neither allele.
    second_role = next(
        (role for roles in (explicit_names, names) for role in ("allele2", "total") if role in roles), None
    )
    if "allele1" not in names or second_role is None:
        raise InputError(
            f"the header is {format_names(header)}. For a long table, name the count columns with `allele1`, and "
            "with `allele2` or `layer` (in read_allelic, total). For a table of cells by features, give a second "
            "table as `allele1` or `allele2`.",
            path,
        )

    label_columns = {*text, *(names.get(role) for role in ("cell", "variant", "feature", "chrom"))}
    table = pd.DataFrame(
        {name: parse_column(columns.pop(name), name in label_columns, path).values for name in header}
    )
    numeric_columns = table.select_dtypes("number").columns
    # A column named REF or ALT may hold either bases or counts.
    if second_role == "allele2" and names["allele2"] not in numeric_columns and "total" in names:
        second_role = "total"
    for name in names["allele1"], names[second_role]:
        if name not in numeric_columns or table[name].isna().any():
            raise InputError(
                f"column {name!r} must have a count in every row. Fill it in, or name other columns with "
                "`allele1` and `allele2`.",
                path,
            )
    records = pd.DataFrame(
        {
            role: table[name]
            for role, name in names.items()
            if role not in ("ref", "alt") or name not in numeric_columns
        }
    )
    if second_role == "allele2":
        records["total"] = records.allele1 + records.allele2
    annotations = table.drop(columns=[names[role] for role in ("cell", "allele1", second_role)])
    return _build_anndata(records, annotations, path)


def _assign_roles(header: pd.Index, explicit_names: dict[str, str], path: pathlib.Path) -> dict[str, str]:
    """Return the name of the column of each role in `header`. The cell ids default to the first column."""
    for name in explicit_names.values():
        if name not in header:
            raise InputError(
                f"{name!r} is neither a file nor one of the columns {format_names(header)}.", path
            )
    names = {"cell": header[0]} | {
        role: header[index] for role, index in find_columns(header, _COLUMNS).items()
    }
    return {
        role: name for role, name in names.items() if name not in explicit_names.values()
    } | explicit_names


def _choose_feature_keys(roles: pd.Index) -> list[str]:
    """Return those of the `roles` that identify a feature."""
    if "chrom" in roles and "pos" in roles:
        return [role for role in ("chrom", "pos", "ref", "alt") if role in roles]
    return ["variant" if "variant" in roles else "feature"]


def _build_anndata(records: pd.DataFrame, annotations: pd.DataFrame, path: pathlib.Path) -> AnnData:
    """Pivot `records`, which has a column for each role. `annotations` has the candidate columns of `obs`."""
    keys = _choose_feature_keys(records.columns)
    records = records.assign(feature=records.get("feature", path.name.split(".")[0]))
    if len(incomplete := records.columns[records.isna().any()].intersection(["cell", *keys])):
        raise InputError(f"some rows have no {incomplete[0]}. Fill it in, or remove those rows.", path)
    rows, cells = pd.factorize(records.cell)
    columns = records.groupby(keys, sort=False, observed=True).ngroup().to_numpy()
    var = records[keys].drop_duplicates().convert_dtypes()
    var.index = pd.Index(var.astype(str).agg(":".join, axis=1), dtype=object)
    if (is_duplicate := pd.Series(rows * len(var) + columns).duplicated()).any():
        index = is_duplicate.idxmax()
        raise InputError(
            f"cell {records.cell[index]!r} has several rows for {var.index[columns[index]]!r}. "
            "Name the column of the features 'feature' or 'variant', and give each cell a unique id.",
            path,
        )
    if keys == ["variant"]:
        var = parse_variant_ids(var.index).set_axis(var.index)
    elif keys == ["feature"]:
        var = var[[]]

    first_records = np.unique(rows, return_index=True)[1]
    is_constant = annotations.groupby(rows).nunique(dropna=False).max() == 1
    obs = annotations.loc[:, is_constant].iloc[first_records].set_axis(np.asarray(cells))
    total = sparse.csr_array((records.total.to_numpy(), (rows, columns)))
    allele1 = sparse.csr_array((records.allele1.to_numpy(), (rows, columns)))
    with warnings.catch_warnings(action="ignore"):
        return AnnData(total, obs, var, layers={"allele1": allele1})
