"""A noisy training run, which is charged whole and then taken once: DP-SGD's exit from the private side.

The checkpoint lives in the ledger. Deleting artifacts can then neither lose the model nor repeat a step.
"""

import dataclasses
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pipeline.gradient.checkpoints import Checkpoint, LostRun, Progress, Stepper
from pipeline.gradient.noise_scale import StepsRequest, steps_cost
from pipeline.messages import Announce
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.costs import Cost, RunCost, SampledGaussianCost
from pipeline.privacy.accounting.extras import Extras
from pipeline.privacy.ledger.charge import Charge
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.ledger.folder import LedgerFolder
from pipeline.privacy.ledger.journal import Record
from pipeline.privacy.ledger.ledger import Ledger
from pipeline.privacy.ledger.recognition import DataIdentity
from pipeline.storage.digests import digest_file, digest_json
from pipeline.storage.files import held_lock, sync_folder, write_durably

CHECKPOINT = "checkpoint"
REUSED_MODEL = "Reusing the model already in the ledger: no new noise and no new charge."

# Given the folder of a resumed run's preprocessing, and what the run was charged.
StepperFactory = Callable[[Path | None, RunCost], Stepper]


class TrainingEntry(Entry):
    """The charge for a training run, whose files are in a folder of the ledger."""

    @property
    def run(self) -> str:
        """The run's name. Before format 3 it was the first key."""
        return self.record.get("run", self.keys[0])

    def checked_folder(self, ledger: Ledger) -> Path:
        """The folder with the run's features and its latest checkpoint, after checking that it is whole."""
        folder = _run_folder(ledger, self.run)
        digests = self.record["files"]
        if result := ledger.outcome(self, "result"):
            digests = digests | result["files"]
        for name, digest in digests.items():
            if not (folder / name).is_file() or digest_file(folder / name) != digest:
                raise LostRun(folder / name)
        Checkpoint(folder / CHECKPOINT).kept()
        return folder


@dataclass(frozen=True, kw_only=True)
class Training(Charge[TrainingEntry]):
    """The charge for a whole run of DP-SGD or federated averaging."""

    public_digest: str  # of the pool, the classes and the encoding
    request: StepsRequest
    dealt_from: tuple[LedgerFolder, DataIdentity] | None = None  # a user's rows, where clients are made up

    def _planned_cost(self, budget: Budget | None) -> Cost:
        return steps_cost(self.request, budget, Extras.of(self.settings))

    def _entry_of(self, record: Record) -> TrainingEntry:
        return TrainingEntry(record)

    def keys_with(self, parts: Record) -> Iterator[str]:
        yield self._key({**parts, "request": dataclasses.asdict(self.request)})
        yield self._key({**parts, "cost": self.cost.to_json()})

    def is_settled(self) -> bool:
        return self.outcome("result") is not None and super().is_settled()

    def check(self) -> None:
        if self.dealt_from and self.owed():
            ledgers, rows = self.dealt_from
            ledgers.check_no_budget(
                rows, "a run on made-up clients.\nName the real clients' column with --unit, or use RunDPSGD."
            )
        super().check()

    def train_once(
        self, files: Mapping[str, bytes], stepper_for: StepperFactory, announce: Announce, progress: Progress
    ) -> None:
        """Pay for the run unless it is paid for, and take whichever of its steps are left.

        `files` are kept with the run: the weights would mean nothing beside features computed afresh.
        """
        # Made before the charge, so that a model that cannot be trained costs nothing.
        stepper = None if self.stored_entry() else stepper_for(None, RunCost.of(self.cost))
        if self.pay(lambda: self._reserve(files, stepper), announce):
            announce(f"Charged the whole run to the ledger {self.ledger.folder}")
        else:
            stepper = None
        entry = self.paid_entry()
        # Never broken, or two processes would each take the steps that were paid for once.
        with held_lock(self.ledger.folder / f".{entry.run}.lock"):
            if self.outcome("result"):
                announce(REUSED_MODEL)
                return
            folder = self.checked_folder()
            charged = RunCost.of(entry.cost)
            if stepper is None:
                announce("Resuming from the checkpoint in the ledger: no new charge.")
                stepper = stepper_for(folder, charged)
            # Full-batch steps are few and quick, so they are one step to the checkpoint.
            steps = charged.main.steps if isinstance(charged.main, SampledGaussianCost) else 1
            Checkpoint(folder / CHECKPOINT).run(stepper, steps, self.noise, progress)
            result = {"files": {CHECKPOINT: digest_file(folder / CHECKPOINT)}}
            self.record_outcome("result", lambda: result, announce)

    def checked_folder(self) -> Path:
        return self.paid_entry().checked_folder(self.ledger)

    def _reserve(self, files: Mapping[str, bytes], stepper: Stepper | None) -> Record:
        assert stepper is not None
        run = digest_json([next(self.keys()), self.data.digest, self.label["name"]])[:32]
        folder = _run_folder(self.ledger, run)
        shutil.rmtree(folder, ignore_errors=True)  # from a crash before the charge, so it holds no step
        folder.mkdir(parents=True)
        for name, content in files.items():
            write_durably(folder / name, content)
        Checkpoint(folder / CHECKPOINT).save(0, stepper.state())
        sync_folder(folder.parent)
        return {"run": run, "files": {name: digest_file(folder / name) for name in files}}

    def _key(self, parts: Record) -> str:
        """Stored ledgers depend on this layout. A setting added later must be absent by default."""
        public = {"public": self.public_digest, "noise_seed": self.insecure_noise_seed}
        return digest_json({**public, **parts, "method": self.method, "settings": self.settings})


def _run_folder(ledger: Ledger, run: str) -> Path:
    return ledger.folder / "runs" / run[:32]
