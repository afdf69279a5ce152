"""Luigi's defaults for this product, set where the user has not, so that no luigi.cfg is needed."""

import os
import sys
import warnings

import luigi
import numpy as np
from luigi.configuration import get_config

from tasks.cluster import is_central
from tasks.failures import install_failure_messages

DEFAULTS = {
    ("core", "log_level"): "WARNING",
    # Stages lock their own outputs, so a second command can join in instead of being turned away.
    ("core", "no_lock"): "true",
    ("retcode", "task_failed"): "1",
    ("retcode", "missing_data"): "1",
    ("retcode", "scheduling_error"): "1",
    ("retcode", "already_running"): "1",
    ("retcode", "not_run"): "1",
}
LOCAL_SCHEDULER_DEFAULTS = {
    ("core", "local_scheduler"): "true",
    ("scheduler", "retry_delay"): "-1",  # a failure ends the run; the user's rerun is the retry
}
CENTRAL_SCHEDULER_DEFAULTS = {
    # Other workers' tasks would count as these. tasks.cluster judges by the final artifact instead.
    ("retcode", "already_running"): "0",
    ("retcode", "not_run"): "0",
    ("retcode", "missing_data"): "0",
    ("worker", "keep_alive"): "true",  # to take over from a worker that dies
    ("worker", "wait_interval"): "0.25",
    ("worker", "wait_jitter"): "0.25",
    ("core", "rpc_retry_attempts"): "5",
    ("core", "rpc_retry_wait"): "2",
    ("core", "rpc_log_retries"): "false",
}


def configure_luigi() -> None:
    defaults = DEFAULTS | (CENTRAL_SCHEDULER_DEFAULTS if is_central() else LOCAL_SCHEDULER_DEFAULTS)
    # A program that imports the tasks keeps Luigi's single process unless it asks for more.
    if is_command_line():
        defaults["core", "workers"] = str(_usable_cores())
        keep_freed_memory()
        # From Python 3.12, every task that Luigi forks beside its own keep-alive thread would say so.
        warnings.filterwarnings("ignore", r"This process \(pid=\d+\) is multi-threaded", DeprecationWarning)
        workers = luigi.interface.core.workers
        workers.always_in_help, workers.description = True, "Tasks to run at once (default: all cores)"

    # Luigi reads its rpc options by another route, and then warns that nothing used them.
    warnings.filterwarnings("ignore", "The configuration contains the parameter 'rpc_")
    config = get_config()
    for (section, option), value in defaults.items():
        if not config.has_option(section, option):
            config.set(section, option, value)
    install_failure_messages(command_line=is_command_line())


def is_command_line() -> bool:
    return "luigi.cmdline" in sys.modules


def keep_freed_memory() -> None:
    """glibc hands freed arrays back to the kernel, unless it has already seen a larger one freed.

    Each forked task would otherwise spend a sixth of its time faulting the same pages in again.
    """
    np.empty(30_000_000, dtype=np.uint8)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
