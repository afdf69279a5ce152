"""The one place where anything is paid for: lock the ledger, check the budget, commit, or reuse."""

import dataclasses
import functools
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, Self, TypeVar

from pipeline.errors import UserError
from pipeline.messages import Announce, silent
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.costs import Cost
from pipeline.privacy.ledger.entry import Entry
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

E = TypeVar("E", bound=Entry)


class Purchase(NamedTuple):
    """Something that is about to be paid for."""

    keys: list[str]
    cost: Cost
    make: Callable[[], Record]  # draws what is bought, in memory


@dataclass(frozen=True, kw_only=True)
class Charge(ABC, Generic[E]):
    """What one run pays, and the entry of type E that holds what it bought.

    Public things alone identify a charge, and never the private rows or what they give.
    """

    ledgers: LedgerFolder
    data: DataIdentity
    method: str
    settings: Record  # public, with the draw's number
    reading: Record  # the flags that can change a private cell's value
    label: Record  # its name, and its classes or its range
    version: str  # of the code
    code: str | None = None  # a digest of a user's own model, which its comments do not change
    purpose: Purpose = "release"
    delta: float
    budget: Budget | None = None  # one that the user asks the ledger to keep
    insecure_noise_seed: int | None = None

    @functools.cached_property
    def cost(self) -> Cost:
        """What a new draw would cost, under the ledger's budget."""
        return self._planned_cost(self.ledger.budget() or self.budget)

    @abstractmethod
    def _planned_cost(self, budget: Budget | None) -> Cost: ...

    @abstractmethod
    def _entry_of(self, record: Record) -> E: ...

    @abstractmethod
    def keys_with(self, parts: Record) -> Iterator[str]:
        """Yield the entry's keys, each a digest of `parts` and of the run's public settings.

        The first is of the request, which no budget or later calibration can change. Any second is of the
        noise that the request came to.
        """

    def keys(self) -> Iterator[str]:
        """Yield the keys that a new entry gets."""
        return self._keyed_by_code.keys_with({"reading": self.reading})

    @functools.cached_property
    def _keyed_by_code(self) -> Self:
        """This charge, with the code of a user's files in place of their exact text, for the keys."""
        if self.code is None:
            return self
        return dataclasses.replace(self, settings=without_sources(self.settings) | {"code": self.code})

    @property
    def ledger(self) -> Ledger:
        """The ledger that covers these rows, which may not have been opened yet."""
        return self.ledgers.ledger_for(self.data)

    @property
    def is_insecure(self) -> bool:
        return self.insecure_noise_seed is not None

    def noise(self, stream: int) -> NoiseSource:
        """Return noise from the operating system, unless it is seeded. `stream` keeps seeded draws apart."""
        return NoiseSource.for_run(self.insecure_noise_seed, self.settings["draw"], stream)

    def stored_entry(self) -> E | None:
        """Return the entry that paid for this request on these rows, if there is one."""
        return next(filter(self._is_of_these_rows, self._same_request()), None)

    def paid_entry(self) -> E:
        """Return the entry of a run that is known to be paid for."""
        entry = self.stored_entry()
        if entry is None:
            raise UserError(f"The ledger {self.ledger.folder} changed during the run. Run it again.")
        return entry

    def draft(self) -> Draft | None:
        """Return the draft to publish if a paid estimator is saved. There is none for seeded noise."""
        if self.is_insecure:
            return None
        return Draft(Ledger(self.ledger.folder.absolute()), self.paid_entry())

    def owed(self) -> list[Cost]:
        """Return the costs that running would add to the ledger."""
        if self.stored_entry():
            return []
        return [self.cost]

    def is_settled(self) -> bool:
        """Return whether the run is paid for, and nothing else is left to write to the ledger."""
        entry = self.stored_entry()
        if entry is None or self.owed() or self._is_unpublished(entry):
            return False
        return self.ledgers.is_up_to_date(self.data, self.budget)

    def check(self) -> None:
        """Refuse what the ledger would, and write nothing."""
        owed = self.owed()
        if owed:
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
        supplement: Callable[[E], Purchase | None] = lambda entry: None,
    ) -> list[Entry]:
        """Make sure that the ledger holds this run and any supplement to it. Returns the entries added.

        `make` draws the noise. It is called under the lock and after the budget's check, and its result is
        written in one record with its cost. So a crash reveals nothing that was not paid for.

        `supplement` is given the run's entry, and returns anything more to buy, such as a sanitized epsilon.
        """
        with self.ledgers.locked(self.data, announce) as ledger:
            self.check()
            added = []
            entry = self.stored_entry()
            if entry is None:
                purchase = Purchase(list(self.keys()), self.cost, lambda: self._heading() | make())
                new_entry = self._buy(purchase, ledger)
                added.append(new_entry)
                entry = self._entry_of(new_entry.record)
            elif self._is_unpublished(entry):
                mark_published(ledger, entry)
            if more := supplement(entry):
                added.append(self._buy(more, ledger))
            return added

    def _buy(self, purchase: Purchase, ledger: Ledger) -> Entry:
        """Draw what is bought, and write it to the ledger with its cost. The caller holds the lock."""
        content = {"method": self.method, "delta": self.delta, **purchase.make()}
        return ledger.commit(purchase.keys, purchase.cost, insecure=self.is_insecure, content=content)

    def outcome(self, kind: str) -> Record | None:
        """Return the record of something that the run paid for in advance, if it has been made."""
        entry = self.stored_entry()
        if entry is None:
            return None
        return self.ledger.outcome(entry, kind)

    def record_outcome(self, kind: str, make: Callable[[], Record], announce: Announce) -> Record:
        """Make and store something that the run paid for in advance. It is made once, whoever asks."""
        with self.ledgers.locked(self.data, announce) as ledger:
            heading = {"kind": kind, "entry": self.paid_entry().checksum}
            return self.outcome(kind) or ledger.journal.append(heading | make())

    def note_release(self, name: str) -> None:
        """Record a release's name, so that ShowLedger can say what was made of the entry."""
        entry = self.stored_entry()
        if entry is None or entry.version is None:  # a free rerun leaves an older ledger as it is
            return
        if name not in self.ledger.releases_of(entry):
            with self.ledgers.locked(self.data, silent) as ledger:
                ledger.journal.append({"kind": "release", "entry": entry.checksum, "name": name})

    def _heading(self) -> Record:
        heading: Record = {"settings": self.settings, "label": self.label, "version": self.version}
        if self.code:
            heading["code"] = self.code
        return {**heading, "rows": self.data.digest, "is_draft": self.purpose != "release"}

    def _same_request(self) -> list[E]:
        """Return the entries of this request, on any rows."""
        entries = self._with_these_settings()
        if not entries:
            return []
        # Older keys hold the rows' digest (up to format 2), or the exact text of a user's file.
        layouts = [self.keys(), self.keys_with({"data": self.data.digest})]
        if self.code:
            layouts.append(self.keys_with({"reading": self.reading}))
        label_name = self.label.get("name")
        # The keys are tried in turn, since the second needs calibration, which is slow.
        for keys in zip(*layouts, strict=True):
            if found := sharing_a_key(entries, list(keys), label_name):
                return sharing_a_key(entries, [key for entry in found for key in entry.keys], label_name)
        return []

    def _with_these_settings(self) -> list[E]:
        """Return the entries with these settings, whatever a user's files held."""

        def digest(settings: Record) -> str:
            return digest_json(without_sources(without_none(settings)))

        own = digest(self.settings)
        alike = [entry for entry in self.ledger.entries() if digest(entry.settings) == own]
        return [self._entry_of(entry.record) for entry in alike]

    def _was_paid_with_other_code(self) -> bool:
        if self.code is None or self._same_request():
            return False
        codes = {entry.code for entry in self._with_these_settings() if entry.code}
        return any(dataclasses.replace(self, code=code)._same_request() for code in codes)

    def _is_of_these_rows(self, entry: Entry) -> bool:
        return entry.rows_digest in (None, self.data.digest)

    def _is_unpublished(self, entry: Entry) -> bool:
        if self.purpose != "release" or self.is_insecure:
            return False
        return published_among(self.ledger, [entry]) is None

    def _check_is_asked_for(self) -> None:
        """Stop a command that would pay again only because the rows, a user's code or the version changed.

        These are rules 5 and 10 of docs/privacy.md.
        """
        ledger = self.ledger
        published = published_among(ledger, self._same_request())
        if published and not self._is_of_these_rows(published) and self.purpose != "fold":
            consequence = "the run has stopped, and nothing was charged"
            raise rows_changed(
                ledger, self.method, consequence, is_upgraded=published.version != self.version
            )
        if self._was_paid_with_other_code():
            raise code_changed(ledger, self.method)
        if self.stored_entry():
            return
        for number, entry in enumerate(ledger.entries(), 1):
            is_alike = entry.method == self.method and entry.draw == self.settings["draw"]
            is_local = entry.bought != "study" and not entry.is_insecure
            if is_alike and is_local and entry.version != self.version:
                raise UserError(
                    f"An earlier version paid for this method and draw, in entry {number} of the ledger "
                    f"{ledger.folder}, but with other settings or rows. Nothing was charged.\n"
                    f"To pay for a new model, give --draw {unused_draw(ledger, self.method)}. To get the "
                    f"paid one, run ShowLedger --name {shlex.quote(ledger.folder.name)} --entry {number} "
                    "--out DIR."
                )


def owed_by_ledger(charges: Iterable[Charge]) -> dict[Ledger, list[Cost]]:
    """Return the costs that these runs would add, for each ledger that they would charge."""
    owed: dict[Ledger, list[Cost]] = {}
    for charge in charges:
        owed.setdefault(charge.ledger, []).extend(charge.owed())
    return {ledger: costs for ledger, costs in owed.items() if costs}


def check_together(charges: Sequence[Charge]) -> None:
    """Refuse all the runs unless all fit. Half a comparison would spend the budget and answer nothing."""
    if len(charges) > 1:
        for ledger, costs in owed_by_ledger(charges).items():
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


def without_none(values: Record) -> Record:
    return {name: value for name, value in values.items() if value is not None}
