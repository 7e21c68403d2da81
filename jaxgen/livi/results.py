"""The tables of `associate`. A q-value needs all p-values, so the pairs are buffered on disk during the scan."""

import pathlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData

from jaxgen import io
from jaxgen.engine.statuses import OK
from jaxgen.io.tables import to_dataframe
from jaxgen.livi.columns import HITS_FILE, STATUSES, VARIANTS_FILE
from jaxgen.prep.annotations import make_storable
from jaxgen.runs.checkpoint import Arrays
from jaxgen.runs.directory import Files
from jaxgen.runs.manifest import Manifest
from jaxgen.runs.table_writer import TableWriter
from jaxgen.stats.multiple import benjamini_hochberg, compute_fdr_steps

HIT_FDR = 0.05
_PAIR_RECORD = np.dtype(
    [
        ("variant", "i4"),
        ("response", "i2"),
        ("status", "i1"),
        ("slope", "f4"),
        ("slope_se", "f4"),
        ("log_p", "f8"),
    ]
)
_PAIR_BUFFER = "pairs"
_CHUNK_ROWS = 2**20
_QUANTILE_COUNT = 4000


@dataclass(frozen=True)
class Associations:
    """The result of `associate`.

    Attributes:
        pairs: A row for each variant, effect and factor; None if they were streamed to `out`.
        variants: A row for each variant, with its best factor for each effect.
        hits: The pairs with q < 0.05, by ascending p-value.
        quantiles: For each effect, the number of pairs in each bin of −log₁₀ p, regardless of `max_p`.
        genes: For each factor, the four genes with the largest fraction of its Fisher information. It is empty
            for a table of embeddings.
        run: The manifest.
    """

    pairs: pd.DataFrame | None
    variants: pd.DataFrame
    hits: pd.DataFrame
    quantiles: dict[str, pd.Series]
    genes: dict[str, list[str]]
    run: Manifest

    def write_to_anndata(self, adata: AnnData, key: str | None = None) -> None:
        """Store the hits in `adata.uns`, in place.

        Args:
            adata: The AnnData to add to.
            key: The key in `uns`. By default, "associate".
        """
        adata.uns[key or "associate"] = make_storable(self.hits)


def create_result_files(result: Associations) -> Files:
    """Return the files of `result` other than the pairs, which are streamed."""
    return {VARIANTS_FILE: result.variants.to_parquet, HITS_FILE: io.format_table(result.hits)}


def summarise_hits(result: Associations) -> str:
    """Return the summary line of `result`."""
    hit_count = result.hits.variant_id.nunique()
    tested_count = (result.variants.status == "ok").sum()
    return f"{hit_count:,} of {tested_count:,} tested variants or traits have a pair with q < {HIT_FDR}."


class PairCollector:
    """Buffers the results of all tasks, and then corrects them for multiple testing within each effect.

    Args:
        variants: A row for each variant or trait.
        effects: The names of the groups of responses.
        factors: The names of the responses within each group.
        max_p: The largest p-value of a pair that is written.
        buffer_directory: An empty temporary directory.
    """

    def __init__(
        self,
        variants: pd.DataFrame,
        effects: Sequence[str],
        factors: pd.Index,
        max_p: float,
        buffer_directory: pathlib.Path,
    ) -> None:
        self._variants = variants
        self._effects = effects
        self._factors = factors
        self._max_p = max_p
        self._buffer_directory = buffer_directory
        self._summaries: list[Arrays] = []

    def add_part(self, part: Arrays) -> None:
        """Add the result of one task: arrays with a row for each variant, and a column for each response."""
        is_filtered = part["status"] != OK
        log_p = np.where(is_filtered[:, None], np.nan, part["log_p"])
        is_missing = np.isnan(log_p)
        failure_codes = np.where(is_filtered, part["status"], STATUSES.codes["no_information"])

        summary = {"af": part["af"], "status": np.where(is_missing.all(1), failure_codes, OK)}
        for effect, values in zip(self._effects, np.split(log_p, len(self._effects), axis=1), strict=True):
            is_tested = ~np.isnan(values)
            self._append_to_buffer(effect, np.exp(values[is_tested]))
            best_factors = np.where(is_tested, values, 1).argmin(1)
            summary[f"factor_{effect}"] = np.where(is_tested.any(1), best_factors, -1)
            summary[f"pval_{effect}"] = np.minimum(np.exp(np.fmin.reduce(values, 1)) * is_tested.sum(1), 1)
        self._summaries.append(summary)

        pairs = np.empty(log_p.shape, _PAIR_RECORD)
        pairs["variant"] = part["variant"][:, None]
        pairs["response"] = np.arange(log_p.shape[1])
        pairs["log_p"] = log_p
        pairs["status"] = np.where(is_missing, failure_codes[:, None], OK)
        for name in "slope", "slope_se":
            pairs[name] = np.where(is_missing, np.nan, part[name])
        if self._max_p < 1:
            # A p-value is at most its q-value, so this retains all hits.
            pairs = pairs[log_p <= np.log(max(self._max_p, HIT_FDR))]
        self._append_to_buffer(_PAIR_BUFFER, pairs)

    def write_pairs(self, writer: TableWriter) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
        """Append the pairs with their q-values to `writer`. Return the hits, and each effect's quantiles."""
        fdr_steps = []
        quantiles = {}
        for effect in self._effects:
            p_values = self._sort_p_values(effect)
            fdr_steps.append(compute_fdr_steps(p_values))
            quantiles[effect] = _compute_quantiles(p_values)
        variant_ids = _to_arrow_strings(self._variants.variant_id)
        response_names = _to_arrow_strings([*self._factors] * len(self._effects))
        effect_names = _to_arrow_strings(self._effects)
        status_names = _to_arrow_strings(STATUSES.names)

        hits = []
        for records in self._iter_pair_chunks():
            # The fields of a record array are strided, and contiguous copies are faster to work on.
            log_p = records["log_p"].copy()
            responses = records["response"].copy()
            effect_indices = responses // len(self._factors)
            p_values = np.exp(log_p)
            q_values = np.full(len(records), np.nan)
            for effect_index, (edges, step_values) in enumerate(fdr_steps):
                rows = np.flatnonzero((effect_indices == effect_index) & ~np.isnan(p_values))
                q_values[rows] = step_values[edges.searchsorted(p_values[rows])]
            table = pa.table(
                {
                    "variant_id": variant_ids.take(records["variant"]),
                    "factor": response_names.take(responses),
                    "effect": effect_names.take(effect_indices),
                    "slope": records["slope"],
                    "slope_se": records["slope_se"],
                    "pval_nominal": p_values,
                    "mlog10p": np.abs(log_p) / np.log(10),
                    "qval": q_values,
                    "status": status_names.take(records["status"]),
                }
            )
            writer.append_rows(table if self._max_p == 1 else table.filter(p_values <= self._max_p))
            hits.append(table.filter(q_values < HIT_FDR).drop_columns("status"))
        return to_dataframe(pa.concat_tables(hits).sort_by([("mlog10p", "descending")])), quantiles

    def build_variant_table(self) -> pd.DataFrame:
        """Return the variants with the `VARIANT_COLUMNS` and a status."""
        columns = {
            name: np.concatenate([part[name] for part in self._summaries]) for name in self._summaries[0]
        }
        table = self._variants.assign(af=columns["af"])
        for effect in self._effects:
            table[f"factor_{effect}"] = pd.Categorical.from_codes(columns[f"factor_{effect}"], self._factors)
            table[f"pval_{effect}"] = columns[f"pval_{effect}"]
            table[f"qval_{effect}"] = benjamini_hochberg(table[f"pval_{effect}"].to_numpy())
        return table.assign(status=pd.Categorical.from_codes(columns["status"], pd.Index(STATUSES.names)))

    def _append_to_buffer(self, name: str, array: np.ndarray) -> None:
        with (self._buffer_directory / name).open("ab") as file:
            file.write(array.tobytes())

    def _sort_p_values(self, effect: str) -> np.ndarray:
        """Sort the buffered p-values of `effect` on disk, and return them as a memory map."""
        path = self._buffer_directory / effect
        p_values = np.memmap(path, float, "r+") if path.stat().st_size else np.zeros(0)
        p_values.sort()
        return p_values

    def _iter_pair_chunks(self) -> Iterator[np.ndarray]:
        """Yield the buffered records, in at least one chunk so that an empty table has its schema."""
        path = self._buffer_directory / _PAIR_BUFFER
        for offset in range(0, max(path.stat().st_size, 1), _CHUNK_ROWS * _PAIR_RECORD.itemsize):
            yield np.fromfile(path, _PAIR_RECORD, _CHUNK_ROWS, offset=offset)


def _compute_quantiles(sorted_p_values: np.ndarray) -> pd.Series:
    """Count the p-values in bins of geometrically spaced ranks, indexed by ascending −log₁₀ p."""
    count = len(sorted_p_values)
    ranks = np.unique(np.geomspace(1, max(count, 1), _QUANTILE_COUNT).round().astype(int))[:count]
    return pd.Series(np.diff(ranks, prepend=0), -np.log10(sorted_p_values[ranks - 1].clip(1e-300)))[::-1]


def _to_arrow_strings(values: Sequence[str] | pd.Series | np.ndarray) -> pa.Array:
    return pa.array(np.asarray(values, object), pa.large_string())
