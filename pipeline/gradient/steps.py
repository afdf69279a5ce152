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
from models.learners.snapshot import generators_restored
from models.release.model import ReleasedModel
from pipeline.data_steps import (
    ROWS,
    Features,
    PrivateEmbeddings,
    PrivateFeatures,
    PublicEmbeddings,
    PublicRows,
)
from pipeline.errors import UserError
from pipeline.gradient.charge import CHECKPOINT, Training
from pipeline.gradient.checkpoints import Checkpoint, State, Stepper
from pipeline.gradient.checks import GradientChecks
from pipeline.gradient.plan import GradientPlan
from pipeline.gradient.settings import Federated
from pipeline.gradient.statement import charged_statement, unprotected_statement
from pipeline.gradient.steppers import RELEASED, Setup, covariance_factor_in
from pipeline.graph import AnyStep, Inputs, PaidStep, Step, contents
from pipeline.privacy.accounting.costs import RunCost
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.noise import NoiseSource, Streams
from pipeline.privacy.units.clients import HISTORY
from pipeline.release.statement import Statement, write_statement
from pipeline.steps import HOLDOUT_FILE, Steps
from pipeline.storage.csv_files import write_csv
from pipeline.storage.digests import digest_file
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
    """A run of DP-SGD or federated averaging: each step's result, and the paid training behind them."""

    @functools.cached_property
    def charge(self) -> Training:
        return Training.of(self.plan, self.private, self.public, self.purpose)

    @functools.cached_property
    def checks(self) -> GradientChecks:
        return GradientChecks(self)

    def trial_model(self, noise: Streams) -> Fitted:
        setup = self.setup(self.features.featurizer)
        # Recalibration hardly changes how a model ranks the rows.
        cost = dataclasses.replace(RunCost.of(self.charge.cost), calibration_mu=0.0)
        stepper = setup.whole_run(self.private, self.row_features(), cost)
        stepper.step(0, noise(0))
        return setup.model(stepper.state())

    @generators_restored()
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
                return self.setup(stored).whole_run(self.private, None, cost)
        return self.setup(featurizer).whole_run(self.private, self.row_features(), cost)

    @property
    def scoring_step(self) -> AnyStep:
        return training_step(self.expected)

    @functools.cached_property
    def weights(self) -> TrainedWeights:
        return self.result(Weights())

    @functools.cached_property
    def model(self) -> ReleasedModel:
        # The ledger's copy may be an earlier version's, which says less about the same columns.
        featurizer = dataclasses.replace(self.weights.featurizer, encoding=self.public.encoding)
        return self.setup(self.remembering(featurizer)).release(self.weights.state)

    def covariance_factor(self) -> np.ndarray | None:
        return covariance_factor_in(self.weights.state)

    def publish(self, folder: Path) -> None:
        ModelRelease().write(self, folder)

    def setup(self, featurizer: Featurizer) -> Setup:
        """Return all that training needs, apart from the private rows."""
        return Setup(self.plan.descent, self.public, featurizer, self.plan.unit)

    def row_features(self) -> np.ndarray | None:
        """Return the private rows' features, unless training computes its own."""
        return self.private_features if self.plan.stores_row_features else None


def _feature_steps(plan: GradientPlan) -> list[AnyStep]:
    """Return the steps that training reads, apart from the rows."""
    steps: list[AnyStep] = [Features()]
    if plan.stores_row_features:
        steps.append(PrivateFeatures())
    return [*steps, *PublicEmbeddings.if_pretrained(plan), *PrivateEmbeddings.if_pretrained(plan)]


class Weights(PaidStep[GradientPlan, GradientSteps, TrainedWeights]):
    """Copy the trained weights from the ledger. `GradientSteps.pay` trains them, and puts them there."""

    kind = "model"
    format_version = 3

    def inputs(self, plan: GradientPlan) -> list[AnyStep]:
        return [*ROWS]

    def inputs_to_pay(self, plan: GradientPlan) -> list[AnyStep]:
        return _feature_steps(plan)

    def key(self, run: GradientSteps, inputs: Inputs) -> object:
        if not run.charge.is_settled():
            return None
        return [run.charge.prepaid_record("result"), run.expected.delta]

    def compute(self, run: GradientSteps) -> TrainedWeights:
        folder = run.charge.checked_folder()
        entry = run.charge.paid_entry()
        state = Checkpoint(folder / CHECKPOINT).load_existing()[1]
        featurizer = Featurizer.load(folder, run.plan.device)
        check_has_guarantee(entry, run.setup(featurizer))
        return TrainedWeights(featurizer, state, charged_statement(entry, run.plan.delta))

    def write(self, run: GradientSteps, folder: Path) -> None:
        run.weights.save(folder)
        run.save_holdout(folder)

    def load(self, run: GradientSteps, folder: Path) -> TrainedWeights:
        return TrainedWeights.load(folder, run.expected.device)


class UnprotectedWeights(Step[GradientPlan, GradientSteps]):
    """Train by federated averaging with no privacy. It charges nothing, since its model is never released.

    Its artifact stands in for that of `Weights`.
    """

    kind = Weights.kind
    format_version = Weights.format_version

    def inputs(self, plan: GradientPlan) -> list[AnyStep]:
        return [*ROWS, *_feature_steps(plan)]

    def key(self, run: GradientSteps, inputs: Inputs) -> object:
        plan = run.expected
        assert isinstance(plan.descent, Federated)
        return [contents(inputs), plan.settings, plan.descent.evaluate_every, plan.insecure_noise_seed]

    def write(self, run: GradientSteps, folder: Path) -> None:
        plan = run.plan
        featurizer = run.features.featurizer
        stepper = run.setup(featurizer).stepper(run.private, run.row_features(), 0)
        checkpoint = Checkpoint(folder.with_suffix(".checkpoint"))  # beside the folder, which a rerun empties
        if checkpoint.load() is None:
            checkpoint.save(0, stepper.state())
        noise = functools.partial(NoiseSource.for_run, plan.insecure_noise_seed, plan.draw)
        checkpoint.run(stepper, plan.descent.steps, noise, functools.partial(run.progress, "Training"))
        statement = unprotected_statement(plan.method, plan.settings)
        TrainedWeights(featurizer, checkpoint.load_existing()[1], statement).save(folder)
        checkpoint.path.unlink()


def training_step(plan: GradientPlan) -> AnyStep:
    """Return the step that trains this plan's model."""
    return Weights() if plan.spends else UnprotectedWeights()


class ModelRelease(Step[GradientPlan, GradientSteps]):
    """Write the release: the model, its report and its privacy statement."""

    kind = "release"
    format_version = 5

    def inputs(self, plan: GradientPlan) -> list[AnyStep]:
        return [training_step(plan), PublicRows(), *PublicEmbeddings.if_pretrained(plan)]

    def key(self, run: GradientSteps, inputs: Inputs) -> object:
        # The weights' artifact also holds a private history, which must not name the release.
        plan = run.expected
        names = list(PUBLIC_FILES)
        if plan.holdout:
            names.append(HOLDOUT_FILE)
        files = [digest_file(inputs[training_step(plan).name].folder / name) for name in names]
        return [inputs[PublicRows().name].content, files, plan.report_key()]

    def write(self, run: GradientSteps, folder: Path) -> None:
        pool = Rows(run.public.pool, run.model.featurizer)
        test = Rows(run.public.test_x, run.model.featurizer)
        write_statement(folder, run.weights.statement, run.public, run.publish_model(folder, pool, test))
