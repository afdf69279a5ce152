"""Waiting for the other parties of a study, for as long as `--wait` allows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from pipeline.messages import Announce
from pipeline.sites.exchange import Unreachable

T = TypeVar("T")
# Limits on the seconds between two attempts.
SHORTEST_PAUSE = 0.01
LONGEST_PAUSE = 10.0
FIRST_REPORT = 5.0  # seconds, after which each report comes twice as late


class Awaiting(Exception):
    """All that can be done now is done. The message says who is awaited."""


@dataclass(eq=False)
class Waiting:
    """Polls the exchange, with growing pauses. Its `seconds` are for all of a command's waits together."""

    seconds: float
    announce: Announce
    started: float = field(default_factory=time.monotonic)
    has_reached: bool = False  # until the exchange has answered once, a fault is the user's to mend

    def until(self, attempt: Callable[[], T | None], awaited: Callable[[], str]) -> T:
        """Call `attempt` until it gives something other than None, and return that.

        `awaited` says who is being waited for. Its text is announced now and then, and is raised as Awaiting
        when the time is up.
        """
        began = time.monotonic()
        next_report = FIRST_REPORT
        last_line = ""
        while True:
            left = self.started + self.seconds - time.monotonic()
            waited = time.monotonic() - began
            is_report_due = waited > next_report
            try:
                found = attempt()
                self.has_reached = True
                if found is not None:
                    return found
                if left <= 0:
                    raise Awaiting(awaited())
                line = awaited() if is_report_due else last_line
            except Unreachable as error:
                if left <= 0 or not self.has_reached:
                    raise
                line = f"{str(error).splitlines()[0]} Trying again."
            if line != last_line:
                self.announce(line)
                last_line = line
            if is_report_due:
                next_report = 2 * waited
            time.sleep(min(left, LONGEST_PAUSE, max(SHORTEST_PAUSE, waited / 10)))

    def retried(self, action: Callable[[], object]) -> None:
        """Do `action`, and try it again for as long as the exchange cannot be reached."""

        def attempt() -> bool:
            action()
            return True

        self.until(attempt, lambda: "")
