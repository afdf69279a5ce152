"""The noisy sum of bounded vectors: the operation behind soft votes, Newton steps and recalibration."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from pipeline.noise.source import NoiseSource

GRID = 0.5  # of a deviation. A noisy real number's low bits can leak, and this adds 1% to the noise


@dataclass(frozen=True, eq=False)
class Vectors:
    """One vector for each contributor (a unit or a teacher), which need not all be in memory."""

    lengths: np.ndarray = field(repr=False)  # at least each one's true length
    weighted_sum: Callable[[np.ndarray], np.ndarray] = field(repr=False)

    @classmethod
    def of(cls, vectors: np.ndarray) -> Self:
        """The first axis runs over the contributors."""
        lengths = np.sqrt(np.square(vectors, dtype=np.float64).sum(axis=tuple(range(1, vectors.ndim))))
        return cls(lengths, lambda weights: np.tensordot(weights, np.nan_to_num(vectors), 1))


class Noisy(NamedTuple):
    total: np.ndarray
    deviation: float


@dataclass(eq=False)
class NoisySums:
    """Rounds that together cost GaussianCost(mu), however each one follows from those before."""

    mu: float
    noise: NoiseSource
    spent: float = 0.0  # the share of mu squared

    def take(self, vectors: Vectors, *, bound: float, share: float, replaced: bool = False) -> Noisy:
        """`replaced` is for teachers: a unit does not add one, but can turn one's vector round."""
        self.spent += share
        if not (share > 0 and self.spent <= 1 + 1e-12):
            raise ValueError("The noisy sums would cost more than was charged for them.")
        # A NaN would pass through the clip, and show in the whole sum.
        weights = bound / np.maximum(np.nan_to_num(vectors.lengths, nan=np.inf, posinf=np.inf), bound)
        total = vectors.weighted_sum(weights)
        deviation = (2 if replaced else 1) * bound / (self.mu * math.sqrt(share))
        noisy = total + self.noise.gaussian(deviation, total.shape)
        return Noisy(np.round(noisy / (GRID * deviation)) * (GRID * deviation) + 0.0, deviation)

    def part(self, share: float) -> "NoisySums":
        """Sets a share aside, for rounds that divide it among themselves."""
        self.spent += share
        if self.spent > 1 + 1e-12:
            raise ValueError("The noisy sums would cost more than was charged for them.")
        return NoisySums(self.mu * math.sqrt(share), self.noise)
