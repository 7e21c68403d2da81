"""The SHA-256 of input files and directories."""

import hashlib
import os
import pathlib
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

MANIFEST = "run.json"
LOCK = ".lock"
PARTIAL = ".partial-"
"""The prefix of the temporary directories of a run."""
UNFINISHED = "unfinished.jaxgen"
"""The subdirectory of a run with the checkpoint that it resumes from."""

_RUN_MARKERS = {MANIFEST, LOCK, UNFINISHED}
_LOG_SUFFIXES = (".log", ".out", ".err")

_BLOCK_BYTES = 2**24
_HASHING_LOCK = threading.Lock()

_FileVersion = tuple[pathlib.Path, int, int]


def compute_checksums(candidates: Iterable[object]) -> dict[str, str]:
    """Return the SHA-256 of each of the `candidates` that names a file or a directory, by its path.

    A file is hashed again only after its size or change time differs.
    """
    paths = [pathlib.Path(name) for name in candidates if isinstance(name, str | os.PathLike)]
    with _HASHING_LOCK:
        return {
            str(path): _compute_sha256(tuple(map(_get_version, _list_files(path))))
            for path in paths
            if os.access(path, os.R_OK) and not path.is_fifo()
        }


def prefetch_checksums(paths: Iterable[pathlib.Path]) -> None:
    """Start hashing those `paths` that are regular files, in a thread. `compute_checksums` then finds the results."""

    def hash_files() -> None:
        with suppress(OSError):  # the run reports an unreadable input
            compute_checksums([path for path in paths if path.is_file()])

    threading.Thread(target=hash_files, daemon=True).start()


def _list_files(path: pathlib.Path) -> list[pathlib.Path]:
    """List the files of an input. Logs and runs that are nested in a directory are not part of it."""
    if not path.is_dir():
        return [path] if path.is_file() else []
    files = []
    for parent, subdirectories, names in os.walk(path):
        if parent != str(path) and _RUN_MARKERS.intersection([*subdirectories, *names]):
            subdirectories.clear()
            continue
        subdirectories[:] = [name for name in subdirectories if not name.startswith((PARTIAL, UNFINISHED))]
        files += [pathlib.Path(parent, name) for name in names if not name.endswith((LOCK, *_LOG_SUFFIXES))]
    return sorted(filter(pathlib.Path.is_file, files))


def _get_version(file: pathlib.Path) -> _FileVersion:
    stat = file.stat()
    return file.absolute(), stat.st_size, stat.st_ctime_ns


@lru_cache(maxsize=4096)
def _compute_sha256(versions: tuple[_FileVersion, ...]) -> str:
    digest = hashlib.sha256()
    for path, *_ in versions:
        with path.open("rb") as file:
            # Each call must win back the GIL from any other thread, so the blocks are large.
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
    return digest.hexdigest()
