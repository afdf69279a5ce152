"""LNMax (Papernot et al., arXiv:1610.05755): answer argmax_j (n_j + Laplace(lap_scale)), for vote counts n.

One unit can move two counts, each by 1, so Q answers cost as much as 2 Q Laplace mechanisms of sensitivity 1.
"""

import bisect
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.pate.aggregators.base import AlwaysAnswering, StepCosts
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.pate.data_dependent import laplace_logq, laplace_rdp
from pipeline.pate.vote_counts import VoteCounts
from pipeline.privacy.accounting.costs import LaplaceCost
from pipeline.privacy.accounting.rounding import boundary, round_up
from pipeline.privacy.accounting.target import Target, Unaffordable
from pipeline.privacy.noise import NoiseSource

SCALE_PER_SIGMA = 2 / 3  # Laplace tails are heavier, so the same error rate needs a smaller scale


@dataclass(frozen=True, kw_only=True)
class LNMax(AlwaysAnswering):
    """Answers every query with the class that has the most votes after Laplace noise."""

    name = "lnmax"
    title = "LNMax"

    lap_scale: float

    @classmethod
    def for_target(cls, request: MechanismRequest, sizes: Sizes, target: Target) -> Self:
        def fits(scale: float, queries: int) -> bool:
            return target.admits(cls(lap_scale=scale, queries=queries, max_answers=queries).cost())

        queries = cls.stated_count(request)
        if queries is None:
            scale = request.lap_scale or SCALE_PER_SIGMA * sizes.usual_sigma
            counts = range(1, sizes.most_default_answers + 1)
            affordable = bisect.bisect(counts, False, key=lambda count: not fits(scale, count))
            queries = sizes.default_answers(affordable, noise_is_fixed=bool(request.lap_scale))
        if queries < 1:
            raise Unaffordable
        if request.lap_scale:
            return cls(lap_scale=request.lap_scale, queries=queries, max_answers=queries)

        # A Laplace step is never more revealing than a Gaussian one of 0.8 times its scale.
        enough = 2 * math.sqrt(2 * queries) / target.largest_mu()
        scale = boundary(lambda scale: fits(round_up(scale, 4), queries), safe=enough, unsafe=0, rtol=2e-4)
        return cls(lap_scale=round_up(scale, 4), queries=queries, max_answers=queries)

    def cost(self) -> LaplaceCost:
        return LaplaceCost(self.lap_scale, 2 * self.queries)

    def answer(self, votes: VoteCounts, noise: NoiseSource) -> np.ndarray:
        return np.argmax(votes.counts + noise.laplace(self.lap_scale, votes.counts.shape), axis=1)

    def miss_logq(self, votes: VoteCounts) -> np.ndarray:
        return laplace_logq(votes.counts, self.lap_scale)

    def step_costs(self, votes: VoteCounts, orders: np.ndarray) -> StepCosts:
        return StepCosts.always_answered(laplace_rdp(self.miss_logq(votes), self.lap_scale, orders))
