"""The worst-case epsilon of several costs together. Costs are composed, never epsilons."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pipeline.privacy.accounting.costs import Cost, GaussianCost, threshold_delta
from pipeline.privacy.accounting.gdp import gdp_epsilon
from pipeline.privacy.accounting.renyi import ORDERS, WIDE_ORDERS, improved_epsilon

if TYPE_CHECKING:
    from dp_accounting.pld import PLDAccountant

LOSS_INTERVAL = 1e-4  # dp-accounting's default
MAX_CASES = 4  # ways for a unit to be held out of some runs and not others; past it, Renyi DP covers all
MAX_PLD_EPSILON = 500  # beyond it, e^epsilon overflows in the privacy-loss distribution


def total_rdp(costs: Sequence[Cost], orders: np.ndarray) -> np.ndarray:
    """Return the Renyi DP of all the costs together, at each order."""
    parts = (count * _rdp(cost, tuple(orders.tolist())) for cost, count in Counter(costs).items())
    return sum(parts, start=np.zeros(len(orders)))


@functools.lru_cache(maxsize=1024)
def _rdp(cost: Cost, orders: tuple[float, ...]) -> np.ndarray:
    """Remember each cost's curve, since that of sampled steps takes a fifth of a second."""
    return cost.rdp(np.array(orders))


def worst_case_epsilon(costs: Sequence[Cost], delta: float) -> float:
    """Return the epsilon of these costs together, by the tightest method that covers them all.

    The methods are Gaussian DP, privacy-loss distributions and Renyi DP.

    >>> round(worst_case_epsilon([GaussianCost(0.268)] * 4, delta=1e-5), 2)
    2.15
    """
    delta = delta - threshold_delta(costs)
    if delta <= 0:
        return math.inf
    cases = [cost.cases() for cost in costs]
    if math.prod(map(len, cases)) > MAX_CASES:
        return _worst_case_epsilon(tuple(costs), delta)
    return max(_worst_case_epsilon(sum(parts, ()), delta) for parts in itertools.product(*cases))


@functools.lru_cache(maxsize=256)
def _worst_case_epsilon(costs: tuple[Cost, ...], delta: float) -> float:
    mus = [cost.mu for cost in costs if isinstance(cost, GaussianCost)]
    if len(mus) == len(costs):
        return gdp_epsilon(math.hypot(*mus), delta)
    # The highest orders take seconds for sampled steps, and matter only to a tiny epsilon.
    usual = WIDE_ORDERS[ORDERS[-1] >= WIDE_ORDERS]
    renyi, order = improved_epsilon(total_rdp(costs, usual), delta, usual)
    if order == usual[-1]:
        renyi = improved_epsilon(total_rdp(costs, WIDE_ORDERS), delta, WIDE_ORDERS).epsilon
    if renyi > MAX_PLD_EPSILON or any(cost.event() is None for cost in costs):
        return renyi
    return min(renyi, float(loss_distribution(costs, rough_epsilon=renyi).get_epsilon(delta)))


def loss_distribution(costs: Sequence[Cost], rough_epsilon: float) -> "PLDAccountant":
    """Return the composed privacy-loss distribution, on a grid that suits an epsilon of about this size."""
    from dp_accounting import ComposedDpEvent, SelfComposedDpEvent
    from dp_accounting.pld import PLDAccountant

    # A coarser grid keeps large epsilons quick. It only ever rounds the answer up.
    accountant = PLDAccountant(value_discretization_interval=LOSS_INTERVAL * max(1, rough_epsilon / 2))
    events = [SelfComposedDpEvent(cost.event(), count) for cost, count in Counter(costs).items()]
    return accountant.compose(ComposedDpEvent(events))
