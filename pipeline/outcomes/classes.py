"""A label that is one of several classes. Scores are logits, and outputs are probabilities."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from pipeline.errors import UserError
from pipeline.outcomes.base import Defaults, Outcome
from pipeline.outcomes.parts.calibrators import Calibrator, ClassCalibrator
from pipeline.outcomes.parts.labels import ClassLabels, LabelCodec
from pipeline.outcomes.parts.links import Link, SoftmaxLink
from pipeline.outcomes.parts.losses import CrossEntropyLoss, Loss
from pipeline.outcomes.parts.metrics.base import Metrics
from pipeline.outcomes.parts.metrics.classes import ClassMetrics
from pipeline.outcomes.parts.predictions import ClassPredictions, Predictions
from pipeline.outcomes.parts.tables import ClassTables, Tables
from pipeline.outcomes.parts.voting import ClassVoting, Voting
from pipeline.outcomes.recalibration import LOOSE_PRIOR
from pipeline.reading.options import fold_value


@dataclass(frozen=True)
class Classes(Outcome):
    """A label that is one of `classes`."""

    classes: tuple[str, ...]

    defaults: ClassVar = Defaults(
        linear_model="logistic",
        aggregator="confident-gnmax",
        vote_powers=(0.75, 0.25),
        soft_vote_prior=LOOSE_PRIOR,
        pate_recalibration=(0.08, 0.0),  # on images it would take a second student, and every row's features
        gradient_recalibration=(0.08, 0.03),
        sgd_rate=0.22,
        client_rate=18.0,
        has_intercept_on_images=False,  # it would mostly fit the chance shares of classes in a small shard
    )
    estimator_type = "classifier"

    @cached_property
    def labels(self) -> LabelCodec:
        return ClassLabels(self.classes)

    @cached_property
    def link(self) -> Link:
        return SoftmaxLink(self.nb_outputs)

    @cached_property
    def loss(self) -> Loss:
        return CrossEntropyLoss(self.nb_outputs)

    @cached_property
    def calibrator(self) -> Calibrator:
        return ClassCalibrator(self.nb_outputs)

    @cached_property
    def voting(self) -> Voting:
        return ClassVoting(self.classes)

    @cached_property
    def metrics(self) -> Metrics:
        return ClassMetrics(self.classes, self.link)

    @cached_property
    def predictions(self) -> Predictions:
        return ClassPredictions(self.noun, self.classes)

    @cached_property
    def tables(self) -> Tables:
        return ClassTables(self.classes)

    @classmethod
    def from_json(cls, described: Mapping[str, Any]) -> Self | None:
        return cls(tuple(described["classes"])) if len(described["classes"]) > 1 else None

    def identity(self) -> list[str]:
        return list(map(fold_value, self.classes))

    @property
    def description(self) -> str:
        return " or ".join(self.classes)

    @property
    def noun(self) -> str:
        return f"{len(self.classes):,} classes"

    @property
    def nb_outputs(self) -> int:
        return len(self.classes)

    def check_flags(self, method: str, stated: Mapping[str, object]) -> None:
        if stated.get("vote", "class") not in self.voting.meanings:
            raise UserError(f"--vote risk is for two classes, and there are {self.nb_outputs}. Leave it out.")
        for name in ("subgroups", "cutoffs"):
            if stated.get(name):
                raise UserError(f"--{name} is for a table with two classes. Leave it out.")

    def narrowed(self, y: np.ndarray) -> tuple[Outcome, np.ndarray, np.ndarray]:
        present, renumbered = np.unique(y, return_inverse=True)
        return Classes(tuple(self.classes[index] for index in present)), present, renumbered
