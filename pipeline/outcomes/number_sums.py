"""Noisy sums for a label that is a number: its scale, recalibrating a model, and scoring one on a holdout.

All are means of per-row values that are first clipped to a length L. A unit of up to `cap` rows is then
clipped to L cap^0.75, which is the sum's sensitivity. The stated range may be far wider than the labels, so L
is a multiple of their spread, which a noisy bisection finds first. The method is ours, and its constants were
chosen on validation rows, cut from the benchmarks' training data.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.outcomes.base import Scale
from pipeline.outcomes.recalibration import Recalibration
from pipeline.privacy.class_counts import ClassCounts, row_weights, unit_vectors
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort

REACH = 4.0  # a number's scores run from minus this to plus this, as log-odds mostly do
HALVINGS = 4  # of the search for the spread, over 9 doublings
VARIANCE_SHARE, VARIANCE_REACH, EXPLAINED_REACH = 0.38, 1.2, 1.1
PLOT_EDGES = np.array([-1, -0.33, 0.33, 1])  # deviations of the predictions
PLOTTED = 8  # deviations of noise that a group's share must exceed


@dataclass(frozen=True, eq=False)
class NoisyMeans:
    """Noisy means over the rows, of values that are first pulled in to a limit."""

    cohort: Cohort
    class_counts: ClassCounts

    def of(self, values: np.ndarray, limit: float, sums: NoisySums, share: float) -> tuple[np.ndarray, float]:
        """`values` is rows x figures, and `limit` the longest row. Also gives the noise's deviation."""
        values = np.nan_to_num(values)
        values = values * (limit / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), limit))
        vectors = unit_vectors(self.cohort, values, row_weights(self.cohort, self.class_counts.cap))
        # A unit's rows tend to be alike, so its sum grows faster than the root of their number.
        total, deviation = sums.take(vectors, bound=limit * self.class_counts.cap**0.75, share=share)
        return total / self.rows, deviation / self.rows

    @property
    def rows(self) -> float:
        return max(1.0, self.class_counts.rows)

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
    slope_deviation: float,
    class_counts: ClassCounts | None,
) -> Recalibration:
    """Least squares for y = intercept + gain z, where z is the standardised score, by one or two noisy steps.

    A step adds the mean residual to the intercept, and mean(residual z) / mean(z^2) to the gain. The second
    is shrunk by its noise, against `slope_deviation`: how far the slope may be from 1. That is infinite for
    scores that have no scale.
    """
    means = NoisyMeans(cohort, class_counts or ClassCounts.taken(cohort, sums.part(0.06)))
    y = cohort.y
    own = (
        Scale(float(public_scores.mean()), float(public_scores.std()))
        if len(public_scores) > 1
        else means.scale(scores, sums.part(0.1))
    )
    standardised = (scores - own.mean) / max(own.spread, 1e-9)
    is_scaled = np.isfinite(slope_deviation)
    intercept, gain = (own.mean, own.spread) if is_scaled else (0.0, 0.0)
    errors = means.scale(y - intercept - gain * standardised, sums.part(0.15), 0.0 if is_scaled else None)
    intercept += errors.mean
    # mean(z^2), allowing for z being clipped to 1.5.
    usual = (
        (public_scores - own.mean) / max(own.spread, 1e-9)
        if len(public_scores) > 1
        else np.linspace(-1.7, 1.7)
    )
    leverage, left = max(0.3, float(np.mean(usual * usual.clip(-1.5, 1.5)))), 1 - sums.spent
    for share in (left,) if is_scaled else (0.3 * left, 0.7 * left):
        limit = (
            means.reach(means.class_counts.cap**0.75 / (means.rows * sums.mu * share**0.5)) * errors.spread
        )
        moments = (y - intercept - gain * standardised)[:, None] * np.column_stack(
            [0 * y + 1, standardised.clip(-1.5, 1.5)]
        )
        (shift, tilt), deviation = means.of(moments, 1.4 * limit, sums, share)
        trust = 1 / (1 + (deviation / leverage / (slope_deviation * max(gain, 1e-9))) ** 2)
        intercept, gain = intercept + shift, max(0.0, gain + trust * tilt / leverage)
    slope = gain / max(own.spread, 1e-9)
    return Recalibration(float(slope), (float(intercept - slope * own.mean),))


def held_out_means(scores: np.ndarray, cohort: Cohort, sums: NoisySums) -> dict[str, Any]:
    """The means behind R² and the absolute error, in scores. Each comes with its noise's deviation."""
    means = NoisyMeans(cohort, ClassCounts.taken(cohort, sums.part(0.03)))
    scores = scores.clip(-REACH, REACH)
    centre, spread, _ = means.scale(cohort.y, sums.part(0.1))
    (shift,), _ = means.of((cohort.y - centre)[:, None], 3 * spread, sums, 0.04)
    centre += float(np.clip(shift, -spread, spread))
    median, step = centre, spread / 2
    for _ in range(3):
        (below,), _ = means.of((cohort.y <= median)[:, None] - 0.5, 0.5, sums, 0.01)
        median, step = median - float(np.clip(2.5 * spread * below, -step, step)), 0.7 * step
    # A long tail holds much of the variance, so that gets most of the cost, and the reach it can afford.
    noise = means.class_counts.cap**0.75 / (means.rows * sums.mu * VARIANCE_SHARE**0.5)
    limit = spread * float(np.clip(VARIANCE_REACH * noise**-0.25, 2.5, 50))
    y, guesses, errors = cohort.y - centre, scores - centre, np.abs(cohort.y - scores)
    figures = {
        "variance": (y**2, limit**2, VARIANCE_SHARE),
        "explained": (y**2 - errors**2, EXPLAINED_REACH * limit * spread, 0.25),
        "error": (errors, limit, 0.06),
        "error_saved": (np.abs(cohort.y - median) - errors, 2 * spread, 0.03),
    }
    found = {
        name: means.of(values[:, None], bound, sums, share)
        for name, (values, bound, share) in figures.items()
    }
    bins = np.eye(len(PLOT_EDGES) + 1)[np.searchsorted(PLOT_EDGES * spread * 0.7, guesses)]
    parts = [
        bins,
        bins * (guesses / spread).clip(-2, 2)[:, None] / 2,
        bins * (y / spread).clip(-2, 2)[:, None] / 2,
    ]
    table, deviation = means.of(np.hstack(parts), np.sqrt(3), sums, 1 - sums.spent)
    shares, *totals = table.reshape(3, -1)
    is_seen = shares > PLOTTED * deviation
    points = centre + 2 * spread * np.array(totals)[:, is_seen] / shares[is_seen]
    point_noise = np.hypot(2, (points[1] - centre) / spread) * deviation / shares[is_seen]
    return {
        "rows": means.rows,
        "points": points.T.tolist(),
        "point_errors": (spread * np.hypot(point_noise, (means.rows * shares[is_seen]) ** -0.5)).tolist(),
        **{name: [float(value[0]), noise] for name, (value, noise) in found.items()},
    }
