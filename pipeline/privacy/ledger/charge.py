"""The one place where anything is paid for: lock the ledger, check the budget, commit, or reuse."""

import dataclasses
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from pipeline.errors import UserError
from pipeline.messages import Announce
from pipeline.privacy.accounting.costs import Cost
from pipeline.privacy.ledger.account import Account
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.ledger.keys import without_none
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.privacy.ledger.requests import (
    Draft,
    Request,
    code_changed,
    mark_published,
    published_among,
    rows_changed,
    sharing_a_key,
    unused_draw,
    without_sources,
)
from pipeline.privacy.mechanism import Mechanism
from pipeline.privacy.noise import NoiseSource
from pipeline.storage.digests import digest_json

# A draft is published only if it is saved. A fold is a draft that may be of other rows than a published run.
Purpose = Literal["release", "draft", "fold"]

E = TypeVar("E", bound=Entry)
Private = TypeVar("Private")


@dataclass(frozen=True, kw_only=True)
class Charge(ABC, Generic[E]):
    """What one run pays, and the entry of type E that holds what it bought."""

    account: Account
    request: Request
    purpose: Purpose = "release"

    @property
    @abstractmethod
    def cost(self) -> Cost:
        """What a new draw would cost, under the ledger's budget."""

    @abstractmethod
    def keys_of(self, request: Request, parts: Record) -> Iterator[str]:
        """Yield an entry's keys, in one of the layouts of `pipeline.privacy.ledger.keys`.

        The first is of the request, which no budget or later calibration can change. Any second is of the
        noise that the request came to.
        """

    @abstractmethod
    def _entry_of(self, record: Record) -> E: ...

    def keys(self) -> Iterator[str]:
        """Yield the keys that a new entry gets."""
        return self.keys_of(self.request.by_code(), {"reading": self.request.reading})

    @property
    def ledger(self) -> Ledger:
        return self.account.ledger

    @property
    def is_insecure(self) -> bool:
        return self.request.insecure_noise_seed is not None

    def noise(self, stream: int) -> NoiseSource:
        """Return noise from the operating system, unless it is seeded. `stream` keeps seeded draws apart."""
        return NoiseSource.for_run(self.request.insecure_noise_seed, self.request.draw, stream)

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
        return self.account.ledgers.is_up_to_date(self.account.data, self.account.budget)

    def check(self) -> None:
        """Refuse what the ledger would, and write nothing."""
        owed = self.owed()
        if owed:
            self.account.ledgers.check_no_budget_elsewhere(self.account.data)
        self.ledger.check_room(owed, insecure=self.is_insecure, wanted=self.account.budget)
        if not self.is_insecure:  # seeded noise has no guarantee to keep
            self._check_is_asked_for()

    def approve(self, announce: Announce) -> None:
        """Set the budget, and refuse now whatever `pay` would refuse later."""
        self.owed()  # so that a plan which cannot be met sets no budget
        self.account.keep_budget(announce)
        self.check()

    def pay(self, mechanism: Mechanism[Private], private: Private, announce: Announce) -> list[Entry]:
        """Draw the mechanism and pay for it, unless the ledger holds this request. Returns any new entry."""
        with self.account.locked(announce) as ledger:
            return self.pay_into(ledger, mechanism, private)

    def pay_into(self, ledger: Ledger, mechanism: Mechanism[Private], private: Private) -> list[Entry]:
        """Do as `pay` does, for a caller that already holds the ledger's lock."""
        return self._settle(ledger, mechanism.cost, lambda: mechanism.draw(private, self.noise))

    def reserve(self, first_record: Callable[[], Record], announce: Announce) -> list[Entry]:
        """Pay the whole cost of a run in rounds, in one write with whatever begins it."""
        with self.account.locked(announce) as ledger:
            return self._settle(ledger, self.cost, first_record)

    def _settle(self, ledger: Ledger, cost: Cost, make: Callable[[], Record]) -> list[Entry]:
        """Add the run's entry, or else publish the one that is there.

        `make` draws the noise. It is called under the lock and after the budget's check, and its result is
        written in one record with its cost. So a crash reveals nothing that was not paid for.
        """
        self.check()
        entry = self.stored_entry()
        if entry is None:
            return [self._commit(ledger, list(self.keys()), cost, self._heading() | make())]
        if self._is_unpublished(entry):
            mark_published(ledger, entry)
        return []

    def _commit(self, ledger: Ledger, keys: list[str], cost: Cost, bought: Record) -> Entry:
        """Write what was bought to the ledger, with its cost. The caller holds the lock."""
        content = {"method": self.request.method, "delta": self.account.delta, **bought}
        return ledger.commit(keys, cost, insecure=self.is_insecure, content=content)

    def prepaid_record(self, kind: str) -> Record | None:
        """Return the record of something that the run paid for in advance, if it has been made."""
        entry = self.stored_entry()
        if entry is None:
            return None
        return self.ledger.prepaid_record(entry, kind)

    def record_prepaid(self, kind: str, make: Callable[[], Record], announce: Announce) -> Record:
        """Make and store something that the run paid for in advance. It is made once, whoever asks."""
        with self.account.locked(announce) as ledger:
            heading = {"kind": kind, "entry": self.paid_entry().checksum}
            return self.prepaid_record(kind) or ledger.journal.append(heading | make())

    def note_release(self, name: str) -> None:
        """Record a release's name with the run's entry."""
        if entry := self.stored_entry():
            self.ledger.note_release(entry, name)

    def _heading(self) -> Record:
        request = self.request
        heading: Record = {"settings": request.settings, "label": request.label, "version": request.version}
        if request.code:
            heading["code"] = request.code
        if request.provenance:
            heading["provenance"] = request.provenance.to_json()
        return {**heading, "rows": self.account.data.digest, "is_draft": self.purpose != "release"}

    def _same_request(self) -> list[E]:
        """Return the entries of this request, on any rows."""
        entries = self._with_these_settings()
        if not entries:
            return []
        # Older keys hold the rows' digest (up to format 2), or the exact text of a user's file.
        layouts = [self.keys(), self.keys_of(self.request, {"data": self.account.data.digest})]
        if self.request.code:
            layouts.append(self.keys_of(self.request, {"reading": self.request.reading}))
        label_name = self.request.label.get("name")
        # The keys are tried in turn, since the second needs calibration, which is slow.
        for keys in zip(*layouts, strict=True):
            if found := sharing_a_key(entries, list(keys), label_name):
                return sharing_a_key(entries, [key for entry in found for key in entry.keys], label_name)
        return []

    def _with_these_settings(self) -> list[E]:
        """Return the entries with these settings, whatever a user's files held."""

        def digest(settings: Record) -> str:
            return digest_json(without_sources(without_none(settings)))

        own = digest(self.request.settings)
        alike = [entry for entry in self.ledger.entries() if digest(entry.settings) == own]
        return [self._entry_of(entry.record) for entry in alike]

    def _was_paid_with_other_code(self) -> bool:
        if self.request.code is None or self._same_request():
            return False
        codes = {entry.code for entry in self._with_these_settings() if entry.code}
        others = (dataclasses.replace(self.request, code=code) for code in codes)
        return any(dataclasses.replace(self, request=other)._same_request() for other in others)

    def _is_of_these_rows(self, entry: Entry) -> bool:
        return entry.rows_digest in (None, self.account.data.digest)

    def _is_unpublished(self, entry: Entry) -> bool:
        if self.purpose != "release" or self.is_insecure:
            return False
        return published_among(self.ledger, [entry]) is None

    def _check_is_asked_for(self) -> None:
        """Stop a command that would pay again only because the rows, a user's code or the version changed.

        These are rules 5 and 10 of docs/explanation/privacy.md.
        """
        ledger = self.ledger
        published = published_among(ledger, self._same_request())
        if published and not self._is_of_these_rows(published) and self.purpose != "fold":
            consequence = "the run has stopped, and nothing was charged"
            raise rows_changed(
                ledger,
                self.request.method,
                consequence,
                is_upgraded=published.version != self.request.version,
            )
        if self._was_paid_with_other_code():
            raise code_changed(ledger, self.request.method)
        if self.stored_entry():
            return
        for number, entry in enumerate(ledger.entries(), 1):
            is_alike = entry.method == self.request.method and entry.draw == self.request.draw
            is_local = entry.bought != "study" and not entry.is_insecure
            if is_alike and is_local and entry.version != self.request.version:
                raise UserError(
                    f"An earlier version paid for this method and draw, in entry {number} of the ledger "
                    f"{ledger.folder}, but with other settings or rows. Nothing was charged.\n"
                    f"To pay for a new model, give --draw {unused_draw(ledger, entry.method)}. To get the "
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
            budget = ledger.budget() or charges[0].account.budget
            if budget and not budget.admits([*ledger.costs(), *costs]):
                raise UserError(
                    f"Together these runs could overrun the budget of {budget.epsilon:g} in the ledger "
                    f"{ledger.folder}.\n"
                    f"It has {ledger.what_is_left(budget)}. Nothing was charged. "
                    "Use fewer runs, or smaller --epsilons."
                )
    for charge in charges:
        charge.check()
