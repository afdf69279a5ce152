"""The folder of ledgers: which one covers a data set, and the lock under which they change."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from pipeline.accounting.budget import Budget
from pipeline.errors import UserError
from pipeline.ledger.ledger import Ledger


@dataclass(frozen=True, kw_only=True)
class DataIdentity:
    digest: str  # of the parsed private rows
    name: str  # the data set's, or the private file's stem
    file_digest: str | None = None
    unit: str | None = None  # the column that identifies a unit; None if each row is one


@dataclass(frozen=True, kw_only=True)
class Shelf:
    folder: Path
    name: str | None = None  # a ledger that the user chose

    def __post_init__(self) -> None:
        if self.name is not None and not re.fullmatch(r"\w[\w .-]{0,99}", self.name):
            raise UserError(
                f"--name {self.name!r} cannot name a ledger. Use up to 100 letters, digits, dots or dashes."
            )

    def ledgers(self) -> list[Ledger]:
        return [Ledger(path) for path in sorted(self.folder.glob("[!.]*")) if path.is_dir()]

    def ledger_for(self, data: DataIdentity) -> Ledger:
        """The named ledger; else the one that knows these rows; else the one that knows their name."""
        ledger = self.named(self.name) if self.name is not None else self._found(data)
        for opening in ledger.records("opening"):
            if opening["unit_column"] != data.unit:
                kept = (
                    f"--unit {opening['unit_column']}"
                    if opening["unit_column"]
                    else "no --unit, so it protects rows"
                )
                raise UserError(
                    f"The ledger {ledger.folder} was opened with {kept}, and a ledger has one unit.\n"
                    "Use the same, or open another with --name; its total will leave out the earlier runs."
                )
        return ledger

    def _found(self, data: DataIdentity) -> Ledger:
        usual, facts = self.named(data.name), _facts(data)
        digests = [field for field in facts if field != "name"]
        if any(_knows(usual, field, facts[field]) for field in digests):
            return usual
        for field in digests if usual.folder.exists() else [*digests, "name"]:
            if found := self._only_one_that_knows(field, facts[field]):
                return found
        return usual

    @contextlib.contextmanager
    def locked(self, data: DataIdentity, announce: Callable[[str], None]) -> Iterator[Ledger]:
        """The data's ledger, opened if it is new. One lock covers the shelf, since finding one reads all."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            ledger = self.ledger_for(data)
            if not ledger.journal.read():
                ledger.journal.create(
                    {"kind": "opening", "unit_column": data.unit, "relation": "add-or-remove"}
                )
                announce(f"Opened a new ledger: {ledger.folder.absolute()}")
            if not self.knows(ledger, data):
                ledger.journal.append({"kind": "data", **_facts(data)})
            yield ledger

    def keep_budget(self, data: DataIdentity, budget: Budget | None, announce: Callable[[str], None]) -> None:
        """Set this budget, unless the data's ledger has it already."""
        if budget and not self.ledger_for(data).has_budget(budget):
            with self.locked(data, announce) as ledger:
                if not ledger.has_budget(budget):
                    ledger.set_budget(budget)
                    announce(f"The ledger {ledger.folder} now has a permanent budget of {budget.epsilon:g}.")

    def is_up_to_date(self, data: DataIdentity, budget: Budget | None) -> bool:
        """A renamed copy is recorded too, so that it stays in its ledger once it is edited."""
        ledger = self.ledger_for(data)
        return (budget is None or ledger.has_budget(budget)) and self.knows(ledger, data)

    @staticmethod
    def knows(ledger: Ledger, data: DataIdentity) -> bool:
        return all(_knows(ledger, field, value) for field, value in _facts(data).items())

    def named(self, name: str) -> Ledger:
        # Folded, so that a name means the same ledger on every file system.
        return Ledger(self.folder / (name.strip().casefold().lstrip(". ") or "data"))

    def _only_one_that_knows(self, field: str, value: str) -> Ledger | None:
        found = [ledger for ledger in self.ledgers() if _knows(ledger, field, value)]
        if len(found) > 1:
            names = ", ".join(ledger.folder.name for ledger in found)
            raise UserError(f"Several ledgers cover this data: {names}. Choose one with --name.")
        return found[0] if found else None


def _knows(ledger: Ledger, field: str, value: str) -> bool:
    return any(record.get(field) == value for record in ledger.records("data"))


def _facts(data: DataIdentity) -> dict[str, str]:
    """What a ledger recognises its data by."""
    file = {"file_digest": data.file_digest} if data.file_digest else {}
    return {"digest": data.digest, **file, "name": data.name.casefold()}
