"""Two aggregators of your own. The audit passes the first, and catches the second.

luigi --module tasks AuditPrivacy --aggregator examples/aggregators.py:WeightedDraw
"""

import math

import numpy as np


class WeightedDraw:
    """Adds Gaussian noise to the votes, then draws a class. Its odds double for every 10 noisy votes."""

    def __init__(self, mu: float, queries: int = 60) -> None:
        """`mu` is the most that the whole run may cost."""
        self.queries, self.sigma = queries, math.ceil(math.sqrt(2 * queries) / mu)

    def cost(self) -> dict:
        """One unit moves one vote between two classes, so a query's sensitivity is the root of 2."""
        return {"kind": "gaussian", "mu": math.sqrt(2 * self.queries) / self.sigma}

    def answer(self, counts: np.ndarray, noise) -> np.ndarray:
        """`counts` is queries x classes. Returns a class for each query, or -1 for no answer."""
        noisy = counts + noise.gaussian(self.sigma, counts.shape)
        return (noisy * math.log(2) / 10 + noise.generator().gumbel(size=counts.shape)).argmax(axis=1)


class SkipTies(WeightedDraw):
    """Wrong: it refuses close votes by looking at the true counts, and does not pay for that."""

    def answer(self, counts: np.ndarray, noise) -> np.ndarray:
        *_, second, first = np.sort(counts, axis=1).T
        return np.where(first - second > 1, super().answer(counts, noise), -1)
