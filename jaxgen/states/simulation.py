"""Simulating a time course with lineages and a batch effect."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.special import expit, softmax

from jaxgen import engine, io
from jaxgen.engine.session import Out
from jaxgen.runs.options import Options
from jaxgen.validation import require_ranges

MAX_ENTRIES = 10**9
_COUNTS_FILE = "counts.h5ad"
_CHUNK_VALUES = 2**22
_STAGE_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class _SimulationOptions(Options):
    cells: int
    features: int
    reads: float
    lineages: int
    batches: int
    batch_effect: float
    labelled: float
    seed: int

    def __post_init__(self) -> None:
        require_ranges(
            cells=(self.cells, 2, 10**7),
            features=(self.features, 2, 10**6),
            reads=(self.reads, 1, 10**6),
            lineages=(self.lineages, 1, 100),
            batches=(self.batches, 1, 100),
            batch_effect=(self.batch_effect, 0, 10),
            labelled=(self.labelled, 0, 1),
            seed=(self.seed, 0, np.inf),
        )
        require_ranges(entries=(self.cells * min(self.features, self.reads), 0, MAX_ENTRIES))


def simulate(
    *,
    cells: int = 3000,
    features: int = 2000,
    reads: float = 500,
    lineages: int = 3,
    batches: int = 2,
    batch_effect: float = 0.5,
    labelled: float = 0.8,
    seed: int = 0,
    out: Out = None,
    force: bool = False,
    quiet: bool = False,
) -> AnnData:
    """Simulate Poisson counts whose log rates switch on or off at some time, in all cells or in one lineage.

    Args:
        cells: The number of cells.
        features: The number of genes or peaks.
        reads: The median library size.
        lineages: The number of lineages.
        batches: The number of batches.
        batch_effect: The sd of a batch's effect on a log rate.
        labelled: The fraction of cells that have a stage.
        seed: The seed of the random numbers.
        out: A directory to write counts.h5ad to.
        force: Replace a finished run in `out`.
        quiet: Print nothing.

    Returns:
        Cells by features. `obs` has the true `time`, from 0 to 1; `stage`, its tercile; `lineage` and `batch`.
    """
    options = _SimulationOptions(
        cells=cells,
        features=features,
        reads=reads,
        lineages=lineages,
        batches=batches,
        batch_effect=batch_effect,
        labelled=labelled,
        seed=seed,
    )
    with engine.open_run(
        "simulate states",
        None,
        options,
        files=[_COUNTS_FILE],
        resume=engine.Resume.NOTHING,
        out=out,
        force=force,
        quiet=quiet,
    ) as session:
        adata = _simulate_time_course(options)
        session.publish_result(None, lambda: {_COUNTS_FILE: partial(io.write_counts, adata)})
    return adata


def _simulate_time_course(options: _SimulationOptions) -> AnnData:
    cell_count = options.cells
    feature_count = options.features
    rng = np.random.default_rng(options.seed)
    times = rng.random(cell_count)
    lineages = rng.integers(options.lineages, size=cell_count)
    batches = rng.integers(options.batches, size=cell_count)
    switch_times = rng.random(feature_count)
    sizes = options.reads * np.exp(0.4 * rng.normal(size=cell_count))
    changes = rng.normal(size=feature_count) + rng.normal(size=(options.lineages, feature_count))
    baselines = 0.7 * rng.normal(size=feature_count)
    baselines = baselines + options.batch_effect * rng.normal(size=(options.batches, feature_count))

    chunk_count = min(cell_count, 1 + cell_count * feature_count // _CHUNK_VALUES)
    chunks = []
    for rows in np.array_split(np.arange(cell_count), chunk_count):
        activations = expit(8 * (times[rows, None] - switch_times))
        log_rates = baselines[batches[rows]] + changes[lineages[rows]] * activations
        counts = rng.poisson(sizes[rows, None] * softmax(log_rates, axis=1))
        chunks.append(sparse.csr_array(counts.astype(np.int32)))

    is_labelled = rng.random(cell_count) < options.labelled
    columns = {
        "time": times,
        "stage": np.where(is_labelled, np.ceil(_STAGE_COUNT * times), np.nan),
        "lineage": pd.Categorical.from_codes(lineages, _create_names("lineage", options.lineages)),
        "batch": pd.Categorical.from_codes(batches, _create_names("batch", options.batches)),
    }
    obs = pd.DataFrame(columns, _create_names("cell", cell_count))
    return AnnData(sparse.vstack(chunks), obs, pd.DataFrame(index=_create_names("feature", feature_count)))


def _create_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]
