"""Sparse matrices that stay on disk. A line is a row of a CSR matrix, or a column of a CSC matrix."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias, cast

import h5py
import numpy as np
import zarr
from anndata.abc import CSCDataset, CSRDataset
from scipy import sparse

from jaxgen.errors import report_read_errors
from jaxgen.matrix.lines import Lines, ScratchLines, split_lines
from jaxgen.matrix.transpose import transpose_lines
from jaxgen.memory import DEFAULT_MEMORY, MemoryConfig

BACKED_TYPES = (CSRDataset, CSCDataset, h5py.Dataset, zarr.Array)
"""The types of an AnnData's matrices that are still in their file."""

BackedMatrix: TypeAlias = CSRDataset | CSCDataset | h5py.Dataset | zarr.Array
InputMatrix: TypeAlias = np.ndarray | sparse.sparray | sparse.spmatrix | BackedMatrix
"""The X or a layer of an AnnData."""
_Index: TypeAlias = slice | np.ndarray


def get_backing_file(matrix: BackedMatrix) -> tuple[str, str]:
    """Return the path of the HDF5 file or Zarr store of `matrix`, and the name of the matrix in it."""
    node = getattr(matrix, "group", matrix)
    if isinstance(node, h5py.HLObject):
        return str(node.file.filename), node.name
    return str(cast("zarr.storage.LocalStore", node.store).root), node.name


class _InputLines:
    """The lines of a user's matrix, which are fast to read only in order. Those of a dense matrix are its rows."""

    def __init__(self, matrix: InputMatrix) -> None:
        self.matrix = cast(sparse.sparray, matrix)  # every type has SciPy's indexing
        self.format = getattr(matrix, "format", None)
        self.name = get_backing_file(matrix)[0] if isinstance(matrix, BACKED_TYPES) else "the counts"
        row_count, column_count = matrix.shape
        self.shape = (column_count, row_count) if self.format == "csc" else (row_count, column_count)
        # SciPy's sparse arrays do not support float16.
        self.dtype = np.dtype(np.float32 if matrix.dtype == np.float16 else matrix.dtype)
        with report_read_errors(self.name, "AnnData"):
            if self.format is None:
                self.indptr = np.arange(row_count + 1) * column_count
            elif isinstance(matrix, CSRDataset | CSCDataset):
                self.indptr = matrix.group["indptr"][:].astype(int)
            else:
                self.indptr = self.matrix.indptr.astype(int)

    def __getitem__(self, lines: _Index) -> sparse.csr_array:
        with report_read_errors(self.name, "AnnData", RuntimeError):
            if self.format is None:
                return sparse.csr_array(np.asarray(self.matrix[lines], self.dtype))
            chunk = sparse.csr_array(self.matrix[lines] if self.format == "csr" else self.matrix[:, lines].T)
            chunk.check_format()  # SciPy's kernels would access memory out of bounds at a corrupt index
            return chunk


@dataclass(frozen=True)
class DiskSparseMatrix:
    """A matrix with those operations of a SciPy sparse array that need only a chunk of lines in memory.

    Attributes:
        lines: The storage: a user's matrix, or temporary files.
        format: "csr" if the lines are rows, and "csc" if they are columns.
        memory: The budget that sizes the chunks, and the directory of temporary files.
    """

    lines: Lines
    format: str
    memory: MemoryConfig

    __array_ufunc__ = None  # makes NumPy defer `array @ matrix` to __rmatmul__

    @classmethod
    def from_matrix(
        cls, matrix: "InputMatrix | DiskSparseMatrix", memory: MemoryConfig = DEFAULT_MEMORY
    ) -> "DiskSparseMatrix":
        """Return a view of a dense, CSR or CSC `matrix` in a file or in memory, without reading its entries."""
        if isinstance(matrix, DiskSparseMatrix):
            return matrix
        lines = _InputLines(matrix)
        return cls(lines, lines.format or "csr", memory)

    @classmethod
    def from_chunks(
        cls, chunks: Iterable[np.ndarray | sparse.sparray], format: str, memory: MemoryConfig
    ) -> "DiskSparseMatrix":
        """Write `chunks` to temporary files: consecutive rows if `format` is "csr", and columns if it is "csc"."""
        line_chunks = (sparse.csr_array(chunk if format == "csr" else chunk.T) for chunk in chunks)
        return cls(ScratchLines.from_chunks(line_chunks, memory), format, memory)

    @property
    def shape(self) -> tuple[int, int]:
        return self.lines.shape if self.format == "csr" else self.lines.shape[::-1]

    @property
    def dtype(self) -> np.dtype:
        return self.lines.dtype

    @property
    def indptr(self) -> np.ndarray:
        return self.lines.indptr

    @property
    def nnz(self) -> int:
        """The number of stored entries, which for a view of a dense matrix includes its zeros."""
        return int(self.indptr[-1])

    @property
    def T(self) -> "DiskSparseMatrix":
        return replace(self, format="csc" if self.format == "csr" else "csr")

    def __getitem__(self, key: _Index | tuple[_Index, _Index]) -> sparse.csr_array | sparse.csc_array:
        """Read complete lines into memory: `[rows]` of a CSR matrix, or `[:, columns]` of a CSC matrix."""
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        minor_index = columns if self.format == "csr" else rows
        if not (isinstance(minor_index, slice) and minor_index == slice(None)):
            supported = "[rows]" if self.format == "csr" else "[:, columns]"
            raise IndexError(
                f"a {self.format} matrix on disk supports only the index {supported}, not {key}."
            )
        return self.lines[rows] if self.format == "csr" else self.lines[columns].T

    def iter_chunk_slices(self) -> Iterator[tuple[slice, slice]]:
        """Yield the rows and the columns of consecutive chunks that fit in memory."""
        for lines in split_lines(self.indptr, self.memory):
            yield (lines, slice(None)) if self.format == "csr" else (slice(None), lines)

    def asformat(self, format: str) -> "DiskSparseMatrix":
        """Return the matrix as "csr" or "csc" in temporary files, with sorted indices and duplicates summed."""
        if format != self.format:
            return DiskSparseMatrix(transpose_lines(self.lines, self.memory), format, self.memory)
        if isinstance(self.lines, ScratchLines):
            return self
        return self.from_chunks((self[index] for index in self.iter_chunk_slices()), format, self.memory)

    def __matmul__(self, other: np.ndarray) -> np.ndarray:
        product = np.zeros((self.shape[0], *other.shape[1:]))
        for rows, columns in self.iter_chunk_slices():
            product[rows] += self[rows, columns] @ other[columns]
        return product

    def __rmatmul__(self, other: np.ndarray) -> np.ndarray:
        return (self.T @ other.T).T

    def sum(self, axis: int, dtype: type[float] = float) -> np.ndarray:
        """Sum over `axis`. Each chunk is accumulated in `dtype`, and the result is float64."""
        return (self if axis else self.T) @ np.ones(self.shape[axis], dtype)
