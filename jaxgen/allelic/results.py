"""The results of the allelic commands, built from the arrays of their scans, with their files and summaries."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.special import log_ndtr

from jaxgen import io
from jaxgen.allelic.columns import (
    CORRELATIONS_FILE,
    FEATURES_FILE,
    GROUP_COLUMNS,
    RATE_COLUMNS,
    RATES_FILE,
    REPORTED_FDR,
    STATUSES,
    list_screen_columns,
)
from jaxgen.allelic.counts import AlleleCounts
from jaxgen.allelic.scan import LAYER_PREFIX
from jaxgen.engine.statuses import OK
from jaxgen.matrix.operations import load_into_memory
from jaxgen.prep.annotations import to_labels
from jaxgen.prep.embeddings import collect_cell_views
from jaxgen.prep.patterns import add_patterns
from jaxgen.runs.checkpoint import Arrays
from jaxgen.runs.directory import Files
from jaxgen.stats.multiple import build_p_columns

# The rates that are converted to float64 at a time, for their correlations.
_CHUNK_VALUES = 2**22


def build_screen_table(columns: Arrays, features: pd.DataFrame, tests: tuple[str, ...]) -> pd.DataFrame:
    """Return the result of `screen`, with the p-values and q-values of each of the `tests`."""
    table = _join_features(features, columns)
    for test in tests:
        table = table.assign(**build_p_columns(table[f"log_p_{test}"].to_numpy(), f"_{test}"))
    return table.reindex(columns=list_screen_columns(tests, has_variants="variant_id" in table))


def build_group_table(columns: Arrays, features: pd.DataFrame, levels: pd.Index) -> pd.DataFrame:
    """Return the result of `groups`, with a row for each of the `features` and `levels`."""
    rows = features.loc[features.index.repeat(len(levels))].reset_index(drop=True)
    rows["group"] = np.tile(to_labels(pd.Series(levels)).astype(str), len(features))
    table = _join_features(rows, columns)
    log_p = np.log(2) + log_ndtr(-table.z.abs().to_numpy())
    return table.assign(**build_p_columns(log_p)).filter(GROUP_COLUMNS)


def build_rates(
    arrays: Arrays, counts: AlleleCounts, adata: AnnData, rows: np.ndarray, states: np.ndarray, state: object
) -> AnnData:
    """Return the result of `rates`, for the cells `rows` of `adata` with the scaled `states` of the user's `state`."""
    columns = {name: values for name, values in arrays.items() if not name.startswith(LAYER_PREFIX)}
    var = _join_features(counts.features, columns).filter(RATE_COLUMNS)
    layers = {
        name.removeprefix(LAYER_PREFIX): x[: len(var)].T for name, x in arrays.items() if name not in columns
    }
    for name, matrix in ("total", counts.total), ("allele1", counts.allele1):
        layers[name] = sparse.csr_array(load_into_memory(matrix), dtype=np.float32)[rows]
    obs, embeddings = collect_cell_views(adata, rows, state)
    rates = AnnData(
        layers.pop("rate"), obs, var.set_index("feature"), obsm=embeddings | {"state": states}, layers=layers
    )
    add_patterns(rates, layers.get("adjusted", rates.X), layers.get("adjusted_sd", layers["sd"]))
    return rates


def compute_correlations(rates: AnnData, scores: pd.DataFrame) -> pd.DataFrame:
    """Return Pearson's correlations of the adjusted `rates` with the `scores`, over the cells that have each."""
    is_observed = scores.notna().to_numpy(float)
    centred = (scores - scores.mean()).fillna(0).to_numpy(float)
    adjusted = rates.layers.get("adjusted", rates.X)
    parts = []
    for chunk in np.array_split(adjusted.T, 1 + adjusted.size // _CHUNK_VALUES):
        x = chunk - chunk.mean(1, float, keepdims=True)
        rate_squares = x**2 @ is_observed - (x @ is_observed) ** 2 / np.maximum(is_observed.sum(0), 1)
        squares = rate_squares * (centred**2).sum(0)
        parts.append(x @ centred / np.sqrt(np.where(squares > 0, squares, np.nan)))
    return pd.DataFrame(np.vstack(parts), rates.var_names, scores.columns)


def format_rate_files(rates: AnnData) -> Files:
    files: dict[str, str | Callable[[Path], object]] = {
        RATES_FILE: partial(io.write_counts, rates),
        FEATURES_FILE: io.format_table(rates.var.reset_index()),
    }
    if "correlations" in rates.varm:
        wide = rates.varm["correlations"].rename_axis(index="feature", columns="score")
        files[CORRELATIONS_FILE] = io.format_table(
            wide.stack(future_stack=True).reset_index(name="correlation")
        )
    return files


def summarise_hits(name: str, q_values: pd.Series) -> str:
    """Return a line that counts the significant `q_values` of the test with this `name`."""
    hit_count = (q_values < REPORTED_FDR).sum()
    return f"{name}: {hit_count:,} of {q_values.count():,} tests have q < {REPORTED_FDR}."


def _join_features(features: pd.DataFrame, columns: Arrays) -> pd.DataFrame:
    """Add a scan's `columns` to `features`, and decode the statuses. A feature's status precedes the scan's."""
    # A scan without features has computed one placeholder, which this drops.
    results = {name: values[: len(features)] for name, values in columns.items()}
    codes = np.where(features.status == OK, results["status"], features.status)
    return features.assign(**results | {"status": STATUSES.names[codes]})
