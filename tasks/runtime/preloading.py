"""Importing slow libraries in the main process, while it waits for a task.

Luigi forks a process for each task, and each would otherwise import the same libraries again. A run starts
with tasks that follow one another, so this work costs no time on a machine with two cores.
"""

import contextlib
import multiprocessing
import os
from collections import deque
from collections.abc import Callable

_waiting: deque[Callable[[], object]] = deque()


def after_each_fork(*jobs: Callable[[], object]) -> None:
    """Queue these jobs. The next one is done each time that Luigi starts a task in another process."""
    _waiting.extend(jobs)


def _do_next() -> None:
    if _waiting and multiprocessing.parent_process() is None:
        with contextlib.suppress(ImportError):  # the task that needs the library says so
            _waiting.popleft()()


os.register_at_fork(after_in_parent=_do_next, after_in_child=_waiting.clear)
