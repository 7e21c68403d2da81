"""Digests of a call's arguments, by which a resumed run or a merge verifies that it has the same ones."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from jaxgen.matrix.disk import BACKED_TYPES, get_backing_file
from jaxgen.matrix.scratch import ScratchFile
from jaxgen.runs.checksums import compute_checksums

_LIBRARIES = ("builtins", "equinox", "flax", "jax", "jaxgen", "numpy", "numpyro")


def compute_fingerprint(value: object) -> str:
    """Return the SHA-256 of the content of `value`. A copy in another process has the same."""
    digest = hashlib.sha256()
    for buffer in _iter_buffers(value):
        digest.update(buffer)
    return digest.hexdigest()


def _iter_buffers(value: object) -> Iterator[bytes | memoryview]:
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype}{value.shape}".encode()
        yield value.ravel("K").view(np.uint8).data
    elif (components := _list_components(value)) is None:
        yield f"{value!s};".encode()
    else:
        yield f"[{len(components)}".encode()
        for component in components:
            yield from _iter_buffers(component)


def _list_components(value: Any) -> list[object] | None:
    """Return the values that `value` consists of, or None if its `str` identifies it."""
    if isinstance(value, AnnData):
        return [value.X, value.obs, value.var, dict(value.layers), dict(value.obsm)]
    if isinstance(value, BACKED_TYPES):
        file, name = get_backing_file(value)
        return [name, *compute_checksums([file]).values()]
    if isinstance(value, ScratchFile):
        return [*compute_checksums([value.path]).values()]
    if isinstance(value, jax.Array):
        is_key = jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
        return [np.asarray(jax.random.key_data(value) if is_key else value)]
    if sparse.issparse(value):
        matrix = value if value.format in ("csr", "csc") else value.tocsr()
        return [matrix.format, matrix.shape, matrix.data, matrix.indices, matrix.indptr]
    if isinstance(value, pd.DataFrame):
        other_columns = (column for _, column in value.select_dtypes(exclude="number").items())
        return [value.index, value.columns, value.select_dtypes("number").to_numpy(), *other_columns]
    if isinstance(value, pd.Series | pd.Index):
        return [value.name, pd.util.hash_pandas_object(value.astype(str)).to_numpy()]
    if isinstance(value, np.ndarray):
        return [value.shape, pd.Index(value.ravel())]
    if isinstance(value, Mapping):
        return [*sorted(value.items(), key=lambda item: str(item[0]))]
    if isinstance(value, list | tuple):
        return [*value]
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return _list_code_components(value)


def _list_code_components(value: Any) -> list[object] | None:
    """Return the components of a user's kernel, test or network. A function's globals are not among them."""
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, [x for x in captured if x is not value]]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, type):
        return _list_class_components(value)
    if is_dataclass(value):
        return [type(value), *(getattr(value, field.name) for field in fields(value) if field.compare)]
    if hasattr(value, "__wrapped__"):
        return [value.__wrapped__]
    if callable(value):
        return [type(value), *(leaf for leaf in jax.tree.leaves(value) if leaf is not value)]
    return None


def _list_class_components(cls: type) -> list[object]:
    """Return the name of `cls`, and the code and constants that it defines or inherits outside the libraries."""
    bases = [base for base in cls.__mro__ if base.__module__.partition(".")[0] not in _LIBRARIES]
    names = sorted({name for base in bases for name in vars(base) if not name.startswith("__")})
    members = [getattr(cls, name) for name in names]
    code = [getattr(member, "__code__", member) for member in members]
    return [
        cls.__qualname__,
        *(x for x in code if isinstance(x, CodeType | str | int | float | tuple | dict)),
    ]
