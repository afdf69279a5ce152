"""Soft votes: from each teacher's scores on the pool to one vector, and from their noisy sum back to scores.

A teacher's scores S (pool rows x classes) become v = U' S, scaled to length 1, where U holds the pool's
leading principal directions. One unit can at worst turn v round, so the sum of all the teachers' v has
sensitivity 2. The noisy sum is shrunk direction by direction, and U times it scores the whole pool. The
method is ours, and its constants were chosen on validation rows, cut from the benchmarks' training data.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from models.features.column_prior import ColumnPrior
from models.features.directions import Directions
from pipeline.outcomes.base import Outcome
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.vectors import Noisy

SCORE_SPREAD, TWO_SIDED_SPREAD = 3.0, 0.75  # the scores' deviation over the pool, as votes have no scale
STEP = 0.3  # of the scores so far, in the first further round
LEAST_KEPT = 0.3  # for the doubt, since a direction that was shrunk away may only have been hidden by noise
MISFIT = 0.01  # of the sum's energy, which is put down to the teachers' own chance
Shards = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]  # each teacher's features and labels


@dataclass(frozen=True, eq=False)
class Projection:
    """A small shard's teacher leans on the strong directions, so its vote turns the weak ones up.

    It is divided by each direction's strength to the first of the outcome's `vote_powers`. After the noise,
    the sum is multiplied by the strength to the second, which undoes part of that.
    """

    directions: Directions
    pool: np.ndarray  # the pool's coordinates
    outcome: Outcome

    @classmethod
    def of(cls, pool_features: np.ndarray, count: int, outcome: Outcome) -> Self:
        directions = Directions.of(pool_features, count)
        return cls(directions, directions.coordinates(pool_features), outcome)

    @functools.cached_property
    def strengths(self) -> np.ndarray:
        return self.directions.spreads / self.directions.spreads[0]

    def vote(self, scores: np.ndarray) -> np.ndarray:
        """Directions x classes. A teacher that gives every row the same scores has nothing to say."""
        along = self.pool.T @ (scores - scores.mean(axis=0)) / len(scores)
        return _unit(along / self.strengths[:, None] ** self.outcome.defaults.vote_powers[0])

    def pool_scores(
        self,
        mechanism: SoftVotes,
        votes: np.ndarray,
        shards: Shards,
        sums: NoisySums,
        columns: ColumnPrior | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Also gives each direction's deviation in the last score, as far as the first round shows it.

        In each further round, a teacher votes on how the scores so far err on its own shard.
        """
        width, undone = votes.shape[2], self.strengths ** self.outcome.defaults.vote_powers[1]
        first = mechanism.total(votes, sums)
        weights = (
            self._by_column(first, undone, columns) if columns and width == 2 else self._shrunk(first)
        ) * undone[:, None]
        length = np.linalg.norm(weights)
        wanted = np.sqrt(width) * (TWO_SIDED_SPREAD if width == 2 else SCORE_SPREAD)
        weights = _unit(weights) * wanted
        kept = np.maximum(self._kept(first), LEAST_KEPT)
        noise_std = first.deviation * np.sqrt(kept * (1 - 1 / width)) * undone * wanted / max(length, 1e-9)
        size = np.linalg.norm(weights)
        for number in range(1, mechanism.rounds):
            noisy = mechanism.total(np.array([self._errors(*shard, weights) for shard in shards()]), sums)
            step = self._shrunk(noisy)
            # A step along the scores themselves would only change their made-up scale.
            if width == 2 and size:
                step -= weights * np.vdot(step, weights) / np.vdot(weights, weights)
            weights += STEP * size / np.sqrt(number) * step / max(np.linalg.norm(noisy.total), 1e-9)
        return self.pool @ weights, noise_std

    def _errors(self, features: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if len(y) < 2:
            return np.zeros_like(weights)
        coordinates = self.directions.coordinates(features)
        errors = self.outcome.vote_residuals(coordinates @ weights, y)
        return _unit(coordinates.T @ (errors - errors.mean(axis=0)))

    def _by_column(self, noisy: Noisy, undone: np.ndarray, columns: ColumnPrior) -> np.ndarray:
        """A table's signal lies in a few columns, which its directions mix with all the rest."""
        slopes = (self.directions.axes * self.directions.spreads / undone).T * columns.scales
        observed, noise = np.diff(noisy.total)[:, 0] / 2, noisy.deviation**2 / 2
        usual = max(observed @ observed - len(observed) * noise, noise) / (slopes**2).sum()
        errors = (noise + MISFIT * np.mean(observed**2)) * np.eye(len(observed))
        weights = columns.posterior_mean(observed, slopes, errors, np.full(slopes.shape[1], usual), usual)
        return np.outer(slopes @ weights, [-1, 1])

    def _shrunk(self, noisy: Noisy) -> np.ndarray:
        return (noisy.total - noisy.total.mean(axis=1, keepdims=True)) * self._kept(noisy)[:, None]

    def _kept(self, noisy: Noisy) -> np.ndarray:
        """Wiener shrinkage: each direction keeps signal / (signal + noise).

        Its signal is estimated from its own energy, and from the power law of strength that best fits them
        all.
        """
        total = noisy.total - noisy.total.mean(axis=1, keepdims=True)
        rivals, strengths = total.shape[1] - 1, self.strengths
        energies = (total**2).sum(axis=1) / (rivals * noisy.deviation**2)
        heights = np.geomspace(0.01, max(1, 10 * energies.max()), 40)
        trends = (heights[:, None, None] * strengths ** np.array([0, 1, 2, 4, 6])[:, None]).reshape(
            -1, len(total)
        )
        trend = trends[(np.log1p(trends) + energies / (1 + trends)).sum(axis=1).argmin()]
        signal = (4 * trend + rivals * (energies - 1).clip(min=0)) / (4 + rivals)
        return signal / (1 + signal)


def _unit(vector: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(vector)
    return vector / length if 1e-9 < length < np.inf else np.zeros_like(vector)
