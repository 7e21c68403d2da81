"""PLINK's two-part donor ids: a family id (FID) and an individual id (IID)."""

import pandas as pd

from jaxgen.errors import InputError
from jaxgen.io.formats import Path
from jaxgen.io.text import read_line_blocks, require_valid_lines, split_fields


def join_ids(families: pd.Series, individuals: pd.Series) -> pd.Series:
    """Return FID_IID for each donor, as PLINK writes it in a VCF."""
    return families + "_" + individuals


def combine_ids(families: pd.Series, individuals: pd.Series) -> pd.Series:
    """Return the IIDs, or FID_IID for every donor if two families share an IID."""
    joined = join_ids(families, individuals)
    return joined if joined.nunique() > individuals.nunique() else individuals


def read_ids(path: Path) -> pd.Index:
    """Return the donor ids of the .fam, .psam or .id file at `path`, in its order."""
    blocks = list(read_line_blocks(path))
    if not blocks:
        raise InputError("the file lists no donors. Check that the file is complete.", path)
    lines = pd.concat(blocks)
    starts_with_iid = lines.str.match(r"#?IID\b").any()
    lines = lines[~lines.str.match(r"#|(FID|IID)\b")]
    fields = split_fields(lines, 7)
    field_counts = fields.count(axis=1)
    is_valid = field_counts == field_counts.mode().max()
    require_valid_lines(lines, is_valid, "as many fields as the other donors' lines", path)
    if starts_with_iid or fields[1].isna().all():
        return pd.Index(fields[0].tolist())
    return pd.Index(combine_ids(fields[0], fields[1]).tolist())
