"""A label of two classes, one of which is an event. The model is a risk score: that event's probability."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from pipeline.errors import UserError
from pipeline.outcomes.classes import Classes
from pipeline.outcomes.holdout_counts import Counts
from pipeline.outcomes.parts.losses import CrossEntropyLoss, Loss
from pipeline.outcomes.parts.metrics.base import Metrics
from pipeline.outcomes.parts.metrics.risk import RiskMetrics, held_out_rows
from pipeline.outcomes.parts.predictions import Predictions, RiskPredictions
from pipeline.outcomes.parts.tables import RiskTables, Tables
from pipeline.outcomes.parts.voting import RiskVoting, Voting
from pipeline.reading.options import fold_value


@dataclass(frozen=True)
class Risk(Classes):
    """Two classes, of which one is an event. Models are also judged as risk scores for that event."""

    positive: int | None = None  # the event's class, once it is known

    defaults: ClassVar = dataclasses.replace(Classes.defaults, pate_recalibration=(0.08, 0.08))
    has_event = True

    @cached_property
    def loss(self) -> Loss:
        return CrossEntropyLoss(self.nb_outputs, has_reference_class=True)

    @cached_property
    def voting(self) -> Voting:
        return RiskVoting(self.classes)

    @cached_property
    def metrics(self) -> Metrics:
        return RiskMetrics(self.classes, self.link, self.positive)

    @cached_property
    def predictions(self) -> Predictions:
        return RiskPredictions(self.noun, self.classes, self.positive)

    @cached_property
    def tables(self) -> Tables:
        return RiskTables(self.classes, self.positive)

    @classmethod
    def from_json(cls, described: Mapping[str, Any]) -> Self | None:
        classes = tuple(described["classes"])
        positive = described.get("positive")
        if len(classes) == 2 and positive in (None, 0, 1):
            return cls(classes, positive)
        return None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"positive": self.positive}

    def check_flags(self, method: str, stated: Mapping[str, object]) -> None:
        """Refuse nothing, since every flag suits two classes."""

    def with_event(self, name: str) -> Self:
        if fold_value(name) not in self.identity():
            raise UserError(f"--positive must be {self.description}, not {name!r}.")
        return dataclasses.replace(self, positive=self.identity().index(fold_value(name)))

    def with_usual_event(
        self, counts: Counts | None, y: np.ndarray, typical: Callable[[], np.ndarray]
    ) -> Self:
        if self.positive is not None:
            return self
        if counts:
            sizes = held_out_rows(counts)
        elif len(y):
            sizes = np.bincount(y, minlength=2)
        else:
            sizes = typical().sum(axis=0)
        return dataclasses.replace(self, positive=int(sizes[1] <= sizes[0]))
