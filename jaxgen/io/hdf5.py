"""Writing HDF5 to a disk that may fill up. After a failed write, the HDF5 library ends in a segmentation fault."""

import io
import pathlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

import h5py

from jaxgen.io.formats import Path


@contextmanager
def create_hdf5(path: Path) -> Iterator[h5py.File]:
    """Yield a new file at `path`. The OSError of a failed write is raised only after HDF5 has closed it."""
    with pathlib.Path(path).open("w+b", buffering=0) as disk_file:
        file = _FailoverFile(disk_file)
        with h5py.File(file, "w") as root:
            yield root
    if file.error is not None:
        raise file.error


class _FailoverFile:
    """A file that continues in memory after a failed write. HDF5 reads back what it wrote, so none may be lost."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.error: OSError | None = None

    def __getattr__(self, name: str) -> object:
        return getattr(self.file, name)

    def write(self, data: bytes | memoryview) -> None:
        remaining = memoryview(data).cast("B")
        while remaining:
            try:
                remaining = remaining[self.file.write(remaining) :]
            except OSError as error:
                self._swap_to_memory(error)

    def truncate(self, size: int) -> None:
        try:
            self.file.truncate(size)
        except OSError as error:
            self._swap_to_memory(error)

    def _swap_to_memory(self, error: OSError) -> None:
        position = self.file.tell()
        self.file.seek(0)
        self.file = io.BytesIO(self.file.read())
        self.file.seek(position)
        self.error = error
