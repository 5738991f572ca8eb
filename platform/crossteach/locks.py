"""Keeping a folder for one process."""

import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from threading import Event, Thread
from typing import Any

from filelock import FileLock, Timeout

from crossteach_trainers.errors import UserError
from crossteach_trainers.files import write_text
from crossteach_trainers.remote import Location, Remote

BEAT_SECONDS, STALE_SECONDS = 4, 14


def hold(folder: Location) -> AbstractContextManager[Any]:
    if isinstance(folder, Remote):
        return _lease(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / ".lock", thread_local=False).acquire(timeout=0)
    except Timeout as error:
        raise _taken(folder) from error
    except OSError as error:
        raise UserError(f"--out: {folder} cannot be a folder to write in: {error.strerror}.") from error


def _taken(folder: Location) -> UserError:
    return UserError(f"Another run is using {folder}. Wait for it, or choose another --out.")


@contextmanager
def _lease(folder: Remote) -> Iterator[None]:
    """S3 has no locks. The holder keeps rewriting a file, and one that stops changing is free."""
    file, mine, released = folder / ".lease", uuid.uuid4().hex, Event()

    def read() -> str | None:
        try:
            return file.read_bytes().decode()
        except FileNotFoundError:
            return None

    def beat() -> None:
        while not released.wait(BEAT_SECONDS):
            with suppress(OSError):  # the run will meet the outage itself
                write_text(file, f"{mine} {time.time()}")

    first, deadline = read(), time.monotonic() + STALE_SECONDS
    while (now := read()) is not None and time.monotonic() < deadline:
        if now != first:
            raise _taken(folder)
        time.sleep(0.5)
    write_text(file, mine)
    time.sleep(0.5)  # of two that start together, the later writer wins
    if read() != mine:
        raise _taken(folder)
    (beating := Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        released.set()
        beating.join()
        with suppress(OSError):
            file.unlink()
