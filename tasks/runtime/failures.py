"""How failures read: a user's mistake in a line or two, and a bug with its traceback."""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType, TracebackType
from typing import NoReturn, Protocol

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.task_register import TaskClassException

from pipeline.errors import UserError
from pipeline.user_code import UserCodeError
from tasks.runtime.invocation import is_central
from tasks.terminal import complain

RESUME = "Finished stages are kept: run the same command to resume."
EXPLAINED = (UserError, OSError)
LESS_MEMORY = "Try --workers 1, a smaller model or batch, or --device cpu."
WITHHELD = "The cause may quote private data, so only the worker's own terminal shows it."


class AdvisingTask(Protocol):
    """What reporting a failure needs of a task."""

    @property
    def task_family(self) -> str: ...

    def advised(self, message: str) -> str: ...
    def saved_traceback(self, text: str) -> Path | None: ...


@contextlib.contextmanager
def usage_errors() -> Iterator[None]:
    """Turn a UserError into a message and status 2 on the command line. A program gets the exception."""
    try:
        yield
    except UserError as error:
        if CmdlineParser.get_instance() is None:
            raise
        refuse_command(str(error))


def refuse_command(message: str) -> NoReturn:
    """End the command with this message, and the status for an impossible flag."""
    complain(f"Error: {message}")
    raise SystemExit(2) from None


@contextlib.contextmanager
def kept_from_scheduler() -> Iterator[None]:
    """Show an exception on this terminal, and raise one that says nothing in its place.

    Luigi sends the traceback of a fault in scheduling to luigid, and by email. It may quote private data.
    """
    try:
        yield
    except Exception as error:
        complain(f"Error: {error}" if isinstance(error, EXPLAINED) else traceback.format_exc())
        raise RuntimeError(WITHHELD) from None


def shorten_logged_failures() -> None:
    """Keep a failed task's parameters out of Luigi's log, and its traceback too unless it is a bug's."""
    logging.getLogger("luigi-interface").addFilter(_shorten_failure)


def explain_the_commands_end() -> None:
    """Make Ctrl-C, or an unknown task's name, end the command with a message and no traceback."""
    sys.excepthook = report_uncaught
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        _end_on_interrupt()


def _end_on_interrupt() -> None:
    """On Ctrl-C every process stops at once, which stages survive, and only the main one says so.

    A KeyboardInterrupt will not do: raised during a fork, Python prints its traceback and carries on.
    """
    main = os.getpid()

    def end(_signal: int, _frame: FrameType | None) -> None:
        if os.getpid() == main and multiprocessing.parent_process() is None:
            # Unbuffered, since the signal may have come in the middle of a write.
            os.write(2, f"\nInterrupted. {RESUME}\n".encode())
            for worker in multiprocessing.active_children():
                worker.kill()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, end)
    # A Python handler would wait for a worker's long computation to return.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))


def on_failure(task: AdvisingTask, error: BaseException) -> None:
    """Say why a task failed. After a user's mistake, or with luigid, start no more tasks."""
    if isinstance(error, EXPLAINED):
        message = task.advised(str(error))
        if isinstance(error, UserCodeError) and (path := task.saved_traceback(error.traceback_text())):
            message += f" The traceback is in {path} (private)."
        complain(f"Error: {message}")
    elif _is_out_of_memory(error):
        complain(f"Error: {task.task_family} ran out of memory. {LESS_MEMORY}\n{RESUME}")
    elif not isinstance(error, SystemExit):  # which comes from usage_errors, and that has said why
        complain(f"{task.task_family} failed. {RESUME}")
    # Other tasks would only repeat the message, and luigid would offer this one again for ever.
    if _is_explained(error) or is_central():
        _start_no_more_tasks()


def _is_explained(error: BaseException | None) -> bool:
    return isinstance(error, EXPLAINED) or _is_out_of_memory(error)


def _is_out_of_memory(error: BaseException | None) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(error, MemoryError) or (torch is not None and isinstance(error, torch.OutOfMemoryError))


def _start_no_more_tasks() -> None:
    """Tell Luigi's worker to take no more tasks, by the signal SIGUSR1."""
    parent = multiprocessing.parent_process()
    may_stop = CmdlineParser.get_instance() or is_central()  # a local build goes on with its other tasks
    if may_stop and callable(signal.getsignal(signal.SIGUSR1)):
        if parent is None:
            signal.raise_signal(signal.SIGUSR1)
        elif parent.pid and parent.pid == os.getppid():
            os.kill(parent.pid, signal.SIGUSR1)


def on_process_failure(task: luigi.Task, _message: str) -> None:
    """Say that a task's process was killed."""
    complain(f"The process running {task.task_family} was killed, perhaps for lack of memory. {RESUME}")
    if is_central():
        _start_no_more_tasks()


def _shorten_failure(record: logging.LogRecord) -> bool:
    """Shorten a log record, and return whether to keep it.

    Luigi logs a failed task with all its parameters and a traceback, whatever the cause.
    """
    if "OtherParties()" in record.getMessage():  # the command has said who they are
        return False
    task = record.args[-1] if isinstance(record.args, tuple) and record.args else None
    if not (record.exc_info and isinstance(task, luigi.Task) and task.task_module.startswith("tasks.")):
        return True
    record.msg = "%s raised an exception"
    record.args = (task.task_family,)
    error = record.exc_info[1]
    return not (_is_explained(error) or isinstance(error, SystemExit))


def report_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Stand in for `sys.excepthook`, to show an unknown or ambiguous task's name with no traceback."""
    if isinstance(error, TaskClassException):
        complain(f"Error: {error}")
    else:
        sys.__excepthook__(kind, error, trace)
