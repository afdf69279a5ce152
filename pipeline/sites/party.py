"""What a site and the coordinator share: the rounds of a study, as noisy sums for a method to take.

Every party runs the whole method each time it is started. A round that is over is read back from its message,
so nothing but the messages has to be kept.
"""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

import numpy as np

from pipeline.errors import UserError
from pipeline.privacy.vectors import Noisy, Vectors
from pipeline.sites.grid import Grid
from pipeline.sites.keys import Keys
from pipeline.sites.memory import StudyMemory
from pipeline.sites.messages import Kind, Mailbox, Slot, digest
from pipeline.sites.progress import Progress
from pipeline.sites.study import Study
from pipeline.sites.waiting import Waiting

T = TypeVar("T")
SECONDS_BETWEEN_CHECKS = 30  # of whether a party's own file is still as it was posted
OTHER_VERSION = "The coordinator's version plans other rounds for these terms. All parties need the same one."


@dataclass(eq=False, kw_only=True)
class Party(ABC):
    reads_whole_bundles: ClassVar[bool] = False

    study: Study
    keys: Keys
    mailbox: Mailbox
    waiting: Waiting
    mu: float  # all that the rounds may cost, as this party works it out
    round: int = 0
    _spent: float = 0.0
    history: bytes = digest(b"")  # of all the rounds so far, to which each message is bound
    _checked: dict[str, float] = field(default_factory=dict)

    def noisy_sum(self, vectors: Vectors, bound: float, mu: float, sensitivity: float) -> Noisy:
        shape, rounds = vectors.shape, self.study.rounds
        self._spent += mu**2
        is_planned = self.round < len(rounds) and math.prod(shape) <= rounds[self.round]
        if not (is_planned and self._spent <= self.mu**2 * (1 + 1e-9)):
            raise UserError(OTHER_VERSION)
        if not 0 < bound < math.inf:
            raise UserError(
                "The sums so far make no sense, so a party has sent a wrong vector. The study cannot go on."
            )
        grid = Grid.of(self.study.quorum, mu, sensitivity)
        self._follow(f"{shape} {mu:.5g} {sensitivity:.5g}".encode())
        content = self._opened(grid, lambda: grid.total(vectors, bound, rounds[self.round]))
        self._follow(content)
        self.round += 1
        values = np.frombuffer(content, "<i8")
        nb_sites = int(np.clip(values[-1], self.study.quorum.needed, len(self.study.sites)))
        return grid.real(values[: math.prod(shape)].reshape(shape), bound, nb_sites)

    def agreed(self, count: int, choose: Callable[[], np.ndarray]) -> np.ndarray:
        if self.round >= len(self.study.rounds):
            raise UserError(OTHER_VERSION)
        content = self._queries(Slot(self.study, self.round, "queries", None, self.history, count), choose)
        self._follow(content)
        return np.frombuffer(content, "<i8").astype(np.int64)

    @abstractmethod
    def _opened(self, grid: Grid, own_total: Callable[[], np.ndarray]) -> bytes:
        """The round's sum, then the number of sites in it."""

    @abstractmethod
    def _queries(self, slot: Slot, choose: Callable[[], np.ndarray]) -> bytes: ...

    @property
    def _memory(self) -> StudyMemory:
        return self.keys.memory(self.study.fingerprint)

    def _follow(self, content: bytes) -> None:
        self.history = digest(self.history + content)

    def _slot(self, kind: Kind, site: str | None = None) -> Slot:
        return Slot(self.study, self.round, kind, site, self.history)

    def _post(self, slot: Slot, content: Callable[[], bytes]) -> None:
        """Also mends a file that was damaged in the exchange."""
        if time.monotonic() - self._checked.get(slot.name, -math.inf) > SECONDS_BETWEEN_CHECKS:
            self.mailbox.exchange.post(slot.name, content())
            self._checked[slot.name] = time.monotonic()

    def _until(self, attempt: Callable[[], T | None], awaited: Callable[[], str] | None = None) -> T:
        def line() -> str:
            refusals = dict(self.mailbox.refusals)
            who = awaited() if awaited else self._awaited()
            prefix = f"round-{self.round + 1:03d}."
            own = [
                text for name, text in (self.mailbox.refusals | refusals).items() if name.startswith(prefix)
            ]
            return "\n".join([*own, f"Round {self.round + 1} of {len(self.study.rounds)} awaits {who}."])

        return self.waiting.until(attempt, line)

    def _awaited(self) -> str:
        return Progress(self.study, self.mailbox, self.reads_whole_bundles).awaited(self.round, self.history)
