"""Ctrl-C during a solve must end the program, and never pass for a solve that failed."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def interruptible() -> Iterator[list[BaseException]]:
    """Let Ctrl-C out of a block as itself, whatever the block makes of it.

    CasADi wraps what a signal's handler raises in a SystemError, and now and then drops it and abandons the solve. So
    the exception is remembered where it is raised, in the list that a long block may watch.
    """
    handler = signal.getsignal(signal.SIGINT)
    raised: list[BaseException] = []

    def remember(number: int, frame: FrameType | None) -> None:
        assert callable(handler)
        try:
            handler(number, frame)
        except BaseException as interrupt:
            raised.append(interrupt)
            raise

    heard = callable(handler) and threading.current_thread() is threading.main_thread()
    try:
        if heard:
            signal.signal(signal.SIGINT, remember)
        yield raised
    except SystemError as error:
        raise (error.__cause__ or error) from None
    finally:
        if heard:
            signal.signal(signal.SIGINT, handler)
        if raised:
            raise raised[0] from None
