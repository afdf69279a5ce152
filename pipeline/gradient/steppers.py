"""Setting a run up: the stepper that takes its noisy steps, and the model that its weights then make."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from models.features import Featurizer, PublicFeatures
from models.features.rows import Rows
from models.learners.learner import Fitted
from models.learners.recalibrating import raw_scores, recalibrated
from models.release.model import ReleasedModel, restored
from pipeline.datasets.private_rows import PrivateData
from pipeline.datasets.public_rows import PublicData
from pipeline.datasets.sample_rows import sample_rows
from pipeline.gradient.checkpoints import State, Stepper
from pipeline.gradient.settings import Descent, Dpsgd, Federated, Newton
from pipeline.outcomes.recalibration import CLOSE_PRIOR, LOOSE_PRIOR, Recalibration
from pipeline.privacy.accounting.costs import GaussianCost, RunCost, SampledGaussianCost
from pipeline.privacy.class_counts import ClassCounts
from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.clients import Clients, rows_by_unit
from pipeline.privacy.units.partition import Cohort
from pipeline.privacy.units.split import Split

if TYPE_CHECKING:
    from pipeline.gradient.network import Network

RECALIBRATION = ("recalibration", "curves")
RELEASED = ("weights", "doubt", *RECALIBRATION)  # all of a run's state that may leave the private side


def covariance_factor_in(state: State) -> np.ndarray | None:
    """Only Newton steps know theirs."""
    return state["doubt"] * state.get("recalibration", [1])[0] if "doubt" in state else None


@dataclass(frozen=True, eq=False)
class Setup:
    """The public side of a run."""

    settings: Descent
    public: PublicData
    featurizer: Featurizer
    unit: str | None
    public_features: PublicFeatures | None = None  # where they are known already

    @property
    def split(self) -> Split:
        settings = self.settings
        simulated = settings.simulated if isinstance(settings, Federated) else None
        return Split(self.unit is not None, simulated, settings.holdout, settings.seed)

    def whole_run(self, private: PrivateData, features: np.ndarray | None, cost: RunCost) -> Stepper:
        """The steps on the units that are not held out, with recalibration as part of the last."""
        kept = self.split.training_rows(private)
        private = private.only(kept)
        features = features if features is None or kept.all() else features[kept]
        rows, settings = Rows(private.x, self.featurizer, features), self.settings
        steps: Stepper
        if isinstance(settings, Newton):
            assert isinstance(cost.main, GaussianCost)
            steps, last = NewtonStepper(self, rows, self.split.cohort(private), cost.main.mu), 0
        elif isinstance(cost.main, GaussianCost):
            multiplier = math.sqrt(settings.steps) / cost.main.mu
            steps, last = self.stepper(private, features, multiplier), settings.steps - 1
        else:
            assert isinstance(cost.main, SampledGaussianCost)
            steps = self.stepper(private, features, cost.main.noise_multiplier)
            last = settings.steps - 1
        if not cost.calibration_mu:
            return steps

        outcome = self.public.outcome

        def fit(noise: NoiseSource) -> Recalibration:
            model, sums = self.model(steps.state()), NoisySums(cost.calibration_mu, noise)
            scores, public_scores = raw_scores(model, rows), raw_scores(model, self.public_rows)
            if isinstance(steps, NewtonStepper):
                return outcome.recalibrate(
                    scores, steps.cohort, public_scores, sums, CLOSE_PRIOR, steps.class_counts
                )
            trained_on = np.ones(len(private.y), dtype=bool)
            if isinstance(settings, Federated):
                trained_on[self._clients(private, settings).held_out_rows()] = False
            return outcome.recalibrate(
                scores, self.split.cohort(private, trained_on), public_scores, sums, LOOSE_PRIOR
            )

        return Recalibrating(steps, last, fit)

    def stepper(self, private: PrivateData, features: np.ndarray | None, noise_multiplier: float) -> Stepper:
        settings, network = self.settings, self.network()
        x, y = network.inputs(Rows(private.x, self.featurizer, features)), private.y
        if settings.model.file:
            for rows in (self.public.pool, self.public.test_x):
                network.check_can_read(network.inputs(Rows(rows, self.featurizer)))
            network.check_can_read(x)
        if isinstance(settings, Dpsgd):
            from pipeline.gradient.dpsgd import DpsgdStepper

            return DpsgdStepper(
                settings, network, noise_multiplier, x, y, rows_by_unit(private)[0] if self.unit else None
            )
        from pipeline.gradient.federated import FederatedStepper

        assert isinstance(settings, Federated)
        test = network.inputs(Rows(self.public.test_x, self.featurizer)), self.public.test_y
        return FederatedStepper(
            settings, network, noise_multiplier, x, y, self._clients(private, settings), test
        )

    def model(self, state: State) -> Fitted:
        """The network is made afresh, so that nothing but this state can come from the private rows."""
        weights, outcome = state["weights"], self.public.outcome
        if isinstance(self.settings, Newton):
            model = Fitted.linear(weights[:-1], weights[-1], outcome)
        else:
            network = restored(self.network().exported(weights), outcome, self.featurizer.device)
            model = Fitted(network, np.arange(outcome.nb_outputs), outcome)
        if "recalibration" not in state:
            return model
        slope, *intercepts = state["recalibration"].tolist()
        curves = state["curves"].tolist() if "curves" in state else None
        return recalibrated(model, Recalibration(slope, tuple(intercepts), curves))

    def release(self, state: State) -> ReleasedModel:
        return ReleasedModel(self.featurizer, self.model(state), self.unit)

    @functools.cached_property
    def public_rows(self) -> Rows:
        """The pool or, with none, the test rows, whose labels are not used."""
        known = self.public_features
        if len(self.public.pool):
            return Rows(self.public.pool, self.featurizer, known.pool if known else None)
        return Rows(self.public.test_x, self.featurizer, known.test if known else None)

    def _clients(self, private: PrivateData, settings: Federated) -> Clients:
        if not (self.unit or settings.simulated):  # each row is a client, even one that equals another
            return Clients(self.split.cohort(private).units, np.arange(len(private.y)), np.arange(0))
        return Clients.of(private, settings.simulated, settings.held_out_share, settings.seed)

    def network(self) -> "Network":
        from pipeline.gradient.network import Network

        settings, featurizer = self.settings, self.featurizer
        sample = Rows(sample_rows(self.public, 4), featurizer)
        return Network.of(settings.model, sample, self.public.outcome, settings.seed, featurizer.device)


@dataclass(eq=False)
class NewtonStepper:
    """All its rounds are one step."""

    setup: Setup
    rows: Rows
    cohort: Cohort
    mu: float

    def __post_init__(self) -> None:
        shape = self.rows[:0].features.shape[1] + 1, self.setup.public.outcome.nb_outputs
        self._state = {"weights": np.zeros(shape)}
        self.class_counts: ClassCounts | None = None

    def step(self, number: int, noise: NoiseSource) -> None:
        from pipeline.gradient.newton import newton_weights

        setup = self.setup
        public = setup.public_rows.features
        settings = setup.settings
        sums = NoisySums(self.mu, noise)
        data = setup.public.outcome, setup.featurizer, self.rows, self.cohort, public
        weights, self.class_counts, covariance_factor = newton_weights(
            *data, settings.steps, float(settings.clip), sums
        )
        self._state = {"weights": np.ascontiguousarray(weights)}
        self._state |= (
            {}
            if covariance_factor is None
            else {"doubt": np.ascontiguousarray(covariance_factor, np.float32)}
        )

    def state(self) -> State:
        return self._state

    def restore(self, state: State) -> None:
        self._state = {name: values for name, values in state.items() if name not in RECALIBRATION}


@dataclass(eq=False)
class Recalibrating:
    steps: Stepper
    last: int
    fit: Callable[[NoiseSource], Recalibration]

    def __post_init__(self) -> None:
        self._found: State = {}

    def step(self, number: int, noise: NoiseSource) -> None:
        self.steps.step(number, noise)
        if number == self.last:
            found = self.fit(noise)
            self._found = {"recalibration": np.array([found.slope, *found.intercepts])}
            self._found |= {"curves": np.array(found.curves)} if found.curves else {}

    def state(self) -> State:
        return self.steps.state() | self._found

    def restore(self, state: State) -> None:
        self.steps.restore(state)
        self._found = {name: values for name, values in state.items() if name in RECALIBRATION}
