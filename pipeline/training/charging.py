"""The only exit from the private side for a trained model: charge the whole run, then take it once.

The checkpoint lives in the ledger. Deleting artifacts can then neither lose the model nor repeat a step.
"""

import dataclasses
import functools
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.accounting.budget import Budget
from pipeline.accounting.costs import Cost, RunCost, SampledGaussianCost, cost_from_json
from pipeline.accounting.extras import Extras
from pipeline.digests import digest_file, digest_json
from pipeline.files import held_lock, sync_folder, write_durably
from pipeline.ledger.journal import Record
from pipeline.ledger.ledger import Ledger
from pipeline.ledger.recognition import DataIdentity
from pipeline.ledger.shelf import Shelf
from pipeline.noise import NoiseSource
from pipeline.training.calibration import StepsRequest, calibrate
from pipeline.training.checkpoints import Checkpoint, LostRun, Progress, Stepper

CHECKPOINT = "checkpoint"
REUSED = "Reusing the model already in the ledger: no new noise and no new charge."

Announce = Callable[[str], None]
# Given the run's folder, which holds its preprocessing, and what the run was charged.
StepperFactory = Callable[[Path, RunCost], Stepper]


@dataclass(frozen=True, kw_only=True)
class Training:
    """One run, identified by the data and the settings."""

    shelf: Shelf
    data: DataIdentity
    public_digest: str  # of the pool, the classes and the encoding
    method: str
    settings: dict[str, Any]  # public, with the draw's number
    request: StepsRequest
    budget: Budget | None = None  # one that the user asks the ledger to keep
    insecure_noise_seed: int | None = None
    dealt_from: tuple[Shelf, DataIdentity] | None = None  # a user's rows, where the clients are made up

    @property
    def ledger(self) -> Ledger:
        return self.shelf.ledger_for(self.data)

    @functools.cached_property
    def cost(self) -> Cost:
        return calibrate(self.request, self.ledger.budget() or self.budget, Extras.of(self.settings))

    def keys(self) -> list[str]:
        return [self._request_key(), self._cost_key()]

    def stored_entry(self) -> Record | None:
        """An earlier run of the same request, or of another request that came to the same noise."""
        ledger = self.ledger
        if digest_json(self.settings) not in (
            digest_json(entry.get("settings")) for entry in ledger.entries()
        ):
            return None  # without calibrating, which is slow
        return ledger.find(self._request_key()) or ledger.find(self._cost_key())

    def result(self) -> Record | None:
        """The record of the finished model."""
        entry = self.stored_entry()
        results = self.ledger.records("result") if entry else []
        return next((result for result in results if entry and result["entry"] == entry["checksum"]), None)

    def is_settled(self) -> bool:
        return self.result() is not None and self.shelf.is_up_to_date(self.data, self.budget)

    def owed(self) -> list[Cost]:
        return [] if self.stored_entry() else [self.cost]

    def approve(self, announce: Announce) -> None:
        self.owed()  # so that a plan which cannot be met sets no budget
        self.shelf.keep_budget(self.data, self.budget, announce)
        self.check()

    def check(self) -> None:
        """Refuse what the ledger would, and write nothing."""
        if (owed := self.owed()) and self.dealt_from:
            self.dealt_from[0].check_no_budget(self.dealt_from[1])
        self.ledger.check_room(owed, insecure=self._is_insecure, wanted=self.budget)

    def train_once(
        self, files: list[Path], stepper_for: StepperFactory, announce: Announce, progress: Progress
    ) -> None:
        """`files` are kept with the run: the weights would mean nothing beside features computed afresh."""
        entry, stepper = self.stored_entry(), None
        if entry is None:  # before the charge, so that a model that cannot be trained costs nothing
            stepper = stepper_for(files[0].parent, RunCost.of(self.cost))
        with self.shelf.locked(self.data, announce) as ledger:
            if stepper and not self.stored_entry():
                entry = self._reserve(ledger, files, stepper)
                announce(f"Charged the whole run to the ledger {ledger.folder}")
            else:
                entry, stepper = self.stored_entry(), None
        assert entry is not None

        # Never broken, or two processes would each take the steps that were paid for once.
        with held_lock(ledger.folder / f".{entry['keys'][0]}.lock"):
            if self.result():
                announce(REUSED)
                return
            folder, charged = self.checked_folder(), RunCost.of(cost_from_json(entry["cost"]))
            if stepper is None:
                announce("Resuming from the checkpoint in the ledger: no new charge.")
                stepper = stepper_for(folder, charged)
            # Full-batch steps are few and quick, so they are one step to the checkpoint.
            steps = charged.main.steps if isinstance(charged.main, SampledGaussianCost) else 1
            Checkpoint(folder / CHECKPOINT).run(stepper, steps, self._noise, progress)
            with self.shelf.locked(self.data, announce) as ledger:
                result = {"entry": entry["checksum"], "files": {CHECKPOINT: digest_file(folder / CHECKPOINT)}}
                ledger.journal.append({"kind": "result", **result})

    def checked_folder(self) -> Path:
        entry, result = self.stored_entry(), self.result()
        assert entry is not None
        folder = self._folder(self.ledger, entry["keys"][0])
        for name, digest in {**entry["files"], **(result["files"] if result else {})}.items():
            if not (folder / name).is_file() or digest_file(folder / name) != digest:
                raise LostRun(folder / name)
        Checkpoint(folder / CHECKPOINT).kept()
        return folder

    def _reserve(self, ledger: Ledger, files: list[Path], stepper: Stepper) -> Record:
        self.check()
        keys = self.keys()
        folder = self._folder(ledger, keys[0])
        shutil.rmtree(folder, ignore_errors=True)  # from a crash before the charge, so it holds no step
        folder.mkdir(parents=True)
        for file in files:
            write_durably(folder / file.name, file.read_bytes())
        Checkpoint(folder / CHECKPOINT).save(0, stepper.state())
        sync_folder(folder.parent)
        content = {
            "method": self.method,
            "delta": self.request.delta,
            "settings": self.settings,
            "files": {file.name: digest_file(folder / file.name) for file in files},
        }
        return ledger.commit(keys, self.cost, insecure=self._is_insecure, content=content)

    @staticmethod
    def _folder(ledger: Ledger, key: str) -> Path:
        return ledger.folder / "runs" / key[:32]

    @property
    def _is_insecure(self) -> bool:
        return self.insecure_noise_seed is not None

    def _noise(self, step: int) -> NoiseSource:
        return NoiseSource.for_run(self.insecure_noise_seed, self.settings["draw"], step)

    def _request_key(self) -> str:
        return self._key({"request": dataclasses.asdict(self.request)})

    def _cost_key(self) -> str:
        return self._key({"cost": self.cost.to_json()})

    def _key(self, noise: dict[str, Any]) -> str:
        """Stored ledgers depend on this layout. A setting added later must be absent by default."""
        parts = {
            "data": self.data.digest,
            "public": self.public_digest,
            "noise_seed": self.insecure_noise_seed,
        }
        return digest_json({**parts, **noise, "method": self.method, "settings": self.settings})
