"""Temporary files."""

import pickle

import numpy as np
import pytest

from jaxgen import InputError
from jaxgen.matrix.scratch import ScratchFile


@pytest.fixture
def scratch_file(tmp_path):
    file = ScratchFile(np.int16, tmp_path)
    file.append(np.arange(4))
    file.append(np.arange(4, 10))
    return file


def test_ranges_are_read_in_the_requested_order(scratch_file):
    assert scratch_file.read(np.array([7, 2, 3]), np.array([10, 2, 5])).tolist() == [7, 8, 9, 3, 4]


def test_file_is_deleted_with_its_owner(tmp_path):
    file = ScratchFile(np.uint8, tmp_path)
    assert list(tmp_path.iterdir()) == [file.path]
    del file
    assert not list(tmp_path.iterdir())


def test_pickled_copy_does_not_delete_the_file(scratch_file):
    pickle.loads(pickle.dumps(scratch_file))
    assert scratch_file.map_array().tolist() == list(range(10))


def test_truncated_file_is_an_error(scratch_file):
    scratch_file.path.write_bytes(b"\0" * 6)
    with pytest.raises(InputError, match="expected 20 bytes at offset 0"):
        scratch_file.read(np.array([0]), np.array([10]))


def test_write_error_names_the_directory(tmp_path):
    with pytest.raises(InputError, match="absent: cannot write a temporary file"):
        ScratchFile(np.uint8, tmp_path / "absent")
