"""Fitting a command to the cores and the memory that it may use."""

import functools
import os

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from tasks.runtime.invocation import core_settings


@functools.cache
def usable_cores() -> int:
    """Return how many cores this process may use, which a container's quota can make fewer than it sees."""
    return joblib.cpu_count()


def fit_threads_to_machine() -> None:
    """Keep the maths libraries to the usable cores. They would start a thread for each core that they see."""
    if usable_cores() < (os.cpu_count() or 1) and "OMP_NUM_THREADS" not in os.environ:
        os.environ["OMP_NUM_THREADS"] = str(usable_cores())  # for the libraries that are loaded later
        threadpool_limits(usable_cores())


def threads_for_one_of(tasks: int) -> int:
    """Return one task's share of the cores, where the workers run up to `tasks` like it at once."""
    return max(1, usable_cores() // min(tasks, core_settings().workers))


def keep_freed_memory() -> None:
    """Free one large array, since glibc hands freed ones back to the kernel until it has seen a larger.

    Each forked task would otherwise spend a sixth of its time faulting the same pages in again.
    """
    np.empty(30_000_000, dtype=np.uint8)
