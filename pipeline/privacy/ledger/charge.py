"""The one place where anything is paid for: lock the ledger, check the budget, commit, or reuse."""

import dataclasses
import functools
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from pipeline.errors import UserError
from pipeline.messages import Announce, silent
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.costs import Cost
from pipeline.privacy.ledger.folder import LedgerFolder
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.privacy.ledger.recognition import DataIdentity
from pipeline.privacy.ledger.requests import (
    Draft,
    code_changed,
    mark_published,
    published_among,
    rows_changed,
    sharing_a_key,
    unused_draw,
    without_sources,
)
from pipeline.privacy.noise import NoiseSource
from pipeline.storage.digests import digest_json

# A draft is published only if it is saved. A fold is a draft that may be of other rows than a published run.
Purpose = Literal["release", "draft", "fold"]


class Purchase(NamedTuple):
    keys: list[str]
    cost: Cost
    make: Callable[[], Record]  # draws what is bought, in memory


@dataclass(frozen=True, kw_only=True)
class Charge(ABC):
    """What one run pays. Public things alone identify it, and never the private rows or what they give."""

    ledgers: LedgerFolder
    data: DataIdentity
    method: str
    settings: dict[str, Any]  # public, with the draw's number
    reading: dict[str, Any]  # the flags that can change a private cell's value
    label: dict[str, Any]  # its name, and its classes or its range
    version: str  # of the code
    code: str | None = None  # a digest of a user's own model, which its comments do not change
    purpose: Purpose = "release"
    delta: float
    budget: Budget | None = None  # one that the user asks the ledger to keep
    insecure_noise_seed: int | None = None

    @functools.cached_property
    def cost(self) -> Cost:
        return self._planned_cost(self.ledger.budget() or self.budget)

    @abstractmethod
    def _planned_cost(self, budget: Budget | None) -> Cost: ...

    @abstractmethod
    def keys_with(self, parts: dict[str, Any]) -> Iterator[str]:
        """The request's, which a budget or a later calibration cannot change, then the noise's it came to."""

    def keys(self) -> Iterator[str]:
        return self._keyed_by_code.keys_with({"reading": self.reading})

    @functools.cached_property
    def _keyed_by_code(self) -> Self:
        """The settings record the exact text of a user's files. In the keys, their code takes its place."""
        if self.code is None:
            return self
        return dataclasses.replace(self, settings=without_sources(self.settings) | {"code": self.code})

    @property
    def ledger(self) -> Ledger:
        return self.ledgers.ledger_for(self.data)

    @property
    def is_insecure(self) -> bool:
        return self.insecure_noise_seed is not None

    def noise(self, stream: int) -> NoiseSource:
        return NoiseSource.for_run(self.insecure_noise_seed, self.settings["draw"], stream)

    def stored_entry(self) -> Record | None:
        return next(filter(self._is_of_these_rows, self._same_request()), None)

    def draft(self) -> Draft | None:
        """What is left to do if a paid estimator is saved."""
        return None if self.is_insecure else Draft(Ledger(self.ledger.folder.absolute()), self.paid_entry())

    def paid_entry(self) -> Record:
        if (entry := self.stored_entry()) is None:
            raise UserError(f"The ledger {self.ledger.folder} changed during the run. Run it again.")
        return entry

    def owed(self) -> list[Cost]:
        return [] if self.stored_entry() else [self.cost]

    def is_settled(self) -> bool:
        """Whether nothing is left to write to the ledger."""
        entry = self.stored_entry()
        is_paid = entry is not None and not self.owed() and not self._is_unpublished(entry)
        return is_paid and self.ledgers.is_up_to_date(self.data, self.budget)

    def check(self) -> None:
        """Refuse what the ledger would, and write nothing."""
        if owed := self.owed():
            self.ledgers.check_no_budget_elsewhere(self.data)
        self.ledger.check_room(owed, insecure=self.is_insecure, wanted=self.budget)
        if not self.is_insecure:  # seeded noise has no guarantee to keep
            self._check_is_asked_for()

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
                entry = commit(Purchase([*self.keys()], self.cost, lambda: self._heading() | make()))
                added.append(entry)
            elif self._is_unpublished(entry):
                mark_published(ledger, entry)
            if more := supplement(entry):
                added.append(commit(more))
            return added

    def outcome(self, kind: str) -> Record | None:
        entry = self.stored_entry()
        return entry and self.ledger.outcome(entry, kind)

    def record_outcome(self, kind: str, make: Callable[[], Record], announce: Announce) -> Record:
        """It is made only once, whoever asks."""
        with self.ledgers.locked(self.data, announce) as ledger:
            heading = {"kind": kind, "entry": self.paid_entry()["checksum"]}
            return self.outcome(kind) or ledger.journal.append(heading | make())

    def note_release(self, name: str) -> None:
        """So that ShowLedger can say what was made of the entry.

        A free rerun leaves an older ledger as it is.
        """
        if (
            (entry := self.stored_entry())
            and "version" in entry
            and name not in self.ledger.releases_of(entry)
        ):
            with self.ledgers.locked(self.data, silent) as ledger:
                ledger.journal.append({"kind": "release", "entry": entry["checksum"], "name": name})

    def _heading(self) -> Record:
        stated = {name: getattr(self, name) for name in ("settings", "label", "version")}
        if self.code:
            stated["code"] = self.code
        return {**stated, "rows": self.data.digest, "is_draft": self.purpose != "release"}

    def _same_request(self) -> list[Record]:
        """The entries of this request, on any rows."""
        entries = self._with_these_settings()
        if not entries:
            return []
        # Older keys hold the rows' digest (up to format 2), or the exact text of a user's file.
        layouts = [self.keys(), self.keys_with({"data": self.data.digest})]
        if self.code:
            layouts.append(self.keys_with({"reading": self.reading}))
        # A second key needs calibration, which is slow.
        for keys in zip(*layouts, strict=True):
            if found := sharing_a_key(entries, list(keys), self.label):
                return sharing_a_key(entries, [key for entry in found for key in entry["keys"]], self.label)
        return []

    def _with_these_settings(self) -> list[Record]:
        """The entries with these settings, whatever a user's files held."""

        def digest(settings: dict[str, Any]) -> str:
            return digest_json(without_sources(without_none(settings)))

        own = digest(self.settings)
        return [entry for entry in self.ledger.entries() if digest(entry.get("settings", {})) == own]

    def _was_paid_with_other_code(self) -> bool:
        if self.code is None or self._same_request():
            return False
        codes = {entry["code"] for entry in self._with_these_settings() if "code" in entry}
        return any(dataclasses.replace(self, code=code)._same_request() for code in codes)

    def _is_of_these_rows(self, entry: Record) -> bool:
        return entry.get("rows", self.data.digest) == self.data.digest

    def _is_unpublished(self, entry: Record) -> bool:
        return (
            self.purpose == "release" and not self.is_insecure and not published_among(self.ledger, [entry])
        )

    def _check_is_asked_for(self) -> None:
        """Changed rows (rule 5), changed code and an upgrade (rule 10) never make a command pay again."""
        ledger = self.ledger
        published = published_among(ledger, self._same_request())
        if published and not self._is_of_these_rows(published) and self.purpose != "fold":
            consequence = "the run has stopped, and nothing was charged"
            is_upgraded = published.get("version") != self.version
            raise rows_changed(ledger, self.method, consequence, is_upgraded=is_upgraded)
        if self._was_paid_with_other_code():
            raise code_changed(ledger, self.method)
        for number, entry in enumerate([] if self.stored_entry() else ledger.entries(), 1):
            settings = entry.get("settings", {})
            is_alike = (entry["method"], settings.get("draw")) == (self.method, self.settings["draw"])
            is_local = "study" not in settings and not entry["insecure"]
            if is_alike and is_local and entry.get("version") != self.version:
                raise UserError(
                    f"An earlier version paid for this method and draw, in entry {number} of the ledger "
                    f"{ledger.folder}, but with other settings or rows. Nothing was charged.\n"
                    f"To pay for a new model, give --draw {unused_draw(ledger, self.method)}. To get the "
                    f"paid one, run ShowLedger --name {shlex.quote(ledger.folder.name)} --entry {number} "
                    "--out DIR."
                )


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
