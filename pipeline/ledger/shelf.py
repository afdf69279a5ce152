"""The folder of ledgers: which one covers a data set, and the lock under which they change."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from pipeline.errors import UserError
from pipeline.ledger.ledger import Ledger


@dataclass(frozen=True, kw_only=True)
class DataIdentity:
    digest: str  # of the parsed private rows
    name: str  # the data set's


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
        if self.name is not None:
            return self.named(self.name)
        usual = self.named(data.name)
        if _knows(usual, "digest", data.digest):
            return usual
        return (
            self._only_one_that_knows("digest", data.digest)
            or (None if usual.folder.exists() else self._only_one_that_knows("name", data.name))
            or usual
        )

    @contextlib.contextmanager
    def locked(self, data: DataIdentity, announce: Callable[[str], None]) -> Iterator[Ledger]:
        """The data's ledger, opened if it is new. One lock covers the shelf, since finding one reads all."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"):
            ledger = self.ledger_for(data)
            if not ledger.journal.read():
                ledger.journal.create({"kind": "opening", "unit": "row", "relation": "add-or-remove"})
                announce(f"Opened a new ledger: {ledger.folder.absolute()}")
            if not (_knows(ledger, "digest", data.digest) and _knows(ledger, "name", data.name)):
                ledger.journal.append({"kind": "data", "digest": data.digest, "name": data.name})
            yield ledger

    def named(self, name: str) -> Ledger:
        # Folded, so that a name means the same ledger on every file system.
        return Ledger(self.folder / name.strip().casefold())

    def _only_one_that_knows(self, field: str, value: str) -> Ledger | None:
        found = [ledger for ledger in self.ledgers() if _knows(ledger, field, value)]
        if len(found) > 1:
            names = ", ".join(ledger.folder.name for ledger in found)
            raise UserError(f"Several ledgers cover this data: {names}. Choose one with --name.")
        return found[0] if found else None


def _knows(ledger: Ledger, field: str, value: str) -> bool:
    return any(record[field] == value for record in ledger.records("data"))
