"""The part of the checks before a charge that is particular to DP-SGD and federated averaging."""

import dataclasses
from typing import Protocol

from models.features import Featurizer
from models.learners.snapshot import generators_restored
from pipeline.checks.features import ColumnScan
from pipeline.checks.near_chance import TrainingRows
from pipeline.checks.rehearsal import TRAINING_ROWS, check_release, rehearse_publishing
from pipeline.checks.trial import FailedTrial, Standard, signal_to_noise
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.sample_rows import sample_rows
from pipeline.gradient.forecast import gradients_forecast, too_noisy_gradients
from pipeline.gradient.plan import GradientPlan
from pipeline.gradient.settings import Descent, Federated, Newton
from pipeline.gradient.steppers import Setup
from pipeline.preflight import Preflight, Run
from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.gdp import gdp_mu
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.units.clients import misstated_clients

CLEAR_SIGNAL = 8  # the signal-to-noise ratio above which Newton steps need no trial
ROW_BY_ROW = (
    "torch.vmap cannot run this model, so its gradients are taken one row at a time, which may be 50 times "
    "slower. The usual cause is a branch on a tensor's value, or a call of .item()."
)


class GradientRun(Run, Protocol):
    """What the checks may see of a training run's steps."""

    @property
    def plan(self) -> GradientPlan: ...


class GradientChecks(Preflight):
    """Whether the model can be trained, and its gradients would survive the noise."""

    run: GradientRun
    trial_standard = Standard(of_best_column=0.4)

    def warnings(self) -> list[str]:
        descent = self.run.plan.descent
        if not isinstance(descent, Federated):
            return [ROW_BY_ROW] if descent.model.file and self._goes_row_by_row() else []
        if descent.simulated:
            return [
                "made-up clients have their own ledger, so the ledger of the real people will not count "
                "this run."
            ]
        if misstated := misstated_clients(self.run.private.counts()[1], descent.expected_clients):
            return [misstated]
        return []

    @generators_restored()
    def _goes_row_by_row(self) -> bool:
        from pipeline.gradient.mapped import MappedGradients

        run = self.run
        setup = Setup(run.plan.descent, run.public, run.features.featurizer, run.plan.unit)
        return MappedGradients.of(setup.network()) is None

    @generators_restored()
    def rehearse(self, *, fully: bool) -> None:
        descent = self.run.plan.descent
        public = self.run.public
        featurizer = self.run.features.featurizer
        rehearse_publishing(public, featurizer)
        if descent.model.file or (fully and not isinstance(descent, Newton)):
            rehearse_training(descent, public, featurizer)
        if descent.model.file and fully:
            # A stepper refuses the rows that its module fails on.
            Setup(descent, public, featurizer, self.run.plan.unit).stepper(self.run.private, None, 1)

    def forecast(self) -> str:
        width = len(self.run.public.encoding.columns) or self.run.features.pool.shape[1]
        return gradients_forecast(self.training_rows, width, gdp_mu(self._own_epsilon, self.run.plan.delta))

    def too_noisy(self, data: TrainingRows) -> str | None:
        descent = self.run.plan.descent
        if isinstance(descent, Federated) and descent.simulated:
            data = dataclasses.replace(data, units=min(data.units, descent.simulated.count))
        return too_noisy_gradients(data, self._own_epsilon, self.run.plan.delta)

    def _needs_trial(self, scan: ColumnScan) -> bool:
        # Sampled steps would take as long again, and have more settings than a trial could advise on.
        if not isinstance(self.run.plan.descent, Newton):
            return False
        mu = gdp_mu(self._own_epsilon, self.run.plan.delta)
        return signal_to_noise(scan, self.training_rows, mu) < CLEAR_SIGNAL

    def _why_it_failed(self, trial: FailedTrial) -> str:
        return trial.reason("It needs more rows, a larger --epsilon, or fewer columns: see --ignore.")

    @property
    def _own_epsilon(self) -> float:
        """The training's epsilon, without any survey's part."""
        plan = self.run.plan
        if plan.target and not plan.survey_cost:
            return plan.target
        return worst_case_epsilon([self.run.charge.cost], plan.delta)


def rehearse_training(settings: Descent, public: PublicData, featurizer: Featurizer) -> None:
    """Take one step on dummy rows, and check that the model can be saved and loaded."""
    x = sample_rows(public, TRAINING_ROWS)
    units = [str(row // 2) for row in range(len(x))]
    dummy = PrivateData.of(x, public.outcome.labels.dummy(len(x)), units)
    settings = dataclasses.replace(settings, sample_rate=1)
    if isinstance(settings, Federated):
        settings = dataclasses.replace(settings, simulated=None, local_epochs=1)
    setup = Setup(settings, public, featurizer, "unit")
    stepper = setup.stepper(dummy, None, 1e-6)
    stepper.step(0, NoiseSource.insecure(0))
    check_release(setup.release(stepper.state()), x, settings.model)
