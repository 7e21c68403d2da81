"""Temporary files that any thread or worker can read."""

import os
import pathlib
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

from jaxgen.errors import InputError, report_read_errors


class ScratchFile:
    """An append-only array in a temporary file, which is deleted with this object. A pickled copy only reads it.

    Args:
        dtype: The type of the elements.
        directory: The directory of the file, or None for the system's temporary directory.

    Attributes:
        path: The absolute path of the file.
        size: The number of elements.
    """

    def __init__(self, dtype: DTypeLike, directory: pathlib.Path | None) -> None:
        with _report_write_errors(directory or tempfile.gettempdir()):
            descriptor, name = tempfile.mkstemp(prefix="jaxgen-", dir=directory)
        os.close(descriptor)
        self.path = pathlib.Path(name).absolute()
        self.dtype = np.dtype(dtype)
        self.size = 0
        weakref.finalize(self, self.path.unlink, missing_ok=True)

    def append(self, values: np.ndarray) -> None:
        """Convert `values` to the file's dtype, and write them at its end."""
        with _report_write_errors(self.path.parent), self.path.open("ab") as file:
            file.write(np.ascontiguousarray(values, self.dtype).data)
        self.size += values.size

    def read(self, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
        """Return the elements of the ranges [starts[i], stops[i]), concatenated.

        Unlike the pages of a memory map, the result leaves the process's resident memory when it is freed.
        """
        values = np.empty((stops - starts).sum(), self.dtype)
        offsets = (starts * self.dtype.itemsize).tolist()
        byte_counts = ((stops - starts) * self.dtype.itemsize).tolist()
        buffer = values.view(np.uint8).data
        with report_read_errors(self.path, "a temporary file"), self.path.open("rb") as file:
            for offset, byte_count in zip(offsets, byte_counts, strict=True):
                file.seek(offset)
                if file.readinto(buffer[:byte_count]) < byte_count:
                    raise EOFError(f"expected {byte_count:,} bytes at offset {offset:,}")
                buffer = buffer[byte_count:]
        return values

    def map_array(self) -> np.ndarray:
        """Return a read-only memory map of the elements, of which there must be at least one."""
        with report_read_errors(self.path, "a temporary file"):
            return np.asarray(np.memmap(self.path, self.dtype, "r", shape=self.size))


@contextmanager
def _report_write_errors(directory: str | pathlib.Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"cannot write a temporary file ({error}). Free some space, or change `out`."
        raise InputError(message, directory) from None
