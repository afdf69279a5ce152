"""Training on the private rows with noise, once, against the ledger."""

import dataclasses
import functools
import shutil
from pathlib import Path
from typing import Any

import luigi

from models.descent.settings import Federated
from models.features import FEATURE_FILES, Featurizer
from pipeline.claim import Claim
from pipeline.datasets import PrivateData, PublicData
from pipeline.digests import digest_file
from pipeline.files import read_array, write_json, write_tensors
from pipeline.tables import write_csv
from pipeline.training.charging import CHECKPOINT, REUSED, Training, step_noise
from pipeline.training.checkpoints import Checkpoint, State, Stepper
from pipeline.training.claims import charged_claim, unprotected_claim
from pipeline.training.clients import HISTORY, misstated_clients
from tasks.base import Inputs, Stage, contents
from tasks.data import ExtractFeatures, ExtractPrivateFeatures, LoadPrivateData, LoadPublicData
from tasks.flags.training import DpsgdFlags, FederatedFlags, TrainingFlags
from tasks.labels import UNPROTECTED
from tasks.terminal import progress, say

CLAIM, WEIGHTS, HISTORY_FILE = "claim.json", "weights.safetensors", "history.csv"
PUBLIC_FILES = (CLAIM, WEIGHTS, *FEATURE_FILES)  # all that a release is made from


class TrainingStage(TrainingFlags, Stage):
    kind = "model"

    def upstream(self) -> dict[str, Stage]:
        return {"private": self.clone(LoadPrivateData), "public": self.clone(LoadPublicData)}

    def requires(self) -> list[luigi.Task]:
        return [*super().requires(), *self._feature_stages().values()]

    def _feature_stages(self) -> dict[str, Stage]:
        rows = {"rows": self.clone(ExtractPrivateFeatures)} if self.learner().kind.uses_features else {}
        return {"features": self.clone(ExtractFeatures), **rows}

    def _feature_files(self) -> list[Path]:
        return [self.clone(ExtractFeatures).folder() / name for name in FEATURE_FILES]

    def _stepper(self, folder: Path, noise_multiplier: float) -> Stepper:
        """`folder` holds the preprocessing. A resumed run's may differ from what this machine computes."""
        from models.descent.steppers import Setup

        inputs = self.inputs() | self.inputs(self._feature_stages())
        is_current = all(
            digest_file(folder / file.name) == digest_file(file) for file in self._feature_files()
        )
        features = (
            read_array(inputs["rows"].folder / "features.npy") if is_current and "rows" in inputs else None
        )
        public, featurizer = PublicData.load(inputs["public"].folder), Featurizer.load(folder, self.device)
        setup = Setup(self.descent(), public, featurizer, self.unit_column())
        return setup.stepper(PrivateData.load(inputs["private"].folder), features, noise_multiplier)

    def _save(self, folder: Path, preprocessing: Path, state: State, claim: Claim) -> None:
        for name in FEATURE_FILES:
            shutil.copyfile(preprocessing / name, folder / name)
        write_tensors(folder / WEIGHTS, {"weights": state["weights"]})
        write_json(folder / CLAIM, dataclasses.asdict(claim))
        if "history" in state:
            history = dict(zip(HISTORY, state["history"].T.round(6), strict=True))
            write_csv(folder / HISTORY_FILE, {**history, "round": history["round"].astype(int)})


class ChargedStage(TrainingStage):
    """Its key names the ledger's result, so only a new run changes it."""

    def key_parts(self, inputs: Inputs) -> Any:
        training = self.training(inputs)
        return [training.result(), self.delta] if training.is_settled() else None

    def run(self) -> None:
        training = self.training(self.inputs())
        training.approve(announce=say)
        if training.owed():
            self.warn(training)
        training.train_once(
            self._feature_files(), self._stepper, say, functools.partial(progress, "Training")
        )
        super().run()

    def build(self, inputs: Inputs, folder: Path) -> None:
        training = self.training(inputs)
        stored, entry = training.checked_folder(), training.stored_entry()
        assert entry is not None
        self._save(folder, stored, Checkpoint(stored / CHECKPOINT).state(), charged_claim(entry, self.delta))

    def found_finished(self) -> None:
        say(REUSED)

    def warn(self, training: Training) -> None:
        if self.private and (self.public or self.test):
            say(f"Note: {UNPROTECTED}")

    def training(self, inputs: Inputs) -> Training:
        return self.stored_spending(inputs["private"].folder, inputs["public"].folder)


class TrainDPSGD(DpsgdFlags, ChargedStage):
    pass


class TrainFederated(FederatedFlags, ChargedStage):
    def warn(self, training: Training) -> None:
        super().warn(training)
        if self.descent().made_up:
            say("Note: made-up clients have their own ledger. No other total or budget counts this run.")
        elif warning := misstated_clients(
            PrivateData.stored_counts(self.inputs()["private"].folder)[1], self.descent().expected_clients
        ):
            say(f"Warning: {warning}")


class TrainPlainFederated(FederatedFlags, TrainingStage):
    """It charges nothing, since its model is never released."""

    def upstream(self) -> dict[str, Stage]:
        return super().upstream() | self._feature_stages()

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self.charged_settings(), self.evaluate_every, self.insecure_noise_seed]

    def build(self, inputs: Inputs, folder: Path) -> None:
        # Beside the scratch folder, which a rerun empties.
        checkpoint = Checkpoint(folder.with_suffix(".checkpoint"))
        checkpoint.run(
            self._stepper(inputs["features"].folder, 0),
            self.rounds,
            functools.partial(step_noise, self.insecure_noise_seed, self.draw),
            functools.partial(progress, "Training"),
        )
        self._save(
            folder,
            inputs["features"].folder,
            checkpoint.state(),
            unprotected_claim(Federated.method, self.charged_settings()),
        )
        checkpoint.path.unlink()
