"""Output directories, into which a command's results are published atomically beside their manifest."""

import json
import os
import pathlib
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from typing import Self

from jaxgen.errors import InputError
from jaxgen.io.formats import Path
from jaxgen.runs.checksums import MANIFEST, PARTIAL, compute_checksums
from jaxgen.runs.locks import lock_directory
from jaxgen.runs.manifest import FORMAT_VERSION, Manifest

Files = Mapping[str, str | Callable[[pathlib.Path], object]]
"""For each file name, the text, or a function that writes the file at a path."""

REPORT = "report.html"
# Lists the files that are being published. After a kill, they may be replaced without `force`.
_MOVING = ".moving"
# Any run replaces these, so that neither outlives the results that it describes.
_DESCRIPTIONS = (MANIFEST, REPORT)
_RECORDED_PACKAGES = ("jaxgen", "jax", "jaxlib", "numpy", "scipy", "anndata")


def check_output_directory(directory: Path, names: Iterable[str], *, force: bool) -> None:
    """Raise InputError if `directory` is not writable or, without `force`, has a file of one of the `names`."""
    directory = pathlib.Path(directory)
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"{existing} is not a writable directory. Choose another `out`.", directory)
    marker = directory / _MOVING
    replaceable = marker.read_text("utf-8").splitlines() if marker.exists() else []
    candidates = dict.fromkeys((*_DESCRIPTIONS, *names))
    conflicts = [name for name in candidates if (directory / name).exists() and name not in replaceable]
    if conflicts and not force:
        raise InputError(
            f"the directory already holds {', '.join(conflicts)}. Choose another `out`, or add `force=True`.",
            directory,
        )


class OutputDirectory:
    """A context manager for a run that is being written. Files are staged, and `publish_files` moves them all in.

    Until then a full disk, an error or an interrupt leaves earlier results unchanged.

    Args:
        directory: The run directory.
        names: The results that the run will write, which are checked before any work is done.
        force: Whether to replace an earlier run.
        inputs: The files and directories that the run reads. No result may replace one, and none may change.
    """

    staging_directory: pathlib.Path
    scratch_directory: pathlib.Path
    """For temporary files. The workers of a cluster can read it."""
    input_checksums: dict[str, str]
    checkpoint_directory: pathlib.Path | None = None
    """It is removed when the run is published, or when an input has changed."""

    def __init__(
        self, directory: Path, names: Iterable[str], *, force: bool, inputs: Iterable[pathlib.Path] = ()
    ) -> None:
        self.directory = pathlib.Path(directory)
        self.force = force
        self._inputs = sorted(set(inputs))
        names = list(names)
        self._require_separate_inputs(names)
        check_output_directory(directory, names, force=force)

    def __enter__(self) -> Self:
        with self.report_write_errors(), ExitStack() as stack:
            for directory in reversed([self.directory, *self.directory.parents]):
                if not directory.exists():
                    stack.callback(_remove_if_empty, directory)
            self.directory.mkdir(parents=True, exist_ok=True)
            stack.enter_context(lock_directory(self.directory))
            for stale in self.directory.glob(f"{PARTIAL}*"):  # of a killed run
                shutil.rmtree(stale, ignore_errors=True)
            self.staging_directory = self._create_temporary_directory(stack)
            self.scratch_directory = self._create_temporary_directory(stack)
            self.input_checksums = compute_checksums(self._inputs)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @contextmanager
    def report_write_errors(self) -> Iterator[None]:
        """Convert an OSError in the block, such as a full disk, into InputError."""
        try:
            yield
        except OSError as error:
            message = f"cannot write the results ({error}). Free some space, or change `out`."
            raise InputError(message, self.directory) from None

    def write_files(self, files: Files) -> None:
        """Stage the `files`."""
        with self.report_write_errors():
            for name, content in files.items():
                path = self.staging_directory / name
                path.parent.mkdir(exist_ok=True)
                if callable(content):
                    content(path)
                else:
                    path.write_text(content, "utf-8", newline="")

    def publish_files(self, manifest: Manifest) -> list[str]:
        """Move the staged files into the run directory, then write `manifest` as run.json. Return the files' names."""
        staged = filter(pathlib.Path.is_file, self.staging_directory.rglob("*"))
        names = sorted(path.relative_to(self.staging_directory).as_posix() for path in staged)
        self._require_separate_inputs(names)
        self._require_unchanged_inputs()
        check_output_directory(self.directory, names, force=self.force)
        versions = {name: version(name) for name in _RECORDED_PACKAGES} | {
            "python": platform.python_version()
        }
        manifest = {"format_version": FORMAT_VERSION, "versions": versions, "files": names, **manifest}
        self.write_files({MANIFEST: json.dumps(manifest, indent=2, default=str)})
        with self.report_write_errors():
            for name in *names, MANIFEST:
                with (self.staging_directory / name).open("rb+") as file:
                    os.fsync(file)
            (self.directory / _MOVING).write_text("\n".join(names), "utf-8")
            # A directory without run.json is unfinished, so old and new files are never taken for one run.
            for name in *_DESCRIPTIONS, *self._list_stale_files(manifest.get("command")):
                (self.directory / name).unlink(missing_ok=True)
                _remove_if_empty((self.directory / name).parent)
            for name in *names, MANIFEST:
                (self.directory / name).parent.mkdir(exist_ok=True)
                (self.staging_directory / name).replace(self.directory / name)
            (self.directory / _MOVING).unlink()
            self._remove_checkpoint()
        return names

    def _remove_checkpoint(self) -> None:
        if self.checkpoint_directory is not None and self.checkpoint_directory.exists():
            shutil.rmtree(self.checkpoint_directory)

    def _create_temporary_directory(self, stack: ExitStack) -> pathlib.Path:
        directory = tempfile.mkdtemp(prefix=PARTIAL, dir=self.directory)
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        return pathlib.Path(directory)

    def _find_input(self, names: Iterable[str]) -> pathlib.Path | None:
        """Return an input that is one of these files of the run directory, or the directory of one."""
        paths = [self.directory / name for name in names]
        targets = [path for path in {*paths, *(path.parent for path in paths)} if path.exists()]
        inputs = filter(pathlib.Path.exists, self._inputs)
        return next((path for path in inputs if any(target.samefile(path) for target in targets)), None)

    def _require_separate_inputs(self, names: Iterable[str]) -> None:
        if path := self._find_input([*_DESCRIPTIONS, *names]):
            raise InputError(
                "this is an input of the run, and the results would overwrite it. Choose another `out`.", path
            )

    def _require_unchanged_inputs(self) -> None:
        current = compute_checksums(self.input_checksums)
        for name, checksum in self.input_checksums.items():
            if current.get(name) != checksum:
                self._remove_checkpoint()  # it may hold results of both versions
                raise InputError(
                    "this input changed during the run, so no result was written. Run it again.", name
                )

    def _list_stale_files(self, command: str | None) -> list[str]:
        """Return the results of the run that this one replaces. There are none if that run made this one's data."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            earlier = json.loads((self.directory / MANIFEST).read_text("utf-8"))
            root = self.directory.resolve()
            names = [name for name in earlier["files"] if (root / name).parent.resolve().is_relative_to(root)]
            # A Python call gets simulated data in memory, so they are not among its inputs.
            is_simulation = _is_simulation(earlier.get("command")) and not _is_simulation(command)
            return [] if is_simulation or self._find_input(names) else names
        return []


def write_run(directory: Path, files: Files, manifest: Manifest, *, force: bool) -> None:
    """Write `files`, and `manifest` as run.json, to `directory`. With `force`, they replace an earlier run."""
    with OutputDirectory(directory, files, force=force) as output:
        output.write_files(files)
        output.publish_files(manifest)


def _is_simulation(command: object) -> bool:
    return str(command).startswith("simulate ")


def _remove_if_empty(directory: pathlib.Path) -> None:
    with suppress(OSError):
        directory.rmdir()
