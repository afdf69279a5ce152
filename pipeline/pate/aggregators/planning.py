"""From a request to a mechanism, by public values alone."""

import dataclasses
import functools
import math

from pipeline.errors import UserError
from pipeline.messages import flag
from pipeline.outcomes.base import Outcome
from pipeline.pate.aggregators import AGGREGATORS, aggregator_named
from pipeline.pate.aggregators.base import Aggregator, QueryAggregator
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.pate.aggregators.sanitizer import Sanitizer
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.vote_counts import VoteCounts
from pipeline.privacy.accounting.budget import Budget
from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.costs import Cost
from pipeline.privacy.accounting.extras import NO_EXTRAS, Extras
from pipeline.privacy.accounting.rounding import epsilon_text
from pipeline.privacy.accounting.target import DEFAULT_EPSILON, Target, Unaffordable

WORRYING_MISS_CHANCE = 0.05
RARE_SHARE = 0.2
MAX_RESERVATIONS = 3
MIN_SHARD_UNITS = 3


def complete_request(request: MechanismRequest) -> MechanismRequest:
    """Check the request against its aggregator, and fill in the default epsilon where one is needed."""
    aggregator = aggregator_named(request.aggregator)
    for name in request.given():
        if name not in aggregator.parameters():
            raise UserError(f"{flag(name)} does not apply to {aggregator.name}. {_remedy_for(name, request)}")
    if request.epsilon is None and aggregator.unstated(request):
        return dataclasses.replace(request, epsilon=DEFAULT_EPSILON)
    return request


def _remedy_for(stray: str, request: MechanismRequest) -> str:
    """Name the aggregators that take every parameter given, or else those that take the stray one."""
    fitting = [name for name, each in AGGREGATORS.items() if request.given().keys() <= set(each.parameters())]
    if fitting:
        return f"Give --aggregator {' or '.join(fitting)}, or leave it out."
    owners = [name for name, each in AGGREGATORS.items() if stray in each.parameters()]
    return f"It is for --aggregator {' or '.join(owners)}. Give the parameters of one aggregator only."


@functools.lru_cache(maxsize=64)
def plan_mechanism(
    request: MechanismRequest,
    sizes: Sizes,
    budget: Budget | None = None,
    sanitize: bool = False,
    extras: Extras = NO_EXTRAS,
) -> Aggregator:
    """Return the mechanism that the request states, or derive one that meets its epsilon.

    The target also covers the extras and, with `sanitize`, publishing a sanitized epsilon.
    """
    request = complete_request(request)
    aggregator = aggregator_named(request.aggregator)
    aggregator.check_sizes(request, sizes)
    if request.epsilon is None:
        return aggregator.as_stated(request)

    def sanitizer_cost(mechanism: Aggregator) -> Cost:
        return Sanitizer.planned(mechanism, sizes.nb_classes, request.delta).cost

    def costs(mechanism: Aggregator) -> list[Cost]:
        if sanitize:
            return [mechanism.cost(), sanitizer_cost(mechanism)]
        return [mechanism.cost()]

    target = Target.under(budget, request.epsilon, request.delta)
    stated = [f"{flag(name)} {value:g}" for name, value in request.given().items()]
    if sanitize:
        stated.append("--sanitize-epsilon")
    conflict = " ".join([f"Epsilon {request.epsilon:g} cannot be met with", *stated])
    remedy = "Raise --epsilon or the noise."
    if request.counts_votes:
        remedy = "Raise --epsilon or the noise, or ask fewer queries."
    try:
        target = extras.leaving(target)
        mechanism = aggregator.for_target(request, sizes, target)
        reserved: tuple[Cost, ...] = ()
        # The sanitizer's cost depends on the noise, which depends on the room left for that cost.
        while sanitize and not target.admits(*costs(mechanism)) and len(reserved) < MAX_RESERVATIONS:
            reserved += (sanitizer_cost(mechanism),)
            smaller = dataclasses.replace(target, reserved=target.reserved + reserved)
            mechanism = aggregator.for_target(request, sizes, smaller)
    except Unaffordable:
        raise UserError(f"{conflict}. {remedy}") from None
    epsilon = worst_case_epsilon([*costs(mechanism), *target.reserved], request.delta)
    if epsilon > request.epsilon:
        raise UserError(f"{conflict}, which costs {epsilon_text(epsilon)}. {remedy}")
    return mechanism


def weak_plan_warning(mechanism: Aggregator, sizes: Sizes) -> str | None:
    """Say why this plan is likely to disappoint, or return None if it is not."""
    if isinstance(mechanism, SoftVotes):
        if mechanism.noise_to_signal(sizes) <= 1:
            return None
        return "The noise outweighs even unanimous soft votes. Use more teachers, or fewer --directions."
    if not isinstance(mechanism, QueryAggregator):  # nearest votes, whose signal is the private count
        return None
    unanimous = VoteCounts.unanimous(1, sizes.nb_teachers, sizes.nb_classes)
    miss_chance = math.exp(mechanism.miss_logq(unanimous)[0])
    if miss_chance > WORRYING_MISS_CHANCE:
        problem = f"The noise may overturn up to {miss_chance:.0%} of even unanimous votes"
    elif mechanism.max_answers < 2 * sizes.nb_classes:
        problem = f"This epsilon pays for only {mechanism.max_answers} answers for {sizes.nb_classes} classes"
    else:
        return None
    return f"{problem}. More teachers or a larger epsilon would help."


def weak_sanitizing_warning(mechanism: Aggregator, sizes: Sizes, delta: float) -> str | None:
    """Return a warning if, even on unanimous votes, the sanitized epsilon would not beat the worst case."""
    best = Sanitizer.planned(mechanism, sizes.nb_classes, delta).best_case(sizes.nb_teachers, delta)
    if best < worst_case_epsilon([mechanism.cost()], delta):
        return None
    return f"Even on unanimous votes the sanitized epsilon would be about {best:.1f}, above the worst case."


def thin_shards_warning(rows: int, units: int, nb_teachers: int, outcome: Outcome) -> str | None:
    """Return a warning if each teacher gets too few rows or units.

    It quotes private counts, so it is for the terminal alone. It suggests no number of teachers, since that
    number is released.
    """
    most = max(1, min(rows // outcome.voting.teacher_rows[1], units // MIN_SHARD_UNITS))
    if nb_teachers <= most:
        return None
    people = f" from {units / nb_teachers:.1f} units" if units < rows * 0.9 else ""
    return (
        f"Too few rows per teacher: each gets about {rows / nb_teachers:.1f}{people} (private), "
        "and may learn little. DP-SGD needs fewer rows. For fewer teachers, ask PlanPATE, with a round "
        "number of rows that you could publish."
    )


def outvoted_class_warning(share: float) -> str | None:
    """Return a warning if one of two classes is so rare that votes for the likelier class may never go to it.

    `share` is either class's share of the rows. The warning quotes that private rate, so it is for the
    terminal alone.
    """
    if min(share, 1 - share) >= RARE_SHARE:
        return None
    return (
        f"One class has only {min(share, 1 - share):.1%} of the rows (private), so teachers that vote for "
        "the likelier class may never vote for it. Use --vote risk --calibration-share 0.08."
    )
