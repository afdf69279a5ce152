"""Soft votes: each teacher's scores as one vector of length 1, added up with N(0, sigma2^2) noise.

One unit can turn its teacher's vector round, so the sum has sensitivity 2, and R rounds are mu-GDP with
mu = 2 sqrt(R) / sigma2. The method is ours. `pipeline.pate.ensemble.soft_votes` makes the vectors.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.errors import UserError
from pipeline.pate.aggregators.base import Aggregator
from pipeline.pate.aggregators.request import MechanismRequest, Sizes
from pipeline.privacy.accounting.costs import GaussianCost
from pipeline.privacy.accounting.rounding import derived_noise
from pipeline.privacy.accounting.target import Target
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.vectors import Noisy, Vectors

MAX_SCORES = 10_000_000  # pool rows times classes, all of which the ledger stores
MAX_ROUNDS = 100


@dataclass(frozen=True, kw_only=True)
class SoftVotes(Aggregator):
    """Adds up the teachers' score vectors with Gaussian noise, so that one sum scores the whole pool."""

    name = "soft"
    title = "Soft votes"

    sigma2: float  # on each number of each round's sum
    rounds: int = 1
    directions: int = 64  # of the pool, on which the scores are projected

    @classmethod
    def check_sizes(cls, request: MechanismRequest, sizes: Sizes) -> None:
        if sizes.pool_rows * sizes.nb_classes > MAX_SCORES or (request.rounds or 1) > MAX_ROUNDS:
            raise UserError(
                f"Soft votes take up to {MAX_ROUNDS} --rounds, and a pool of up to "
                f"{MAX_SCORES // sizes.nb_classes:,} rows for {sizes.nb_classes} classes. Use fewer."
            )

    @classmethod
    def for_target(cls, request: MechanismRequest, sizes: Sizes, target: Target) -> Self:
        sigma = derived_noise(2 * math.sqrt(request.rounds or cls.rounds) / target.largest_mu())
        return cls(**{"sigma2": sigma, **request.given()})

    def cost(self) -> GaussianCost:
        return GaussianCost(2 * math.sqrt(self.rounds) / self.sigma2)

    def total(self, votes: np.ndarray, sums: NoisySums) -> Noisy:
        """Return one round's noisy sum, directions x classes. `votes` is teachers x directions x classes."""
        return sums.take(Vectors.of(votes), bound=1, share=1 / self.rounds, sensitivity=2)

    def noise_to_signal(self, sizes: Sizes) -> float:
        """Return the noise's length, over that of the sum if every teacher voted alike."""
        return self.sigma2 * math.sqrt(self.directions * (sizes.nb_classes - 1)) / sizes.nb_teachers
