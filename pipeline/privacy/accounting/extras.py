"""What a run pays for beside its main mechanism: recalibration, and scores on held-out units."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.costs import Cost, GaussianCost, RunCost
from pipeline.privacy.accounting.gdp import gdp_mu
from pipeline.privacy.accounting.target import Target


@dataclass(frozen=True)
class Extras:
    calibration_share: float = 0.0  # of the run's mu squared
    holdout: bool = False

    @classmethod
    def of(cls, settings: dict[str, Any]) -> Self:
        return cls(settings.get("calibration_share", 0.0), "holdout" in settings)

    def leaving(self, target: Target) -> Target:
        """The target for the main mechanism."""
        if not self.calibration_share:
            return target
        mu = float(f"{math.sqrt(self.calibration_share) * target.largest_mu():.4g}")
        return dataclasses.replace(target, reserved=(GaussianCost(mu),))

    def added_to(self, main: Cost, epsilon: float | None, delta: float, budget: Budget | None) -> Cost:
        """With no `epsilon`, the main mechanism was stated in full, and recalibration costs more on top."""
        if self == NO_EXTRAS:
            return main
        if epsilon is None:
            odds = self.calibration_share / (1 - self.calibration_share)
            mu = math.sqrt(odds) * gdp_mu(worst_case_epsilon([main], delta), delta)
        else:
            reserved = self.leaving(Target.under(budget, epsilon, delta)).reserved
            mu = sum(cost.mu for cost in reserved if isinstance(cost, GaussianCost))
        training = RunCost(main, mu, 0.0)
        return RunCost(main, mu, _free_mu(training, delta, budget)) if self.holdout else training


NO_EXTRAS = Extras()


def _free_mu(training: RunCost, delta: float, budget: Budget | None) -> float:
    """The most that held-out units can give without raising the run's epsilon, or its share of a budget."""
    if isinstance(training.main, GaussianCost):
        return math.hypot(training.main.mu, training.calibration_mu)
    mu = gdp_mu(worst_case_epsilon([training], delta), delta)
    if budget:
        mu = min(mu, math.sqrt(2 * training.rdp(np.array([budget.order]))[0] / budget.order))
    return mu * (1 - 1e-9)
