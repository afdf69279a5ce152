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
from models.features.rows import Rows
from pipeline.outcomes.base import Outcome
from pipeline.pate.aggregators.soft import SoftVotes
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.vectors import Noisy

# Votes have no scale, so the scores are given this deviation over the pool.
SCORE_STD = 3.0
TABLE_SCORE_STD = 1.25  # a table's classes overlap more than those of images or text
TWO_CLASS_SCORE_STD = 0.75
STEP = 0.3  # of the scores so far, in the first further round
# A floor for the reported noise, since a direction that was shrunk away may only have been hidden by it.
LEAST_WIENER_GAIN = 0.3
TREND_POWERS = (0, 1, 2, 4, 6)  # of a direction's strength, which its signal may follow
TREND_WEIGHT = 4  # against a direction's own energy, whose weight is the number of classes less one
MISFIT = 0.01  # of the sum's energy, which is put down to the teachers' own chance
Shards = Callable[[], Iterable[tuple[Rows, np.ndarray]]]  # each teacher's rows and labels


@dataclass(frozen=True, eq=False)
class Projection:
    """Maps scores on the pool to votes along its principal directions, and a noisy sum of votes back.

    A small shard's teacher leans on the strong directions, so its vote turns the weak ones up: it is divided
    by each direction's strength to the first of the outcome's `vote_powers`. After the noise, the sum is
    multiplied by the strength to the second, which undoes part of that.
    """

    directions: Directions
    pool: np.ndarray  # the pool's coordinates, rows x directions
    outcome: Outcome
    many_class_std: float = SCORE_STD

    @classmethod
    def of(cls, pool_features: np.ndarray, count: int, outcome: Outcome) -> Self:
        """Project on at most `count` principal directions of `pool_features`, which is rows x features."""
        directions = Directions.of(pool_features, count)
        return cls(directions, directions.coordinates(pool_features), outcome)

    @functools.cached_property
    def strengths(self) -> np.ndarray:
        """The pool's deviation along each direction, as a share of the largest."""
        return self.directions.spreads / self.directions.spreads[0]

    def vote(self, scores: np.ndarray) -> np.ndarray:
        """Turn a teacher's scores, pool rows x classes, into its vote of length 1, directions x classes.

        A teacher that gives every row the same scores has nothing to say, and its vote is zero.
        """
        if (scores == scores[0]).all():  # centring would leave rounding errors, alike for all such
            return np.zeros((self.pool.shape[1], scores.shape[1]))
        along = self.pool.T @ (scores - scores.mean(axis=0)) / len(scores)
        return _normalised(along / self.strengths[:, None] ** self.outcome.defaults.vote_powers[0])

    def pool_scores(
        self,
        mechanism: SoftVotes,
        votes: np.ndarray,
        shards: Shards,
        sums: NoisySums,
        columns: ColumnPrior | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add up the votes with noise, and return the pool's scores, rows x classes, and their noise.

        `votes` is teachers x directions x classes. The noise is each direction's deviation in the last
        class's score, as far as the first round shows it. In each further round, a teacher votes on how the
        scores so far err on its own shard.
        """
        nb_classes = votes.shape[2]
        unwhitening = self.strengths ** self.outcome.defaults.vote_powers[1]
        first = mechanism.total(votes, sums)
        if columns and nb_classes == 2:
            shrunk = self._shrunk_by_column(first, unwhitening, columns)
        else:
            shrunk = self._shrunk(first)
        weights = shrunk * unwhitening[:, None]

        length = np.linalg.norm(weights)
        wanted_length = np.sqrt(nb_classes) * (
            TWO_CLASS_SCORE_STD if nb_classes == 2 else self.many_class_std
        )
        weights = _normalised(weights) * wanted_length

        gains = np.maximum(self._wiener_gains(first), LEAST_WIENER_GAIN)
        shrunk_std = first.deviation * np.sqrt(gains * (1 - 1 / nb_classes))
        noise_std = shrunk_std * unwhitening * wanted_length / max(length, 1e-9)

        return self.pool @ self._refined(weights, mechanism, shards, sums), noise_std

    def _refined(
        self, weights: np.ndarray, mechanism: SoftVotes, shards: Shards, sums: NoisySums
    ) -> np.ndarray:
        """Update `weights` in place, by one noisy gradient step for each round after the first."""
        length = np.linalg.norm(weights)
        for number in range(1, mechanism.rounds):
            votes = np.array([self._residual_vote(rows, y, weights) for rows, y in shards()])
            noisy = mechanism.total(votes, sums)
            step = self._shrunk(noisy)
            # A step along the scores themselves would only change their arbitrary scale.
            if weights.shape[1] == 2 and length:
                step -= weights * np.vdot(step, weights) / np.vdot(weights, weights)
            weights += STEP * length / np.sqrt(number) * step / max(np.linalg.norm(noisy.total), 1e-9)
        return weights

    def _residual_vote(self, rows: Rows, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if len(y) < 2:
            return np.zeros_like(weights)
        coordinates = rows.linear(*self.directions.linear_map)
        errors = self.outcome.voting.residuals(coordinates @ weights, y)
        return _normalised(coordinates.T @ (errors - errors.mean(axis=0)))

    def _shrunk_by_column(self, noisy: Noisy, unwhitening: np.ndarray, columns: ColumnPrior) -> np.ndarray:
        """Denoise a sum for two classes by its posterior mean, under a prior on each column's weights.

        A table's signal lies in a few columns, which its directions mix with all the rest.
        """
        design = (self.directions.axes * self.directions.spreads / unwhitening).T * columns.scales
        observed = np.diff(noisy.total)[:, 0] / 2
        noise_variance = noisy.deviation**2 / 2
        signal_energy = max(observed @ observed - len(observed) * noise_variance, noise_variance)
        prior_variance = signal_energy / (design**2).sum()
        error_covariance = (noise_variance + MISFIT * np.mean(observed**2)) * np.eye(len(observed))
        variances = np.full(design.shape[1], prior_variance)
        weights = columns.posterior_mean(observed, design, error_covariance, variances, prior_variance)
        return np.outer(design @ weights, [-1, 1])

    def _shrunk(self, noisy: Noisy) -> np.ndarray:
        centred = noisy.total - noisy.total.mean(axis=1, keepdims=True)
        return centred * self._wiener_gains(noisy)[:, None]

    def _wiener_gains(self, noisy: Noisy) -> np.ndarray:
        """Return the share of each direction that Wiener shrinkage keeps: signal / (signal + noise).

        A direction's signal is estimated from its own energy, and from the power law of strength that best
        fits them all.
        """
        centred = noisy.total - noisy.total.mean(axis=1, keepdims=True)
        freedom = centred.shape[1] - 1  # degrees of freedom in a direction
        energies = (centred**2).sum(axis=1) / (freedom * noisy.deviation**2)  # noise alone gives 1

        # Of a grid of power laws, take the one with the highest Gaussian likelihood.
        heights = np.geomspace(0.01, max(1, 10 * energies.max()), 40)
        power_laws = self.strengths ** np.array(TREND_POWERS)[:, None]
        trends = (heights[:, None, None] * power_laws).reshape(-1, len(centred))
        losses = (np.log1p(trends) + energies / (1 + trends)).sum(axis=1)
        trend = trends[losses.argmin()]

        own_signal = (energies - 1).clip(min=0)
        signal = (TREND_WEIGHT * trend + freedom * own_signal) / (TREND_WEIGHT + freedom)
        return signal / (1 + signal)


def _normalised(vector: np.ndarray) -> np.ndarray:
    """Scale to length 1, or return zeros if the length is next to nothing or is not finite."""
    length = np.linalg.norm(vector)
    return vector / length if 1e-9 < length < np.inf else np.zeros_like(vector)
