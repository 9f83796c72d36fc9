"""A time limit on code that runs in this process, by the operating system's alarm signal."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

# The alarm rings again this often, for code that caught it and carried on.
_REPEAT = 0.1
_LONGEST = 1e8


class Expired(BaseException):
    """The time is up. Like KeyboardInterrupt, this passes through `except Exception`."""


def available() -> bool:
    return hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()


@contextmanager
def after(seconds: float) -> Iterator[None]:
    """Raise `Expired` in and from a block that takes longer. An alarm that the program had set is put back."""
    armed, rang, began = True, False, time.monotonic()

    def ring(*_: Any) -> None:
        nonlocal rang
        if armed:
            rang = True
            raise Expired

    handler = signal.signal(signal.SIGALRM, ring)
    due, interval = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST), _REPEAT)
        yield
    except Exception:
        if not rang:
            raise
    finally:
        armed = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, due and max(due - (time.monotonic() - began), 1e-6), interval)
    if rang:  # Whatever the block made of the interruption, its answer cannot be trusted.
        raise Expired
