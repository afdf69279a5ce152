"""The epsilon and delta that a run's noise is chosen to meet."""

from dataclasses import dataclass
from typing import Self

from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.costs import Cost, GaussianCost
from pipeline.privacy.accounting.gdp import gdp_mu
from pipeline.privacy.accounting.rounding import boundary

DEFAULT_EPSILON = 1.0
DEFAULT_DELTA = 1e-5
# Below this, the noise sampler's own rounding would be a large part of delta.
MIN_DELTA = 1e-12
# Above this, a small epsilon hides a weak guarantee: 0.09 at a delta of 0.5 is 6.6 at 1e-5.
MAX_DELTA = 1e-3
EPSILON_RANGE = (0.001, 1_000_000)


class Unaffordable(Exception):
    """The stated parameters leave no way to meet the target."""


@dataclass(frozen=True)
class Target:
    epsilon: float
    delta: float
    budget: Budget | None = None  # the whole of it must hold the run as well
    reserved: tuple[Cost, ...] = ()  # what else the run will pay for

    @classmethod
    def under(cls, budget: Budget | None, epsilon: float, delta: float) -> Self:
        """A filter counts a run at more than its own epsilon, so a run as large as the budget is trimmed to
        fit. It is never trimmed to what happens to be left: the ledger refuses that instead."""
        return cls(epsilon, delta, budget if budget and epsilon <= budget.epsilon else None)

    def admits(self, *costs: Cost) -> bool:
        together = [*costs, *self.reserved]
        within_budget = self.budget is None or self.budget.admits(together)
        return within_budget and worst_case_epsilon(together, self.delta) <= self.epsilon

    def largest_mu(self) -> float:
        # The margin covers rounding in the sums that later turn noise scales back into mu.
        mu = gdp_mu(self.epsilon, self.delta) * (1 - 1e-11)
        if self.admits(GaussianCost(mu)):
            return mu
        if not self.admits(GaussianCost(mu * 1e-6)):
            raise Unaffordable
        return boundary(lambda smaller: self.admits(GaussianCost(smaller)), safe=mu * 1e-6, unsafe=mu)
