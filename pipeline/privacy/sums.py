"""The noisy sum: the one mechanism behind every method but PATE's counted votes.

It adds up one vector for each contributor (a unit or a teacher), each clipped to the length `bound`, and adds
N(0, (sensitivity x bound / mu)^2) to every value. That is the Gaussian mechanism, and it is mu-GDP (Dong,
Roth and Su, arXiv:1905.02383). Sums whose mu^2 add up to a whole one compose to exactly that, even when each
is chosen in the light of those before (Smith and Thakurta, arXiv:2210.17520).
"""

import math
from dataclasses import dataclass

import numpy as np

from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.vectors import Noisy, Vectors

GRID = 0.5  # of a deviation. A noisy real number's low bits can leak, and this adds 1% to the noise


@dataclass(eq=False)
class NoisySums:
    """A series of noisy sums that together cost GaussianCost(mu).

    >>> sums = NoisySums(mu=2.0, noise=NoiseSource.from_os())
    >>> sums.take(Vectors.of(np.ones((100, 3))), bound=1, share=0.25).deviation
    1.0
    >>> sums.take(Vectors.of(np.ones((100, 3))), bound=1, share=0.8)
    Traceback (most recent call last):
    ValueError: The noisy sums would cost more than was charged for them.
    """

    mu: float
    noise: NoiseSource
    spent: float = 0.0  # the share of mu squared

    def take(self, vectors: Vectors, *, bound: float, share: float, sensitivity: float = 1.0) -> Noisy:
        """Take one noisy sum of the vectors, each clipped to `bound`, for this share of mu squared.

        `sensitivity` is how far one unit can move the sum, in bounds. It is 1 where a unit adds its own
        vector, and more where it changes a teacher's.
        """
        mu = self.part(share).mu
        if self.noise.sites:
            return self.noise.sites.noisy_sum(vectors, bound, mu, sensitivity)
        total = vectors.clipped_sum(bound)
        deviation = sensitivity * bound / mu
        noisy = total + self.noise.gaussian(deviation, total.shape)
        step = GRID * deviation
        return Noisy(np.round(noisy / step) * step + 0.0, deviation)  # adding 0 turns -0.0 into 0.0

    def part(self, share: float) -> "NoisySums":
        """Set a share of mu squared aside, for sums that divide it among themselves."""
        self.spent += share
        if not (share > 0 and self.spent <= 1 + 1e-12):
            raise ValueError("The noisy sums would cost more than was charged for them.")
        return NoisySums(self.mu * math.sqrt(share), self.noise)

    def rest(self) -> "NoisySums":
        """Set aside all that is not yet spent."""
        return self.part(1 - self.spent)
