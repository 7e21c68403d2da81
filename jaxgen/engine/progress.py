"""Progress bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress


@contextmanager
def track_progress(label: str | None, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the finished steps of `total`. With a `label`, terminals show a bar."""
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    is_hidden = label is None or not (console.is_terminal or console.is_jupyter)
    with Progress(*columns, console=console, transient=True, disable=is_hidden) as bar:
        row = bar.add_task(label or "", total=total)
        yield lambda finished: bar.update(row, completed=min(finished, total))
