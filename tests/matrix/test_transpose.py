"""Converting between CSR and CSC on disk: the result, and the amount of I/O."""

from collections import defaultdict
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from jaxgen.matrix import transpose
from jaxgen.matrix.disk import DiskSparseMatrix
from jaxgen.matrix.operations import load_into_memory
from jaxgen.matrix.scratch import ScratchFile
from tests.matrix.budgets import create_memory_config

CHUNK_ENTRIES = 512
ENTRY_BYTES = 8  # an int32 index and a float32 value


def create_uniform_matrix(row_count, column_count, density=0.5):
    is_stored = np.random.default_rng(0).random((row_count, column_count)) < density
    return sparse.csr_array(is_stored, dtype=np.float32)


def measure_conversion(matrix):
    """Convert `matrix` to CSC, check the result, and return the byte count of each read and write by its kind."""
    byte_counts = defaultdict(list)
    source = DiskSparseMatrix.from_matrix(matrix, create_memory_config(CHUNK_ENTRIES))
    read_input = type(source.lines).__getitem__
    read = ScratchFile.read
    append = ScratchFile.append

    def record_input_read(lines, index):
        chunk = read_input(lines, index)
        byte_counts["input read"].append(chunk.nnz * ENTRY_BYTES)
        return chunk

    def record_read(file, starts, stops):
        byte_counts["read"].extend((stops - starts) * file.dtype.itemsize)
        return read(file, starts, stops)

    def record_write(file, values):
        byte_counts["write"].append(values.size * file.dtype.itemsize)
        append(file, values)

    with (
        mock.patch.object(type(source.lines), "__getitem__", record_input_read),
        mock.patch.multiple(ScratchFile, read=record_read, append=record_write),
    ):
        converted = source.asformat("csc")
    assert not (load_into_memory(converted) != matrix).nnz
    return byte_counts


@st.composite
def draw_noncanonical_matrices(draw):
    """Draw a CSR array with unsorted and repeated indices, empty lines, and columns of very different lengths."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    shape = (draw(st.integers(1, 25)), draw(st.integers(1, 25)))
    indptr = np.cumsum(np.r_[0, rng.poisson(draw(st.sampled_from([4, 1, 0])), shape[0])])
    probabilities = rng.dirichlet(np.full(shape[1], draw(st.sampled_from([0.2, 10]))))
    indices = rng.choice(shape[1], indptr[-1], p=probabilities)
    if draw(st.booleans()):
        indices.sort()  # the first chunk then has none of the later columns
    dtype = draw(st.sampled_from([np.float32, np.float64, np.uint16, np.int64]))
    return sparse.csr_array((rng.integers(1, 9, len(indices)).astype(dtype), indices, indptr), shape)


@settings(max_examples=60)
@given(
    draw_noncanonical_matrices(), st.booleans(), st.sampled_from([3, 1, 16, 1000]), st.sampled_from([2, 512])
)
def test_conversion_equals_scipy(matrix, is_transposed, chunk_entries, max_bucket_count):
    matrix = matrix.T if is_transposed else matrix
    format = "csr" if is_transposed else "csc"
    expected = matrix.asformat(format)
    expected.sum_duplicates()
    with mock.patch.object(transpose, "_MAX_BUCKET_COUNT", max_bucket_count):
        converted = DiskSparseMatrix.from_matrix(matrix, create_memory_config(chunk_entries)).asformat(format)
    actual = converted[:, :]
    assert (actual.format, actual.shape, actual.dtype) == (format, expected.shape, expected.dtype)
    for name in "indptr", "indices", "data":
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


@given(draw_noncanonical_matrices(), st.sampled_from(["csr", "csc"]), st.sampled_from([16, 1000]))
def test_conversion_does_not_modify_its_input(matrix, format, chunk_entries):
    original = matrix.copy()
    DiskSparseMatrix.from_matrix(matrix, create_memory_config(chunk_entries)).asformat(format)
    for name in "indptr", "indices", "data":
        np.testing.assert_array_equal(getattr(matrix, name), getattr(original, name))


def test_dense_input_may_start_with_an_empty_chunk():
    dense = np.tril(np.ones((12, 12), np.float16), -6)
    converted = DiskSparseMatrix.from_matrix(dense, create_memory_config(4)).asformat("csc")
    np.testing.assert_array_equal(converted[:, :].toarray(), dense)


@pytest.mark.parametrize("shape", [(64, 64), (256, 64), (64, 256), (256, 256)])
def test_reads_are_linear_in_the_entry_count(shape):
    """From 4 to 64 chunks. Reading every output chunk from every input chunk would take 128 reads a chunk at 64."""
    matrix = create_uniform_matrix(*shape)
    byte_counts = measure_conversion(matrix)
    assert sum(byte_counts["input read"]) == matrix.nnz * ENTRY_BYTES
    assert len(byte_counts["read"]) <= 5 * matrix.nnz / CHUNK_ENTRIES
    assert sum(byte_counts["read"]) <= 1.5 * matrix.nnz * ENTRY_BYTES


def test_bytes_written_do_not_grow_with_chunks_times_columns():
    matrix = create_uniform_matrix(64, 20_000, density=0.005)
    indptr_bytes = 8 * matrix.shape[1]
    # The buckets and the output each hold every entry. A segment of one entry adds its line and its offset.
    assert sum(measure_conversion(matrix)["write"]) <= 1.01 * (
        matrix.nnz * (2 * ENTRY_BYTES + 12) + indptr_bytes
    )


def test_maximum_bucket_count_bounds_the_writes_of_a_chunk(monkeypatch):
    monkeypatch.setattr(transpose, "_MAX_BUCKET_COUNT", 8)
    matrix = create_uniform_matrix(256, 256)
    # Each of two passes appends a chunk to the 4 files of about 8 buckets. One pass would append to 64 buckets.
    assert len(measure_conversion(matrix)["write"]) <= 2 * 4 * 11 * matrix.nnz / CHUNK_ENTRIES


def test_unrepresentative_first_chunk_costs_one_more_pass():
    matrix = sparse.csr_array(sparse.block_diag([create_uniform_matrix(32, 32)] * 32))
    assert sum(measure_conversion(matrix)["read"]) <= 2.2 * matrix.nnz * ENTRY_BYTES


@pytest.mark.parametrize("block_count", [1, 16])
def test_no_read_exceeds_the_memory_budget(block_count):
    matrix = sparse.csr_array(sparse.block_diag([create_uniform_matrix(32, 64)] * block_count))
    longest_line = 32
    assert max(measure_conversion(matrix)["read"]) <= 4 * (1.5 * CHUNK_ENTRIES + longest_line)


def test_single_chunk_is_written_without_buckets():
    assert not measure_conversion(create_uniform_matrix(16, 16))["read"]


def test_buckets_are_deleted(tmp_path):
    memory = create_memory_config(CHUNK_ENTRIES, tmp_path)
    converted = DiskSparseMatrix.from_matrix(create_uniform_matrix(64, 64), memory).asformat("csc")
    output_bytes = converted.nnz * ENTRY_BYTES + converted.indptr.nbytes
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) == output_bytes
