"""The lock that keeps two runs out of one directory."""

import errno
import pathlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import filelock

from jaxgen.errors import InputError
from jaxgen.runs.checksums import LOCK

# What flock returns on NFS without a lock daemon, and on Lustre without the flock mount option.
_FLOCK_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def lock_directory(directory: pathlib.Path) -> Iterator[None]:
    """Hold the lock of `directory`, or raise InputError at once if another run has it."""
    try:
        lock = _acquire_lock(directory / LOCK)
    except filelock.Timeout as error:
        raise InputError(
            "another run is writing to this directory. Wait for it, or choose another `out`. If none is running, "
            f"delete {error.lock_file}.",
            directory,
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            (directory / LOCK).unlink()
        lock.release()


def _acquire_lock(path: pathlib.Path) -> filelock.BaseFileLock:
    """Acquire a kernel lock, which ends with the process; or, without flock, a file that holds the process id."""
    lock: filelock.BaseFileLock = filelock.FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(timeout=0)
    except OSError as error:  # filelock's own fallback covers only ENOSYS
        if error.errno not in _FLOCK_UNSUPPORTED:
            raise
        lock = filelock.SoftFileLock(f"{path}.soft")
        lock.acquire(timeout=1)  # time to remove the marker of a dead process and try again
    return lock
