"""From a request to a mechanism, by public values alone."""

import dataclasses
import math

import numpy as np

from pipeline.accounting.costs import worst_case_epsilon
from pipeline.accounting.target import Target
from pipeline.aggregation import AGGREGATORS
from pipeline.aggregation.base import Mechanism, Unaffordable
from pipeline.aggregation.request import DEFAULT_EPSILON, MechanismRequest, Sizes, flag
from pipeline.errors import UserError, check_choice
from pipeline.votes import VoteCounts

WORRYING_MISS_CHANCE = 0.05


def complete_request(request: MechanismRequest) -> MechanismRequest:
    """Check the request against its aggregator, and fill in the default epsilon where one is needed."""
    check_choice("--aggregator", request.aggregator, AGGREGATORS)
    aggregator = AGGREGATORS[request.aggregator]
    for name in request.given():
        if name not in aggregator.parameters():
            usable = ", ".join(map(flag, aggregator.parameters()))
            raise UserError(f"{flag(name)} does not apply to {aggregator.name}, which takes {usable}.")
    if request.epsilon is None and not aggregator.is_fully_stated(request):
        return dataclasses.replace(request, epsilon=DEFAULT_EPSILON)
    return request


def plan_mechanism(request: MechanismRequest, sizes: Sizes) -> Mechanism:
    request = complete_request(request)
    aggregator = AGGREGATORS[request.aggregator]
    for name in ("queries", "max_answers"):
        if (getattr(request, name) or 0) > sizes.pool_rows:
            raise UserError(
                f"{flag(name)} is {getattr(request, name):,}, but the public pool has only "
                f"{sizes.pool_rows:,} rows. Lower it, or enlarge the pool with --stdnt-share."
            )
    if request.epsilon is None:
        return aggregator.as_stated(request)

    target = Target(request.epsilon, request.delta)
    stated = " ".join(f"{flag(name)} {value:g}" for name, value in request.given().items())
    conflict = f"Epsilon {request.epsilon:g} cannot be met with {stated}"
    remedy = "Raise --epsilon or the noise, or ask fewer queries."
    try:
        mechanism = aggregator.calibrated(request, sizes, target)
    except Unaffordable:
        raise UserError(f"{conflict}. {remedy}") from None
    if not target.admits(mechanism.cost()):
        cost = worst_case_epsilon([mechanism.cost()], request.delta)
        raise UserError(f"{conflict}, which costs {cost:.3g}. {remedy}")
    return mechanism


def weakness(mechanism: Mechanism, sizes: Sizes) -> str | None:
    """Why this plan is likely to disappoint, if it is."""
    unanimous = np.zeros((1, sizes.nb_classes))
    unanimous[0, 0] = sizes.nb_teachers
    miss_chance = math.exp(mechanism.miss_logq(VoteCounts(unanimous))[0])
    if miss_chance > WORRYING_MISS_CHANCE:
        problem = f"The noise may overturn up to {miss_chance:.0%} of even unanimous votes"
    elif mechanism.max_answers < 2 * sizes.nb_classes:
        problem = f"This buys only {mechanism.max_answers} answers for {sizes.nb_classes} classes"
    else:
        return None
    return f"{problem}. More teachers or a larger epsilon would help."
