"""Calibrated probabilities: a slope and intercepts for a model's scores, which are log-probabilities."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax


@dataclass(frozen=True)
class Recalibration:
    slope: float
    intercepts: tuple[float, ...]

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        moved = self.slope * scores + self.intercepts
        return softmax(moved, axis=1) if len(self.intercepts) > 1 else moved  # a number's scores stay scores

    def to_json(self) -> dict[str, Any]:
        return {"slope": self.slope, "intercepts": list(self.intercepts)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["slope"], tuple(stored["intercepts"]))


def matching(scores: np.ndarray, probabilities: np.ndarray) -> Recalibration:
    """The one that brings these scores closest to another model's probabilities, on the same public rows."""
    from scipy.optimize import minimize

    if scores.shape[1] == 1:
        slope, intercept = np.linalg.lstsq(np.hstack([scores, 0 * scores + 1]), probabilities[:, 0])[
            0
        ].tolist()
        return Recalibration(slope, (intercept,))
    centred = scores - scores.mean(axis=0)
    model = parameterised(scores, -1.0 if (centred * probabilities).sum() < 0 else 1.0)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        now = model(values)
        logs = log_softmax(now.slope * scores + now.intercepts, axis=1)
        errors = np.exp(logs) - probabilities
        gradient = np.append(now.slope * (errors * centred).sum(), errors.sum(axis=0))
        return -(probabilities * logs).sum() / len(scores), gradient / len(scores)

    start = np.zeros(1 + scores.shape[1])
    limits = [(-10, 10)] + [(None, None)] * scores.shape[1]
    return model(minimize(loss, start, jac=True, bounds=limits, method="L-BFGS-B", tol=1e-12).x)


def parameterised(typical: np.ndarray, sign: float = 1.0) -> Callable[[np.ndarray], Recalibration]:
    """A log slope, about the typical score so that it leaves the mean risk alone, then any intercepts.

    A `sign` of -1 reverses the scores' order.
    """
    centre = typical.mean(axis=0) - typical.mean()

    def model(values: np.ndarray) -> Recalibration:
        slope = sign * float(np.exp(values[0]))
        intercepts = (1 - slope) * centre + (values[1:] if len(values) > 1 else 0)
        return Recalibration(slope, tuple(intercepts.tolist()))

    return model
