"""Importing slow libraries in the main process, while it waits for a task.

Luigi forks a process for each task, and each would otherwise import the same libraries again. A run starts
with tasks that follow one another, so this work costs no time on a machine with two cores.
"""

import contextlib
import multiprocessing
import os
from collections import deque
from collections.abc import Callable

_waiting: deque[tuple[Callable[[], object], ...]] = deque()


def after_next_fork(*jobs: Callable[[], object]) -> None:
    """Queue these jobs together. Each time that Luigi starts a task in another process, one group is done."""
    _waiting.append(jobs)


def _do_next() -> None:
    if _waiting and multiprocessing.parent_process() is None:
        for job in _waiting.popleft():
            with contextlib.suppress(ImportError):  # the task that needs the library says so
                job()


os.register_at_fork(after_in_parent=_do_next, after_in_child=_waiting.clear)
