"""The `jaxgen` logger, to which every call reports how it interpreted its inputs.

Messages are printed to standard error. If the application has configured the root logger for the level INFO,
they go to its handlers instead.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from jaxgen.context_variables import set_variable


class _Recording(NamedTuple):
    messages: list[str]
    quiet: bool


_recording = ContextVar[_Recording | None]("recording", default=None)
_is_suppressed = ContextVar("is_suppressed", default=False)


class _MessageHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        recording = _recording.get()
        if recording is not None:
            recording.messages.append(record.getMessage())
        if logging.root.handlers and logging.root.isEnabledFor(logging.INFO):
            logging.root.handle(record)
        elif recording is None or not recording.quiet:
            print(record.getMessage(), file=sys.stderr)


logger = logging.getLogger("jaxgen")
logger.setLevel(logging.INFO)
logger.propagate = False
logger.addHandler(_MessageHandler())
logger.addFilter(lambda _: not _is_suppressed.get())


@contextmanager
def record_messages(*, quiet: bool) -> Iterator[list[str]]:
    """Yield a list that receives this thread's messages. With `quiet`, they are not printed."""
    messages: list[str] = []
    with set_variable(_recording, _Recording(messages, quiet)):
        yield messages


@contextmanager
def suppress_messages() -> Iterator[None]:
    """Discard this thread's messages, for a step that repeats one which has already been reported."""
    with set_variable(_is_suppressed, True):
        yield
