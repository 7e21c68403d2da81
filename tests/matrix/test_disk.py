"""A matrix on disk behaves as the same matrix in memory."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse

from jaxgen.matrix.disk import DiskSparseMatrix
from jaxgen.matrix.lines import split_by_entry_count
from jaxgen.matrix.operations import has_any_value, load_into_memory, map_chunks, take_columns, take_rows
from tests.matrix.budgets import create_memory_config

FORMATS = st.sampled_from(["csr", "csc"])
SHAPES = arrays.array_shapes(min_dims=2, max_dims=2, max_side=20)


@st.composite
def draw_matrices(draw):
    """Draw a dense array and its copy on disk, as a worker receives it. The third item owns the files."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    dense = rng.poisson(draw(st.sampled_from([1, 0.2, 0])), draw(SHAPES))
    convert = draw(st.sampled_from([np.asarray, sparse.csr_array, sparse.csc_array, sparse.csr_matrix]))
    memory = create_memory_config(draw(st.sampled_from([10, 40, 1000])))
    owner = DiskSparseMatrix.from_matrix(convert(dense), memory).asformat(draw(FORMATS))
    return dense, pickle.loads(pickle.dumps(owner)), owner


@given(draw_matrices(), st.data())
def test_selection_equals_numpy_indexing(matrices, data):
    dense, matrix, _ = matrices
    rows, columns = (np.array(data.draw(st.lists(st.integers(0, size - 1))), int) for size in dense.shape)
    selected = take_columns(take_rows(matrix, rows), columns)
    np.testing.assert_array_equal(load_into_memory(selected).toarray(), dense[rows][:, columns])


@given(draw_matrices(), st.data())
def test_slice_of_lines_equals_numpy_slicing(matrices, data):
    dense, matrix, _ = matrices
    lines = data.draw(st.slices(max(dense.shape)))
    index = (lines, slice(None)) if matrix.format == "csr" else (slice(None), lines)
    np.testing.assert_array_equal(matrix[index].toarray(), dense[index])


@given(draw_matrices())
def test_products_equal_dense_products(matrices):
    dense, matrix, _ = matrices
    np.testing.assert_array_equal(matrix @ dense.T, dense @ dense.T)
    np.testing.assert_array_equal(dense.T @ matrix, dense.T @ dense)


@given(draw_matrices(), st.sampled_from([0, 1]))
def test_sum_equals_dense_sum(matrices, axis):
    dense, matrix, _ = matrices
    np.testing.assert_array_equal(matrix.sum(axis), dense.sum(axis))


@given(draw_matrices())
def test_mapped_function_receives_the_rows_of_its_chunk(matrices):
    dense, matrix, _ = matrices
    weights = np.arange(len(dense))[:, None]
    result = map_chunks(lambda chunk, rows: chunk.multiply(weights[rows]), matrix)
    np.testing.assert_array_equal(load_into_memory(result).toarray(), dense * weights)


@given(draw_matrices())
def test_predicate_is_applied_to_every_chunk(matrices):
    dense, matrix, _ = matrices
    assert has_any_value(matrix, lambda values: values > 3) == (dense > 3).any()


@given(st.lists(st.integers(0, 30)), st.integers(1, 20))
def test_chunk_starts_at_each_multiple_of_the_entry_count(line_lengths, entry_count):
    indptr = np.cumsum([0, *line_lengths])
    starts = (np.flatnonzero(np.diff(indptr[:-1] // entry_count)) + 1).tolist()
    expected = list(map(slice, [0, *starts], [*starts, len(line_lengths)]))
    assert split_by_entry_count(indptr, entry_count) == expected


def test_partial_lines_are_rejected():
    with pytest.raises(IndexError, match=r"only the index \[rows\]"):
        DiskSparseMatrix.from_matrix(np.eye(3))[:, :2]
