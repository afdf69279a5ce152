"""The steps of a DP-SGD or federated run: the charge, the noisy training, and the release."""

import dataclasses
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from models.features import FEATURE_FILES, Featurizer
from models.features.rows import Rows
from models.learners.learner import Fitted
from models.release.model import ReleasedModel
from pipeline.checks.trial import Streams
from pipeline.errors import UserError
from pipeline.gradient.charge import CHECKPOINT, Training
from pipeline.gradient.checkpoints import Checkpoint, State, Stepper
from pipeline.gradient.checks import GradientChecks
from pipeline.gradient.plan import GradientPlan
from pipeline.gradient.statement import charged_statement, unprotected_statement
from pipeline.gradient.steppers import RELEASED, Setup, covariance_factor_in
from pipeline.privacy.accounting.costs import RunCost
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.units.clients import HISTORY
from pipeline.release.statement import Statement, write_statement
from pipeline.steps import Steps
from pipeline.storage.csv_files import write_csv
from pipeline.storage.files import read_json, read_tensors, write_json, write_tensors

STATEMENT_FILE = "claim.json"
WEIGHTS_FILE = "weights.safetensors"
HISTORY_FILE = "history.csv"
PUBLIC_FILES = (STATEMENT_FILE, WEIGHTS_FILE, *FEATURE_FILES)  # all that a release is made from


def check_has_guarantee(entry: Entry, setup: Setup) -> None:
    """Refuse a model of format 1 whose module changes its own weights, as that had no clip and no noise."""
    if entry.format == 1 and setup.settings.model.file and setup.network().changes_its_weights:
        raise UserError(
            "This module changes its own weights as it reads rows, and the earlier version that trained it "
            "kept those changes. That model has no guarantee, so do not publish it.\n"
            "Another --draw trains it safely, and is charged."
        )


@dataclass(frozen=True, eq=False, repr=False)
class TrainedWeights:
    """A trained model's weights, with their features and their privacy statement."""

    featurizer: Featurizer
    state: State
    statement: Statement

    def save(self, folder: Path) -> None:
        self.featurizer.save(folder)
        write_tensors(
            folder / WEIGHTS_FILE, {name: self.state[name] for name in RELEASED if name in self.state}
        )
        write_json(folder / STATEMENT_FILE, dataclasses.asdict(self.statement))
        if "history" in self.state:
            history = dict(zip(HISTORY, self.state["history"].T.round(6), strict=True))
            write_csv(folder / HISTORY_FILE, {**history, "round": history["round"].astype(int)})

    @classmethod
    def load(cls, folder: Path, device: str) -> Self:
        statement = Statement(**read_json(folder / STATEMENT_FILE))
        return cls(Featurizer.load(folder, device), read_tensors(folder / WEIGHTS_FILE), statement)


class GradientSteps(Steps[GradientPlan]):
    """A run of DP-SGD or federated averaging: the charge, the noisy training, and the release."""

    @functools.cached_property
    def charge(self) -> Training:
        return self.plan.charge(self.private, self.public, self.purpose)

    @functools.cached_property
    def checks(self) -> GradientChecks:
        return GradientChecks(self)

    def trial_model(self, noise: Streams) -> Fitted:
        setup = self._setup(self.features.featurizer)
        # Recalibration hardly changes how a model ranks the rows.
        cost = dataclasses.replace(RunCost.of(self.charge.cost), calibration_mu=0.0)
        stepper = setup.whole_run(self.private, self._inputs(), cost)
        stepper.step(0, noise(0))
        return setup.model(stepper.state())

    def pay(self) -> None:
        files = self.features.featurizer.files()
        if self.charge.owed():
            self.checks.rehearse(fully=False)
            self.checks.check_by_trial()
            self.note_unprotected_rows()
            self.checks.give_advice(self.announce)
        progress = functools.partial(self.progress, "Training")
        self.charge.train_once(files, self._stepper, self.announce, progress)

    def _stepper(self, resumed: Path | None, cost: RunCost) -> Stepper:
        featurizer = self.features.featurizer
        if resumed:
            # A resumed run's preprocessing may differ from what this machine computes.
            stored = Featurizer.load(resumed, self.plan.device)
            if stored.files() != featurizer.files():
                return self._setup(stored).whole_run(self.private, None, cost)
        return self._setup(featurizer).whole_run(self.private, self._inputs(), cost)

    @functools.cached_property
    def weights(self) -> TrainedWeights:
        """The weights that the ledger holds for this run."""
        if "model" in self.stored:
            return TrainedWeights.load(self.stored["model"], self.expected.device)
        folder = self.charge.checked_folder()
        entry = self.charge.paid_entry()
        state = Checkpoint(folder / CHECKPOINT).kept()[1]
        featurizer = Featurizer.load(folder, self.plan.device)
        check_has_guarantee(entry, self._setup(featurizer))
        return TrainedWeights(featurizer, state, charged_statement(entry, self.plan.delta))

    def unprotected_weights(self, checkpoint: Checkpoint) -> TrainedWeights:
        """Plain federated averaging. It charges nothing, since its model is never released."""
        plan = self.plan
        featurizer = self.features.featurizer
        stepper = self._setup(featurizer).stepper(self.private, self._inputs(), 0)
        if checkpoint.load() is None:
            checkpoint.save(0, stepper.state())
        noise = functools.partial(NoiseSource.for_run, plan.insecure_noise_seed, plan.draw)
        checkpoint.run(stepper, plan.descent.steps, noise, functools.partial(self.progress, "Training"))
        return TrainedWeights(
            featurizer, checkpoint.kept()[1], unprotected_statement(plan.method, plan.settings)
        )

    @functools.cached_property
    def model(self) -> ReleasedModel:
        # The ledger's copy may be an earlier version's, which says less about the same columns.
        featurizer = dataclasses.replace(self.weights.featurizer, encoding=self.public.encoding)
        return self._setup(self.remembering(featurizer)).release(self.weights.state)

    def covariance_factor(self) -> np.ndarray | None:
        return covariance_factor_in(self.weights.state)

    def publish(self, folder: Path) -> None:
        pool, test = (Rows(x, self.model.featurizer) for x in (self.public.pool, self.public.test_x))
        write_statement(folder, self.weights.statement, self.public, self._scored(folder, pool, test))

    def _setup(self, featurizer: Featurizer) -> Setup:
        return Setup(self.plan.descent, self.public, featurizer, self.plan.unit)

    def _inputs(self) -> np.ndarray | None:
        return self.private_features if self.plan.stores_row_features else None
