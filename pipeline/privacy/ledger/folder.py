"""The folder of ledgers: which one covers a data set, and the lock under which they change."""

import contextlib
import itertools
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pipeline.errors import UserError
from pipeline.messages import Announce
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.ledger.index import add_to_index, indexed_ledgers, is_indexed
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.privacy.ledger.recognition import PEOPLE, DataIdentity, Memory
from pipeline.storage.files import held_lock

UNNAMED_UNIT = "groups"  # what ids are called that were given with no column's name
CLIENTS = re.compile(r"\d+-clients-.+-seed-\d+$")  # ends the name of a ledger of simulated clients
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class LedgerFolder:
    """A folder that holds one ledger for each set of people, with the user's choice among them."""

    folder: Path
    name: str | None = None  # a ledger that the user chose
    pinned: Path | None = None  # the ledger that holds the run's survey
    is_default: bool = False  # the user did not choose the folder, which then depends on where they work

    def __post_init__(self) -> None:
        if self.name is None or re.fullmatch(r"\w[\w .-]{0,99}", self.name):
            return
        # A ledger that was named after its file may have any of a file name's characters.
        if self.named(self.name) not in self.ledgers():
            raise UserError(
                f"--name {self.name!r} cannot name a ledger. Use up to 100 letters, digits, dots or dashes."
            )

    def ledgers(self) -> list[Ledger]:
        """Return every ledger in the folder, in order of name."""
        return [Ledger(path) for path in sorted(self.folder.glob("[!.]*")) if path.is_dir()]

    def ledger_for(self, data: DataIdentity) -> Ledger:
        """Return the named ledger, else the one that knows these very rows, else the one that covers some.

        Failing those, it is a new one that is not yet opened. A ledger with another unit is refused.
        """
        chosen = self.pinned.name if self.pinned else self.name
        ledger = self._recognised(data) if chosen is None else self.named(chosen)
        for opening in ledger.records("opening"):
            if opening["unit_column"] != data.unit:
                unit = opening["unit_column"]
                kept = f"--unit {unit}" if unit else "no --unit, so it protects rows"
                raise UserError(
                    f"This data's ledger, {ledger.folder}, was opened with {kept}, and has one unit.\n"
                    "Use the same unit. Or open another ledger with --name, whose total will leave out the "
                    "earlier runs."
                )
        return ledger

    def unit_name(self, data: DataIdentity) -> str | None:
        """Return the name of the data's unit, as its ledger has it.

        Ids given with no name are the unit that a ledger named, if it has these very rows and ids.
        """
        if self.pinned:
            return Ledger(self.pinned).records("opening")[0]["unit_column"] or data.unit
        candidates = self.ledgers() if self.name is None else [self.named(self.name)]
        for ledger in candidates:
            memory = Memory.of(ledger)
            if data.unit and not memory.is_damaged and memory.knows("digest", data.digest):
                kept = ledger.records("opening")[0]["unit_column"]
                if kept and UNNAMED_UNIT in (kept, data.unit):
                    return kept
        return data.unit

    def covering(self, data: DataIdentity) -> list[Ledger]:
        """Return the ledgers that seem to cover some of these people."""
        return [ledger for ledger in self.ledgers() if Memory.of(ledger).covers(data)]

    def warnings(self, data: DataIdentity) -> list[str]:
        """Return what the user should know before these rows first go into their ledger."""
        ledger = self.ledger_for(data)
        if self.pinned or Memory.of(ledger).knows("digest", data.digest):
            return []
        covering = self.covering(data)
        warnings = [
            f"The ledger {other.folder} covers some of this data too, and will not count this run."
            for other in covering
            if other != ledger
        ]
        if ledger in covering and data.people and not self.name:
            warnings.append(
                f"This data seems to share people with the ledger {ledger.folder}, so it goes there. "
                "If they are other people, give --name."
            )
        if covering or self.name:
            return warnings
        for other in self.ledgers():
            if Memory.of(other).has_forgotten():
                warnings.append(
                    f"The ledger {other.folder} is damaged, so there is no telling whether it covers this "
                    "data."
                )
            elif Memory.of(other).knows("name", data.name.casefold()):
                warnings.append(
                    f"The ledger {other.folder} is for a file of the same name, but with other rows. "
                    f"If they are the same people's, use --name {shlex.quote(other.folder.name)}."
                )
        return warnings

    @contextlib.contextmanager
    def locked(self, data: DataIdentity, announce: Announce) -> Iterator[Ledger]:
        """Hold the lock and yield the data's ledger, which is opened if it is new.

        One lock covers all the ledgers, since finding one reads them all.
        """
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with held_lock(self.folder / ".lock"):
            ledger = self.ledger_for(data)
            ledger.clear_abandoned_files()
            if not Memory.of(ledger).has_recorded(data):
                for warning in self.warnings(data):
                    announce(f"Note: {warning}")
                if not ledger.journal.read():
                    ledger.journal.create(
                        {"kind": "opening", "unit_column": data.unit, "relation": "add-or-remove"}
                    )
                    announce(f"Opened a new ledger: {ledger.folder.absolute()}")
                Memory.of(ledger).record(data)
            yield ledger

    def retry_after_race(self, check: Callable[[], T]) -> T:
        """Run a check that holds no lock, and repeat it if it refuses just as another command pays.

        A check reads the ledger several times. If an identical command pays in between, the check counts
        that charge as both spent and still owed, and refuses a run that is now free.
        """
        while True:
            before = self._count_entries()
            try:
                return check()
            except UserError:
                if self._count_entries() == before:
                    raise

    def _count_entries(self) -> int:
        records = (record for ledger in self.ledgers() for record in ledger.journal.salvage())
        return sum(record["kind"] == "entry" for record in records)

    def keep_budget(self, data: DataIdentity, budget: Budget | None, announce: Announce) -> None:
        """Set this budget, unless the data's ledger has it already, and let other folders find it."""
        if budget and not self.ledger_for(data).has_budget(budget):
            self.check_no_budget_elsewhere(data)
            with self.locked(data, announce) as ledger:
                if not ledger.has_budget(budget):
                    ledger.set_budget(budget)
                    announce(f"The ledger {ledger.folder} now has a permanent budget of {budget.epsilon:g}.")
                    for other in self._simulated_client_ledgers(data):
                        announce(f"Warning: it cannot count the made-up clients' runs in {other.folder}.")
        if self._is_unlisted(data):
            add_to_index(self.ledger_for(data))

    def relist_budgets(self) -> None:
        """Put these ledgers' budgets back in the user's list, which loses sight of a folder that is moved."""
        for ledger in self.ledgers():
            # A damaged ledger or list is reported by the next run that needs it.
            with contextlib.suppress(UserError):
                is_of_people = any(PEOPLE in record for record in ledger.records("data"))
                if is_of_people and ledger.budget() and not is_indexed(ledger):
                    add_to_index(ledger)

    def check_no_budget_elsewhere(self, data: DataIdentity) -> None:
        """Refuse a run in the default folder if these people's budget is in another folder.

        Of several budgets for the same people, the oldest counts, so a copy of a project gets no new one.
        """
        if not (self.is_default and data.people):
            return
        budgeted = (each for each in indexed_ledgers() if Memory.of(each).covers(data) and each.budget())
        home = next(budgeted, None)
        if home and home.folder.parent != self.folder.resolve():
            raise UserError(
                f"These people have a budget in the ledger {home.folder}, which a run from here would not "
                "count against. Nothing was charged.\nGive --ledger-dir "
                f"{shlex.quote(str(home.folder.parent))} to use it or, if they are other people, "
                f"--ledger-dir {shlex.quote(str(self.folder))}."
            )

    def check_no_budget(self, data: DataIdentity, uncounted: str) -> None:
        """Refuse data that has a budget, before a release whose cost to these rows cannot be counted.

        `uncounted` completes the message "... which cannot count".
        """
        self.check_no_budget_elsewhere(data)
        ledgers = self.covering(data)
        if self.name:
            ledgers.append(self.named(self.name))
        for ledger in ledgers:
            if ledger.budget():
                raise UserError(
                    f"This data has a budget, in the ledger {ledger.folder}, which cannot count {uncounted}"
                )

    def is_up_to_date(self, data: DataIdentity, budget: Budget | None) -> bool:
        """Return whether the data's ledger has recorded the data, and has set and listed any budget.

        A renamed copy is recorded too, so that it stays in its ledger once it is edited.
        """
        ledger = self.ledger_for(data)
        is_budgeted = (budget is None or ledger.has_budget(budget)) and not self._is_unlisted(data)
        return is_budgeted and Memory.of(ledger).has_recorded(data)

    def named(self, name: str) -> Ledger:
        """Return the ledger of this name, whether or not it has been opened."""
        for ledger in self.ledgers():
            if ledger.folder.name == name:
                return ledger
        # Folded, so that a name means the same ledger on every file system.
        return Ledger(self.folder / (name.strip().casefold().lstrip(". ") or "data"))

    def _is_unlisted(self, data: DataIdentity) -> bool:
        """Return whether the user's list lacks this data's budget.

        Built-in data is public, and is never listed.
        """
        if not data.people:
            return False
        ledger = self.ledger_for(data)
        return ledger.budget() is not None and not is_indexed(ledger)

    def _recognised(self, data: DataIdentity) -> Ledger:
        """Return the data's ledger when none is named. Data that none covers gets a new one."""
        usual = self.named(data.name)
        digests = (("digest", data.digest), ("file_digest", data.file_digest))
        if any(Memory.of(usual).knows(*fact) for fact in digests):
            return usual
        memories = [Memory.of(ledger) for ledger in self.ledgers()]
        exact = ([memory.ledger for memory in memories if memory.knows(*fact)] for fact in digests)
        found = next(filter(None, exact), None) or self.covering(data)
        if usual in found and not any(other.budget() for other in found if other != usual):
            return usual
        if len(found) > 1:
            names = ", ".join(ledger.folder.name for ledger in found)
            raise UserError(f"Several ledgers cover this data: {names}. Choose one with --name.")
        if found:
            return found[0]
        taken = {memory.ledger for memory in memories if memory.records or memory.is_damaged}
        others = (self.named(f"{data.name}-{number}") for number in itertools.count(2))
        return next(ledger for ledger in itertools.chain([usual], others) if ledger not in taken)

    def _simulated_client_ledgers(self, data: DataIdentity) -> list[Ledger]:
        """Return the ledgers of simulated clients to whom some of these rows were dealt."""
        if not data.people:
            return []
        found = []
        for memory in map(Memory.of, self.ledgers()):
            if not memory.records:
                continue
            clients = CLIENTS.search(memory.records[0]["name"])
            if clients and memory.covers(data.of_clients(clients[0])):
                found.append(memory.ledger)
        return found
