"""A screen that is killed and resumed, or divided into shards, gives the same result."""

import errno
import multiprocessing
import os
import signal
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxgen
from jaxgen import InputError, engine
from jaxgen.matrix import column_chunks
from jaxgen.runs.checksums import UNFINISHED
from jaxgen.runs.directory import OutputDirectory
from jaxgen.runs.training_checkpoint import TrainingCheckpoint
from tests.engine.scans import DataOptions, RangeScan

SCREEN = "allelic screen counts.h5ad --state X_state --tests het"


def run_squares(out, on_task_20=None, data=1, force=False):
    """Run a minimal screen into `out`, and return the numbers of the tasks that it computed."""
    computed = set()

    def compute_square(task):
        if on_task_20 and task.number == 20:
            on_task_20()
        computed.add(task.number)
        return {"square": np.array(task.number**2)}

    with engine.open_run(
        "squares", None, DataOptions(data=data), files=["squares.txt"], out=out, force=force, quiet=True
    ) as session:
        parts = engine.run_scan(RangeScan(compute_square), session)
        session.publish_result(None, lambda: {"squares.txt": str([int(part["square"]) for part in parts])})
    assert (out / "squares.txt").read_text() == str([i**2 for i in range(30)])
    assert {path.name for path in out.iterdir()} == {"squares.txt", "run.json"}
    return computed


def raise_interrupt():
    raise KeyboardInterrupt


def run_until_killed(out, function_name, call_number):
    """Send SIGKILL after that call of `function_name`, a function of os or of NumPy."""
    module = os if hasattr(os, function_name) else np
    original = getattr(module, function_name)
    calls = count(1)

    def call_then_kill(*args, **options):
        result = original(*args, **options)
        return os.kill(os.getpid(), signal.SIGKILL) if next(calls) == call_number else result

    setattr(module, function_name, call_then_kill)
    run_squares(out)


def test_a_run_resumes_wherever_it_is_killed(tmp_path):
    # Before any task is stored, with one half stored, between tasks, and with the results half published.
    points = [("replace", 1), ("savez", 10), ("replace", 21), ("fsync", 1), ("replace", 32)]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    for (function_name, call_number), finished in zip(points, [0, 9, 20, 30, 30], strict=True):
        out = tmp_path / f"{function_name}{call_number}"
        process = context.Process(target=run_until_killed, args=(out, function_name, call_number))
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL and not (out / "run.json").exists()
        if finished:
            (out / UNFINISHED / "1-2.npz").write_bytes(b"PK")
        assert run_squares(out) == {1, *range(finished, 30)}


@pytest.mark.parametrize("method", ["states", "pathways"])
@pytest.mark.slow
def test_a_resumed_fit_equals_an_uninterrupted_one(tmp_path, monkeypatch, method):
    adata = jaxgen.states.simulate(cells=200, features=60, reads=50)
    fit = {
        "states": partial(jaxgen.states.fit, adata, "ldvae", latent=2, hidden=[8], epochs=30, batch_size=32),
        "pathways": partial(
            jaxgen.pathways.fit, adata, {"set": [*adata.var_names[:25]]}, noise="hurdle", sparse=0
        ),
    }[method]
    expected = fit()
    save_state = TrainingCheckpoint.save_state
    calls = count(1)

    def save_then_interrupt(self, state):
        self._next_save_time = 0
        save_state(self, state)
        if next(calls) == 4:
            raise_interrupt()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingCheckpoint, "save_state", save_then_interrupt)
        fit(out=tmp_path)
    with pytest.raises(InputError, match="another 'seed'"):
        fit(out=tmp_path, seed=1)
    resumed = fit(out=tmp_path)
    assert "Resuming the fit." in resumed.run["notes"] and not (tmp_path / UNFINISHED).exists()
    pd.testing.assert_frame_equal(resumed.states, expected.states, atol=1e-6)
    assert resumed.run.get("kept_epoch") == expected.run.get("kept_epoch")


@pytest.fixture
def interrupted_run(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_squares(tmp_path, raise_interrupt)
    return tmp_path


def test_a_full_disk_loses_no_stored_task(interrupted_run, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InputError, match="Free some space"):
        patch.setattr(np, "savez", raise_disk_full)
        run_squares(interrupted_run)
    assert min(run_squares(interrupted_run)) == 20


def test_changed_arguments_are_refused_unless_forced(interrupted_run):
    with pytest.raises(InputError, match="unfinished run with another 'data'"):
        run_squares(interrupted_run, data=np.ones(3))
    assert len(run_squares(interrupted_run, data=2, force=True)) == 30


def test_two_runs_cannot_share_a_directory(tmp_path):
    with OutputDirectory(tmp_path, [], force=True), pytest.raises(InputError, match="another run"):
        run_squares(tmp_path)
    run_squares(tmp_path)


def test_merged_shards_equal_the_allelic_screen(cli, monkeypatch):
    monkeypatch.setattr(column_chunks, "TASK_FEATURES", 8)
    adata = jaxgen.allelic.simulate(cells=200, features=30, dims=2)
    jaxgen.io.write_counts(adata, "counts.h5ad")
    cli(f"{SCREEN} --out whole")
    for i in 1, 2, 3:
        assert f"Shard {i}/3 is done" in cli(f"{SCREEN} --shard {i}/3 --out {i}")
    cli("merge 3 1 2 --out merged")
    assert Path("merged/features.tsv").read_text() == Path("whole/features.tsv").read_text()

    assert "'1/3', '3/3'" in cli("merge 1 3 --out other", status=2)
    cli(f"{SCREEN} --min-cells 11 --shard 2/3 --out odd")
    assert "another 'min_cells'" in cli("merge 1 odd 3 --out other", status=2)
    assert "one of the shards" in cli("merge 1 2 3 --out 1 --force", status=2)
    next(Path("2", UNFINISHED).glob("*.npz")).unlink()
    assert "unfinished or damaged" in cli("merge 1 2 3 --out other", status=2)
    adata.X.data[0] += 1
    Path("counts.h5ad").unlink()  # which the commands of this process may still hold open
    jaxgen.io.write_counts(adata, "counts.h5ad")
    assert "its SHA-256 differs" in cli("merge 1 2 3 --out other", status=2)
    assert not Path("other").exists()


def test_no_call_ignores_a_shard():
    adata = jaxgen.states.simulate(cells=50, features=20, reads=30)
    with pytest.raises(InputError, match="`states fit` cannot be divided"), engine.shard(1, 2):
        jaxgen.states.fit(adata, "scvi")
    with pytest.raises(InputError, match="no call in this block ran as shard 1/2"), engine.shard(1, 2):
        pass
