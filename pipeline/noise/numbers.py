"""Noisy sums for a label that is a number: its scale, recalibrating a model, and scoring one on a holdout.

The stated range may be far wider than the labels, so every sum is clipped by a noisy measure of their spread.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pipeline.label_range import REACH
from pipeline.noise.census import Census, Cohort, row_weights
from pipeline.noise.sums import NoisySums
from pipeline.recalibration import Recalibration

HALVINGS = 4  # of the search for the spread, over 9 doublings
PLOT_EDGES = np.array([-1, -0.33, 0.33, 1])  # deviations of the predictions


class Scale(NamedTuple):
    mean: float
    spread: float


@dataclass(frozen=True, eq=False)
class Means:
    """Noisy means over the rows, of values that are first pulled in to a limit."""

    cohort: Cohort
    census: Census

    def of(self, values: np.ndarray, limit: float, sums: NoisySums, share: float) -> tuple[np.ndarray, float]:
        """`values` is rows x figures, and `limit` the longest row. Also gives the noise's deviation."""
        values = np.nan_to_num(values)
        values = values * (limit / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), limit))
        vectors = self.cohort.vectors(values, row_weights(self.cohort, self.census.cap))
        # A unit's rows tend to be alike, so its sum grows faster than the root of their number.
        total, deviation = sums.take(vectors, bound=limit * self.census.cap**0.75, share=share)
        return total / self.rows, deviation / self.rows

    @property
    def rows(self) -> float:
        return max(1.0, self.census.rows)

    def scale(self, values: np.ndarray, sums: NoisySums, centre: float | None = None) -> Scale:
        """The spread is the distance from the mean within which seven rows in ten lie."""
        column, left = values[:, None].clip(-REACH, REACH), 1.0
        if centre is None:
            centre, left = float(self.of(column, REACH, sums, 0.4)[0][0].clip(-REACH, REACH)), 0.6
        spread, factor = REACH / 2**4.5, 2**2.25
        for _ in range(HALVINGS):
            (within,), _ = self.of((np.abs(column - centre) <= spread) - 0.5, 0.5, sums, left / HALVINGS)
            spread, factor = spread / factor if within > 0.2 else spread * factor, factor**0.5
        return Scale(centre, spread)

    def reach(self, deviation_of_one: float) -> float:
        """How many spreads a value may count for. More rows, or less noise, can afford more."""
        return float(np.clip(0.45 / np.sqrt(deviation_of_one), 2.5, 12))


def recalibrate_number(
    scores: np.ndarray,
    cohort: Cohort,
    public_scores: np.ndarray,
    sums: NoisySums,
    doubt: float,
    census: Census | None,
) -> Recalibration:
    """`doubt` is how far the slope may be from 1. A model whose scores have no scale gives infinity."""
    means, y = Means(cohort, census or Census.taken(cohort, sums.part(0.06))), cohort.y
    own = (
        Scale(float(public_scores.mean()), float(public_scores.std()))
        if len(public_scores) > 1
        else means.scale(scores, sums.part(0.1))
    )
    levers = (scores - own.mean) / max(own.spread, 1e-9)
    is_scaled = np.isfinite(doubt)
    intercept, gain = (own.mean, own.spread) if is_scaled else (0.0, 0.0)
    errors = means.scale(y - intercept - gain * levers, sums.part(0.15), 0.0 if is_scaled else None)
    intercept += errors.mean
    # With its levers pulled in, a row tells this much of the slope.
    usual = (
        (public_scores - own.mean) / max(own.spread, 1e-9)
        if len(public_scores) > 1
        else np.linspace(-1.7, 1.7)
    )
    leverage, left = max(0.3, float(np.mean(usual * usual.clip(-1.5, 1.5)))), 1 - sums.spent
    for share in (left,) if is_scaled else (0.3 * left, 0.7 * left):
        limit = means.reach(means.census.cap**0.75 / (means.rows * sums.mu * share**0.5)) * errors.spread
        moments = (y - intercept - gain * levers)[:, None] * np.column_stack(
            [0 * y + 1, levers.clip(-1.5, 1.5)]
        )
        (shift, tilt), deviation = means.of(moments, 1.4 * limit, sums, share)
        trust = 1 / (1 + (deviation / leverage / (doubt * max(gain, 1e-9))) ** 2)
        intercept, gain = intercept + shift, max(0.0, gain + trust * tilt / leverage)
    slope = gain / max(own.spread, 1e-9)
    return Recalibration(float(slope), (float(intercept - slope * own.mean),))


def held_out_means(scores: np.ndarray, cohort: Cohort, sums: NoisySums) -> dict[str, Any]:
    """In scores. Each figure comes with its noise's deviation."""
    means, scores = Means(cohort, Census.taken(cohort, sums.part(0.05))), scores.clip(-REACH, REACH)
    centre, spread = means.scale(cohort.y, sums.part(0.15))
    median, step = centre, spread / 2
    for _ in range(3):
        (below,), _ = means.of((cohort.y <= median)[:, None] - 0.5, 0.5, sums, 0.02)
        median, step = median - float(np.clip(2.5 * spread * below, -step, step)), 0.7 * step
    limit = spread * means.reach(means.census.cap**0.75 / (means.rows * sums.mu * 0.5))
    y, guesses = (np.clip(values - centre, -limit, limit) for values in (cohort.y, scores))
    errors = np.abs(cohort.y - scores)
    figures = {
        "variance": (y**2 - limit**2 / 2, limit**2 / 2, 0.15),
        "explained": (y**2 - (y - guesses) ** 2, limit * spread * 1.5, 0.25),
        "error": (errors - limit / 2, limit / 2, 0.1),
        "error_saved": (np.abs(cohort.y - median) - errors, 2 * spread, 0.1),
    }
    found = {
        name: means.of(values[:, None], bound, sums, share)
        for name, (values, bound, share) in figures.items()
    }
    offsets = {"variance": limit**2 / 2, "error": limit / 2}
    bins = np.eye(len(PLOT_EDGES) + 1)[np.searchsorted(PLOT_EDGES * spread * 0.7, guesses)]
    parts = [
        bins,
        bins * (guesses / spread).clip(-2, 2)[:, None] / 2,
        bins * (y / spread).clip(-2, 2)[:, None] / 2,
    ]
    table, deviation = means.of(np.hstack(parts), np.sqrt(3), sums, 1 - sums.spent)
    shares, *totals = table.reshape(3, -1)
    is_seen = shares > 4 * deviation
    points = centre + 2 * spread * np.array(totals)[:, is_seen] / shares[is_seen]
    return {
        "rows": means.rows,
        "points": points.T.tolist(),
        **{name: [float(value[0]) + offsets.get(name, 0), noise] for name, (value, noise) in found.items()},
    }
