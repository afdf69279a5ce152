"""A study's rounds, found by running its method on no rows. So a plan that cannot work is never proposed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from pipeline.privacy.noise import NoiseSource
from pipeline.privacy.vectors import Noisy, Vectors
from pipeline.sites.grid import Grid
from pipeline.sites.quorum import Quorum


@dataclass(eq=False)
class Rehearsal:
    """Stands in for a Party. It notes each round's size, and returns seeded noise for its sum."""

    quorum: Quorum
    sizes: list[int] = field(default_factory=list)

    def noisy_sum(self, vectors: Vectors, bound: float, mu: float, sensitivity: float) -> Noisy:
        Grid.of(self.quorum, mu, sensitivity)  # which refuses a sum that could wrap around
        self.sizes.append(math.prod(vectors.shape))
        deviation = sensitivity * bound / mu
        noise = NoiseSource.insecure(len(self.sizes))
        return Noisy(noise.gaussian(deviation, vectors.shape), deviation)

    def agreed(self, count: int, choose: Callable[[], np.ndarray]) -> np.ndarray:
        return np.arange(count) + sum(self.sizes)
