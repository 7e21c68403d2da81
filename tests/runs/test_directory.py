import errno

import pytest

from jaxgen import InputError
from jaxgen.runs.directory import check_output_directory, write_run


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("failure", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), InputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failed_write_leaves_earlier_results_intact(tmp_path, failure, raised):
    write_run(tmp_path, {"a.tsv": "old", "b.tsv": "old"}, {}, force=False)
    before = read_files(tmp_path)

    def write_then_fail(path):
        path.write_text("half")
        raise failure

    with pytest.raises(raised):
        write_run(tmp_path, {"a.tsv": "new", "b.tsv": write_then_fail}, {}, force=True)
    assert read_files(tmp_path) == before


def test_other_files_are_replaced_only_with_force(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="force=True"):
        write_run(tmp_path, {"notes.txt": "theirs"}, {}, force=False)
    write_run(tmp_path, {"a.tsv": "new"}, {}, force=True)
    assert read_files(tmp_path)["notes.txt"] == b"mine"
    with pytest.raises(InputError, match="not a writable directory"):
        check_output_directory(tmp_path / "notes.txt/run", [], force=True)
