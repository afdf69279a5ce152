"""What a site pays for a study: all of it, in one write with its first bundle, which its ledger keeps."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pipeline.accounting.budget import Budget
from pipeline.accounting.costs import Cost
from pipeline.errors import UserError
from pipeline.ledger.charge import Charge
from pipeline.ledger.journal import DamagedLedger, Record
from pipeline.messages import Announce
from pipeline.sites.memory import StudyMemory
from pipeline.storage.digests import digest_file, digest_json
from pipeline.storage.files import json_bytes, read_json, write_durably

RECEIPT = "receipt.json"
ROWS_CHANGED = (
    "This site's private rows have changed since it joined the study, so it has stopped. Give the same rows "
    "and reading flags as before, or ask the coordinator for a study with another --draw."
)


@dataclass(frozen=True, kw_only=True)
class StudyCharge(Charge):
    site: str
    planned: Cost  # by the terms alone: a budget cannot trim one site's noise
    memory: StudyMemory  # with a receipt, so that no other ledger or rows can take this one's place

    def _planned_cost(self, budget: Budget | None) -> Cost:
        return self.planned

    def keys(self) -> Iterator[str]:
        yield digest_json({"study": self.settings["study"], "site": self.site, "data": self.data.digest})

    def check(self) -> None:
        if (self.memory / RECEIPT).exists():
            receipt = read_json(self.memory / RECEIPT)
            if receipt["data"] != self.data.digest:
                raise UserError(ROWS_CHANGED)
            if (entry := self.stored_entry()) is None or entry["checksum"] != receipt["entry"]:
                raise UserError(
                    f"This site's part in the study is in the ledger {receipt['ledger']}. Give the same "
                    "--ledger-dir and --name as before, or restore it: a round is never drawn twice."
                )
        super().check()

    def bundle(self, number: int, draw: Callable[[], bytes], announce: Announce) -> bytes:
        """A round's bundle, which is drawn once and stored before anyone sees it."""
        kind = f"bundle {number}"

        def stored() -> Record:
            path = self._path(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_durably(path, draw(), replace=True)  # one from a crash was never recorded, nor posted
            return {kind: digest_file(path)}

        if not self.stored_entry() and self.pay(stored, announce):
            announce(f"Charged the whole study to the ledger {self.ledger.folder}")
        entry = self.paid_entry()
        receipt = {
            "data": self.data.digest,
            "entry": entry["checksum"],
            "ledger": str(self.ledger.folder.absolute()),
        }
        self.memory.kept(RECEIPT, lambda: json_bytes(receipt))
        self.check()
        record, path = (
            entry if kind in entry else self.record_outcome(kind, stored, announce),
            self._path(number),
        )
        if not path.is_file() or digest_file(path) != record[kind]:
            raise DamagedLedger(path, "is missing or has been altered")
        return path.read_bytes()

    def _path(self, number: int) -> Path:
        return self.ledger.folder / "studies" / next(self.keys())[:32] / f"bundle-{number:03d}"
