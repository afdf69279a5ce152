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
    """The guarantee that a mechanism must meet, together with whatever is `reserved`."""

    epsilon: float
    delta: float
    budget: Budget | None = None  # the whole of it must hold the run as well
    reserved: tuple[Cost, ...] = ()  # what else the run will pay for

    @classmethod
    def under(cls, budget: Budget | None, epsilon: float, delta: float) -> Self:
        """Return a run's target, which the whole budget must also hold unless `epsilon` is above it.

        A filter counts a run at more than its own epsilon, so a run as large as the budget is trimmed to fit.
        It is never trimmed to what happens to be left: the ledger refuses that instead.
        """
        if budget and epsilon <= budget.epsilon:
            return cls(epsilon, delta, budget)
        return cls(epsilon, delta)

    def admits(self, *costs: Cost) -> bool:
        """Say whether these costs, with those that are reserved, meet the target."""
        together = [*costs, *self.reserved]
        within_budget = self.budget is None or self.budget.admits(together)
        return within_budget and worst_case_epsilon(together, self.delta) <= self.epsilon

    def largest_mu(self) -> float:
        """Return the largest mu whose GaussianCost meets the target, or raise `Unaffordable`."""
        # The margin covers rounding in the sums that later turn noise scales back into mu.
        mu = gdp_mu(self.epsilon, self.delta) * (1 - 1e-11)
        if self.admits(GaussianCost(mu)):
            return mu
        if not self.admits(GaussianCost(mu * 1e-6)):
            raise Unaffordable
        return boundary(lambda smaller: self.admits(GaussianCost(smaller)), safe=mu * 1e-6, unsafe=mu)
