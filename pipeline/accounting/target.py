"""The limit that calibration must stay within."""

from dataclasses import dataclass
from typing import Self

from pipeline.accounting.budget import Budget
from pipeline.accounting.composition import worst_case_epsilon
from pipeline.accounting.costs import Cost, GaussianCost
from pipeline.accounting.gdp import gdp_mu
from pipeline.accounting.search import boundary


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
