"""One data set's ledger: the entries that charge it, their total, and its budget."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import UserError
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.costs import Cost, cost_from_json
from pipeline.privacy.accounting.rounding import allowance_text, epsilon_text
from pipeline.privacy.ledger.journal import Journal, Record
from pipeline.storage.files import clear_abandoned

SEEDED_UNDER_BUDGET = "Seeded noise has no guarantee, so it is refused under a budget."


@dataclass(frozen=True)
class Ledger:
    """Whoever calls a method that writes holds the lock of the folder of ledgers."""

    folder: Path

    @property
    def journal(self) -> Journal:
        return Journal(self.folder)

    def clear_abandoned_files(self) -> None:
        """Delete the half-written files that killed commands left. It needs no lock."""
        for folder in (self.folder, *self.folder.glob("*/"), *self.folder.glob("*/*/")):
            clear_abandoned(folder)

    def records(self, kind: str) -> list[Record]:
        return [record for record in self.journal.read() if record["kind"] == kind]

    def entries(self) -> list[Record]:
        return self.records("entry")

    def find(self, key: str) -> Record | None:
        return next((entry for entry in self.entries() if key in entry["keys"]), None)

    def outcome(self, entry: Record, kind: str) -> Record | None:
        """The record of something that the entry paid for in advance."""
        return next((record for record in self.records(kind) if record["entry"] == entry["checksum"]), None)

    def releases_of(self, entry: Record) -> list[str]:
        return list(
            dict.fromkeys(
                each["name"] for each in self.records("release") if each["entry"] == entry["checksum"]
            )
        )

    def costs(self) -> list[Cost]:
        return [cost_from_json(entry["cost"]) for entry in self.entries()]

    def is_void(self) -> bool:
        """Seeded noise leaves the data with no guarantee at all."""
        return any(entry["insecure"] for entry in self.entries())

    def total_epsilon(self, delta: float) -> float | None:
        return None if self.is_void() else worst_case_epsilon(self.costs(), delta)

    def budget(self) -> Budget | None:
        return next((Budget(**record["budget"]) for record in self.records("budget")), None)

    def has_budget(self, wanted: Budget) -> bool:
        """False if it has none yet; an error if it has another."""
        budget = self.budget()
        if budget and (budget.epsilon, budget.delta) != (wanted.epsilon, wanted.delta):
            raise UserError(
                f"The ledger {self.folder} already has a budget of {budget.epsilon:g} at delta "
                f"{budget.delta:g}, which cannot change. Leave out --budget."
            )
        return budget is not None

    def set_budget(self, budget: Budget) -> None:
        self._check_can_keep(budget)
        self.journal.append({"kind": "budget", "budget": dataclasses.asdict(budget)})

    def _check_can_keep(self, budget: Budget) -> None:
        if self.is_void():
            raise UserError(
                f"The ledger {self.folder} holds a run with seeded noise, so no budget can be kept."
            )
        if not budget.admits(self.costs()):
            counted = epsilon_text(budget.epsilon - budget.room(self.costs()))
            raise UserError(
                f"Earlier runs in the ledger {self.folder} already count as {counted} against --budget "
                f"{budget.epsilon:g}. Nothing is left, so it was not set. Choose a larger one."
            )

    def check_room(self, costs: Sequence[Cost], *, insecure: bool, wanted: Budget | None = None) -> None:
        """Refuse what could overrun the budget. Only worst cases count, so a refusal reveals nothing."""
        if wanted and not self.has_budget(wanted):
            self._check_can_keep(wanted)
        budget = (self.budget() or wanted) if costs else None
        if budget and insecure:
            raise UserError(f"{SEEDED_UNDER_BUDGET} Leave out --insecure-noise-seed.")
        if budget and not budget.has_delta_for([*self.costs(), *costs]):
            raise UserError(
                f"The budget in the ledger {self.folder} has no delta left for a survey's thresholds. "
                "Nothing was charged.\nGive a --schema that lists the columns and the label, which needs "
                "none."
            )
        if budget and not budget.admits([*self.costs(), *costs]):
            raise UserError(
                f"A further epsilon of {epsilon_text(worst_case_epsilon(costs, budget.delta))} could "
                f"overrun the budget of {budget.epsilon:g} in the ledger {self.folder}.\n"
                f"It has {self.what_is_left(budget)}. The run was refused, and nothing was charged."
            )

    def what_is_left(self, budget: Budget) -> str:
        left = allowance_text(budget.epsilon_left(self.costs()))
        return f"enough left for one Gaussian run at epsilon {left}" if float(left) else "nothing left"

    def commit(self, keys: Collection[str], cost: Cost, *, insecure: bool, content: Record) -> Record:
        """Store a charge together with what it bought."""
        self.check_room([cost], insecure=insecure)
        entry = {"kind": "entry", "keys": list(keys), "cost": cost.to_json(), "insecure": insecure}
        return self.journal.append({**entry, **content})
