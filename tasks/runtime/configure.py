"""Luigi's defaults for this product, so that no luigi.cfg is needed.

They apply only while Luigi runs these tasks and no others, so a host program keeps its own.
"""

import atexit
import contextlib
import functools
import gc
import logging
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import luigi
import numpy as np
from luigi.cmdline_parser import CmdlineParser
from luigi.configuration import get_config
from luigi.setup_logging import InterfaceLogging

from tasks.runtime import failures
from tasks.runtime.cluster import is_central
from tasks.runtime.command_line import check_command_lines

UNFINISHED = ("missing_data", "already_running", "not_run")
DEFAULTS = {
    ("core", "log_level"): "WARNING",
    ("core", "no_lock"): "true",  # stages lock their own outputs, so a second command can join in
    **{("retcode", name): "1" for name in ("task_failed", "scheduling_error", *UNFINISHED)},
}
# Not for every task: Luigi also reports missing data when a task that another yielded has failed.
AWAITING_TASKS, AWAITING_DEFAULTS = ("JoinStudy", "RunStudy"), {("retcode", "missing_data"): "3"}
LOCAL_SCHEDULER_DEFAULTS = {
    ("core", "local_scheduler"): "true",
    ("scheduler", "retry_delay"): "-1",  # a failure ends the run; the user's rerun is the retry
}
CENTRAL_SCHEDULER_DEFAULTS = {
    # Other workers' tasks would count as these. cluster.py judges by the final artifact instead.
    **{("retcode", name): "0" for name in UNFINISHED},
    ("worker", "keep_alive"): "true",  # to take over from a worker that dies
    **{("worker", name): "0.25" for name in ("wait_interval", "wait_jitter")},
    ("core", "rpc_retry_attempts"): "5",
    ("core", "rpc_retry_wait"): "2",
    ("core", "rpc_log_retries"): "false",
}


def if_named_by_the_command(task: str) -> None:
    """Called as each task is defined, since Luigi reads its exit codes before it makes any."""
    if "luigi.cmdline" not in sys.modules or sys.excepthook is failures.last_words:
        return
    module, named = _command()
    if named == task or module == "tasks":
        awaiting = AWAITING_DEFAULTS if named in AWAITING_TASKS else {}
        _set_defaults({("core", "workers"): str(_usable_cores()), **awaiting})
        workers = luigi.interface.core.workers
        workers.always_in_help, workers.description = True, "Tasks to run at once (default: all cores)"
        keep_freed_memory()
        # Imports make many objects that last, and each collection would visit them all.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        # From Python 3.12, every task that Luigi forks beside its own keep-alive thread would say so.
        warnings.filterwarnings("ignore", r"This process \(pid=\d+\) is multi-threaded", DeprecationWarning)
        failures.explain_the_commands_end()
        check_command_lines()


def named_task() -> str:
    """The task that the `luigi` command names. It is empty in any other program."""
    return (
        (_command()[1] or "") if Path(sys.argv[0]).stem == "luigi" and "luigi.cmdline" in sys.modules else ""
    )


@functools.cache
def _command() -> tuple[str | None, str | None]:
    """The module and the task that `luigi` was given."""
    given, _ = CmdlineParser._build_parser().parse_known_args(sys.argv[1:])
    return given.core_module, given.root_task


def in_builds_of(kind: type) -> None:
    """Luigi has no hook before `luigi.build` reads its settings, so this wraps the function behind it."""
    schedule_and_run = luigi.interface._schedule_and_run

    @functools.wraps(schedule_and_run)
    def configured(tasks: Iterable[luigi.Task], *args: Any, **kwargs: Any) -> Any:
        tasks = list(tasks)
        is_ours = tasks and all(isinstance(task, kind) for task in tasks)
        with _temporary_defaults() if is_ours else contextlib.nullcontext():
            return schedule_and_run(tasks, *args, **kwargs)

    luigi.interface._schedule_and_run = configured


@contextlib.contextmanager
def _temporary_defaults() -> Iterator[None]:
    logger, config = logging.getLogger("luigi-interface"), get_config()
    was_set_up, level, handlers = InterfaceLogging._configured, logger.level, logger.handlers[:]
    added = _set_defaults({})
    try:
        yield
    finally:
        for section, option in added:
            if hasattr(config, "data"):  # from a TOML file
                del config.data[section][option]
            else:
                config.remove_option(section, option)
        if ("core", "log_level") in added:
            InterfaceLogging._configured, logger.handlers = was_set_up, handlers
            logger.setLevel(level)


def _set_defaults(more: dict[tuple[str, str], str]) -> list[tuple[str, str]]:
    """Where the user has set nothing. Returns those that it added."""
    defaults = DEFAULTS | (CENTRAL_SCHEDULER_DEFAULTS if is_central() else LOCAL_SCHEDULER_DEFAULTS) | more
    # Luigi reads its rpc options by another route, and then warns that nothing used them.
    warnings.filterwarnings("ignore", "The configuration contains the parameter 'rpc_")
    added = [place for place in defaults if not get_config().has_option(*place)]
    for place in added:
        get_config().set(*place, defaults[place])
    return added


def keep_freed_memory() -> None:
    """glibc hands freed arrays back to the kernel, unless it has already seen a larger one freed.

    Each forked task would otherwise spend a sixth of its time faulting the same pages in again.
    """
    np.empty(30_000_000, dtype=np.uint8)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def threads_for_one_of(tasks: int) -> int:
    """This task's part of the cores, where the workers run up to so many like it."""
    return max(1, _usable_cores() // min(tasks, luigi.interface.core().workers))
