"""The CSV tables of a release, which let a reader apply a linear model by hand."""

from dataclasses import dataclass

import numpy as np

from pipeline.outcomes.baseline_hazard import BaselineHazard
from pipeline.outcomes.label_range import LabelRange


class Tables:
    """Gives the columns of a release's tables. By default there are none."""

    def weight_columns(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Return a linear model's columns of weights.csv.

        `weights` is (features, then the intercept) x scores.
        """
        return {}

    def scorecard_points(self, weights: np.ndarray) -> np.ndarray | None:
        """Return a linear model's weights as the points of a scorecard, or None if one would not do."""
        return None

    def extra_files(self) -> dict[str, dict[str, np.ndarray]]:
        """Return the columns of any more CSV files of a release, by the files' names."""
        return {}


@dataclass(frozen=True)
class ClassTables(Tables):
    """The weights of classes, as log-odds."""

    classes: tuple[str, ...]

    def weight_columns(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The columns hold each class's log-odds against the first."""
        log_odds = weights if weights.shape[1] == 1 else weights[:, 1:] - weights[:, :1]
        return {f"log_odds_{name}": log_odds[:, index] for index, name in enumerate(self.classes[1:])}


@dataclass(frozen=True)
class RiskTables(ClassTables):
    """The weights of two classes, with a scorecard for the event."""

    positive: int | None  # the event's class

    def weight_columns(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """The event's log-odds come first, so that they have the scorecard's signs."""
        event = {f"log_odds_{self.classes[self.positive or 0]}": self.scorecard_points(weights)}
        return event | super().weight_columns(weights)

    def scorecard_points(self, weights: np.ndarray) -> np.ndarray:
        """The points are the event's log-odds."""
        (log_odds,) = super().weight_columns(weights).values()
        return log_odds if self.positive else -log_odds


@dataclass(frozen=True)
class NumberTables(Tables):
    """A scorecard whose points add up to the number."""

    range: LabelRange

    def scorecard_points(self, weights: np.ndarray) -> np.ndarray:
        """The points are in the label's own unit."""
        points = self.range.step * weights[:, 0]
        points[-1] += self.range.middle
        return points


@dataclass(frozen=True)
class SurvivalTables(Tables):
    """Log hazard ratios, and the baseline's survival curve."""

    baseline: BaselineHazard

    def weight_columns(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        return {"log_hazard_ratio": weights[:, 0]}

    def scorecard_points(self, weights: np.ndarray) -> np.ndarray:
        return weights[:, 0]

    def extra_files(self) -> dict[str, dict[str, np.ndarray]]:
        hazards = self.baseline.cumulative
        columns = {
            "time": self.baseline.times,
            "cumulative_hazard": hazards.round(9),
            "survival": np.exp(-hazards).round(9),
        }
        return {"baseline_survival.csv": columns}
