"""Run the attack, and set what it proves beside the claim."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.pate.aggregators.base import Aggregator, Mechanism
from pipeline.pate.aggregators.confident import ConfidentGNMax
from pipeline.pate.aggregators.request import Sizes
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.data_dependent import log_answer_chance
from pipeline.pate.tools.audit.attack import Attack, SoftAttack
from pipeline.pate.tools.audit.bounds import Rates
from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.gdp import gdp_mu
from pipeline.privacy.noise import NoiseSource

CONFIDENCE = 0.95
ERROR_EACH = (1 - CONFIDENCE) / 6  # up to three bounds, each from two limits
MIN_TRIALS, MAX_DEFAULT_TRIALS = 4000, 200_000
REHEARSAL_SHARE = 0.2


@dataclass(frozen=True, kw_only=True)
class Audit:
    claimed_epsilon: float
    epsilon_lower_bound: float  # for a mechanism of the claimed kind
    pointwise_lower_bound: float  # for any mechanism
    open_threshold_lower_bound: float | None  # with every query let through, where that was tried
    delta: float
    confidence: float
    trials: int
    trials_needed: int  # to be likely to catch noise that is half what it should be

    @property
    def passed(self) -> bool:
        bounds = (self.epsilon_lower_bound, self.pointwise_lower_bound, self.open_threshold_lower_bound or 0)
        return max(bounds) <= self.claimed_epsilon


def audit(
    mechanism: Aggregator, sizes: Sizes, delta: float, noise: NoiseSource, trials: int | None = None
) -> Audit:
    claim = mechanism.cost()
    claimed = worst_case_epsilon([claim], delta)
    needed = max(MIN_TRIALS, math.ceil(1500 / gdp_mu(claimed, delta) ** 2))
    trials = trials or min(needed, MAX_DEFAULT_TRIALS)
    middle, tail = _attack_rates(mechanism, sizes, delta, noise, trials)
    opened = _with_open_threshold(mechanism, sizes.nb_teachers)
    opened_rates = opened and _attack_rates(opened, sizes, delta, noise, trials)[0]
    return Audit(
        claimed_epsilon=claimed,
        epsilon_lower_bound=middle.curve_epsilon(claim, delta),
        pointwise_lower_bound=tail.pointwise_epsilon(delta),
        open_threshold_lower_bound=opened_rates.curve_epsilon(claim, delta) if opened_rates else None,
        delta=delta,
        confidence=CONFIDENCE,
        trials=trials,
        trials_needed=needed,
    )


def _attack_rates(
    mechanism: Aggregator, sizes: Sizes, delta: float, noise: NoiseSource, trials: int
) -> tuple[Rates, Rates]:
    """At a cut in the middle, where a curve is measured best, and in a tail, where one epsilon is."""
    attack: Attack | SoftAttack
    if isinstance(mechanism, SoftVotes):
        attack = SoftAttack(mechanism)
    else:
        assert isinstance(mechanism, Mechanism)
        attack = Attack.strongest(mechanism, sizes.nb_teachers, sizes.nb_classes, noise)
    # The attacker picks its cuts on rehearsal runs, so that the limits on the counted runs are valid.
    rehearsal = [attack.scores(side, math.ceil(REHEARSAL_SHARE * trials), noise) for side in (0, 1)]
    before, after = (attack.scores(side, trials, noise) for side in (0, 1))

    def best_rates(merit: Callable[[Rates], float], rarest: float) -> Rates:
        tails = np.geomspace(rarest, 0.5, 20)
        cuts = np.quantile(np.concatenate(rehearsal), np.append(tails, 1 - tails))
        cut = max(cuts, key=lambda cut: merit(Rates.observed(rehearsal[0], rehearsal[1], cut, ERROR_EACH)))
        return Rates.observed(before, after, cut, ERROR_EACH)

    return best_rates(Rates.separation, 0.3), best_rates(lambda rates: rates.pointwise_epsilon(delta), 0.001)


def _with_open_threshold(mechanism: Aggregator, nb_teachers: int) -> Mechanism | None:
    """A high threshold refuses the ties that would expose weak answer noise. The claim holds for any
    threshold, so in that case the same mechanism is also attacked with one that refuses nothing."""
    if not isinstance(mechanism, ConfidentGNMax):
        return None
    tie_chance = np.exp(log_answer_chance(nb_teachers / 2, mechanism.threshold, mechanism.sigma1))
    if tie_chance * mechanism.queries > 0.7 * mechanism.max_answers:
        return None
    return dataclasses.replace(mechanism, threshold=-10 * mechanism.sigma1)
