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
from pipeline.checks.features import ColumnScan
from pipeline.checks.near_chance import TrainingRows
from pipeline.checks.rehearsal import TRAINING_ROWS, check_release, rehearse_publishing
from pipeline.checks.trial import FailedTrial, Streams, signal_to_noise
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.sample_rows import sample_rows
from pipeline.errors import UserError
from pipeline.gradient.charge import CHECKPOINT, Training
from pipeline.gradient.checkpoints import Checkpoint, State, Stepper
from pipeline.gradient.forecast import gradients_forecast, too_noisy_gradients
from pipeline.gradient.plan import GradientPlan
from pipeline.gradient.settings import Descent, Federated, Newton
from pipeline.gradient.statement import charged_statement, unprotected_statement
from pipeline.gradient.steppers import RELEASED, Setup, covariance_factor_in
from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.costs import RunCost
from pipeline.privacy.accounting.gdp import gdp_mu
from pipeline.privacy.ledger.entry import Entry
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.units.clients import HISTORY, misstated_clients
from pipeline.release.statement import Statement, write_statement
from pipeline.steps import UNPROTECTED_ROWS, Steps
from pipeline.storage.csv_files import write_csv
from pipeline.storage.files import read_json, read_tensors, write_json, write_tensors

STATEMENT_FILE, WEIGHTS_FILE, HISTORY_FILE = "claim.json", "weights.safetensors", "history.csv"
CLEAR_SIGNAL = 8  # times the noise, above which Newton steps need no trial
PUBLIC_FILES = (STATEMENT_FILE, WEIGHTS_FILE, *FEATURE_FILES)  # all that a release is made from


def check_has_guarantee(entry: Entry, setup: Setup) -> None:
    """Format 1 kept whatever a module did to its own weights, with no clip and no noise."""
    if entry.format == 1 and setup.settings.model.file and setup.network().changes_its_weights:
        raise UserError(
            "This module changes its own weights as it reads rows, and the earlier version that trained it "
            "kept those changes. That model has no guarantee, so do not publish it.\n"
            "Another --draw trains it safely, and is charged."
        )


@dataclass(frozen=True, eq=False, repr=False)
class TrainedWeights:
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
    least_trial_share = 0.4

    @functools.cached_property
    def charge(self) -> Training:
        return self.plan.charge(self.private, self.public, self.purpose)

    def warnings(self) -> list[str]:
        descent = self.plan.descent
        if not isinstance(descent, Federated):
            return []
        if descent.simulated:
            return ["made-up clients have their own ledger. No other total counts this run."]
        return list(filter(None, [misstated_clients(self.private.counts()[1], descent.expected_clients)]))

    def _too_noisy(self, data: TrainingRows) -> str | None:
        plan, descent = self.plan, self.plan.descent
        if isinstance(descent, Federated) and descent.simulated:
            data = dataclasses.replace(data, units=min(data.units, descent.simulated.count))
        return too_noisy_gradients(data, self._own_epsilon, plan.delta)

    def _needs_trial(self, scan: ColumnScan) -> bool:
        """Sampled steps would take as long again, and have more settings than a trial could advise on."""
        mu = gdp_mu(self._own_epsilon, self.plan.delta)
        return (
            isinstance(self.plan.descent, Newton)
            and signal_to_noise(scan, self.training_rows, mu) < CLEAR_SIGNAL
        )

    def _trial_model(self, noise: Streams) -> Fitted:
        setup, cost = self._setup(self.features.featurizer), RunCost.of(self.charge.cost)
        # Recalibration hardly changes how a model ranks the rows.
        stepper = setup.whole_run(self.private, self._inputs(), dataclasses.replace(cost, calibration_mu=0.0))
        stepper.step(0, noise(0))
        return setup.model(stepper.state())

    def _why_it_failed(self, trial: FailedTrial) -> str:
        return trial.reason("It needs more rows, a larger --epsilon, or fewer columns: see --ignore.")

    @property
    def _own_epsilon(self) -> float:
        """Without any survey's part."""
        plan = self.plan
        return (
            plan.target
            if plan.target and not plan.survey_cost
            else worst_case_epsilon([self.charge.cost], plan.delta)
        )

    def forecast(self) -> str:
        width = len(self.public.encoding.columns) or self.features.pool.shape[1]
        return gradients_forecast(self.training_rows, width, gdp_mu(self._own_epsilon, self.plan.delta))

    def rehearse(self, *, fully: bool) -> None:
        descent, featurizer = self.plan.descent, self.features.featurizer
        rehearse_publishing(self.public, featurizer)
        if descent.model.file or (fully and not isinstance(descent, Newton)):
            rehearse_training(descent, self.public, featurizer)
        if descent.model.file and fully:
            self._setup(featurizer).stepper(self.private, None, 1)  # which refuses rows that it fails on

    def pay(self) -> None:
        plan, featurizer = self.plan, self.features.featurizer
        if self.charge.owed():
            self.rehearse(fully=False)
            self.check_by_trial()
            if plan.files and (plan.files.public or plan.files.test):
                self.announce(UNPROTECTED_ROWS)
            for warning in self.warnings():
                self.announce(f"Warning: {warning}")
            for hint in self.hints():
                self.announce(f"Note. Before anything is spent: {hint}")

        def stepper(resumed: Path | None, cost: RunCost) -> Stepper:
            # A resumed run's preprocessing may differ from what this machine computes.
            own = Featurizer.load(resumed, plan.device) if resumed else featurizer
            is_current = own is featurizer or own.files() == featurizer.files()
            return self._setup(featurizer if is_current else own).whole_run(
                self.private, self._inputs() if is_current else None, cost
            )

        self.charge.train_once(
            featurizer.files(), stepper, self.announce, functools.partial(self.progress, "Training")
        )

    @functools.cached_property
    def weights(self) -> TrainedWeights:
        if "model" in self.stored:
            return TrainedWeights.load(self.stored["model"], self.expected.device)
        folder, entry = self.charge.checked_folder(), self.charge.paid_entry()
        state = Checkpoint(folder / CHECKPOINT).kept()[1]
        featurizer = Featurizer.load(folder, self.plan.device)
        check_has_guarantee(entry, self._setup(featurizer))
        return TrainedWeights(featurizer, state, charged_statement(entry, self.plan.delta))

    def unprotected_weights(self, checkpoint: Checkpoint) -> TrainedWeights:
        """Plain federated averaging. It charges nothing, since its model is never released."""
        plan, featurizer = self.plan, self.features.featurizer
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


def rehearse_training(settings: Descent, public: PublicData, featurizer: Featurizer) -> None:
    x = sample_rows(public, TRAINING_ROWS)
    dummy = PrivateData.of(x, public.outcome.dummy_labels(len(x)), [str(row // 2) for row in range(len(x))])
    settings = dataclasses.replace(settings, sample_rate=1)
    if isinstance(settings, Federated):
        settings = dataclasses.replace(settings, simulated=None, local_epochs=1)
    setup = Setup(settings, public, featurizer, "unit")
    stepper = setup.stepper(dummy, None, 1e-6)
    stepper.step(0, NoiseSource.insecure(0))
    check_release(setup.release(stepper.state()), x, settings.model)
