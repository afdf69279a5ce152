"""One guard for every packed format: a file is read in a child process, whose memory and time are watched.

A few kilobytes of any of them can unpack to many gigabytes, and a damaged one can crash its library.
"""

import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psutil

from pipeline.errors import UserError

T = TypeVar("T")
# The limits for a file of up to PER_BYTES. A larger file gets more, in proportion.
MAX_MEMORY = 1.3e9
MAX_SECONDS = 20
PER_BYTES = 10e6
POLL_SECONDS = 0.02


class Guarded:
    """Stands in for the `Input` of a file, and guards each of its methods."""

    def __init__(self, path: Path, inner: object) -> None:
        self._path = path
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._inner, name)
        if not callable(found):
            return found
        return lambda *given, **named: guarded(self._path, lambda: found(*given, **named))


def guarded(path: Path, read: Callable[[], T]) -> T:
    """Call `read` in a forked child, and return its result or raise its error.

    The child is killed once it passes the limits on memory and CPU time, which grow with the size of `path`.
    """
    scale = max(1, sum(file.stat().st_size for file in (path, *path.rglob("*"))) / PER_BYTES)
    limit = psutil.Process().memory_info().rss + scale * MAX_MEMORY
    ours, theirs = multiprocessing.Pipe()
    pid = os.fork()
    if pid == 0:
        try:
            theirs.send(read())
        except Exception as error:
            if not isinstance(error, UserError):
                error.add_note(traceback.format_exc())
            theirs.send(error)
        finally:
            os._exit(0)
    theirs.close()
    child = psutil.Process(pid)
    try:
        while not ours.poll(POLL_SECONDS):
            is_too_large = child.memory_info().rss > limit
            if is_too_large or sum(child.cpu_times()[:2]) > scale * MAX_SECONDS:
                raise UserError(
                    f"Reading {path} is over the limit of {scale * MAX_MEMORY / 1e9:.1f} GB or "
                    f"{scale * MAX_SECONDS:.0f} s for a file of its size.\nDelete any stray cells, spare "
                    "sheets and long unused columns, or save it uncompressed, such as a table as CSV."
                )
        found = ours.recv()
    except (EOFError, psutil.Error):
        raise UserError(f"Cannot read {path}: it is damaged, or far too large. Save it again.") from None
    finally:
        ours.close()
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    if isinstance(found, Exception):
        raise found
    return found
