"""Setting a context variable for the duration of a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Value = TypeVar("Value")


@contextmanager
def set_variable(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    """Set `variable` to `value` in the current thread, and restore it when the block ends."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
