"""Soft votes: from each teacher's scores on the pool to one vector, and from their noisy sum to scores."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from models.features.directions import Directions
from pipeline.noise.sums import NoisySums
from pipeline.noise.vectors import Noisy
from pipeline.pate.aggregators.soft import SoftVotes

SCORE_SPREAD, TWO_CLASS_SPREAD = 3.0, 0.75  # the scores' deviation over the pool, as votes have no scale
STEP = 0.3  # of the scores so far, in the first further round
SMOOTHING = 0.5  # of a class's mean probability, so that a tree's exact 0 does not decide its vote
# A small shard's teacher leans on the strong directions, so the weak ones are turned up. These are powers of
# their strength: before the noise, and the part that is undone after it.
CLASS_POWERS, NUMBER_POWERS = (0.75, 0.25), (0.5, 0.0)
Shards = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]  # each teacher's features and labels


@dataclass(frozen=True, eq=False)
class Projection:
    directions: Directions
    pool: np.ndarray  # the pool's coordinates
    emphasis: float
    undone: float

    @classmethod
    def of(cls, pool_features: np.ndarray, count: int, *, is_number: bool = False) -> Self:
        directions = Directions.of(pool_features, count)
        return cls(
            directions, directions.coordinates(pool_features), *(NUMBER_POWERS if is_number else CLASS_POWERS)
        )

    @functools.cached_property
    def strengths(self) -> np.ndarray:
        return self.directions.spreads / self.directions.spreads[0]

    def vote(self, probabilities: np.ndarray) -> np.ndarray:
        """Directions x classes. A teacher that gives every row the same scores has nothing to say."""
        scores = np.log(probabilities + SMOOTHING * probabilities.mean(axis=0) + 1e-12)
        return self.vote_on(scores - scores.mean(axis=1, keepdims=True))

    def vote_on(self, scores: np.ndarray) -> np.ndarray:
        """A number's scores come as two classes' would: less them, and them."""
        along = self.pool.T @ (scores - scores.mean(axis=0)) / len(scores)
        return _unit(along / self.strengths[:, None] ** self.emphasis)

    def pool_scores(
        self, mechanism: SoftVotes, votes: np.ndarray, shards: Shards, sums: NoisySums
    ) -> np.ndarray:
        """In each further round, a teacher votes on how the scores so far err on its own shard."""
        nb_classes = votes.shape[2]
        weights = _unit(self._shrunk(mechanism.total(votes, sums)) * self.strengths[:, None] ** self.undone)
        weights *= np.sqrt(nb_classes) * (TWO_CLASS_SPREAD if nb_classes == 2 else SCORE_SPREAD)
        size = np.linalg.norm(weights)
        for number in range(1, mechanism.rounds):
            noisy = mechanism.total(np.array([self._errors(*shard, weights) for shard in shards()]), sums)
            step = self._shrunk(noisy)
            if nb_classes == 2 and size:  # the errors along the scores are those of their made-up scale
                step -= weights * np.vdot(step, weights) / np.vdot(weights, weights)
            weights += STEP * size / np.sqrt(number) * step / max(np.linalg.norm(noisy.total), 1e-9)
        return self.pool @ weights

    def _errors(self, features: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if len(y) < 2:
            return np.zeros_like(weights)
        coordinates = self.directions.coordinates(features)
        if y.dtype.kind == "f":  # the scores have no scale yet, so the shard gives its own
            line = np.column_stack([coordinates @ weights[:, 1], np.ones(len(y))])
            errors = np.outer(y - line @ np.linalg.lstsq(line, y)[0], [-1, 1])
        else:
            errors = np.eye(weights.shape[1])[y] - softmax(coordinates @ weights, axis=1)
        return _unit(coordinates.T @ (errors - errors.mean(axis=0)))

    def _shrunk(self, noisy: Noisy) -> np.ndarray:
        """Each direction by its share of signal, judged from itself and from the trend of them all."""
        total = noisy.total - noisy.total.mean(axis=1, keepdims=True)
        rivals, strengths = total.shape[1] - 1, self.strengths
        energies = (total**2).sum(axis=1) / (rivals * noisy.deviation**2)
        heights = np.geomspace(0.01, max(1, 10 * energies.max()), 40)
        trends = (heights[:, None, None] * strengths ** np.array([0, 1, 2, 4, 6])[:, None]).reshape(
            -1, len(total)
        )
        trend = trends[(np.log1p(trends) + energies / (1 + trends)).sum(axis=1).argmin()]
        signal = (4 * trend + rivals * (energies - 1).clip(min=0)) / (4 + rivals)
        return total * (signal / (1 + signal))[:, None]


def _unit(vector: np.ndarray) -> np.ndarray:
    length = np.linalg.norm(vector)
    return vector / length if 1e-9 < length < np.inf else np.zeros_like(vector)
