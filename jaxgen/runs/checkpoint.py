"""The directory in which an unfinished run stores its progress, with the identity of the call that made it."""

import json
import pathlib
import shutil
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypedDict

import numpy as np

from jaxgen.errors import InputError, format_names, report_read_errors
from jaxgen.io.formats import Path
from jaxgen.runs.checksums import UNFINISHED
from jaxgen.runs.directory import OutputDirectory
from jaxgen.runs.manifest import Manifest

Arrays = dict[str, np.ndarray]

_STATE_FILE = "state.json"


class CheckpointState(TypedDict):
    """What an unfinished run was called with."""

    inputs: dict[str, str]
    """A digest of each argument, and of all else that the stored results depend on."""
    shard: list[int] | None
    """The shard's number from 1, and the number of shards."""
    gigabytes: float
    """The memory budget, which determines the boundaries of the tasks."""
    task_factor: int
    """`MemoryConfig.task_factor`, which does so too."""
    manifest: Manifest
    """From which `merge` repeats the call."""


class Checkpoint:
    """Named sets of arrays, each stored atomically. The directory is removed when the run is published.

    Args:
        output: The open output directory.
        state: The identity of this call.

    Raises:
        InputError: If `output` holds the progress of another call, and is not forced.
    """

    def __init__(self, output: OutputDirectory, state: CheckpointState) -> None:
        self._output = output
        self._state = state
        self._directory = output.directory / UNFINISHED
        if not self._is_resumable():
            shutil.rmtree(self._directory, ignore_errors=True)
        output.checkpoint_directory = self._directory

    def has_arrays(self, name: str) -> bool:
        """Return whether arrays are stored under `name`."""
        return (self._directory / f"{name}.npz").exists()

    def read_arrays(self, name: str) -> Arrays | None:
        """Return the arrays stored under `name`, or None if they are absent or damaged."""
        return read_checkpoint_arrays(self._output.directory, name)

    def write_arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        """Store `arrays` under `name`."""
        self.write_state()
        self._write_file(f"{name}.npz", partial(write_npz, arrays=arrays))

    def write_state(self) -> None:
        """Store the identity of the call, unless it is already stored."""
        if not (self._directory / _STATE_FILE).exists():
            self._write_file(_STATE_FILE, lambda path: path.write_text(json.dumps(self._state), "utf-8"))

    def _write_file(self, name: str, write: Callable[[pathlib.Path], object]) -> None:
        with self._output.report_write_errors():
            write(draft := self._output.staging_directory / name)
            self._directory.mkdir(exist_ok=True)
            draft.replace(self._directory / name)

    def _is_resumable(self) -> bool:
        if not has_checkpoint(self._output.directory):
            return False
        stored = read_checkpoint_state(self._output.directory)
        changed = list_changed_inputs(stored, self._state)
        if stored["shard"] != self._state["shard"]:
            changed.append("shard")
        if changed and not self._output.force:
            raise InputError(
                f"the directory holds an unfinished run with another {format_names(changed)}. Repeat that run's "
                "call to resume it, choose another `out`, or add `force=True` to discard it.",
                self._output.directory,
            )
        return not changed


def write_npz(path: pathlib.Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write `arrays` to the .npz file at `path`. An array that would need a pickle raises ValueError."""
    np.savez(path, allow_pickle=False, **arrays)


def has_checkpoint(run_directory: Path) -> bool:
    """Return whether `run_directory` holds an unfinished run or a shard."""
    return pathlib.Path(run_directory, UNFINISHED, _STATE_FILE).exists()


def read_checkpoint_state(run_directory: Path) -> CheckpointState:
    """Return the identity of the unfinished run or shard in `run_directory`."""
    with report_read_errors(run_directory, "the directory of a shard or an unfinished run"):
        return json.loads(pathlib.Path(run_directory, UNFINISHED, _STATE_FILE).read_text("utf-8"))


def read_checkpoint_arrays(run_directory: Path, name: str) -> Arrays | None:
    """Return the arrays that the checkpoint of `run_directory` has under `name`, or None if absent or damaged."""
    path = pathlib.Path(run_directory, UNFINISHED, f"{name}.npz")
    with suppress(OSError, EOFError, ValueError, zipfile.BadZipFile), np.load(path) as file:
        return dict(file)
    return None


def list_changed_inputs(first: CheckpointState, second: CheckpointState) -> list[str]:
    """Return the names of the inputs whose digests differ between two calls."""
    return sorted({name for name, _ in first["inputs"].items() ^ second["inputs"].items()})
