"""Clears up after a private cluster when its driver closes this process's input, or dies.

Ray's own processes can take a minute to notice that. Run as a script: janitor.py VARIABLE FOLDER
"""

import os
import shutil
import signal
import sys
from contextlib import suppress

import psutil


def main(variable: str, folder: str) -> None:
    """The cluster's processes are those that inherited the variable with this value."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # they go to the whole group
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.read()
    for _ in range(2):  # one may have been starting another
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get(variable) == folder:
                    process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
