"""Converting the arrays of tested pairs into rows of the table of pairs."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxgen.engine.device_loops import get_row
from jaxgen.eqtl.columns import PAIR_COLUMNS, STATUS_TABLE
from jaxgen.eqtl.pairs import Pairs
from jaxgen.runs.checkpoint import Arrays
from jaxgen.runs.table_writer import TableWriter

_VARIANT_COLUMNS = ("variant_id", "chrom", "pos", "ref", "alt")


class PairFormatter:
    """Converts parts of a scan's results into tables.

    Args:
        pairs: The pairs of the scan.
        test_columns: The results that follow the columns of every screen.
        labels: For each result that is an index, such as "group", the text of each index.
    """

    def __init__(
        self, pairs: Pairs, test_columns: Sequence[str], labels: Mapping[str, Sequence[str]]
    ) -> None:
        self.test_columns = test_columns
        first, *others = PAIR_COLUMNS
        self._column_names = [first, *({"group"} & {*labels}), *others, *test_columns]
        self._gene_names = pa.array(pairs.genes.phenotype_id, pa.large_string())
        labels = {**labels, "status": STATUS_TABLE.names.tolist()}
        self._labels = {name: pa.array(texts, pa.large_string()) for name, texts in labels.items()}
        self._tss = pairs.genes.tss.to_numpy(float)
        variants = pa.Table.from_pandas(pairs.variants, preserve_index=False)
        self._variants = {name: variants[name].combine_chunks() for name in _VARIANT_COLUMNS}

    def format_part(self, part: Arrays, max_p: float = 1.0) -> pa.Table:
        """Return the rows of `part`, one for each group of a pair; with a `max_p` below 1, only those up to it."""
        part = filter_pairs(_stack_groups(part), max_p)
        # Text is dictionary-encoded, so that no string is copied for each pair.
        variant_indices, variant_rows = _factorise_indices(part["variant"])
        gene_indices, gene_rows = _factorise_indices(part["gene"])
        variants = {name: column.take(variant_rows) for name, column in self._variants.items()}
        positions = variants["pos"].take(variant_indices)
        distances = positions.to_numpy(zero_copy_only=False) - self._tss[part["gene"]]
        columns = {
            **part,
            "phenotype_id": pa.DictionaryArray.from_arrays(
                gene_indices, self._gene_names.take(gene_rows), safe=False
            ),
            "variant_id": pa.DictionaryArray.from_arrays(variant_indices, variants["variant_id"], safe=False),
            **{
                name: variants[name].dictionary_encode().take(variant_indices)
                for name in ("chrom", "ref", "alt")
            },
            "pos": positions,
            "start_distance": _to_integers(distances, pa.int64()),
            **{
                name: pa.DictionaryArray.from_arrays(_to_integers(part[name], pa.int16()), texts, safe=False)
                for name, texts in self._labels.items()
                if name in part
            },
        }
        if "log_p" in part:
            columns |= {"pval_nominal": np.exp(part["log_p"]), "mlog10p": np.abs(part["log_p"]) / np.log(10)}
        return pa.table({name: columns[name] for name in self._column_names if name in columns})

    def build_frame(self, part: Arrays) -> pd.DataFrame:
        """Return the rows of `part` as a DataFrame."""
        writer = TableWriter()
        writer.append_rows(self.format_part(part))
        frame = writer.to_frame()
        assert frame is not None
        return frame


def filter_pairs(part: Arrays, max_p: float) -> Arrays:
    """Return the rows of `part` with a p-value up to `max_p` in any group. With a `max_p` of 1, return all."""
    if max_p == 1:
        return part
    is_selected = part["log_p"] <= np.log(max_p)
    return get_row(part, is_selected if is_selected.ndim == 1 else is_selected.any(1))


def _stack_groups(part: Arrays) -> Arrays:
    """Turn any axis of groups into rows."""
    if part["status"].ndim == 1:
        return part
    row_count, group_count = part["status"].shape
    stacked = {name: x.ravel() if x.ndim > 1 else x.repeat(group_count) for name, x in part.items()}
    return stacked | {"group": np.tile(np.arange(group_count, dtype=np.int16), row_count)}


def _to_integers(values: np.ndarray, dtype: pa.DataType) -> pa.Array:
    """Convert whole numbers to `dtype`, and NaN to null."""
    return pa.array(values, from_pandas=True).cast(dtype, safe=False)


def _factorise_indices(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the position of each of the `indices` among the distinct ones, and those in ascending order."""
    offset = indices.min(initial=np.iinfo(indices.dtype).max)
    shifted = indices - offset
    is_present = np.zeros(shifted.max(initial=0) + 1, bool)
    is_present[shifted] = True
    return (np.cumsum(is_present, dtype=np.int32) - 1)[shifted], offset + np.flatnonzero(is_present)
