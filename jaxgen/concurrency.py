"""Overlapping work that releases the GIL, such as that of Arrow, NumPy and file reads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_PREFETCH_COUNT = 2


def prefetch_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield `function(item)` for each of the `items`, while threads compute the next results."""
    futures: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(_PREFETCH_COUNT) as pool:
        for item in items:
            futures.append(pool.submit(function, item))
            if len(futures) > _PREFETCH_COUNT:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
