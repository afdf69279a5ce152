"""A total budget, as a Renyi filter (Feldman and Zrnic 2021).

Its order is fixed when it is set. That keeps it valid however later runs, of whatever method, are chosen
after seeing earlier ones, which a running total of the tightest epsilon would not be.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.privacy.accounting.composition import total_rdp
from pipeline.privacy.accounting.costs import Cost, threshold_delta
from pipeline.privacy.accounting.gdp import gdp_epsilon
from pipeline.privacy.accounting.renyi import WIDE_ORDERS, improved_overhead

SET_ASIDE = 0.02  # of delta, which is enough for the thresholds of 20 surveys


@dataclass(frozen=True)
class Budget:
    """The most that all the runs on some data may cost together, as Renyi DP at one `order`.

    >>> from pipeline.privacy.accounting.costs import GaussianCost
    >>> run_at_epsilon_1, budget = GaussianCost(0.268), Budget.of(2, delta=1e-5)
    >>> budget.admits([run_at_epsilon_1] * 3), budget.admits([run_at_epsilon_1] * 4)
    (True, False)
    """

    epsilon: float
    delta: float
    order: float
    threshold_delta: float = 0.0  # the part of delta that is set aside for surveys. Older budgets have none

    @classmethod
    def of(cls, epsilon: float, delta: float) -> Self:
        """Set a budget at the order that leaves most room for Gaussian noise."""
        room = (epsilon - improved_overhead(WIDE_ORDERS, delta * (1 - SET_ASIDE))) / WIDE_ORDERS
        return cls(epsilon, delta, float(WIDE_ORDERS[np.argmax(room)]), delta * SET_ASIDE)

    def room(self, costs: Sequence[Cost]) -> float:
        """Return the Renyi cost that is left after these costs. It is negative if they overrun."""
        order = np.array([self.order])
        delta = self.delta - self.threshold_delta
        return float(self.epsilon - improved_overhead(order, delta)[0] - total_rdp(costs, order)[0])

    def admits(self, costs: Sequence[Cost]) -> bool:
        """Say whether these costs together fit the budget."""
        return self.room(costs) >= 0 and self.has_delta_for(costs)

    def has_delta_for(self, costs: Sequence[Cost]) -> bool:
        """Say whether the surveys among these costs fit the delta that is set aside for them."""
        return threshold_delta(costs) <= self.threshold_delta * (1 + 1e-9)

    def epsilon_left(self, costs: Sequence[Cost]) -> float:
        """Return the worst-case epsilon of the largest Gaussian run that still fits after these costs."""
        return gdp_epsilon(math.sqrt(2 * max(0, self.room(costs)) / self.order), self.delta)
