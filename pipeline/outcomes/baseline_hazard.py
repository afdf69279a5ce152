"""The baseline of a proportional-hazards model, which turns a row's score into its risk by a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.errors import UserError
from pipeline.outcomes.life_tables import KNOTS
from pipeline.outcomes.recalibration import Curves

MAX_SCORE = 30  # so that a relative hazard is finite


@dataclass(frozen=True)
class BaselineHazard:
    """The cumulative hazard of a row whose score is 0, from time 0 to `horizon`.

    >>> BaselineHazard(horizon=10).risks_at(np.log([[1.0], [2.0]]), [5, 10]).round(2).tolist()
    [[0.39, 0.63], [0.63, 0.86]]
    """

    horizon: float
    curves: Curves | None = None  # see `Survival.curves`

    @property
    def times(self) -> np.ndarray:
        """The times between which the baseline hazard is constant, in the user's unit."""
        return KNOTS * self.horizon

    @property
    def cumulative(self) -> np.ndarray:
        """The cumulative baseline hazard at each of `times`. Until recalibration, the hazard is constant."""
        return np.array(self.curves[0]) if self.curves else KNOTS

    def risks_at(self, outputs: np.ndarray, times: Sequence[float]) -> np.ndarray:
        """Return each row's risk of the event by each time, rows x times."""
        for time in times:
            if not 0 <= time <= self.horizon:
                raise UserError(
                    f"This model predicts from time 0 to its horizon of {self.horizon:g}, "
                    f"and not at {time:g}."
                )
        relative_hazards = np.exp(outputs.clip(max=MAX_SCORE))
        return -np.expm1(-relative_hazards * np.interp(times, self.times, self.cumulative))

    def risks(self, outputs: np.ndarray) -> np.ndarray:
        """Return each row's risk of the event by the horizon."""
        return self.risks_at(outputs, [self.horizon])[:, 0]
