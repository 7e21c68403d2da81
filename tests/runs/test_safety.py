"""What a run may and may not do to the files around it."""

import errno
import fcntl
import json
import resource
from contextlib import contextmanager
from pathlib import Path

import anndata
import numpy as np
import pytest

from jaxgen import InputError
from jaxgen.io import write_counts
from jaxgen.runs.directory import OutputDirectory, write_run
from jaxgen.runs.options import list_table_file


@contextmanager
def open_output(directory, names, manifest, inputs, *, force):
    with OutputDirectory(directory, names, force=force, inputs=inputs) as output:
        yield output
        output.publish_files(manifest)


def list_files(directory):
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))


@pytest.mark.parametrize("declared", [["genes.tsv"], []])
@pytest.mark.parametrize("name", ["out/genes.tsv", "link.tsv", "out"])
def test_an_input_is_never_overwritten(write_file, tmp_path, declared, name):
    genes = write_file("out/genes.tsv", "input")
    (tmp_path / "link.tsv").symlink_to(genes)
    with (
        pytest.raises(InputError, match="would overwrite it"),
        open_output(tmp_path / "out", declared, {}, [tmp_path / name], force=True) as output,
    ):
        output.write_files({"genes.tsv": "result"})
    assert list_files(tmp_path / "out") == ["genes.tsv"]
    assert genes.read_text() == "input"


def test_commands_protect_their_inputs(cli, write_file):
    for name in "d/counts.h5ad", "e/genes.tsv", "s/features.tsv":
        write_file(name, "input")
    for command in (
        "simulate eqtl --counts d/counts.h5ad --out d",
        "eqtl association x.h5ad --genotypes g.vcf --annotation e/genes.tsv --out e",
        "allelic rates x.h5ad --features s --out s",
    ):
        assert "would overwrite it" in cli(command, "--force", status=2)
    assert [path.read_text() for path in Path().glob("*/*")] == ["input"] * 3


def test_a_column_that_is_named_like_a_directory_is_no_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("time").mkdir()
    assert list_table_file("time") == []
    assert list_table_file(Path("time")) == [Path("time")]


@pytest.mark.parametrize(
    ("earlier_command", "inputs", "remaining"),
    [
        ("eqtl association", [], []),
        ("states fit", ["check.tsv"], ["check.tsv", "model", "model/model.json"]),
        ("simulate eqtl", [], ["check.tsv", "model", "model/model.json"]),
    ],
)
def test_force_replaces_a_run_unless_it_made_the_data(tmp_path, earlier_command, inputs, remaining):
    write_run(tmp_path, {"check.tsv": "", "model/model.json": ""}, {"command": earlier_command}, force=False)
    (tmp_path / "notes.txt").touch()
    paths = [tmp_path / name for name in inputs]
    with open_output(tmp_path, ["genes.tsv"], {"command": "eqtl interaction"}, paths, force=True) as output:
        output.write_files({"genes.tsv": ""})
    assert list_files(tmp_path) == sorted(["genes.tsv", "notes.txt", "run.json", *remaining])


def test_force_removes_nothing_outside_the_directory(write_file, tmp_path):
    outside = write_file("mine.txt", "mine")
    write_file("out/run.json", json.dumps({"files": ["../mine.txt", str(outside)]}))
    write_run(tmp_path / "out", {"a.tsv": ""}, {}, force=True)
    assert outside.read_text() == "mine"


def test_an_input_that_changes_during_the_run_is_an_error(write_file, tmp_path):
    path = write_file("input.tsv", "before")
    with (
        pytest.raises(InputError, match=r"input\.tsv: .*changed during the run"),
        open_output(tmp_path / "out", [], {}, [path], force=False),
    ):
        path.write_text("and after")
    assert list_files(tmp_path) == ["input.tsv"]


def test_logs_and_nested_runs_do_not_change_an_input_directory(write_file, tmp_path):
    model = write_file("fit/model.json", "{}")
    with open_output(tmp_path / "fit/first", [], {}, [tmp_path / "fit"], force=False):
        write_run(tmp_path / "fit/second", {"a.tsv": ""}, {}, force=False)
        write_file("fit/slurm-1.out", "progress")
        model.touch()
    assert (tmp_path / "fit/first/run.json").exists()


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_locking_on_a_mount_without_flock(tmp_path, monkeypatch, code):
    def raise_unsupported(*_):
        raise OSError(code, "flock is not supported")

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    with OutputDirectory(tmp_path, [], force=False), pytest.raises(InputError, match="another run"):
        write_run(tmp_path, {}, {}, force=True)
    write_run(tmp_path, {"a.tsv": ""}, {}, force=False)
    assert list_files(tmp_path) == ["a.tsv", "run.json"]


@pytest.mark.parametrize("size_limit", [100, 20_000, 90_000])
def test_a_full_disk_while_writing_hdf5(tmp_path, size_limit):
    adata = anndata.AnnData(np.ones((1000, 10)))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(InputError, match="File too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, limits[1]))
        try:
            write_run(tmp_path / "out", {"a.h5ad": lambda path: write_counts(adata, path)}, {}, force=False)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list_files(tmp_path) == []


@pytest.mark.parametrize(
    "command",
    [
        "simulate states --out a --out=b",
        "allelic screen x.h5ad --out a --covariates age --covariates sex",
        "states fit x.h5ad --out a --model scvi --early-stopping --no-early-stopping",
        "merge x --out a --out b",
    ],
)
def test_a_repeated_option_drops_no_value(cli, command):
    assert "is given 2 times" in cli(command, status=2)
    assert list_files(Path()) == []


def test_hidden_layers_beyond_the_memory_budget_are_refused(cli):
    write_counts(anndata.AnnData(np.ones((200, 60))), "a.h5ad")
    for hidden in "--hidden 1280000", "--hidden 50000 --hidden 50000":
        assert "--memory from 8 GB" in cli(f"states fit a.h5ad --model scvi --out out {hidden}", status=2)
