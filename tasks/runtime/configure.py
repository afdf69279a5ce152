"""Luigi's defaults for this product, so that no luigi.cfg is needed.

They apply only while Luigi runs these tasks and no others, so a host program keeps its own.
"""

import atexit
import contextlib
import functools
import gc
import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.configuration import get_config
from luigi.setup_logging import InterfaceLogging

from tasks.runtime import failures
from tasks.runtime.command_line import check_command_lines
from tasks.runtime.invocation import building_with, is_central
from tasks.runtime.machine import fit_threads_to_machine, keep_freed_memory, usable_cores

UNFINISHED = ("missing_data", "already_running", "not_run")
DEFAULTS = {
    ("core", "log_level"): "WARNING",
    ("core", "no_lock"): "true",  # stages lock their own outputs, so a second command can join in
    **{("retcode", name): "1" for name in ("task_failed", "scheduling_error", *UNFINISHED)},
}
# Not for every task: Luigi also reports missing data when a task that another yielded has failed.
AWAITING_TASKS = ("JoinStudy", "RunStudy")
AWAITING_DEFAULTS = {("retcode", "missing_data"): "3"}
LOCAL_SCHEDULER_DEFAULTS = {
    ("core", "local_scheduler"): "true",
    ("scheduler", "retry_delay"): "-1",  # a failure ends the run; the user's rerun is the retry
}
CENTRAL_SCHEDULER_DEFAULTS = {
    ("core", "rpc_retry_attempts"): "5",
    ("core", "rpc_retry_wait"): "2",
    ("core", "rpc_log_retries"): "false",
}
SHARED_JOB_DEFAULTS = {
    # Other workers' tasks would count as these. cluster.py judges by the final artifact instead.
    **{("retcode", name): "0" for name in UNFINISHED},
    ("worker", "keep_alive"): "true",  # to take over from a worker that dies
    **{("worker", name): "0.25" for name in ("wait_interval", "wait_jitter")},
}


def set_up_command_if_named(task: str) -> None:
    """Set up the process for this product, once, if `luigi` was given this task or `--module tasks`.

    It is called as each task is defined, since Luigi reads its exit codes before it makes any.
    """
    if "luigi.cmdline" not in sys.modules or sys.excepthook is failures.report_uncaught:
        return
    module, named = _command()
    if named == task or module == "tasks":
        awaiting = AWAITING_DEFAULTS if named in AWAITING_TASKS else {}
        shared_job = SHARED_JOB_DEFAULTS if is_central() else {}
        _set_defaults({("core", "workers"): str(usable_cores()), **shared_job, **awaiting})
        fit_threads_to_machine()
        workers = luigi.interface.core.workers
        workers.always_in_help = True
        workers.description = "Tasks to run at once (default: all cores)"
        keep_freed_memory()
        # Imports make many objects that last, and each collection would visit them all.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        # From Python 3.12, every task that Luigi forks beside its own keep-alive thread would say so.
        warnings.filterwarnings("ignore", r"This process \(pid=\d+\) is multi-threaded", DeprecationWarning)
        failures.explain_the_commands_end()
        check_command_lines()


def named_task() -> str:
    """Return the task that the `luigi` command names. It is empty in any other program."""
    if Path(sys.argv[0]).stem != "luigi" or "luigi.cmdline" not in sys.modules:
        return ""
    _, task = _command()
    return task or ""


@functools.cache
def _command() -> tuple[str | None, str | None]:
    """Return the module and the task that `luigi` was given."""
    given, _ = CmdlineParser._build_parser().parse_known_args(sys.argv[1:])
    return given.core_module, given.root_task


def set_defaults_in_builds_of(kind: type) -> None:
    """Make the defaults hold during each `luigi.build` whose tasks are all of this class.

    Luigi has no hook before `luigi.build` reads its settings, so this wraps the function behind it.
    """
    schedule_and_run = luigi.interface._schedule_and_run

    @functools.wraps(schedule_and_run)
    def configured(
        tasks: Iterable[luigi.Task],
        worker_scheduler_factory: object = None,
        override_defaults: dict[str, object] | None = None,
    ) -> object:
        tasks = list(tasks)
        is_ours = tasks and all(isinstance(task, kind) for task in tasks)
        with (
            building_with(override_defaults or {}),
            _temporary_defaults() if is_ours else contextlib.nullcontext(),
        ):
            return schedule_and_run(tasks, worker_scheduler_factory, override_defaults)

    luigi.interface._schedule_and_run = configured


@contextlib.contextmanager
def _temporary_defaults() -> Iterator[None]:
    config = get_config()
    logger = logging.getLogger("luigi-interface")
    was_set_up = InterfaceLogging._configured
    level = logger.level
    handlers = logger.handlers[:]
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
            InterfaceLogging._configured = was_set_up
            logger.handlers = handlers
            logger.setLevel(level)


def _set_defaults(more: dict[tuple[str, str], str]) -> list[tuple[str, str]]:
    """Set each default that the user has not, and return the section and option of those that were set."""
    for_scheduler = CENTRAL_SCHEDULER_DEFAULTS if is_central() else LOCAL_SCHEDULER_DEFAULTS
    defaults = DEFAULTS | for_scheduler | more
    # Luigi reads its rpc options by another route, and then warns that nothing used them.
    warnings.filterwarnings("ignore", "The configuration contains the parameter 'rpc_")
    added = [place for place in defaults if not get_config().has_option(*place)]
    for place in added:
        get_config().set(*place, defaults[place])
    return added
