"""The public range of a label that is a number, and the scores by which models see it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.errors import UserError

REACH = 4.0  # scores run from minus this to plus this, as log-odds mostly do
SIDES = ("lower", "higher")  # what a teacher's counted vote says of a row, against its own mean


@dataclass(frozen=True)
class LabelRange:
    low: float
    high: float

    def __post_init__(self) -> None:
        if not (self.low < self.high and math.isfinite(self.high - self.low)):
            raise UserError(
                f"--label-range needs a low end below its high end, not {self.low:g},{self.high:g}."
            )

    @classmethod
    def parse(cls, items: list[str]) -> Self:
        try:
            low, high = map(float, items)
        except ValueError:
            raise UserError(
                f"--label-range must be two numbers such as 0,40; not {','.join(items)!r}."
            ) from None
        return cls(low + 0.0, high + 0.0)

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    @property
    def step(self) -> float:
        """Of the label, for 1 of score."""
        return (self.high - self.low) / (2 * REACH)

    def scores(self, values: np.ndarray, *, pulled_in: bool = True) -> np.ndarray:
        """Private labels are pulled in, which bounds them. Test labels are scored as they are."""
        values = np.clip(values, self.low, self.high) if pulled_in else values
        return ((values - self.middle) / self.step).astype(np.float32)

    def labels(self, scores: np.ndarray) -> np.ndarray:
        return self.middle + self.step * np.asarray(scores, np.float64)

    def values(self, scores: np.ndarray) -> np.ndarray:
        """A model's predictions, which stay in the range."""
        return np.clip(self.labels(scores), self.low, self.high)

    def to_json(self) -> list[float]:
        return [self.low, self.high]

    @classmethod
    def from_json(cls, stored: list[float] | None) -> Self | None:
        return cls(*stored) if stored else None
