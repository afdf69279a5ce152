"""An outcome: what a model predicts, and the parts that know how to handle it.

A model computes *scores*, rows x `nb_outputs`. The outcome's link turns them into *outputs*, which for
classes are probabilities. *Labels*, or `y`, are the private or test values as a model is trained on them.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from pipeline.errors import UserError
from pipeline.outcomes.holdout_counts import Counts
from pipeline.outcomes.parts.calibrators import Calibrator
from pipeline.outcomes.parts.labels import LabelCodec
from pipeline.outcomes.parts.links import Link
from pipeline.outcomes.parts.losses import Loss
from pipeline.outcomes.parts.metrics.base import Metrics
from pipeline.outcomes.parts.predictions import Predictions
from pipeline.outcomes.parts.tables import Tables
from pipeline.outcomes.parts.voting import Voting
from pipeline.outcomes.recalibration import Curves, Prior

PARTS = ("labels", "link", "loss", "calibrator", "voting", "metrics", "predictions", "tables")


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """The settings that suit an outcome.

    They were chosen on validation rows, cut from the benchmarks' training data.
    """

    linear_model: str  # the usual teacher and student of a table
    teacher_params: Mapping[str, dict[str, Any]] = field(default_factory=dict)  # by the teacher's name
    aggregator: str
    vote_powers: tuple[float, float]  # see `Projection`
    soft_vote_prior: Prior
    # Shares of a run's cost that go to recalibration: for a table or vectors, and for images.
    pate_recalibration: tuple[float, float]
    gradient_recalibration: tuple[float, float]
    # Learning rates of a linear model on features of length 1, and a cap on a client's for other models.
    sgd_rate: float
    client_rate: float
    highest_client_rate: float = np.inf
    has_intercept_on_images: bool  # in a ridge model


class Outcome(ABC):
    """A kind of label, as a small value that chooses one of each of the parts in `pipeline.outcomes.parts`.

    Each kind is a frozen dataclass, so it is compared, hashed and replaced by its fields alone. A part that
    depends on those fields is a `cached_property`, which is built once.
    """

    defaults: ClassVar[Defaults]
    estimator_type: ClassVar[str]  # as scikit-learn names it
    has_event: ClassVar[bool] = False  # whether a model's use is to rank rows by one event's risk
    classes: tuple[str, ...]  # empty if the labels are not classes

    def field_values(self) -> dict[str, object]:
        """Return the dataclass's fields by name. Unlike `vars`, it leaves out the cached parts."""
        return {name: value for name, value in vars(self).items() if name not in PARTS}

    def __getstate__(self) -> dict[str, object]:
        return self.field_values()

    # Its parts.

    @property
    @abstractmethod
    def labels(self) -> LabelCodec:
        """How labels are read and held."""

    @property
    @abstractmethod
    def link(self) -> Link:
        """How scores become outputs."""

    @property
    @abstractmethod
    def loss(self) -> Loss:
        """What training minimises."""

    @property
    @abstractmethod
    def calibrator(self) -> Calibrator:
        """How a trained model's scores are recalibrated."""

    @property
    @abstractmethod
    def voting(self) -> Voting:
        """How PATE's teachers vote."""

    @property
    @abstractmethod
    def metrics(self) -> Metrics:
        """How a model is judged."""

    @property
    @abstractmethod
    def predictions(self) -> Predictions:
        """What the user gets from a model's outputs."""

    @property
    @abstractmethod
    def tables(self) -> Tables:
        """The CSV tables of a release."""

    # What it is.

    @classmethod
    @abstractmethod
    def from_json(cls, described: Mapping[str, Any]) -> Self | None:
        """Build the outcome from its JSON description, or return None if that is of another kind."""

    def to_json(self) -> dict[str, Any]:
        """Describe the outcome for a release or a ledger's entry. Every kind has these three keys."""
        return {"classes": self.classes, "label_range": None, "positive": None}

    @abstractmethod
    def identity(self) -> Sequence[str | float]:
        """Return the outcome's part of a ledger's keys, which must never change."""

    @property
    @abstractmethod
    def description(self) -> str:
        """What is predicted, as a phrase such as "a number from 0 to 40"."""

    @property
    @abstractmethod
    def noun(self) -> str:
        """The kind of outcome, in two or three words."""

    @property
    @abstractmethod
    def nb_outputs(self) -> int:
        """The number of scores that a model gives each row."""

    @abstractmethod
    def check_flags(self, method: str, stated: Mapping[str, object]) -> None:
        """Refuse the stated flags that make no sense for this outcome."""

    # Outcomes that follow from it.

    @abstractmethod
    def narrowed(self, y: np.ndarray) -> tuple["Outcome", np.ndarray, np.ndarray]:
        """Reduce the problem to what these labels show, such as the classes that occur in a shard.

        Returns the reduced outcome, the indices of the outputs that it models, and its labels.
        """

    def with_curves(self, curves: Curves | None) -> Self:
        """Return the outcome with a `Recalibration`'s curves, which a release then stores as part of it."""
        return self

    def with_event(self, name: str) -> "Outcome":
        """Return the outcome with the class that --positive names as its event."""
        raise UserError(f"--positive is for two classes, not {self.noun}. Leave it out.")

    def with_usual_event(
        self, counts: Counts | None, y: np.ndarray, typical: Callable[[], np.ndarray]
    ) -> "Outcome":
        """Return the outcome with the rarer class as its event, if it needs one and has none.

        That is judged by held-out `counts`, or else by test labels, or else by the outputs on typical rows.
        """
        return self
