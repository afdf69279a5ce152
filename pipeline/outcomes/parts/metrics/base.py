"""The interface by which a model is judged: exactly on test rows, or with noise on held-out units."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.messages import Fields
from pipeline.outcomes.holdout_counts import Counts
from pipeline.outcomes.scores.intervals import Grouping
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


TOO_FEW = "Too few units were scored for their figures to show through the noise."


@dataclass(frozen=True, eq=False)
class Assessment:
    """How good a model is: its keys of report.json, and what report.html draws beside them."""

    keys: dict[str, Any]
    page: dict[str, Any]

    def with_finding(self, finding: str) -> "Assessment":
        """Return a copy with one more sentence at the end of its findings."""
        return Assessment(self.keys | {"findings": [*self.keys["findings"], finding]}, self.page)


@dataclass(frozen=True, eq=False)
class ReportOptions:
    """What the user asked of an assessment."""

    noun: str = "model"  # what the findings call it
    groupings: Sequence[Grouping] = ()  # of the rows that are scored exactly
    cutoffs: Sequence[float] = ()


class Metrics(ABC):
    """Scores a model's outputs, rows x the outcome's `nb_outputs`, against labels."""

    @abstractmethod
    def simulated_outputs(self, y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Simulate a fair model's outputs, from which a dry run forecasts the figures' precision."""

    @abstractmethod
    def assess(self, outputs: np.ndarray, y: np.ndarray, asked: ReportOptions) -> Assessment:
        """Score the outputs exactly, on rows that need no protection. With no rows, every figure is None."""

    @abstractmethod
    def noisy_counts(
        self, outputs: np.ndarray, cohort: Cohort, groupings: Sequence[Grouping], sums: NoisySums
    ) -> Counts:
        """Take the noisy sums over held-out units that `assess_counts` turns into figures."""

    @abstractmethod
    def would_show_figures(self, units: float, classes: Mapping[str, float], mu: float) -> bool:
        """Say whether so many held-out units, with so many of each label, would give a headline figure."""

    @abstractmethod
    def assess_counts(self, counts: Counts, asked: ReportOptions) -> Assessment:
        """Estimate the figures of `assess` from the noisy counts of held-out units."""

    @abstractmethod
    def measures(self, reports: Sequence[Mapping[str, Any]]) -> list[str]:
        """Return the keys by which to compare the models of these reports, the one to judge by first."""

    @abstractmethod
    def summary(self, report: Mapping[str, Any], noun: str, rows: str) -> Fields:
        """Return a scored report's lines for the terminal. `rows` says what it was scored on."""

    @abstractmethod
    def estimator_score(self, y: "ArrayLike", predicted: np.ndarray, weights: "ArrayLike | None") -> float:
        """Compute an estimator's `score`, from the user's own labels and the result of its `predict`."""
