"""The plan of a DP-SGD or federated run: its model, its steps and its noise, with every default filled in."""

import dataclasses
import importlib
from dataclasses import dataclass, field
from typing import Any, Self

from models.features.names import features_identity, is_pretrained
from models.learners.learner import Learner
from pipeline.datasets.public_rows import PublicData
from pipeline.errors import UserError
from pipeline.gradient import NETWORKS
from pipeline.gradient.flags import DpsgdFlags, FederatedFlags, GradientFlags
from pipeline.gradient.noise_scale import FullBatchRequest, StepsRequest, steps_cost
from pipeline.gradient.settings import AUTO, Descent, Dpsgd, Federated, Newton
from pipeline.outcomes.base import Outcome
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.costs import Cost
from pipeline.privacy.accounting.extras import Extras
from pipeline.privacy.accounting.target import DEFAULT_EPSILON
from pipeline.privacy.units.clients import SimulatedClients
from pipeline.privacy.units.split import Split
from pipeline.spec.data import DataFlags
from pipeline.spec.plan import Plan
from pipeline.spec.resolving import given_or, shared_plan, with_survey_cost
from pipeline.spec.sources import open_data
from pipeline.spec.study_terms import StudyTerms

USUAL_CLIENTS = 3000
USUAL_EXPECTED_CLIENTS = 1000
SERVER_RATES = {"sgd": 1.0, "adam": 0.02}
SAMPLING_FLAGS = ("sample_rate", "learning_rate", "expected_units", "clip_quantile")
PRIVACY_FLAGS = ("epsilon", "noise_multiplier", "budget", "clip", "row_cap", "calibration_share", "holdout")


@dataclass(frozen=True, kw_only=True, eq=False)
class GradientPlan(Plan):
    """What the plans of DP-SGD and of federated averaging share: the steps, and the noise asked for."""

    flags: GradientFlags = field(repr=False)
    descent: Descent
    request: StepsRequest

    @classmethod
    def resolve(
        cls, flags: DataFlags, outcome: Outcome | None = None, agreed: StudyTerms | None = None
    ) -> Self:
        assert isinstance(flags, GradientFlags)
        source = open_data(flags, agreed)
        outcome = outcome or source.expected_outcome
        is_stated = cls._states_mechanism(flags)
        usual_share = outcome.defaults.gradient_recalibration
        # Test rows serve as public ones. A survey protects rows, and so cannot serve made-up clients.
        is_exempt = (
            flags.test or (flags.schema and is_stated) or flags.changed().keys() & {"clients", "no_privacy"}
        )
        shared = shared_plan(
            flags,
            source,
            outcome,
            agreed,
            is_stated=is_stated,
            recalibration=usual_share,
            needs_pool=not is_exempt,
        )
        model = Learner.parse("--model", flags.model, flags.model_params, NETWORKS)
        model = model.starting_from(flags.initial_weights)
        model.check_suits("--model", source.kind, outcome)
        descent = cls._descent(_Choices(flags, shared, model, is_stated))
        # A study takes no credit for sampling, and Newton steps use every unit.
        kind = FullBatchRequest if agreed or isinstance(descent, Newton) else StepsRequest
        epsilon = flags.epsilon
        if epsilon is None and flags.noise_multiplier is None:
            epsilon = DEFAULT_EPSILON
        request = flags.filled(kind, rate=descent.sample_rate, steps=descent.steps, epsilon=epsilon)
        is_gaussian = kind is FullBatchRequest and flags.noise_multiplier is None
        shared = with_survey_cost(shared, epsilon, is_gaussian=is_gaussian)
        return cls(**vars(shared), descent=descent, request=request)

    @staticmethod
    def _states_mechanism(flags: GradientFlags) -> bool:
        """Whether the user gave the papers' own parameters, and so gets their mechanism unchanged."""
        return flags.clip != AUTO and (flags.clip is not None or flags.noise_multiplier is not None)

    @staticmethod
    def _descent(choices: "_Choices") -> Descent:
        """Return the settings of this method's steps, with every default filled in."""
        raise NotImplementedError

    @property
    def target(self) -> float | None:
        return self.request.epsilon

    @property
    def settings(self) -> dict[str, Any]:
        unit = {"unit": self.unit} if self.unit else {}
        return {
            **self.descent.to_json(),
            "features": features_identity(self.features),
            **unit,
            **self.survey_settings,
            "draw": self.draw,
        }

    @property
    def stores_row_features(self) -> bool:
        """Whether the private rows' features are written out. Newton steps use a table's ramps without."""
        is_additive = self.features == "ramps" and self.source.kind == "table"
        if is_additive and isinstance(self.descent, Newton):
            return False
        return self.descent.model.kind.uses_features

    def import_learners(self) -> None:
        super().import_learners()
        if isinstance(self.descent, Newton):
            return
        importlib.import_module("pipeline.gradient.network")
        if self.descent.sample_rate < 1:
            importlib.import_module("dp_accounting")

    def cost(self, public: PublicData, budget: Budget | None = None) -> Cost:
        return steps_cost(self.request, budget, Extras.of(self.settings))

    def report_key(self) -> list[object]:
        """A release holds a user's files as they are written, so even a comment gives another."""
        model = self.descent.model
        if model.file:
            return [*super().report_key(), model.to_json("model")]
        return super().report_key()


class DpsgdPlan(GradientPlan):
    """The plan of a DP-SGD run, which takes Newton steps where they suit the model and the data.

    >>> plan = DpsgdPlan.of(dataset="adult", epsilon=2)
    >>> plan.features, plan.settings["optimizer"], plan.descent.steps
    ('ramps', 'newton', 6)
    """

    flags_type = DpsgdFlags

    @staticmethod
    def _states_mechanism(flags: GradientFlags) -> bool:
        assert isinstance(flags, DpsgdFlags)
        return flags.optimizer != "newton" and GradientPlan._states_mechanism(flags)

    @staticmethod
    def _descent(choices: "_Choices") -> Descent:
        flags, plan = choices.flags, choices.plan
        assert isinstance(flags, DpsgdFlags)
        has_few_directions = plan.source.kind == "table" or is_pretrained(plan.features)
        is_sampled = choices.is_stated or flags.changed().keys() & {*SAMPLING_FLAGS, "steps", "clip"}
        suits_newton = choices.is_linear and has_few_directions and not is_sampled
        optimizer = flags.optimizer or ("newton" if suits_newton else "adam")
        if optimizer == "newton":
            return _newton_settings(flags, choices)
        usual_rate = choices.by_model(plan.outcome.defaults.sgd_rate, linear=0.07, other=0.02)
        return choices.filled(
            Dpsgd,
            steps=given_or(flags.steps, 200),
            sample_rate=given_or(flags.sample_rate, 0.1),
            learning_rate=given_or(flags.learning_rate, usual_rate),
            optimizer=optimizer,
            expected_units=given_or(flags.expected_units, 10_000),
            **choices.clip(fixed=0.3, quantile=0.9),
        )


class FederatedPlan(GradientPlan):
    """The plan of a federated run, with or without privacy."""

    flags_type = FederatedFlags
    descent: Federated

    @staticmethod
    def _states_mechanism(flags: GradientFlags) -> bool:
        assert isinstance(flags, FederatedFlags)
        return flags.no_privacy or GradientPlan._states_mechanism(flags)

    @staticmethod
    def _descent(choices: "_Choices") -> Descent:
        flags = choices.flags
        assert isinstance(flags, FederatedFlags)
        defaults = choices.plan.outcome.defaults
        simulated = _simulated_clients(flags, choices.plan)
        if flags.no_privacy:
            flags.refuse(PRIVACY_FLAGS, "with --no-privacy")
        usual_rate = choices.by_model(
            defaults.client_rate,
            linear=min(0.5, defaults.highest_client_rate),
            other=min(0.1, defaults.highest_client_rate),
        )
        if simulated:
            expected_clients = simulated.count
        else:
            expected_clients = given_or(flags.expected_clients, USUAL_EXPECTED_CLIENTS)
        return choices.filled(
            Federated,
            steps=flags.rounds,
            sample_rate=given_or(flags.sample_rate, 0.1),
            learning_rate=given_or(flags.learning_rate, usual_rate),
            simulated=simulated,
            expected_clients=expected_clients,
            row_cap=given_or(flags.row_cap, 20 if simulated else 1),
            server_learning_rate=given_or(flags.server_learning_rate, SERVER_RATES[flags.server_optimizer]),
            is_private=not flags.no_privacy,
            **choices.clip(fixed=choices.by_model(4.0, linear=0.4, other=0.4), quantile=0.7),
        )

    @property
    def spends(self) -> bool:
        return self.descent.is_private

    @property
    def split(self) -> Split:
        return dataclasses.replace(super().split, simulated=self.descent.simulated)


@dataclass(frozen=True)
class _Choices:
    """What the settings of the steps are chosen from."""

    flags: GradientFlags
    plan: Plan
    model: Learner
    is_stated: bool

    @property
    def is_linear(self) -> bool:
        return self.model.name == "linear" and not self.model.file

    def by_model(self, on_unit_rows: float, linear: float, other: float) -> float:
        """Return whichever of three defaults suits the model and its features.

        Ramps and an image's features have length 1 in all, so a linear model needs far larger steps.
        """
        features = self.plan.features
        are_images = self.plan.source.kind == "images"
        if self.is_linear and (features == "ramps" or (are_images and features != "none")):
            return on_unit_rows
        if self.model.name == "linear" and not are_images:
            return linear
        return other

    def clip(self, fixed: float, quantile: float) -> dict[str, float | str]:
        """Return the settings `clip` and `clip_quantile`, given the default for each kind of clip."""
        flags = self.flags
        is_fixed = self.is_stated or (self.plan.source.kind == "images" and flags.clip_quantile is None)
        clip = given_or(flags.clip, fixed if is_fixed else AUTO)
        if clip == AUTO:
            return {"clip": AUTO, "clip_quantile": given_or(flags.clip_quantile, quantile)}
        flags.refuse(["clip_quantile"], "to a fixed clip")
        return {"clip": clip, "clip_quantile": 0.0}

    def filled(self, kind: type[Descent], **chosen: object) -> Descent:
        """Make settings of this kind from the chosen values, and from the flags for any others."""
        return self.flags.filled(
            kind,
            model=self.model,
            calibration_share=self.plan.calibration_share,
            holdout=self.plan.holdout,
            **chosen,
        )


def _newton_settings(flags: DpsgdFlags, choices: _Choices) -> Descent:
    flags.refuse(SAMPLING_FLAGS, "to --optimizer newton, which uses every row in every step")
    if flags.clip == AUTO:
        raise UserError("--clip auto is for --optimizer adam or sgd. Newton steps scale their own clip.")
    return choices.filled(
        Newton,
        steps=given_or(flags.steps, 6),
        sample_rate=1.0,
        learning_rate=1.0,
        clip=given_or(flags.clip, 1.0),
        clip_quantile=0.0,
    )


def _simulated_clients(flags: FederatedFlags, plan: Plan) -> SimulatedClients | None:
    """Return how the rows are dealt out to simulated clients, or None where the units are the clients."""
    if plan.unit or plan.agreed:
        flags.refuse(("clients", "partition"), "with --unit, whose values are the clients")
        return None
    if plan.files and flags.clients is None:
        raise UserError(
            "Say who the clients are: the values of a --unit column, or --clients N made-up ones."
        )
    flags.refuse(["expected_clients"], "without --unit")
    count = given_or(flags.clients, USUAL_CLIENTS)
    return SimulatedClients(count, flags.partition or "iid", plan.seed, plan.outcome.nb_outputs)
