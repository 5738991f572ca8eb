"""Calls to MLflow, made in order on a thread of their own, and repeated while it is down."""

import time
from collections import deque
from collections.abc import Callable
from threading import Condition, Thread

from .console import say, without_secrets

RETRY_SECONDS = 2


def _is_refusal(error: Exception) -> bool:
    """The server answered, and would answer the same again."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    status = status or getattr(error, "get_http_status_code", lambda: 500)()
    return isinstance(error, FileNotFoundError) or (400 <= status < 500 and status not in (408, 429))


class Courier:
    def __init__(self) -> None:
        self._calls: deque[Callable[[], object]] = deque()
        self._changed = Condition()
        self._down = self._refused = self._closed = False
        Thread(target=self._deliver, daemon=True).start()

    def send(self, call: Callable[[], object]) -> None:
        with self._changed:
            self._calls.append(call)
            self._changed.notify_all()

    def finish(self, patience: float) -> bool:
        """Wait for the calls, but give up after `patience` seconds of an outage. True if all of them were made."""
        deadline = time.monotonic() + patience
        with self._changed:
            while self._calls and not (self._down and time.monotonic() > deadline):
                self._changed.wait(0.2)
            self._closed = True
            self._changed.notify_all()
            return not self._calls and not self._refused

    def _deliver(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._calls or self._closed)
                if self._closed:
                    return
            if self._attempt(self._calls[0]):
                with self._changed:
                    self._calls.popleft()
                    self._changed.notify_all()
            else:
                time.sleep(RETRY_SECONDS)

    def _attempt(self, call: Callable[[], object]) -> bool:
        """Whether the call is done with."""
        try:
            call()
        except Exception as error:  # MLflow's stores and artifact clients each raise their own
            if _is_refusal(error):
                if not self._refused:
                    say(f"MLflow refused a record, and the run goes on: {without_secrets(str(error))[:300]}")
                self._refused = True
                return True
            if not self._down:
                say(f"MLflow does not answer, and its records will follow. ({without_secrets(str(error))[:120]})")
            self._down = True
            return False
        if self._down:
            say("MLflow answers again.")
        self._down = False
        return True
