"""A label that is a number within a public range, which models see rescaled."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from pipeline.errors import UserError
from pipeline.outcomes.base import Defaults, Outcome
from pipeline.outcomes.label_range import LabelRange
from pipeline.outcomes.number_sums import SCORE_RANGE
from pipeline.outcomes.parts.calibrators import NumberCalibrator
from pipeline.outcomes.parts.labels import LabelCodec, NumberLabels
from pipeline.outcomes.parts.links import IdentityLink
from pipeline.outcomes.parts.losses import HuberLoss
from pipeline.outcomes.parts.metrics.base import Metrics
from pipeline.outcomes.parts.metrics.number import NumberMetrics
from pipeline.outcomes.parts.predictions import NumberPredictions, Predictions
from pipeline.outcomes.parts.tables import NumberTables, Tables
from pipeline.outcomes.parts.voting import NumberVoting, Voting
from pipeline.outcomes.recalibration import UNSCALED_PRIOR


@dataclass(frozen=True)
class Number(Outcome):
    """A number whose public range runs from `low` to `high`."""

    low: float
    high: float

    defaults: ClassVar = Defaults(
        linear_model="ridge",
        teacher_params={"ridge": {"alpha": 0.3}},
        aggregator="soft",
        vote_powers=(0.75, 0.0),
        soft_vote_prior=UNSCALED_PRIOR,
        pate_recalibration=(0.15, 0.15),  # soft votes give only the shape, and this buys the mean and scale
        gradient_recalibration=(0.2, 0.2),  # clipping pulls a skewed label towards its median
        # Its gradient does not fade as a probability's does, so a long step overshoots.
        sgd_rate=0.05,
        client_rate=0.7,
        highest_client_rate=0.05,
        has_intercept_on_images=True,
    )
    noun = "a number"
    estimator_type = "regressor"
    classes = ()
    nb_outputs = 1

    link = IdentityLink()
    loss = HuberLoss()
    calibrator = NumberCalibrator()

    @cached_property
    def labels(self) -> LabelCodec:
        return NumberLabels(self.range)

    @cached_property
    def voting(self) -> Voting:
        return NumberVoting(self.range)

    @cached_property
    def metrics(self) -> Metrics:
        return NumberMetrics(self.range)

    @cached_property
    def predictions(self) -> Predictions:
        return NumberPredictions(self.noun, self.range)

    @cached_property
    def tables(self) -> Tables:
        return NumberTables(self.range)

    @property
    def range(self) -> LabelRange:
        """The map between the label's own unit and scores."""
        return LabelRange(self.low, self.high)

    def __post_init__(self) -> None:
        if not (self.low < self.high and math.isfinite(self.high - self.low)):
            raise UserError(
                f"--label-range needs a low end below its high end, not {self.low:g},{self.high:g}."
            )

    @classmethod
    def parse(cls, items: Sequence[str | float]) -> Self:
        """Build the outcome from the two ends of a range, as the user wrote them."""
        try:
            low, high = map(float, items)
        except ValueError:
            written = ",".join(map(str, items))
            raise UserError(f"--label-range must be two numbers such as 0,40; not {written!r}.") from None
        return cls(low + 0.0, high + 0.0)  # adding 0 turns -0.0 into 0.0

    @classmethod
    def from_json(cls, described: Mapping[str, Any]) -> Self | None:
        return cls(*described["label_range"]) if described.get("label_range") else None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"label_range": self.identity()}

    def identity(self) -> list[float]:
        return [self.low, self.high]

    @property
    def description(self) -> str:
        return f"a number from {self.low:g} to {self.high:g}"

    def check_flags(self, method: str, stated: Mapping[str, object]) -> None:
        if any(stated.get(name) for name in ("positive", "subgroups", "cutoffs")):
            raise UserError(
                "--cutoffs, --positive and --subgroups are for two classes, not a number. Leave them out."
            )
        has_soft_votes = stated.get("aggregator", "soft") == "soft"
        if method == "pate" and (not has_soft_votes or stated.get("calibration_share") == 0):
            raise UserError(
                "Predicting a number needs --aggregator soft and a --calibration-share above 0. Leave both "
                "flags out to get that."
            )
        if stated.get("partition") == "label-skew":
            raise UserError("--partition label-skew deals out classes, and the label is a number. Use iid.")

    def narrowed(self, y: np.ndarray) -> tuple[Outcome, np.ndarray, np.ndarray]:
        return self, np.arange(1), y.clip(-SCORE_RANGE, SCORE_RANGE)
