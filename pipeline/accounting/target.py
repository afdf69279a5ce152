"""The limit that calibration must stay within."""

from dataclasses import dataclass

from pipeline.accounting.costs import Cost, worst_case_epsilon
from pipeline.accounting.gdp import gdp_mu


@dataclass(frozen=True)
class Target:
    epsilon: float
    delta: float

    def admits(self, cost: Cost) -> bool:
        return worst_case_epsilon([cost], self.delta) <= self.epsilon

    def largest_mu(self) -> float:
        return gdp_mu(self.epsilon, self.delta)
