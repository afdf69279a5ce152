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
    """One party's side of the rounds. It is the `Sites` of that party's NoiseSource."""

    reads_whole_bundles: ClassVar[bool] = False

    study: Study
    keys: Keys
    mailbox: Mailbox
    waiting: Waiting
    mu: float  # all that the rounds may cost, as this party works it out
    round: int = 0
    _spent: float = 0.0  # the sum of the rounds' mu^2
    history: bytes = digest(b"")  # of all the rounds so far, to which each message is bound
    _checked: dict[str, float] = field(default_factory=dict)  # when each of its files was last posted

    def noisy_sum(self, vectors: Vectors, bound: float, mu: float, sensitivity: float) -> Noisy:
        """Take part in the next round, and return the noisy sum of all the sites' vectors."""
        shape = vectors.shape
        rounds = self.study.rounds
        self._spent += mu**2
        is_planned = self.round < len(rounds) and math.prod(shape) <= rounds[self.round]
        is_paid_for = self._spent <= self.mu**2 * (1 + 1e-9)
        if not (is_planned and is_paid_for):
            raise UserError(OTHER_VERSION)
        if not 0 < bound < math.inf:
            raise UserError(
                "The sums so far make no sense, so a party has sent a wrong vector. The study cannot go on."
            )
        grid = Grid.of(self.study.quorum, mu, sensitivity)
        self._add_to_history(f"{shape} {mu:.5g} {sensitivity:.5g}".encode())
        content = self._opened(grid, lambda: grid.total(vectors, bound, rounds[self.round]))
        self._add_to_history(content)
        self.round += 1
        values = np.frombuffer(content, "<i8")
        nb_sites = int(np.clip(values[-1], self.study.quorum.needed, len(self.study.sites)))
        return grid.real(values[: math.prod(shape)].reshape(shape), bound, nb_sites)

    def agreed(self, count: int, choose: Callable[[], np.ndarray]) -> np.ndarray:
        """Return `count` whole numbers, which only the coordinator gets from `choose`."""
        if self.round >= len(self.study.rounds):
            raise UserError(OTHER_VERSION)
        content = self._queries(Slot(self.study, self.round, "queries", None, self.history, count), choose)
        self._add_to_history(content)
        return np.frombuffer(content, "<i8").astype(np.int64)

    @abstractmethod
    def _opened(self, grid: Grid, own_total: Callable[[], np.ndarray]) -> bytes:
        """Play this party's part in the round. Return its sum, then the number of sites in it, as int64s."""

    @abstractmethod
    def _queries(self, slot: Slot, choose: Callable[[], np.ndarray]) -> bytes:
        """Return the round's queries as int64s. The coordinator posts them, and a site waits for them."""

    @property
    def _memory(self) -> StudyMemory:
        return self.keys.memory(self.study.fingerprint)

    def _add_to_history(self, content: bytes) -> None:
        self.history = digest(self.history + content)

    def _slot(self, kind: Kind, site: str | None = None) -> Slot:
        return Slot(self.study, self.round, kind, site, self.history)

    def _post(self, slot: Slot, content: Callable[[], bytes]) -> None:
        """Post this party's message. Called again after a while, it mends a file damaged in the exchange."""
        if time.monotonic() - self._checked.get(slot.name, -math.inf) > SECONDS_BETWEEN_CHECKS:
            self.mailbox.exchange.post(slot.name, content())
            self._checked[slot.name] = time.monotonic()

    def _until(self, attempt: Callable[[], T | None], awaited: Callable[[], str] | None = None) -> T:
        """Retry `attempt` until it gives something, reporting the round's refusals and who is awaited."""

        def report() -> str:
            earlier = dict(self.mailbox.refusals)  # finding who is awaited reads the files again
            who = awaited() if awaited else self._awaited()
            refusals = self.mailbox.refusals | earlier
            prefix = f"round-{self.round + 1:03d}."
            lines = [text for name, text in refusals.items() if name.startswith(prefix)]
            lines.append(f"Round {self.round + 1} of {len(self.study.rounds)} awaits {who}.")
            return "\n".join(lines)

        return self.waiting.until(attempt, report)

    def _awaited(self) -> str:
        return Progress(self.study, self.mailbox, self.reads_whole_bundles).awaited(self.round, self.history)
