"""A label of two classes, one of which is an event. The model is a risk score: that event's probability."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from pipeline.errors import UserError
from pipeline.messages import Fields
from pipeline.outcomes.base import Assessment, Counts, ReportOptions
from pipeline.outcomes.classes import Classes, confusion_page
from pipeline.outcomes.holdout_counts import Counter
from pipeline.outcomes.scores.bins import Bins
from pipeline.outcomes.scores.intervals import MARGIN, Grouping, described, is_enough
from pipeline.outcomes.scores.noisy import two_class_keys
from pipeline.outcomes.scores.risks import risk_keys, roc_curve
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort
from pipeline.reading.options import fold_value

# A student of soft votes sees up to MAX_COPIES of each pool row, as far as they fit in MAX_GRADED_ROWS.
MAX_GRADED_ROWS = 50_000
MAX_COPIES = 10


def risk_cutoff(mean: float, deviation: float) -> float:
    """Return the risk above which a teacher votes for the second class, from its risks' mean and deviation.

    It is a half if that lies among those risks. Otherwise it moves towards their mean, or every vote on a
    rare event would be "no". This rule is ours.

    >>> risk_cutoff(0.4, 0.2), round(risk_cutoff(0.1, 0.05), 4)
    (0.5, 0.1125)
    """
    distance = (0.5 - mean) / deviation
    if distance**2 <= 2:
        return 0.5
    return float(mean + deviation * 2 / distance)


@dataclass(frozen=True)
class Risk(Classes):
    """Two classes, of which one is an event. Models are also judged as risk scores for that event."""

    positive: int | None = None  # the event's class, once it is known

    defaults: ClassVar = dataclasses.replace(Classes.defaults, pate_recalibration=(0.08, 0.08))
    votes = ("risk", "class")
    has_event = True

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

    @property
    def fitted_outputs(self) -> range:
        """The first class's score stays 0, so the second's is the log-odds."""
        return range(1, 2)

    def counted_votes(self, outputs: np.ndarray, meaning: str, rng: np.random.Generator) -> np.ndarray:
        if meaning == "class":
            return super().counted_votes(outputs, meaning, rng)
        risks = outputs[:, 1]
        if not risks.std() > 1e-12:  # the teacher saw one class, so it cannot rank
            return rng.integers(2, size=len(risks))
        return risks > risk_cutoff(risks.mean(), risks.std())

    def student_labels(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row comes several times, and the riskier it is the more often as the event."""
        log_odds = (scores[:, 1] - scores[:, 0]).round(6)
        copies = int(np.clip(MAX_GRADED_ROWS // len(scores), 1, MAX_COPIES))
        ranks = np.searchsorted(np.sort(log_odds), log_odds) / len(scores)
        # Golden-ratio steps spread the cut-offs evenly, with no randomness.
        cutoffs = np.arange(1, copies * len(scores) + 1) * (math.sqrt(5) - 1) / 2 % 1
        rows = np.repeat(np.arange(len(scores)), copies)
        return rows, (ranks[rows] > cutoffs).astype(np.int64)

    def noisy_counts(
        self, outputs: np.ndarray, cohort: Cohort, groupings: Sequence[Grouping], sums: NoisySums
    ) -> Counts:
        counter = Counter.of(cohort, sums)
        return counter.by_risk(self.bounded(outputs)[:, 1], cohort.y == 1, groupings, sums.rest())

    def would_show_figures(self, units: float, classes: Mapping[str, float], mu: float) -> bool:
        sizes = [classes[name] for name in self.identity() if name in classes]
        if not sizes:  # the survey spells them another way
            sizes = list(classes.values())
        rarer = min(sizes) if len(sizes) > 1 else units - sum(sizes)
        return is_enough("auroc", rarer / MARGIN, 2.2 / mu)  # the noise of about four bins

    def assess_counts(self, counts: Counts, asked: ReportOptions) -> Assessment:
        assert self.positive is not None
        bins = Bins.of(counts, self.positive)
        sizes = _held_out_rows(counts).round().astype(np.int64)
        figures: dict[str, object] = {"positive": self.classes[self.positive]}
        if not bins.is_visible:
            return self._assessment(figures, "holdout", sizes, asked.noun, {})
        confusion = bins.confusion().round().astype(np.int64)
        if not self.positive:  # the bins have the event second, and the page keeps the classes' order
            confusion = confusion[::-1, ::-1]
        figures |= two_class_keys(bins, counts, self.classes, self.positive, asked.cutoffs)
        page = confusion_page(confusion) | {"roc": bins.roc_curve()}
        return self._assessment(figures, "holdout", confusion.sum(axis=1), asked.noun, page)

    def summary(self, report: Mapping[str, Any], noun: str, rows: str) -> Fields:
        brier = "{brier:.4f}, where a constant gets {brier_baseline:.4f}"
        risk = "{predicted_rate:.1%} of {positive!r}, where {observed_rate:.1%} is observed"
        own = [
            ("Brier score", brier.format(**report)),
            ("Mean risk", risk.format(**report)),
            ("Calibration slope", described(report, "calibration_slope", ".2f")),
        ]
        if report["judged_by"] != "auroc":
            return [*super().summary(report, noun, rows), *own]
        accuracy = "{accuracy:.1%}, majority baseline {majority_baseline:.1%}".format(**report)
        return [
            (f"{noun} AUROC", described(report, "auroc", ".3f", rows)),
            *own,
            (f"{noun} accuracy", accuracy),
        ]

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
            sizes = _held_out_rows(counts)
        elif len(y):
            sizes = np.bincount(y, minlength=2)
        else:
            sizes = typical().sum(axis=0)
        return dataclasses.replace(self, positive=int(sizes[1] <= sizes[0]))

    def weight_columns(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The event's log-odds come first, so that they have the scorecard's signs."""
        event = {f"log_odds_{self.classes[self.positive or 0]}": self.scorecard_points(weights)}
        return event | super().weight_columns(weights)

    def scorecard_points(self, weights: np.ndarray) -> np.ndarray:
        """The points are the event's log-odds."""
        (log_odds,) = super().weight_columns(weights).values()
        return log_odds if self.positive else -log_odds

    def flagged(self, outputs: np.ndarray, cutoff: float) -> dict[str, np.ndarray]:
        event = self.positive
        if event is None:
            raise UserError(f"This release does not name its event. Give --positive {self.description}.")
        is_flagged = outputs[:, event].round(6) >= cutoff
        predicted = np.array(self.classes, object)[np.where(is_flagged, event, 1 - event)]
        return {"prediction": predicted, "flagged": is_flagged.astype(int)}

    def _more_figures(
        self, outputs: np.ndarray, y: np.ndarray, asked: ReportOptions
    ) -> tuple[dict[str, object], dict[str, object]]:
        if self.positive is None:
            return {}, {}
        figures: dict[str, object] = {"positive": self.classes[self.positive]}
        risks = outputs[:, self.positive]
        events = y == self.positive
        if len(y):
            figures |= risk_keys(risks, events, asked.groupings, asked.cutoffs)
        return figures, {"roc": roc_curve(risks, events)}


def _held_out_rows(counts: Counts) -> np.ndarray:
    """Return the noisy number of rows in each class."""
    return np.array(counts["table"])[:, :2].sum(axis=0).clip(min=0)
