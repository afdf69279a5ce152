"""The coordinator's two steps of the secure sum: it closes a round, then opens its noisy sum."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.errors import UserError
from pipeline.sites import shamir
from pipeline.sites.grid import Grid
from pipeline.sites.messages import Message, Slot
from pipeline.sites.party import Party
from pipeline.sites.progress import ABSENT, listed_bundles
from pipeline.sites.study import STUDY_FILE


@dataclass(eq=False, kw_only=True)
class Coordinator(Party):
    reads_whole_bundles = True

    patience: float  # seconds, after which a round closes without its late sites
    _absent: frozenset[str] = frozenset()  # from the last round
    _latest: tuple[Slot, bytes] | None = None  # of its own messages

    def _opened(self, grid: Grid, own_total: Callable[[], np.ndarray]) -> bytes:
        listed = listed_bundles(self.study, Message(b"", [self._sent(self._slot("list"), self._close)]))
        self._absent = frozenset(self.study.names) - listed.keys()
        return self._sent(
            self._slot("sum"), lambda: np.append(self._open(), len(listed)).astype("<i8").tobytes()
        )

    def _queries(self, slot: Slot, choose: Callable[[], np.ndarray]) -> bytes:
        return self._sent(slot, lambda: choose().astype("<i8").tobytes())

    def _sent(self, slot: Slot, make: Callable[[], bytes]) -> bytes:
        """It is stored before it is posted, so a rerun says the same."""
        content = self._memory.kept(slot.name, lambda: slot.written([make()], self.keys))
        if len(content) != slot.size or slot.fault_in(content[: slot.head_bytes]):
            raise UserError(f"{self._memory / slot.name} is damaged, or is from another version. Restore it.")
        self._latest = slot, content
        self.waiting.retried(self._post_latest)
        return content[slot.head_bytes :]

    def _post_latest(self) -> None:
        if self.mailbox.exchange.size(STUDY_FILE) is None:  # another study's is never replaced
            self.mailbox.exchange.post(STUDY_FILE, self.study.content())
        if latest := self._latest:
            self._post(latest[0], lambda: latest[1])

    def _close(self) -> bytes:
        study, came = self.study, dict[str, bytes]()
        began = float(self._memory.kept(f"{self._slot('list').name}.began", lambda: b"%f" % time.time()))

        def is_late() -> bool:
            return time.time() - began >= self.patience

        def is_settled(site: str) -> bool:
            """A site that missed the last round is not waited for again, unless it has since shown up."""
            if site in came or site not in self._absent:
                return site in came
            return not self.mailbox.read(Slot(study, self.round - 1, "total", site))

        def attempt() -> bytes | None:
            self._post_latest()
            for site in set(study.names) - came.keys():
                if bundle := self.mailbox.read(self._slot("bundle", site), range(len(study.sites))):
                    came[site] = bundle.identity
            is_ready = len(came) >= study.quorum.needed and (is_late() or all(map(is_settled, study.names)))
            return b"".join(came.get(site, ABSENT) for site in study.names) if is_ready else None

        return self._until(attempt, lambda: self._awaited() + self._shortfall(len(came)) * is_late())

    def _open(self) -> np.ndarray:
        study, totals = self.study, dict[int, np.ndarray]()

        def attempt() -> dict[int, np.ndarray] | None:
            self._post_latest()
            for number, site in enumerate(study.names):
                slot = self._slot("total", site)
                if number not in totals and (message := self.mailbox.read(slot)):
                    if total := self.keys.unsealed(message.parts[0], slot.header):
                        totals[number] = np.frombuffer(total, "<u8")
                    else:
                        self.mailbox.refuse(slot, "it is not sealed for this round")
            return totals if len(totals) >= study.quorum.needed else None

        if (found := shamir.opened(self._until(attempt), study.quorum.needed)) is None:
            senders = ", ".join(study.names[number] for number in sorted(totals))
            raise UserError(
                f"The totals of round {self.round + 1} disagree, so one of {senders} sent a wrong one. "
                "The study cannot go on."
            )
        return found

    def _shortfall(self, came: int) -> str:
        quorum = self.study.quorum
        return (
            f". Too many sites are late: it needs {quorum.needed} of {quorum.count} and has {came}, so "
            "the study has stopped until more return"
        )
