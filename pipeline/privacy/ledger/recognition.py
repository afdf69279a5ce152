"""What a ledger remembers of its data, and whether that covers other data. A damaged one can be asked."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.errors import UserError
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.privacy.ledger.people import Fingerprints
from pipeline.storage.digests import digest_file, digest_json
from pipeline.storage.files import write_durably

PEOPLE = "people"


@dataclass(frozen=True)
class DataIdentity:
    digest: str  # of the parsed private rows
    name: str  # the data set's, or the private file's stem
    file_digest: str | None = None
    unit: str | None = None  # the column that identifies a unit; None if each row is one
    aliases: tuple[str, ...] = ()  # a built-in data set's names in format 1
    people: Callable[[], Fingerprints] | None = field(
        default=None, compare=False
    )  # built-in data goes by name

    def dealt(self, clients: str) -> "DataIdentity":
        """The same rows, dealt out to these made-up clients."""
        people = self.people
        return dataclasses.replace(
            self,
            digest=digest_json([self.digest, clients]),
            name=f"{self.name}-{clients}",
            file_digest=self.file_digest and digest_json([self.file_digest, clients]),
            unit=clients,
            aliases=tuple(f"{alias}-{clients}" for alias in self.aliases),
            people=people and functools.cache(lambda: people().salted(clients)),
        )

    def facts(self) -> dict[str, str]:
        file = {"file_digest": self.file_digest} if self.file_digest else {}
        return {"digest": self.digest, **file, "name": self.name.casefold()}


@dataclass(frozen=True)
class Memory:
    ledger: Ledger
    records: list[Record]  # of its data, as far as they can be read
    is_damaged: bool

    @classmethod
    def of(cls, ledger: Ledger) -> "Memory":
        try:
            return cls(ledger, ledger.records("data"), False)
        except UserError:
            return cls(
                ledger, [record for record in ledger.journal.salvage() if record["kind"] == "data"], True
            )

    def knows(self, fact: str, value: str | None) -> bool:
        return value is not None and any(record.get(fact) == value for record in self.records)

    def has_recorded(self, data: DataIdentity) -> bool:
        has_people = data.people is None or any(
            record["digest"] == data.digest and PEOPLE in record and _is_intact(self._path(record[PEOPLE]))
            for record in self.records
        )
        return has_people and all(self.knows(*fact) for fact in data.facts().items())

    def record(self, data: DataIdentity) -> None:
        people = {}
        if data.people:
            content = data.people().to_bytes()
            people = {PEOPLE: hashlib.sha256(content).hexdigest()}
            (self.ledger.folder / PEOPLE).mkdir(exist_ok=True)
            write_durably(self._path(people[PEOPLE]), content, replace=True)
        self.ledger.journal.append({"kind": "data", **data.facts(), **people})

    def covers(self, data: DataIdentity) -> bool:
        if self.knows("digest", data.digest) or self.knows("file_digest", data.file_digest):
            return True
        if {data.name.casefold(), *data.aliases} & self._covered_names(data):
            return True
        return data.people is not None and any(_overlaps(path, data.people) for path in self._intact_people())

    def has_forgotten(self) -> bool:
        """Whether damage may hide some of whom it covers."""
        intact = {path.name for path in self._intact_people()}
        recorded = {record[PEOPLE] for record in self.records if PEOPLE in record}
        return not recorded <= intact or (self.is_damaged and not intact)

    def _covered_names(self, data: DataIdentity) -> set[str]:
        """A name is all there is to go by for built-in data, in format 1, and where the marks are lost."""
        has_forgotten = self.has_forgotten()
        named = [record for record in self.records if has_forgotten or record["format"] == 1]
        if has_forgotten or named:
            return {self.ledger.folder.name, *(record["name"] for record in named)}
        return {record["name"] for record in self.records if not data.people and PEOPLE not in record}

    def _intact_people(self) -> list[Path]:
        paths = sorted((self.ledger.folder / PEOPLE).glob("[!.]*"))
        return [path for path in paths if _is_intact(path)]

    def _path(self, digest: str) -> Path:
        return self.ledger.folder / PEOPLE / digest


def _is_intact(path: Path) -> bool:
    return path.is_file() and digest_file(path) == path.name


@functools.lru_cache(maxsize=256)
def _overlaps(stored: Path, people: Callable[[], Fingerprints]) -> bool:
    return Fingerprints.from_bytes(stored.read_bytes()).overlaps(people())
