"""The exception for invalid input, and the formatting of its messages.

A message names a parameter in backticks, as `max_p`, `likelihood="gaussian"` or `force=True`. The command line
rewrites those as --max-p, --likelihood gaussian and --force.
"""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice


class InputError(ValueError):
    """An input is invalid.

    Args:
        message: The cause and the fix.
        source: The file or parameter that holds the input. It prefixes the message.
    """

    def __init__(self, message: str, source: object = None) -> None:
        super().__init__(message if source is None else f"{source}: {message}")
        self.source = source


@contextmanager
def report_read_errors(source: object, kind: str, *error_types: type[Exception]) -> Iterator[None]:
    """Convert the exceptions with which a library rejects a file into InputError.

    Args:
        source: The file.
        kind: The expected content, such as "a saved model".
        error_types: Further exception types to convert.
    """
    error_types = (OSError, EOFError, zlib.error, LookupError, TypeError, ValueError, *error_types)
    try:
        yield
    except InputError:
        raise
    except error_types as error:
        message = f"cannot be read as {kind} ({error}). Check that the file exists and is complete."
        raise InputError(message, source) from None


def format_names(names: Iterable[object], limit: int = 12) -> str:
    """Return the first `limit` of the `names`, quoted and joined by commas, or "none"."""
    quoted = [repr(str(name)[:60]) for name in islice(names, limit + 1)]
    return ", ".join(quoted[:limit] + ["..."] * (len(quoted) > limit)) or "none"
