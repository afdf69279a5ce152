"""A risk score's figures from a noisy table of rows by risk and class.

Noise allows only a few bins, and counting a bin's rows as tied would understate the AUROC. So each bin is
split into slices. Its rows are spread over them so as to give its mean risk, and its events in proportion to
a logistic curve that is fitted to all the bins. Intervals come from tables that chance and noise could as
well have given. The method is ours.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

from pipeline.outcomes.scores.risks import log_odds

RESAMPLES, SLICES, FITTING_STEPS = 300, 8, 12
VISIBLE = 3  # deviations of rows, under which a figure would be mostly noise
TILTS = np.sinh(np.linspace(-5, 5, 200))  # a bin's rows have a density like exp(tilt x place)


def bootstrap_interval(samples: np.ndarray) -> np.ndarray:
    """The figure of the first table, which is the real one, then its 95% limits."""
    # A figure that a table cannot give might be anything.
    low = np.quantile(np.nan_to_num(samples[1:], nan=-1e6, posinf=1e6, neginf=-1e6), 0.025, axis=0)
    high = np.quantile(np.nan_to_num(samples[1:], nan=1e6, posinf=1e6, neginf=-1e6), 0.975, axis=0)
    return np.array([samples[0], np.fmin(low, samples[0]), np.fmax(high, samples[0])])


def resampled(counts: np.ndarray, deviation: Any, rows_per_unit: float = 1.0) -> np.ndarray:
    """These counts, then others. A unit's rows vary together, so they are worth fewer."""
    rng = np.random.default_rng(0)
    shape = (RESAMPLES, *counts.shape)
    expected = counts.clip(min=0) + 0.25
    chance = (rng.poisson(expected, shape) - expected) * rows_per_unit**0.75
    return np.concatenate([counts[None], counts + chance + rng.normal(0, deviation, shape)])


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.where(whole > 0, whole, np.nan)


@dataclass(frozen=True, eq=False)
class Bins:
    """From the lowest risk up.

    Most arrays are tables x bins x slices, and the first table is the real one.
    """

    edges: np.ndarray
    table: np.ndarray  # bins x (others, events, the sum of the rows' places in their bin, less a half each)
    deviations: np.ndarray  # of the noise in those three
    rows_per_unit: float

    @classmethod
    def of(cls, counts: Mapping[str, Any], positive: int = 1, group: slice = slice(None)) -> Self:
        """The counts go by the second class's risk."""
        table, edges = np.array(counts["table"])[group], np.array(counts["edges"])
        deviations = np.broadcast_to(counts["deviation"], 3)
        if positive == 0:
            table, deviations = table[::-1, [1, 0, 2]] * [1, 1, -1], deviations[[1, 0, 2]]
            edges = (1 - edges[::-1]).round(6)
        return cls(edges, table, deviations, counts.get("rows_per_unit", 1.0))

    @property
    def sizes(self) -> np.ndarray:
        """Of the two classes."""
        return self.table[:, :2].sum(axis=0).clip(min=0)

    @property
    def noise(self) -> float:
        """The deviation of the noise in a class's size."""
        return float(self.deviations[:2].max() * np.sqrt(len(self.table)))

    @property
    def is_visible(self) -> bool:
        return self.sizes.sum() > VISIBLE * np.hypot(*self.deviations[:2]) * np.sqrt(len(self.table))

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """Tables x bins x (others, events). Some are below 0, since cutting those off would add bias."""
        return resampled(self.table[:, :2], self.deviations[:2], self.rows_per_unit)

    @functools.cached_property
    def cleaned(self) -> np.ndarray:
        """The real counts with none below 0, to be shown. Evening out the running totals adds no rows."""
        running = self.table[:, :2].cumsum(axis=0)
        evened = np.transpose([scipy.optimize.isotonic_regression(each).x for each in running.T])
        return np.diff(np.vstack([evened[:-1].clip(0, self.sizes), self.sizes]), axis=0, prepend=0)

    @functools.cached_property
    def slice_edges(self) -> np.ndarray:
        """They part each bin's rows equally. Every second one is a slice's middle."""
        rows, noise = self.cleaned.sum(axis=1), self.deviations[2]
        spread = np.sqrt(noise**2 + self.rows_per_unit * rows / 12)
        errors = np.random.default_rng(1).normal(0, spread, (RESAMPLES, len(rows)))
        # Where a bin is nearly empty, its rows are taken to be at the end nearest to the others.
        usual = np.where(np.cumsum(rows) - rows / 2 > rows.sum() / 2, -0.35, 0.25)
        totals = self.table[:, 2] + np.vstack([0 * rows, errors])
        places = 0.5 + (rows * totals + 25 * noise**2 * usual) / (rows**2 + 25 * noise**2 + 1e-12)
        tilts = np.interp(places, 1 / -np.expm1(-TILTS) - 1 / TILTS, TILTS)[..., None]
        shares = np.linspace(0, 1, 2 * SLICES + 1)[1:-1]
        inner = np.log1p(shares * np.expm1(tilts)) / tilts
        inner = np.pad(inner, [(0, 0), (0, 0), (1, 1)], constant_values=(0, 1))
        return self.edges[:-1, None] + np.diff(self.edges)[:, None] * inner

    @functools.cached_property
    def risks(self) -> np.ndarray:
        return self.slice_edges[..., 1::2]

    @functools.cached_property
    def line(self) -> np.ndarray:
        """Tables x (intercept, slope), of the events' log-odds against the predicted ones."""
        return self._fitted(np.stack([np.ones_like(self.risks), log_odds(self.risks)], axis=-1), 0)

    def intercepts(self) -> np.ndarray:
        return self._fitted(np.ones_like(self.risks)[..., None], log_odds(self.risks))[:, 0]

    def _fitted(self, x: np.ndarray, offsets: Any) -> np.ndarray:
        """Newton steps, until the bins have as many events as the curve expects of their slices."""
        rows, events, means = self.counts.sum(axis=2), self.counts[..., 1], x.mean(axis=2)
        weights, ridge = np.zeros((len(x), x.shape[-1])), 0.05
        for _ in range(FITTING_STEPS):
            chances = scipy.special.expit(np.einsum("tbsi,ti->tbs", x, weights) + offsets)
            gradient = np.einsum("tb,tbi->ti", events - rows * chances.mean(axis=2), means) - ridge * weights
            slopes = np.einsum("tbs,tbsi->tbi", chances * (1 - chances), x) / SLICES
            curvature = np.einsum("tb,tbi,tbj->tij", rows.clip(min=0), means, slopes)
            step = np.einsum("tij,tj->ti", np.linalg.pinv(curvature + ridge * np.eye(x.shape[-1])), gradient)
            weights += step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True))
        return weights

    @functools.cached_property
    def sliced(self) -> np.ndarray:
        """Tables x slices x (others, events)."""
        odds = self.line[:, :1, None] + self.line[:, 1:, None] * log_odds(self.risks)
        chances = scipy.special.expit(np.stack([-odds, odds], axis=-1).clip(-30, 30))
        parts = chances / chances.sum(axis=2, keepdims=True)
        return (self.counts[:, :, None] * parts).reshape(len(parts), -1, 2)

    def above(self, cutoffs: Sequence[float]) -> np.ndarray:
        """Tables x cut-offs x slices: how much of each slice is at the cut-off or over it."""
        lows, highs = (
            self.slice_edges[..., ends].reshape(len(self.counts), 1, -1)
            for ends in (np.s_[:-1:2], np.s_[2::2])
        )
        return ((highs - np.array(cutoffs)[:, None]) / (highs - lows)).clip(0, 1)

    def flagged(self, cutoffs: Sequence[float]) -> np.ndarray:
        """Tables x cut-offs x (others, events)."""
        return self.above(cutoffs) @ self.sliced

    def auroc(self) -> np.ndarray:
        others, events = self.sliced[..., 0], self.sliced[..., 1]
        pairs = (events * (others.cumsum(axis=1) - others / 2)).sum(axis=1)
        return ratio(ratio(pairs, others.sum(axis=1)), events.sum(axis=1))

    def mean(self, of_others: Any, of_events: Any) -> np.ndarray:
        """Over the rows, of a value that depends on each one's slice and class."""
        values = np.stack(np.broadcast_arrays(of_others, of_events, self.risks)[:2], axis=-1)
        return ratio(
            (values.reshape(self.sliced.shape) * self.sliced).sum(axis=(1, 2)), self.counts.sum(axis=(1, 2))
        )

    def confusion(self) -> np.ndarray:
        """Truth x prediction, with the event second."""
        is_flagged = self.edges[:-1] >= 0.5
        return np.column_stack([self.cleaned[~is_flagged].sum(axis=0), self.cleaned[is_flagged].sum(axis=0)])

    def roc_curve(self) -> list[list[float]]:
        above = np.vstack([[0, 0], self.sliced[0, ::-1].cumsum(axis=0)])
        return np.maximum.accumulate((above / above[-1]).clip(0, 1)).tolist() if (above[-1] > 0).all() else []
