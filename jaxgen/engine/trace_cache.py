"""Storing the traced programs of the command line's kernels by their signatures, so that a later run need not trace.

JAX's compile cache is keyed by the traced program, and tracing takes much of a short run. A signature identifies only
jaxgen's own code, so this cache is off in Python, where a kernel may call a user's. It holds no executables: on a CPU,
one that JAX has loaded from its cache cannot be serialised again.
"""

import hashlib
import pickle
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from importlib import import_module
from pathlib import Path

import jax
from jaxtyping import Array, PyTree

from jaxgen.devices import get_device_profile

_TRACED_LIBRARIES = ("equinox", "jax", "jaxlib", "numpy", "scipy")
# Not a context variable, since the threads of a scan do not inherit those.
_directories: list[Path] = []


@contextmanager
def enable_trace_cache(directory: Path) -> Iterator[None]:
    """Store and load traced programs in `directory` within the block, in all threads."""
    _directories.append(directory)
    try:
        yield
    finally:
        _directories.pop()


def load_trace(function: Callable[..., PyTree], *shapes: PyTree) -> Callable[..., PyTree]:
    """Return the equivalent of `function` for arguments of these `shapes`, which is quick to trace if it is cached."""
    if not _directories or jax.local_device_count() > 1:
        return function
    settings = repr((get_device_profile(), sorted(jax.config.values.items())))
    try:
        signature = pickle.dumps((_hash_code(), settings, function, jax.tree.flatten(shapes)))
    except (pickle.PicklingError, AttributeError):  # a local function has no name that identifies it
        return function
    path = _directories[-1] / hashlib.sha256(signature).hexdigest()
    try:
        program, results = pickle.loads(zlib.decompress(path.read_bytes()))  # which verifies a checksum
    except (OSError, zlib.error):
        program, results = _export_function(function, shapes)
        _write_file(path, zlib.compress(pickle.dumps((program, results)), 1))
    call_program = jax.export.deserialize(program).call

    @wraps(function)
    def call_function(*arguments: PyTree) -> PyTree:
        return jax.tree.unflatten(jax.tree.structure(results), call_program(*jax.tree.leaves(arguments)))

    return call_function


def _export_function(function: Callable[..., PyTree], shapes: PyTree) -> tuple[bytearray, PyTree]:
    """Return the program of `function` on flat lists of arrays, and a pytree with the structure of its results."""
    leaves, tree = jax.tree.flatten(shapes)
    structures = []

    def call_flat(*arrays: Array) -> list[Array]:
        results = function(*jax.tree.unflatten(tree, arrays))
        structures.append(jax.tree.map(lambda _: 0, results))
        return jax.tree.leaves(results)

    return jax.export.export(jax.jit(call_flat))(*leaves).serialize(), structures[0]


def _write_file(path: Path, content: bytes) -> None:
    """Write `content` whole or not at all. A cache that is read-only or full is no error."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            (draft := Path(directory, path.name)).write_bytes(content)
            draft.replace(path)


@cache
def _hash_code() -> bytes:
    """Return a digest of jaxgen's source, and of the versions of the libraries that take part in tracing."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    versions = [import_module(name).__version__.encode() for name in _TRACED_LIBRARIES]
    return hashlib.sha256(b"\0".join(sources + versions)).digest()
