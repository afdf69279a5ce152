"""Training on the private rows with noise, once, against the ledger."""

import dataclasses
import functools
import shutil
from pathlib import Path
from typing import Any

import luigi
import numpy as np

from models.descent.settings import Federated
from models.descent.steppers import RELEASED, Setup
from models.features import FEATURE_FILES, Featurizer
from pipeline.accounting.costs import RunCost
from pipeline.claim import Claim
from pipeline.datasets import PrivateData, PublicData
from pipeline.digests import digest_file
from pipeline.errors import UserError
from pipeline.files import read_array, write_json, write_tensors
from pipeline.noise import NoiseSource
from pipeline.tables import write_csv
from pipeline.training.charging import CHECKPOINT, REUSED, Training
from pipeline.training.checkpoints import Checkpoint, State, Stepper
from pipeline.training.claims import charged_claim, unprotected_claim
from pipeline.training.clients import HISTORY
from tasks.base import Inputs, Stage, contents
from tasks.data import ExtractFeatures, ExtractPrivateFeatures, LoadPrivateData, LoadPublicData
from tasks.flags.training import DpsgdFlags, FederatedFlags, TrainingFlags
from tasks.holdout import score_holdout
from tasks.labels import UNPROTECTED
from tasks.terminal import progress, say

CLAIM, WEIGHTS, HISTORY_FILE = "claim.json", "weights.safetensors", "history.csv"
PUBLIC_FILES = (CLAIM, WEIGHTS, *FEATURE_FILES)  # all that a release is made from
LEAKED = (
    "This module changes its own weights as it reads rows, and the earlier version that trained it kept "
    "those changes. That model has no guarantee, so do not publish it.\n"
    "Another --draw trains it safely, and is charged."
)


class TrainingStage(TrainingFlags, Stage):
    kind = "model"
    format_version = 2

    def upstream(self) -> dict[str, Stage]:
        return {"private": self.clone(LoadPrivateData), "public": self.clone(LoadPublicData)}

    def requires(self) -> list[luigi.Task]:
        return [*super().requires(), *self._feature_stages().values()]

    def _feature_stages(self) -> dict[str, Stage]:
        rows = {"rows": self.clone(ExtractPrivateFeatures)} if self.learner().kind.uses_features else {}
        return {"features": self.clone(ExtractFeatures), **rows}

    def _feature_files(self) -> list[Path]:
        return [self.clone(ExtractFeatures).folder() / name for name in FEATURE_FILES]

    def setup(self, folder: Path, public: Path) -> Setup:
        featurizer = Featurizer.load(folder, self.device)
        return Setup(self.descent(), PublicData.load(public), featurizer, self.unit_column())

    def _prepared(self, folder: Path) -> tuple[Setup, PrivateData, np.ndarray | None]:
        """`folder` holds the preprocessing. A resumed run's may differ from what this machine computes."""
        inputs = self.inputs() | self.inputs(self._feature_stages())
        is_current = all(
            digest_file(folder / file.name) == digest_file(file) for file in self._feature_files()
        )
        features = (
            read_array(inputs["rows"].folder / "features.npy") if is_current and "rows" in inputs else None
        )
        return (
            self.setup(folder, inputs["public"].folder),
            PrivateData.load(inputs["private"].folder),
            features,
        )

    def _save(self, folder: Path, preprocessing: Path, state: State, claim: Claim) -> None:
        for name in FEATURE_FILES:
            shutil.copyfile(preprocessing / name, folder / name)
        write_tensors(folder / WEIGHTS, {name: state[name] for name in RELEASED if name in state})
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
        inputs = self.inputs()
        self.scoring(PublicData.load(inputs["public"].folder))
        training = self.training(inputs)
        training.approve(announce=say)
        if training.owed():
            self._look_before_paying(training, inputs)
        training.train_once(
            self._feature_files(), self._stepper, say, functools.partial(progress, "Training")
        )
        super().run()

    def build(self, inputs: Inputs, folder: Path) -> None:
        training = self.training(inputs)
        stored, entry = training.checked_folder(), training.stored_entry()
        assert entry is not None
        state = Checkpoint(stored / CHECKPOINT).kept()[1]
        setup = self.setup(stored, inputs["public"].folder)
        if entry["format"] == 1 and self.learner().file and setup.network().changes_its_weights:
            raise UserError(LEAKED)
        self._save(folder, stored, state, charged_claim(entry, self.delta))
        if self.holdout:
            score_holdout(self, inputs, training, setup.release(state), setup.split, folder)

    def found_finished(self) -> None:
        say(REUSED)

    def _stepper(self, folder: Path, cost: RunCost) -> Stepper:
        setup, private, features = self._prepared(folder)
        return setup.whole_run(private, features, cost)

    def _look_before_paying(self, training: Training, inputs: Inputs) -> None:
        featurizer = Featurizer.load(self.clone(ExtractFeatures).folder(), self.device)
        self.rehearse(training, PublicData.load(inputs["public"].folder), featurizer, fully=False)
        if self.private and (self.public or self.test):
            say(f"Note: {UNPROTECTED}")
        folder = inputs["private"].folder
        for doubt in self.doubts(training, PrivateData.stored_counts(folder), PrivateData.load(folder).y):
            say(f"Warning: {doubt}")

    def training(self, inputs: Inputs) -> Training:
        return self.stored_spending(inputs["private"].folder, inputs["public"].folder)


class TrainDPSGD(DpsgdFlags, ChargedStage):
    pass


class TrainFederated(FederatedFlags, ChargedStage):
    pass


class TrainPlainFederated(FederatedFlags, TrainingStage):
    """It charges nothing, since its model is never released."""

    def upstream(self) -> dict[str, Stage]:
        return super().upstream() | self._feature_stages()

    def key_parts(self, inputs: Inputs) -> Any:
        return [contents(inputs), self.charged_settings(), self.evaluate_every, self.insecure_noise_seed]

    def build(self, inputs: Inputs, folder: Path) -> None:
        # Beside the scratch folder, which a rerun empties.
        checkpoint = Checkpoint(folder.with_suffix(".checkpoint"))
        setup, private, features = self._prepared(inputs["features"].folder)
        stepper = setup.stepper(private, features, 0)
        if checkpoint.load() is None:
            checkpoint.save(0, stepper.state())
        checkpoint.run(
            stepper,
            self.rounds,
            functools.partial(NoiseSource.for_run, self.insecure_noise_seed, self.draw),
            functools.partial(progress, "Training"),
        )
        self._save(
            folder,
            inputs["features"].folder,
            checkpoint.kept()[1],
            unprotected_claim(Federated.method, self.charged_settings()),
        )
        checkpoint.path.unlink()
