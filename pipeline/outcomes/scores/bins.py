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

RESAMPLES = 300
SLICES = 8  # of each bin
FITTING_STEPS = 12
RIDGE = 0.05  # on the logistic curve's weights
VISIBLE = 3  # deviations of rows, under which a figure would be mostly noise
TILTS = np.sinh(np.linspace(-5, 5, 200))  # a bin's rows have a density like exp(tilt x place)


def bootstrap_interval(samples: np.ndarray) -> np.ndarray:
    """Return the figure of the first table, which is the real one, and then its 95% limits.

    The first axis of `samples` runs over the tables, and that of the result over those three.
    """
    # A figure that a table cannot give might be anything.
    low = np.quantile(np.nan_to_num(samples[1:], nan=-1e6, posinf=1e6, neginf=-1e6), 0.025, axis=0)
    high = np.quantile(np.nan_to_num(samples[1:], nan=1e6, posinf=1e6, neginf=-1e6), 0.975, axis=0)
    return np.array([samples[0], np.fmin(low, samples[0]), np.fmax(high, samples[0])])


def resampled(counts: np.ndarray, deviation: float | np.ndarray, rows_per_unit: float = 1.0) -> np.ndarray:
    """Stack these counts on `RESAMPLES` others, which chance and noise could as well have given.

    A unit's rows vary together, so they are worth fewer.
    """
    rng = np.random.default_rng(0)
    shape = (RESAMPLES, *counts.shape)
    expected = counts.clip(min=0) + 0.25
    chance = (rng.poisson(expected, shape) - expected) * rows_per_unit**0.75
    return np.concatenate([counts[None], counts + chance + rng.normal(0, deviation, shape)])


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Divide, with NaN wherever the whole is not above 0."""
    return part / np.where(whole > 0, whole, np.nan)


@dataclass(frozen=True, eq=False)
class Bins:
    """A noisy table of rows in bins of risk, from the lowest risk up, and the figures that it gives.

    Most arrays are tables x bins x slices, and the first table is the real one.
    """

    edges: np.ndarray
    table: np.ndarray  # bins x (others, events, the sum of the rows' places in their bin, less a half each)
    deviations: np.ndarray  # of the noise in those three
    rows_per_unit: float

    @classmethod
    def of(cls, counts: Mapping[str, Any], positive: int = 1, group: slice = slice(None)) -> Self:
        """Read the result of `Counter.by_risk`, with the class `positive` as the event.

        The counts go by the second class's risk. `group` picks one subgroup's lines of their table.
        """
        table = np.array(counts["table"])[group]
        edges = np.array(counts["edges"])
        deviations = np.broadcast_to(counts["deviation"], 3)
        if positive == 0:
            table = table[::-1, [1, 0, 2]] * [1, 1, -1]
            deviations = deviations[[1, 0, 2]]
            edges = (1 - edges[::-1]).round(6)
        return cls(edges, table, deviations, counts.get("rows_per_unit", 1.0))

    @property
    def sizes(self) -> np.ndarray:
        """The noisy numbers of other rows and of events."""
        return self.table[:, :2].sum(axis=0).clip(min=0)

    @property
    def noise(self) -> float:
        """The deviation of the noise in a class's size."""
        return float(self.deviations[:2].max() * np.sqrt(len(self.table)))

    @property
    def is_visible(self) -> bool:
        """Whether the number of rows shows through the noise."""
        return self.sizes.sum() > VISIBLE * np.hypot(*self.deviations[:2]) * np.sqrt(len(self.table))

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """The real and the resampled counts, tables x bins x (others, events).

        Some are below 0, since cutting those off would add bias.
        """
        return resampled(self.table[:, :2], self.deviations[:2], self.rows_per_unit)

    @functools.cached_property
    def cleaned(self) -> np.ndarray:
        """The real counts with none below 0, to be shown. Evening out the running totals adds no rows."""
        running = self.table[:, :2].cumsum(axis=0)
        evened = np.transpose([scipy.optimize.isotonic_regression(each).x for each in running.T])
        return np.diff(np.vstack([evened[:-1].clip(0, self.sizes), self.sizes]), axis=0, prepend=0)

    @functools.cached_property
    def slice_edges(self) -> np.ndarray:
        """The risks that part each bin's rows equally, tables x bins x (2 x slices + 1).

        Every second one is a slice's middle.
        """
        rows = self.cleaned.sum(axis=1)
        noise = self.deviations[2]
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
        """The risk in the middle of each slice."""
        return self.slice_edges[..., 1::2]

    @functools.cached_property
    def line(self) -> np.ndarray:
        """The calibration line, of the events' log-odds on the predicted: tables x (intercept, slope)."""
        return self._fitted(np.stack([np.ones_like(self.risks), log_odds(self.risks)], axis=-1), 0)

    def intercepts(self) -> np.ndarray:
        """Return each table's calibration intercept, for a slope of 1."""
        return self._fitted(np.ones_like(self.risks)[..., None], log_odds(self.risks))[:, 0]

    def _fitted(self, x: np.ndarray, offsets: np.ndarray | float) -> np.ndarray:
        """Take Newton steps, until the bins have as many events as the curve expects of their slices.

        `x` is tables x bins x slices x covariates, and the result is tables x covariates.
        """
        rows = self.counts.sum(axis=2)
        events = self.counts[..., 1]
        means = x.mean(axis=2)
        weights = np.zeros((len(x), x.shape[-1]))
        for _ in range(FITTING_STEPS):
            chances = scipy.special.expit(np.einsum("tbsi,ti->tbs", x, weights) + offsets)
            gradient = np.einsum("tb,tbi->ti", events - rows * chances.mean(axis=2), means) - RIDGE * weights
            slopes = np.einsum("tbs,tbsi->tbi", chances * (1 - chances), x) / SLICES
            hessian = np.einsum("tb,tbi,tbj->tij", rows.clip(min=0), means, slopes)
            step = np.einsum("tij,tj->ti", np.linalg.pinv(hessian + RIDGE * np.eye(x.shape[-1])), gradient)
            weights += step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True))
        return weights

    @functools.cached_property
    def sliced(self) -> np.ndarray:
        """The counts spread over the slices of all the bins, tables x slices x (others, events)."""
        odds = self.line[:, :1, None] + self.line[:, 1:, None] * log_odds(self.risks)
        chances = scipy.special.expit(np.stack([-odds, odds], axis=-1).clip(-30, 30))
        parts = chances / chances.sum(axis=2, keepdims=True)
        return (self.counts[:, :, None] * parts).reshape(len(parts), -1, 2)

    def above(self, cutoffs: Sequence[float]) -> np.ndarray:
        """Return how much of each slice is at each cut-off or over it, tables x cut-offs x slices."""
        shape = (len(self.counts), 1, -1)
        lows = self.slice_edges[..., :-1:2].reshape(shape)
        highs = self.slice_edges[..., 2::2].reshape(shape)
        return ((highs - np.array(cutoffs)[:, None]) / (highs - lows)).clip(0, 1)

    def flagged(self, cutoffs: Sequence[float]) -> np.ndarray:
        """Count the rows at each cut-off or over it, tables x cut-offs x (others, events)."""
        return self.above(cutoffs) @ self.sliced

    def auroc(self) -> np.ndarray:
        """Return each table's AUROC, in which the rows of one slice are tied."""
        others = self.sliced[..., 0]
        events = self.sliced[..., 1]
        pairs = (events * (others.cumsum(axis=1) - others / 2)).sum(axis=1)
        return ratio(ratio(pairs, others.sum(axis=1)), events.sum(axis=1))

    def mean(self, of_others: np.ndarray | float, of_events: np.ndarray | float) -> np.ndarray:
        """Return each table's mean over the rows, of a value that depends on a row's slice and class."""
        values = np.stack(np.broadcast_arrays(of_others, of_events, self.risks)[:2], axis=-1)
        totals = (values.reshape(self.sliced.shape) * self.sliced).sum(axis=(1, 2))
        return ratio(totals, self.counts.sum(axis=(1, 2)))

    def confusion(self) -> np.ndarray:
        """Return the confusion matrix at a cut-off of a half: truth x prediction, with the event second."""
        is_flagged = self.edges[:-1] >= 0.5
        return np.column_stack([self.cleaned[~is_flagged].sum(axis=0), self.cleaned[is_flagged].sum(axis=0)])

    def roc_curve(self) -> list[list[float]]:
        """Return pairs of a false-alarm rate and a sensitivity, or none if the noise leaves a class empty."""
        above = np.vstack([[0, 0], self.sliced[0, ::-1].cumsum(axis=0)])
        if not (above[-1] > 0).all():
            return []
        return np.maximum.accumulate((above / above[-1]).clip(0, 1)).tolist()
