"""GNMax: the class with the most votes after Gaussian noise."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.pate.aggregators.base import AlwaysAnswering, StepCosts
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.pate.data_dependent import gaussian_logq, gaussian_rdp
from pipeline.pate.votes import VoteCounts
from pipeline.privacy.accounting.costs import GaussianCost
from pipeline.privacy.accounting.rounding import derived_noise
from pipeline.privacy.accounting.target import Target, Unaffordable
from pipeline.privacy.noise import NoiseSource


@dataclass(frozen=True, kw_only=True)
class GNMax(AlwaysAnswering):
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
        # One vote moving between two classes changes the counts by sqrt(2) in L2.
        return GaussianCost(math.sqrt(2 * self.max_answers) / self.sigma2)

    def answer(self, votes: VoteCounts, noise: NoiseSource) -> np.ndarray:
        return np.argmax(votes.counts + noise.gaussian(self.sigma2, votes.counts.shape), axis=1)

    def miss_logq(self, votes: VoteCounts) -> np.ndarray:
        return gaussian_logq(votes.counts, self.sigma2)

    def step_costs(self, votes: VoteCounts, orders: np.ndarray) -> StepCosts:
        return StepCosts.always_answered(gaussian_rdp(self.miss_logq(votes), self.sigma2, orders))
