"""A time to an event, which may be censored, modelled by proportional hazards up to a public horizon.

A score is a row's log hazard against the baseline. A label has the fields `time` and `event`.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from pipeline.errors import UserError
from pipeline.outcomes.base import Outcome
from pipeline.outcomes.baseline_hazard import BaselineHazard
from pipeline.outcomes.number import Number
from pipeline.outcomes.number_sums import SCORE_RANGE
from pipeline.outcomes.parts.calibrators import Calibrator, HazardCalibrator
from pipeline.outcomes.parts.labels import LabelCodec, SurvivalLabels
from pipeline.outcomes.parts.links import IdentityLink
from pipeline.outcomes.parts.losses import HazardLoss, martingale_labels
from pipeline.outcomes.parts.metrics.base import Metrics
from pipeline.outcomes.parts.metrics.survival import SurvivalMetrics
from pipeline.outcomes.parts.predictions import Predictions, SurvivalPredictions
from pipeline.outcomes.parts.tables import SurvivalTables, Tables
from pipeline.outcomes.parts.voting import SurvivalVoting, Voting
from pipeline.outcomes.recalibration import Curves
from pipeline.reading import follow_up
from pipeline.reading.options import fold_value

MECHANISM_FLAGS = {"threshold", "sigma1", "sigma2", "lap_scale", "queries", "max_answers"}


@dataclass(frozen=True)
class Survival(Outcome):
    """A time to an event, whose risk is predicted up to `horizon`."""

    horizon: float
    event: str | None = None  # the label's value for it, unless that is 1, true or yes
    time: str | None = None  # its column's name
    # At each knot: the baseline's cumulative hazard, and the private rows' own with its deviation.
    curves: Curves | None = dataclasses.field(default=None, repr=False)

    defaults: ClassVar = dataclasses.replace(
        Number.defaults,
        teacher_params={"ridge": {"alpha": 1.0}},
        aggregator="confident-gnmax",
        pate_recalibration=(0.2, 0.2),
        gradient_recalibration=(0.25, 0.25),
        client_rate=3.0,
    )
    noun = "a time to an event"
    has_event = True
    estimator_type = "regressor"
    classes = ()
    nb_outputs = 1

    link = IdentityLink()
    loss = HazardLoss()

    @cached_property
    def labels(self) -> LabelCodec:
        return SurvivalLabels(self.horizon, self.event, self.time)

    @cached_property
    def calibrator(self) -> Calibrator:
        return HazardCalibrator(self.curves)

    @cached_property
    def voting(self) -> Voting:
        return SurvivalVoting(self.horizon)

    @cached_property
    def metrics(self) -> Metrics:
        return SurvivalMetrics(self._baseline, self.link, self.event, self._event_code, self.time)

    @cached_property
    def predictions(self) -> Predictions:
        return SurvivalPredictions(self.noun, self._baseline)

    @cached_property
    def tables(self) -> Tables:
        return SurvivalTables(self._baseline)

    @property
    def _baseline(self) -> BaselineHazard:
        return BaselineHazard(self.horizon, self.curves)

    @classmethod
    def from_json(cls, described: Mapping[str, Any]) -> Self | None:
        return cls(**described["survival"]) if described.get("survival") else None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"survival": dataclasses.asdict(self)}

    def identity(self) -> list[str | float]:
        return ["survival", self.horizon, self._event_code]

    @property
    def _event_code(self) -> str:
        """The event's value, in one spelling however the user wrote it."""
        event = self.event or "1"
        return follow_up.DIGITS.get(event, event)

    @property
    def description(self) -> str:
        return f"the time to an event, up to {self.horizon:g}"

    def check_flags(self, method: str, stated: Mapping[str, object]) -> None:
        states_mechanism = method == "pate" and not MECHANISM_FLAGS.isdisjoint(stated)
        if (states_mechanism and "calibration_share" not in stated) or stated.get("calibration_share") == 0:
            raise UserError(
                "A time to an event needs a --calibration-share above 0, such as 0.2, to fit its baseline "
                "hazard."
            )
        refused = {
            "cutoffs": stated.get("cutoffs"),
            "vote": stated.get("vote") == "class",
            "partition": stated.get("partition") == "label-skew",
            "student-rows": "student_rows" in stated,
        }
        for name, is_given in refused.items():
            if is_given:
                raise UserError(f"That --{name} is for classes, not a time to an event. Leave it out.")

    def narrowed(self, y: np.ndarray) -> tuple[Outcome, np.ndarray, np.ndarray]:
        """Regressing the martingale residuals is the first step of Cox's fit. Any regressor can take it."""
        return Number(-SCORE_RANGE, SCORE_RANGE), np.arange(1), martingale_labels(y)

    def with_curves(self, curves: Curves | None) -> Self:
        return dataclasses.replace(self, curves=curves)

    def with_event(self, name: str) -> Self:
        return dataclasses.replace(self, event=fold_value(name))
