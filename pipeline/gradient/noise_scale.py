"""The noise for a run of Gaussian steps, sampled or not, from stated values alone."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.errors import UserError
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.composition import total_rdp, worst_case_epsilon
from pipeline.privacy.accounting.costs import Cost, GaussianCost, SampledGaussianCost, threshold_delta
from pipeline.privacy.accounting.extras import NO_EXTRAS, Extras
from pipeline.privacy.accounting.gdp import gdp_mu
from pipeline.privacy.accounting.renyi import classic_epsilon
from pipeline.privacy.accounting.rounding import derived_noise, epsilon_text, round_up
from pipeline.privacy.accounting.target import Target

MOMENTS_ORDERS = np.arange(2, 34)  # the moments 1 to 32 of Abadi et al.
MULTIPLIER_RANGE = (0.1, 1e6)
CLOSE_ENOUGH = 0.995  # of the target
MAX_TRIES = 30


@dataclass(frozen=True, kw_only=True)
class StepsRequest:
    """A run of Gaussian steps on Poisson samples, with a target epsilon, a stated noise, or both."""

    rate: float
    steps: int
    epsilon: float | None
    delta: float
    noise_multiplier: float | None = None

    def cost(self, multiplier: float) -> Cost:
        return SampledGaussianCost(self.rate, multiplier, self.steps)


class FullBatchRequest(StepsRequest):
    """A run of steps on all the units, which compose exactly."""

    def cost(self, multiplier: float) -> Cost:
        return GaussianCost(math.sqrt(self.steps) / multiplier)


@functools.lru_cache(maxsize=64)
def steps_cost(request: StepsRequest, budget: Budget | None = None, extras: Extras = NO_EXTRAS) -> Cost:
    """Return the cost of the steps with the stated noise, or else with the least that meets the target.

    >>> steps_cost(FullBatchRequest(rate=1, steps=4, epsilon=None, delta=1e-5, noise_multiplier=8))
    GaussianCost(mu=0.25)
    """
    if request.noise_multiplier is None:
        assert request.epsilon is not None
        target = extras.leaving(Target.under(budget, request.epsilon, request.delta))
        if isinstance(request, FullBatchRequest):
            steps = request.cost(derived_noise(math.sqrt(request.steps) / target.largest_mu()))
        else:
            steps = _least_noise(request, target)
        return extras.added_to(steps, request.epsilon, request.delta, budget)
    cost = extras.added_to(request.cost(request.noise_multiplier), request.epsilon, request.delta, budget)
    if request.epsilon:
        spent = worst_case_epsilon([cost, *extras.survey], request.delta)
        if spent > request.epsilon:
            raise UserError(
                f"Epsilon {request.epsilon:g} cannot be met with --noise-multiplier "
                f"{request.noise_multiplier:g}, which costs {epsilon_text(spent)}. Leave out one of the two."
            )
    return cost


def moments_accountant_epsilon(costs: Sequence[Cost], delta: float) -> float:
    """Return the moments accountant's epsilon, which is older and looser, to compare with papers."""
    rdp = total_rdp(costs, MOMENTS_ORDERS)
    return classic_epsilon(rdp, delta - threshold_delta(costs), MOMENTS_ORDERS).epsilon


def _least_noise(request: StepsRequest, target: Target) -> Cost:
    """Search for the least noise multiplier that meets the target, and return its cost.

    A try is slow, so it steers by how far off it is. It returns only noise that it has checked.
    """

    def share_used(multiplier: float) -> float:
        costs = [request.cost(multiplier), *target.reserved]
        own = worst_case_epsilon(costs, target.delta) / target.epsilon
        if target.budget is None:
            return own
        return max(own, math.sqrt(max(0, 1 - target.budget.room(costs) / target.budget.room([]))))

    # The central limit theorem's estimate, which is close when there are many steps.
    spread = gdp_mu(target.epsilon, target.delta) / (request.rate * math.sqrt(request.steps))
    multiplier = math.log1p(spread**2) ** -0.5
    unsafe, safe = 0.0, math.inf  # the multipliers that bracket the answer
    aim = 0.5 + CLOSE_ENOUGH / 2  # midway between close enough and the whole target
    last_multiplier = last_used = math.nan
    for _ in range(MAX_TRIES):
        multiplier = round_up(min(max(multiplier, MULTIPLIER_RANGE[0]), MULTIPLIER_RANGE[1]), digits=4)
        if multiplier in (safe, unsafe):
            break
        used = share_used(multiplier)
        if target.admits(request.cost(multiplier)):
            safe = multiplier
            if used >= CLOSE_ENOUGH:
                break
        else:
            unsafe = multiplier
        # With little noise, epsilon falls much faster than the noise rises.
        steepness = 1 + 2 / multiplier**2
        if 0 < last_used * used < math.inf:  # after the first try: the secant, in logarithms
            steepness = max(0.5, math.log(last_used / used) / math.log(multiplier / last_multiplier))
        last_multiplier, last_used = multiplier, used
        multiplier *= min(max(used / aim, 0.25), 4) ** (1 / steepness)
        is_bracketed = unsafe > 0 and safe < math.inf
        if is_bracketed and not unsafe < multiplier < safe:
            multiplier = math.sqrt(unsafe * safe)
    if safe == math.inf:
        raise UserError(f"Epsilon {target.epsilon:g} cannot be met. Raise it, or take fewer steps.")
    return request.cost(safe)
