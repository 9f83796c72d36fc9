"""Sharing the work on many labels between threads, with results that do not depend on how many there are."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from threadpoolctl import threadpool_limits

Part = TypeVar("Part")

_LABELS_AT_ONCE = 1536  # More would not fit the processor's cache, and fewer would spend the time in Python.
_FEWEST_POINTS = 10  # With fewer, handing a part to a thread takes longer than doing it.

_threads: ContextVar[ThreadPoolExecutor | None] = ContextVar("threads", default=None)


@contextmanager
def fitting_on(count: int) -> Iterator[None]:
    """Let fits use `count` threads of their own, and BLAS just one, since its rounding can depend on their number."""
    with threadpool_limits(1), ThreadPoolExecutor(count) as pool:
        token = _threads.set(pool if count > 1 else None)
        try:
            yield
        finally:
            _threads.reset(token)


def in_parts(function: Callable[[slice], Part], labels: int, points: int) -> list[Part]:
    """`function` of each slice of so many `labels`, for a basis of so many `points`."""
    parts = [slice(start, start + _LABELS_AT_ONCE) for start in range(0, max(labels, 1), _LABELS_AT_ONCE)]
    pool = _threads.get()
    if pool is None or points < _FEWEST_POINTS or len(parts) == 1:
        return list(map(function, parts))
    return list(pool.map(function, parts))
