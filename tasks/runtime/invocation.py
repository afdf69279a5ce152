"""How Luigi was started: by a command line or by `luigi.build`, and with which scheduler."""

import contextlib
import importlib
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import luigi
from luigi.cmdline_parser import CmdlineParser
from luigi.configuration import get_config
from luigi.setup_logging import InterfaceLogging

SCHEDULER_OPTIONS = ("scheduler_host", "scheduler_port", "scheduler_url")

_build_options: dict[str, object] = {}  # the keywords of the `luigi.build` that is running


@contextlib.contextmanager
def building_with(options: Mapping[str, object]) -> Iterator[None]:
    """Remember the keywords of a `luigi.build` while it runs. Luigi keeps them to itself."""
    outer = dict(_build_options)
    _build_options.update(options)
    try:
        yield
    finally:
        _build_options.clear()
        _build_options.update(outer)


def core_settings() -> luigi.interface.core:
    """Return Luigi's own settings, from its configuration and the command line or `luigi.build`."""
    return luigi.interface.core(**_build_options)


def is_central() -> bool:
    """Return whether tasks are scheduled by luigid, and not by a scheduler inside this process."""
    if _build_options.get("local_scheduler") or "--local-scheduler" in sys.argv:
        return False
    flags = {word.partition("=")[0] for word in sys.argv}
    config = get_config()
    for option in SCHEDULER_OPTIONS:
        dashed = option.replace("_", "-")
        in_config = config.has_option("core", option) or config.has_option("core", f"default-{dashed}")
        if in_config or option in _build_options or f"--{dashed}" in flags:
            return True
    return False


def shares_its_job() -> bool:
    """Return whether workers on other machines may join this job, as they can that of a command."""
    return CmdlineParser.get_instance() is not None and is_central()


@dataclass(frozen=True)
class Inheritance:
    """What a forked worker inherits from the process that schedules it.

    macOS starts each worker afresh, so a task takes this along when it is sent there.
    """

    pid: int
    command_line: CmdlineParser | None
    build_options: dict[str, object]
    log_level: str
    stops_on_signal: bool  # Luigi takes no more tasks after SIGUSR1, unless its handler is turned off

    @classmethod
    def of_this_process(cls) -> Self:
        stops_on_signal = callable(signal.getsignal(signal.SIGUSR1))
        parser = CmdlineParser.get_instance()
        return cls(os.getpid(), parser, dict(_build_options), core_settings().log_level, stops_on_signal)

    def adopt(self) -> None:
        """Make this process as if it had been forked from that one."""
        if self.pid == os.getpid():
            return
        CmdlineParser._instance = self.command_line  # type: ignore[assignment]
        if self.command_line and (module := self.command_line.known_args.core_module):
            importlib.import_module(module)
        _build_options.update(self.build_options, log_level=self.log_level)
        InterfaceLogging.setup(core_settings())
        if self.stops_on_signal:
            signal.signal(signal.SIGUSR1, lambda _signal, _frame: None)
