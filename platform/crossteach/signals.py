"""Putting off Ctrl-C and SIGTERM until work has reached a safe place."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from .console import say


def leave(number: int, _: object = None) -> NoReturn:
    """Unwind, so that Ray and MLflow close."""
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    sys.exit(128 + number)


@contextmanager
def deferred() -> Iterator[list[int]]:
    """Yields the signals received. The first takes effect when the block ends, and a second Ctrl-C at once."""
    received: list[int] = []

    def note(number: int, _: object) -> None:
        if received and number == signal.SIGINT:
            leave(number)
        received.append(number)
        threading.Thread(target=say, args=["Stopping at a checkpoint. The same command resumes from it."]).start()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received:
        leave(received[0])
