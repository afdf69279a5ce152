"""A ledger on disk: numbered, write-once JSON records, each chained to the one before by a checksum."""

import contextlib
import datetime
import functools
import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.errors import UserError
from pipeline.storage.digests import digest_file, digest_json, folder_state
from pipeline.storage.files import exists_now, read_json, sync_folder, write_durably

LEDGER_FORMAT = 3
HEAD = "head.json"
RECORDS = "[0-9]" * 6 + ".json"

Record = dict[str, Any]  # a JSON object, as it is stored


class DamagedLedger(UserError):
    """A file of a ledger is missing or has been altered."""

    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(
            f"The ledger is damaged: {path.absolute()} {fault}.\n"
            "Restore it from a backup. Without it, the privacy already spent is unknown."
        )
        self.path = path


@dataclass(frozen=True)
class Journal:
    """The records in one ledger's folder. Reading needs no lock, and whoever writes holds the ledger's."""

    folder: Path

    def read(self) -> list[Record]:
        """Return every record, checked. Only a folder that does not exist is an empty journal."""
        if not exists_now(self.folder):
            return []
        return list(_read_once(self, folder_state(self.folder)))

    def _read_and_check(self) -> list[Record]:
        # The head shows that the newest records were not lost. After a crash it may lag by one.
        nb_in_head = self.record_in(self.folder / HEAD)["records"]
        nb_on_disk = max((int(path.stem) + 1 for path in self.folder.glob(RECORDS)), default=0)
        records: list[Record] = []
        for number in range(max(nb_in_head, nb_on_disk)):
            record = self.record_in(self._path(number))
            if record.get("previous") != _last_checksum(records):
                raise DamagedLedger(self._path(number), "does not follow from the record before it")
            records.append(record)
        return records

    def salvage(self) -> list[Record]:
        """Return the records that can still be read, even if the journal is damaged."""
        records = []
        for path in sorted(self.folder.glob(RECORDS)):
            with contextlib.suppress(UserError):
                records.append(self.record_in(path))
        return records

    def create(self, opening: Record) -> None:
        """Start the journal. Its folder appears with its first record, so an empty one means damage."""
        draft = Journal(self.folder.with_name(f".{self.folder.name}.partial"))
        shutil.rmtree(draft.folder, ignore_errors=True)
        draft.folder.mkdir(mode=0o700)
        draft._write(opening, [])
        draft.folder.rename(self.folder)
        sync_folder(self.folder.parent)

    def append(self, record: Record) -> Record:
        """Write a record durably, and return it as it is stored."""
        return self._write(record, self.read())

    def _write(self, record: Record, earlier: list[Record]) -> Record:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        content = _sealed({**record, "time": now, "previous": _last_checksum(earlier)})
        write_durably(self._path(len(earlier)), content)
        write_durably(self.folder / HEAD, _sealed({"records": len(earlier) + 1}), replace=True)
        return json.loads(content)

    def path_of(self, record: Record) -> Path:
        """Return the absolute path of a stored record's file."""
        return self._path(self.read().index(record)).absolute()

    def _path(self, number: int) -> Path:
        return self.folder / f"{number:06d}.json"

    @staticmethod
    def record_in(path: Path) -> Record:
        """Read one record, and check it against its own checksum."""
        try:
            return _unsealed(path, digest_file(path))
        except FileNotFoundError:
            raise DamagedLedger(path, "is missing") from None
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            raise DamagedLedger(path, "cannot be read") from None


@functools.lru_cache(maxsize=256)
def _read_once(journal: Journal, _state: object) -> list[Record]:
    """Read a journal. The folder's state is only a key for the cache, so that any change is seen."""
    return journal._read_and_check()


def _last_checksum(records: list[Record]) -> str | None:
    return records[-1]["checksum"] if records else None


def _sealed(record: Record) -> bytes:
    """Return the bytes of a record's file, with the format and the checksum added."""
    # As it will be read back: JSON turns keys into text, which can change their order.
    body = json.loads(json.dumps({"format": LEDGER_FORMAT, **record}))
    return json.dumps({**body, "checksum": digest_json(body)}).encode() + b"\n"


@functools.lru_cache(maxsize=4096)
def _unsealed(path: Path, _file_digest: str) -> Record:
    """Read and check a record. The file's digest is only a key for the cache, so that an edit is seen."""
    record = read_json(path)
    body = {name: value for name, value in record.items() if name != "checksum"}
    if record["checksum"] != digest_json(body):
        raise DamagedLedger(path, "has been altered")
    if record["format"] > LEDGER_FORMAT:
        raise UserError(
            f"{path.absolute()} was written by a newer pate-pipeline. Upgrade to use this ledger."
        )
    return record
