"""A lock for building an artifact while other processes, on any machine, may want the same one.

This lock only saves repeated work. It is never the ledger's lock, which nobody may pass.
"""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

PULSE_SECONDS = 1.0
STALLED_SECONDS = 8.0


@contextlib.contextmanager
def building_alone(work: Path, key: str) -> Iterator[Path]:
    """Yield the path of a draft folder for this key, once no other live process is at work on it."""
    pulse = work / f"{key}.pulse"
    lock = FileLock(work / f"{key}.lock")
    if _acquire_unless_stalled(lock, pulse):
        draft = work / key
    else:  # the holder may wake and write, so its draft folder is left to it
        draft = work / os.urandom(32).hex()
        lock = FileLock(draft.with_suffix(".lock"))
        lock.acquire()
    try:
        with _beating(pulse):
            yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        lock.release()


def _acquire_unless_stalled(lock: FileLock, pulse: Path) -> bool:
    """Wait for the lock, and return False if its holder's pulse stops first.

    It watches the pulse file for change, since two machines' clocks cannot be compared.
    """
    last_pulse = None
    since = time.monotonic()
    while time.monotonic() - since < STALLED_SECONDS:
        with contextlib.suppress(Timeout):
            lock.acquire(timeout=PULSE_SECONDS)
            return True
        # Opened afresh, which makes a network file system look again.
        with pulse.open("ab") as file:
            modified = os.fstat(file.fileno()).st_mtime_ns
        if modified != last_pulse:
            last_pulse = modified
            since = time.monotonic()
    return False


@contextlib.contextmanager
def _beating(pulse: Path) -> Iterator[None]:
    """Touch the pulse file from another thread for as long as the block runs."""
    finished = threading.Event()

    def beat() -> None:
        with contextlib.suppress(OSError):  # the build meets the same fault, and reports it
            while not finished.wait(PULSE_SECONDS):
                pulse.touch()

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        finished.set()
        heart.join()
