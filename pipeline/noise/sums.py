"""The noisy sum of bounded vectors: the operation behind soft votes, Newton steps and recalibration."""

import math
from dataclasses import dataclass

import numpy as np

from pipeline.noise.source import NoiseSource
from pipeline.noise.vectors import Noisy, Vectors

GRID = 0.5  # of a deviation. A noisy real number's low bits can leak, and this adds 1% to the noise


@dataclass(eq=False)
class NoisySums:
    """Rounds that together cost GaussianCost(mu), however each one follows from those before."""

    mu: float
    noise: NoiseSource
    spent: float = 0.0  # the share of mu squared

    def take(self, vectors: Vectors, *, bound: float, share: float, swing: float = 1.0) -> Noisy:
        """`swing` is for teachers: a unit does not add one, but can move one's vector by so many bounds."""
        self.spent += share
        if not (share > 0 and self.spent <= 1 + 1e-12):
            raise ValueError("The noisy sums would cost more than was charged for them.")
        if self.noise.sites:
            return self.noise.sites.noisy_sum(vectors, bound, self.mu * math.sqrt(share), swing)
        total = vectors.clipped_sum(bound)
        deviation = swing * bound / (self.mu * math.sqrt(share))
        noisy = total + self.noise.gaussian(deviation, total.shape)
        return Noisy(np.round(noisy / (GRID * deviation)) * (GRID * deviation) + 0.0, deviation)

    def part(self, share: float) -> "NoisySums":
        """Sets a share aside, for rounds that divide it among themselves."""
        self.spent += share
        if self.spent > 1 + 1e-12:
            raise ValueError("The noisy sums would cost more than was charged for them.")
        return NoisySums(self.mu * math.sqrt(share), self.noise)
