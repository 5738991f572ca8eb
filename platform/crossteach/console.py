"""The terminal: progress on stderr, results on stdout. Users' text is never read as markup."""

import os
import re
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table
from rich.text import Text

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)

HEADER_WIDTH = 10
LOG_LINE_SECONDS = 30  # between lines of progress when there is no terminal to draw a bar on


def plain(text: str) -> str:
    """With control characters written out, so that a file's or class's name cannot steer the terminal."""
    return re.sub("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def without_secrets(text: str) -> str:
    """Libraries' errors repeat addresses and keys."""
    for name, value in os.environ.items():
        if len(value) > 7 and re.fullmatch("(AWS|MLFLOW|RAY|HF)_.*(PASSWORD|TOKEN|ACCESS_KEY)", name):
            text = text.replace(value, "***")
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


def say(text: str, to: Console = stderr) -> None:
    to.print(plain(without_secrets(text)), soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The first column is names, and the others are numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for i, title in enumerate(header):
        lines = textwrap.wrap(plain(title), HEADER_WIDTH, break_long_words=False, break_on_hyphens=False)
        table.add_column(Text("\n".join(lines)), justify="right" if i else "left")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    # At its own width, since a name or a number that is broken across lines cannot be read.
    table.width = stdout.measure(table, options=stdout.options.update_width(10_000)).maximum
    stdout.print(table, crop=False)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def status_bar(title: str, total: int) -> Iterator[Callable[[str, int, str], None]]:
    """Yields a function of a title, how much is done, and a remark."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    remark_column = TextColumn("{task.fields[remark]}", markup=False)
    with Progress(
        *columns, remark_column, console=stderr, transient=True, disable=not stderr.is_terminal, refresh_per_second=2
    ) as bar:
        task, logged = bar.add_task(plain(title), total=total, remark=""), time.monotonic()

        def update(title: str, done: int, remark: str) -> None:
            nonlocal logged
            bar.update(task, description=plain(title), completed=done, remark=remark)
            if not stderr.is_terminal and time.monotonic() - logged > LOG_LINE_SECONDS:
                logged = time.monotonic()
                say(f"{title} {done}/{total} {remark}")

        yield update


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """For work that goes at an even pace. Yields a function of how much more is done."""
    started, done = time.monotonic(), 0
    with status_bar(title, total) as update:

        def advance(count: int) -> None:
            nonlocal done
            done += count
            update(title, done, f"{duration((time.monotonic() - started) * (total / max(done, 1) - 1))} left")

        yield advance
