"""Waiting for the other parties of a study, for as long as `--wait` allows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from pipeline.messages import Announce
from pipeline.sites.exchange import Unreachable

T = TypeVar("T")
SHORTEST_PAUSE, LONGEST_PAUSE = 0.01, 10.0
FIRST_REPORT = 5.0  # seconds, after which each report comes twice as late


class Awaiting(Exception):
    """All that can be done now is done. The message says who is awaited."""


@dataclass(eq=False)
class Waiting:
    seconds: float
    announce: Announce
    started: float = field(default_factory=time.monotonic)
    has_reached: bool = False  # until the exchange has answered once, a fault is the user's to mend

    def until(self, attempt: Callable[[], T | None], awaited: Callable[[], str]) -> T:
        began, report, said = time.monotonic(), FIRST_REPORT, ""
        while True:
            left, waited = self.started + self.seconds - time.monotonic(), time.monotonic() - began
            try:
                found, self.has_reached = attempt(), True
                if found is not None:
                    return found
                if left <= 0:
                    raise Awaiting(awaited())
                line = awaited() if waited > report else said
            except Unreachable as error:
                if left <= 0 or not self.has_reached:
                    raise
                line = f"{str(error).splitlines()[0]} Trying again."
            if line != said:
                self.announce(said := line)
            report = 2 * waited if waited > report else report
            time.sleep(min(left, LONGEST_PAUSE, max(SHORTEST_PAUSE, waited / 10)))

    def retried(self, action: Callable[[], object]) -> None:
        """While the exchange cannot be reached."""
        self.until(lambda: [action()], str)
