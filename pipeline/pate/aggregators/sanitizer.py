"""Making the data-dependent epsilon publishable, with noise scaled to its smooth sensitivity."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.errors import UserError
from pipeline.pate.aggregators.base import Aggregator
from pipeline.pate.aggregators.confident import ConfidentGNMax
from pipeline.pate.aggregators.gnmax import GNMax
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.pate.smooth_sensitivity import GNMaxCurve, gnmax_sensitivities, smooth, threshold_sensitivities
from pipeline.pate.vote_counts import VoteCounts
from pipeline.privacy.accounting.composition import worst_case_epsilon
from pipeline.privacy.accounting.costs import SanitizerCost
from pipeline.privacy.noise import NoiseSource

HOPED_SHARE = 0.5  # of the worst case: the data-dependent epsilon that the parameters are suited to
OWN_SHARE = 0.2  # of that hope, spent on publishing the figure
MARGIN = 2.0  # deviations added, so that the figure is too low only 2.3% of the time
LOWEST_ORDER = 2.0
ORDER_DECAY = 0.9  # by which the order is lowered, until conditions C5 and C6 hold
BETA_TIMES_ORDER = 0.3


@dataclass(frozen=True)
class Sanitizer:
    """Publishes a run's data-dependent epsilon, at one Renyi order, with noise.

    The noise is Gaussian, with a deviation of `cost.sigma` times the smooth sensitivity of the run's Renyi
    cost. The figure also includes a margin, and the `cost` of publishing it.
    """

    mechanism: GNMax | ConfidentGNMax
    curve: GNMaxCurve
    cost: SanitizerCost

    @classmethod
    def planned(cls, mechanism: Aggregator, nb_classes: int, delta: float) -> Self:
        """Choose the order and the noise from public values alone, and always alike for one mechanism."""
        if isinstance(mechanism, SoftVotes):
            raise _refusal("soft votes have no data-dependent epsilon. Leave the flag out")
        if not isinstance(mechanism, GNMax | ConfidentGNMax):
            raise _refusal(f"{mechanism.title} has no sound smooth sensitivity. Use a Gaussian --aggregator")
        hoped = HOPED_SHARE * worst_case_epsilon([mechanism.cost()], delta)
        if hoped == 0:
            raise _refusal("the worst case is already 0. Leave the flag out")
        order = max(LOWEST_ORDER, 1 - 2 * math.log(delta) / hoped)
        curve = GNMaxCurve(mechanism.sigma2, order, nb_classes)
        while not all(curve.conditions()):
            if order == LOWEST_ORDER:
                raise _refusal(
                    f"the 2018 paper's conditions C5 and C6 fail at sigma2 {mechanism.sigma2:g}. Use more "
                    "noise"
                )
            order = max(LOWEST_ORDER, ORDER_DECAY * order)
            curve = GNMaxCurve(mechanism.sigma2, order, nb_classes)

        # Solve SanitizerCost.rdp(order) = OWN_SHARE * hoped for sigma.
        beta = BETA_TIMES_ORDER / order
        kappa = order - (order - 1) * math.exp(2 * beta)
        shift_squared = 2 * kappa / order * (OWN_SHARE * hoped + beta + math.log(kappa) / (2 * (order - 1)))
        precision = math.sqrt(max(0, shift_squared)) - MARGIN * math.expm1(beta)
        if precision <= 0:
            raise _refusal(
                "at so small an epsilon, no noise makes the figure cheap enough. Leave the flag out"
            )
        return cls(mechanism, curve, SanitizerCost(beta, 1 / precision, MARGIN))

    def realised_rdp(self, votes: VoteCounts, answered: np.ndarray) -> float:
        """Return the run's data-dependent Renyi cost. `votes` and `answered` have one row for each query."""
        asking = self.mechanism.step_costs(votes, np.array([self.curve.order])).asking
        return float(asking.sum() + self.curve.cost(self.mechanism.miss_logq(votes[answered])).sum())

    def sensitivity(self, votes: VoteCounts, answered: np.ndarray) -> float:
        """Return the smooth sensitivity of `realised_rdp`."""
        mechanism = self.mechanism
        nb_teachers = votes.nb_teachers
        totals = gnmax_sensitivities(self.curve, votes.counts, answered.astype(np.float64), nb_teachers)
        if isinstance(mechanism, ConfidentGNMax):
            tested = mechanism.tested_counts(votes)
            threshold = mechanism.threshold
            order = self.curve.order
            totals += threshold_sensitivities(
                tested, nb_teachers, threshold=threshold, sigma=mechanism.sigma1, order=order
            )
        return smooth(totals, self.cost.beta)

    def draw(
        self,
        votes: VoteCounts,
        answered: np.ndarray,
        delta: float,
        noise: NoiseSource,
        other_mu: float = 0,
    ) -> float:
        """Draw the sanitized epsilon.

        It is rounded up to hundredths, because a noisy real number's low bits can leak. `other_mu` is the
        Gaussian cost of the run's other steps, which count at their worst case.
        """
        centre, scale = self._distribution(votes, answered, delta)
        centre += self.curve.order * other_mu**2 / 2
        noisy = centre + noise.gaussian(scale, (1,))[0]
        return max(0.0, math.ceil(100 * noisy) / 100)

    def best_case(self, nb_teachers: int, delta: float) -> float:
        """Return the mean figure if every vote were unanimous and every answer given. It is public."""
        votes = VoteCounts.unanimous(self.mechanism.max_answers, nb_teachers, self.curve.nb_classes)
        return self._distribution(votes, np.ones(len(votes), dtype=bool), delta)[0]

    def _distribution(self, votes: VoteCounts, answered: np.ndarray, delta: float) -> tuple[float, float]:
        """Return the mean and the deviation of the sanitized epsilon."""
        scale = self.sensitivity(votes, answered) * self.cost.sigma
        own_cost = float(self.cost.rdp(np.array([self.curve.order]))[0])
        conversion = -math.log(delta) / (self.curve.order - 1)
        centre = self.realised_rdp(votes, answered) + scale * self.cost.margin + own_cost + conversion
        return centre, scale


def _refusal(reason: str) -> UserError:
    return UserError(f"--sanitize-epsilon is not possible here: {reason}.")
