import pickle
import threading

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.tree_util import Partial
from scipy import sparse

from jaxgen import engine
from jaxgen.engine import ragged
from jaxgen.matrix import column_chunks
from jaxgen.memory import MemoryConfig
from tests.engine.scans import RangeScan, run_in_memory


def compute_scaled_sum(values, scale):
    return scale * values.sum()


def create_ragged(lengths, widths):
    values = np.arange(sum(lengths), dtype=np.int32) % 7
    return engine.pack_ragged(np.cumsum([0, *lengths]), [values], engine.RaggedShapes(widths, 400, 2**21))


@given(st.lists(st.integers(0, 100), min_size=1, max_size=300))
def test_padding_changes_no_result(lengths):
    data = create_ragged(lengths, (8, 30, 100))
    scales = np.arange(400, dtype=np.int32)
    sums = [part.sum() for part in np.split(data.arrays[0], np.cumsum(lengths))[:-1]]
    actual = engine.map_ragged(Partial(compute_scaled_sum), data, scales)
    np.testing.assert_array_equal(np.asarray(actual)[: len(lengths)], sums * scales[: len(lengths)])


def test_compilations_are_bounded_for_any_lengths():
    traces = []

    def record_trace(values):
        traces.append(len(values))
        return values.sum()

    rng = np.random.default_rng(0)
    lengths = np.exp(rng.uniform(0, 9, 500)).astype(int)
    widths = engine.plan_widths(lengths, shape_cost=0)
    for _ in range(3):
        engine.map_ragged(Partial(record_trace), create_ragged(rng.choice(lengths, 400), widths))
    assert sorted(traces) == list(widths)
    assert len(widths) == ragged.MAX_WIDTHS


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_column_chunks_cover_the_matrix(convert, monkeypatch):
    monkeypatch.setattr(column_chunks, "TASK_ENTRIES", 500)
    matrix = np.random.default_rng(0).poisson(0.7, (30, 200))
    cells = np.arange(0, 30, 2)
    reader = column_chunks.ColumnChunkReader([convert(matrix)], cells, MemoryConfig())
    assert len(reader.tasks) > 4
    chunks = [reader.read_chunks(task)[0] for task in pickle.loads(pickle.dumps(reader.tasks))]
    np.testing.assert_array_equal(sparse.hstack(chunks).toarray(), matrix[cells])


def test_results_are_float64_in_task_order():
    parts = run_in_memory(RangeScan(lambda task: {"start": jnp.full(1, float(task.start))}))
    assert [(part["start"][0], part["start"].dtype) for part in parts] == [(i, np.float64) for i in range(30)]
    assert jnp.ones(1).dtype == np.float32


def test_a_failure_stops_the_threads():
    started = []
    thread_count = threading.active_count()

    def raise_error(task):
        started.append(task)
        raise OSError("unreadable")

    with pytest.raises(OSError, match="unreadable"):
        run_in_memory(RangeScan(raise_error, 100))
    assert len(started) < 100
    assert threading.active_count() <= thread_count
