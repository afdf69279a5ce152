"""The public range of a label that is a number, and the map between its unit and a model's scores."""

from dataclasses import dataclass

import numpy as np

from pipeline.outcomes.number_sums import SCORE_RANGE


@dataclass(frozen=True)
class LabelRange:
    """The range from `low` to `high`, which models see as running from -SCORE_RANGE to SCORE_RANGE.

    >>> days = LabelRange(0, 40)
    >>> days.rescaled(np.array([0, 20, 30])).tolist(), days.values(np.array([2.0, 9.0])).tolist()
    ([-4.0, 0.0, 2.0], [30.0, 40.0])
    """

    low: float
    high: float

    @property
    def middle(self) -> float:
        """The label whose score is 0."""
        return (self.low + self.high) / 2

    @property
    def step(self) -> float:
        """The change in the label when its score rises by 1."""
        return (self.high - self.low) / (2 * SCORE_RANGE)

    def rescaled(self, values: np.ndarray) -> np.ndarray:
        """Turn values in the label's own unit into scores."""
        return ((values - self.middle) / self.step).astype(np.float32)

    def unscaled(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores into the label's own unit."""
        return self.middle + self.step * np.asarray(scores, np.float64)

    def values(self, scores: np.ndarray) -> np.ndarray:
        """Turn scores into predictions, in the label's own unit and clipped to the range."""
        return np.clip(self.unscaled(scores), self.low, self.high)
