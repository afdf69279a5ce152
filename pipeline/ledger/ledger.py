"""One data set's ledger: the entries that charge it, and their total."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pipeline.accounting.costs import Cost, cost_from_json, worst_case_epsilon
from pipeline.ledger.journal import Journal, Record


@dataclass(frozen=True)
class Ledger:
    folder: Path

    @property
    def journal(self) -> Journal:
        return Journal(self.folder)

    def records(self, kind: str) -> list[Record]:
        return [record for record in self.journal.read() if record["kind"] == kind]

    def entries(self) -> list[Record]:
        return self.records("entry")

    def find(self, keys: Collection[str]) -> Record | None:
        """The entry stored under the first of these keys that has one."""
        entries = self.entries()
        return next((entry for key in keys for entry in entries if key in entry["keys"]), None)

    def commit(self, keys: Collection[str], cost: Cost, *, insecure: bool, content: Record) -> Record:
        """Store a charge together with what it bought. The caller holds the lock."""
        entry = {"kind": "entry", "keys": list(keys), "cost": cost.to_json(), "insecure": insecure}
        return self.journal.append({**entry, **content})

    def total_epsilon(self, delta: float) -> float | None:
        """All entries composed; None if any used seeded noise, which leaves no guarantee."""
        entries = self.entries()
        if any(entry["insecure"] for entry in entries):
            return None
        return worst_case_epsilon([cost_from_json(entry["cost"]) for entry in entries], delta)
