"""GNMax (Papernot et al., arXiv:1802.08908): answer argmax_j (n_j + N(0, sigma2^2)), for vote counts n.

One unit can move one vote between two classes, so the counts have L2 sensitivity sqrt(2). A answers are
mu-GDP with mu = sqrt(2 A) / sigma2.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.pate.aggregators.base import AlwaysAnswering, StepCosts
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.pate.data_dependent import gaussian_logq, gaussian_rdp
from pipeline.pate.vote_counts import VoteCounts
from pipeline.privacy.accounting.costs import GaussianCost
from pipeline.privacy.accounting.rounding import derived_noise
from pipeline.privacy.accounting.target import Target, Unaffordable
from pipeline.privacy.noise import NoiseSource


@dataclass(frozen=True, kw_only=True)
class GNMax(AlwaysAnswering):
    """Answers every query with the class that has the most votes after Gaussian noise.

    >>> GNMax(sigma2=40, queries=50, max_answers=50).cost()
    GaussianCost(mu=0.25)
    """

    name = "gnmax"
    title = "GNMax"

    sigma2: float

    @classmethod
    def for_target(cls, request: MechanismRequest, sizes: Sizes, target: Target) -> Self:
        mu = target.largest_mu()
        affordable = (mu * (request.sigma2 or sizes.usual_sigma)) ** 2 / 2
        queries = cls.stated_count(request) or sizes.default_answers(
            affordable, noise_is_fixed=bool(request.sigma2)
        )
        if queries < 1:
            raise Unaffordable
        sigma = request.sigma2 or derived_noise(math.sqrt(2 * queries) / mu)
        return cls(sigma2=sigma, queries=queries, max_answers=queries)

    def cost(self) -> GaussianCost:
        return GaussianCost(math.sqrt(2 * self.max_answers) / self.sigma2)

    def answer(self, votes: VoteCounts, noise: NoiseSource) -> np.ndarray:
        return np.argmax(votes.counts + noise.gaussian(self.sigma2, votes.counts.shape), axis=1)

    def miss_logq(self, votes: VoteCounts) -> np.ndarray:
        return gaussian_logq(votes.counts, self.sigma2)

    def step_costs(self, votes: VoteCounts, orders: np.ndarray) -> StepCosts:
        return StepCosts.always_answered(gaussian_rdp(self.miss_logq(votes), self.sigma2, orders))
