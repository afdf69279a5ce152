"""The one place where anything is paid for: lock the ledger, check the budget, commit, or reuse."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pipeline.accounting.budget import Budget
from pipeline.accounting.costs import Cost
from pipeline.errors import UserError
from pipeline.ledger.folder import LedgerFolder
from pipeline.ledger.journal import Record
from pipeline.ledger.ledger import Ledger
from pipeline.ledger.recognition import DataIdentity
from pipeline.messages import Announce
from pipeline.noise.source import NoiseSource
from pipeline.storage.digests import digest_json


class Purchase(NamedTuple):
    keys: list[str]
    cost: Cost
    make: Callable[[], Record]  # draws what is bought, in memory


@dataclass(frozen=True, kw_only=True)
class Charge(ABC):
    """What one run pays. It is identified by the data and the settings, and never by what they give."""

    ledgers: LedgerFolder
    data: DataIdentity
    method: str
    settings: dict[str, Any]  # public, with the draw's number
    delta: float
    budget: Budget | None = None  # one that the user asks the ledger to keep
    insecure_noise_seed: int | None = None

    @functools.cached_property
    def cost(self) -> Cost:
        return self._planned_cost(self.ledger.budget() or self.budget)

    @abstractmethod
    def _planned_cost(self, budget: Budget | None) -> Cost: ...

    @abstractmethod
    def keys(self) -> Iterator[str]:
        """The request's, which a budget or a later calibration cannot change, then the noise's it came to."""

    @property
    def ledger(self) -> Ledger:
        return self.ledgers.ledger_for(self.data)

    @property
    def is_insecure(self) -> bool:
        return self.insecure_noise_seed is not None

    def noise(self, stream: int) -> NoiseSource:
        return NoiseSource.for_run(self.insecure_noise_seed, self.settings["draw"], stream)

    def stored_entry(self) -> Record | None:
        ledger, settings = self.ledger, digest_json(without_none(self.settings))
        if all(
            digest_json(without_none(entry.get("settings", {}))) != settings for entry in ledger.entries()
        ):
            return None  # without calibrating, which is slow
        return next(filter(None, map(ledger.find, self.keys())), None)

    def paid_entry(self) -> Record:
        if (entry := self.stored_entry()) is None:
            raise UserError(f"The ledger {self.ledger.folder} changed during the run. Run it again.")
        return entry

    def owed(self) -> list[Cost]:
        return [] if self.stored_entry() else [self.cost]

    def is_settled(self) -> bool:
        """Whether nothing is left to write to the ledger."""
        is_paid = self.stored_entry() is not None and not self.owed()
        return is_paid and self.ledgers.is_up_to_date(self.data, self.budget)

    def check(self) -> None:
        """Refuse what the ledger would, and write nothing."""
        self.ledger.check_room(self.owed(), insecure=self.is_insecure, wanted=self.budget)

    def approve(self, announce: Announce) -> None:
        """Set the budget, and refuse now whatever `pay` would refuse later."""
        self.owed()  # so that a plan which cannot be met sets no budget
        self.ledgers.keep_budget(self.data, self.budget, announce)
        self.check()

    def pay(
        self,
        make: Callable[[], Record],
        announce: Announce,
        supplement: Callable[[Record], Purchase | None] = lambda entry: None,
    ) -> list[Record]:
        """Make sure that the ledger holds this run and any supplement to it. Returns the entries added."""
        with self.ledgers.locked(self.data, announce) as ledger:
            self.check()

            def commit(purchase: Purchase) -> Record:
                content = {"method": self.method, "delta": self.delta, **purchase.make()}
                return ledger.commit(purchase.keys, purchase.cost, insecure=self.is_insecure, content=content)

            added = []
            if (entry := self.stored_entry()) is None:
                entry = commit(
                    Purchase([*self.keys()], self.cost, lambda: {"settings": self.settings, **make()})
                )
                added.append(entry)
            if more := supplement(entry):
                added.append(commit(more))
            return added

    def outcome(self, kind: str) -> Record | None:
        """The record of something that the entry paid for in advance."""
        entry = self.stored_entry()
        records = self.ledger.records(kind) if entry else []
        return next((record for record in records if entry and record["entry"] == entry["checksum"]), None)

    def record_outcome(self, kind: str, make: Callable[[], Record], announce: Announce) -> Record:
        """It is made only once, whoever asks."""
        with self.ledgers.locked(self.data, announce) as ledger:
            heading = {"kind": kind, "entry": self.paid_entry()["checksum"]}
            return self.outcome(kind) or ledger.journal.append(heading | make())


def owed_by_ledger(charges: Iterable[Charge]) -> dict[Ledger, list[Cost]]:
    owed: dict[Ledger, list[Cost]] = {}
    for charge in charges:
        owed.setdefault(charge.ledger, []).extend(charge.owed())
    return {ledger: costs for ledger, costs in owed.items() if costs}


def check_together(charges: Sequence[Charge]) -> None:
    """All or nothing: half a comparison would spend the budget and answer nothing."""
    for ledger, costs in owed_by_ledger(charges).items() if len(charges) > 1 else ():
        budget = ledger.budget() or charges[0].budget
        if budget and not budget.admits([*ledger.costs(), *costs]):
            raise UserError(
                f"Together these runs could overrun the budget of {budget.epsilon:g} in the ledger "
                f"{ledger.folder}.\n"
                f"It has {ledger.what_is_left(budget)}. Nothing was charged. "
                "Use fewer runs, or smaller --epsilons."
            )
    for charge in charges:
        charge.check()


def without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
