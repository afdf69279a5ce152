"""One guard for every packed format: a file is read in a child process, whose memory and time are watched.

A few kilobytes of any of them can unpack to many gigabytes, and a damaged one can crash its library.
"""

import mmap
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import psutil

from pipeline.errors import UserError

T = TypeVar("T")
# The limits for a file of up to PER_BYTES. A larger file gets more, in proportion.
MAX_MEMORY = 1.3e9
MAX_SECONDS = 20
PER_BYTES = 10e6
# Each cell that has been read adds to them, since a valid table may be packed very tightly.
BYTES_PER_CELL = 16
SECONDS_PER_CELL = 5e-7
MAX_CELLS = 500_000_000
POLL_SECONDS = 0.02

_cells_read: memoryview | None = None  # in a guarded child: one number, which its parent can see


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


def count_cells(cells: int) -> None:
    """Tell the guard, if there is one, that the reader has got through this many more cells."""
    if _cells_read is not None:
        _cells_read[0] = min(MAX_CELLS, _cells_read[0] + cells)


def guarded(path: Path, read: Callable[[], T]) -> T:
    """Call `read` in a forked child, and return its result or raise its error.

    The child is killed once it passes the limits on memory and CPU time.
    """
    scale = max(1, sum(file.stat().st_size for file in (path, *path.rglob("*"))) / PER_BYTES)
    memory_before = psutil.Process().memory_info().rss
    cells_read = memoryview(mmap.mmap(-1, 8)).cast("q")
    ours, theirs = multiprocessing.Pipe()
    pid = os.fork()
    if pid == 0:
        ours.close()
        _read_in_child(read, theirs, cells_read)
    theirs.close()
    child = psutil.Process(pid)
    try:
        while not ours.poll(POLL_SECONDS):
            max_memory = scale * MAX_MEMORY + cells_read[0] * BYTES_PER_CELL
            max_seconds = scale * MAX_SECONDS + cells_read[0] * SECONDS_PER_CELL
            memory = child.memory_info().rss - memory_before
            if memory > max_memory or sum(child.cpu_times()[:2]) > max_seconds:
                raise UserError(
                    f"Reading {path} is over the limit of {max_memory / 1e9:.1f} GB or "
                    f"{max_seconds:.0f} s for a file of its size.\nDelete any stray cells, spare "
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


def _read_in_child(read: Callable[[], object], parent: Connection, cells_read: memoryview) -> NoReturn:
    """Send the parent the result of `read`, or its error, and end the process."""
    global _cells_read
    _cells_read = cells_read

    def end_with_parent() -> None:
        parent.poll(None)  # it sends nothing, so this returns only when it has gone
        os._exit(1)

    try:
        threading.Thread(target=end_with_parent, daemon=True).start()
        parent.send(read())
    except Exception as error:
        if not isinstance(error, UserError):
            error.add_note(traceback.format_exc())
        parent.send(error)
    finally:
        os._exit(0)
