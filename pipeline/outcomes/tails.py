"""The long tail of a number, such as a cost, from a noisy histogram of its size.

A noisy mean must clip its values, and the few rows that it clips may hold a third of the total. Counting rows
takes far less noise than adding them up. So log-normal and Weibull curves are weighed by how well they fit
the counts on each side of 0. They say where to clip, and how much the clip cuts off, which is then added
back. The method is ours.
"""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

EDGES = 2.0 ** np.arange(14)  # in spreads
SIZES = 2.0 ** np.arange(0, 13.1, 0.25)  # at which the curves are evaluated. Every fourth is an edge
CURVES_DRAWN = 101
# Of the curves: a low estimate, the one to use and a high one. A sum of squares is ruled by the few curves
# with the longest tails, which real labels seldom have, so it takes lower ones.
QUANTILES = {1: [0.16, 0.42, 0.84], 2: [0.1, 0.42, 0.68]}
ROWS_BEYOND = 1.5  # deviations of noise. It is over 1, as most of what they lose is added back
USUAL_WIDTH = 1.0  # of a curve, in log size
WEIBULL_ODDS = 0.3  # the prior odds of a Weibull curve against a log-normal one
MISFIT = 0.2  # how far a real cell's share may be from any curve's, as a share of it
WRONG_FAMILY = 0.3  # the same for the part that is added back


def tail_cells(values: np.ndarray) -> np.ndarray:
    """Return each value's cell as indicators, rows x (2 x edges), with the positive cells first.

    A value of at least one spread has the cell of its sign and size. A smaller one has none.
    """
    cells = np.searchsorted(EDGES, np.abs(values), "right") - 1
    indicators = np.zeros((len(values), 2 * len(EDGES)), np.float32)
    rows = np.flatnonzero(cells >= 0)
    indicators[rows, cells[rows] + len(EDGES) * (values[rows] < 0)] = 1
    return indicators


@dataclass(frozen=True, eq=False)
class Tails:
    """A posterior sample of the two tails of some values around 0. All sizes are in spreads."""

    # (above 0, below 0) x curves that fit the counts x SIZES: the share of the rows that lie further out.
    beyond: np.ndarray

    @classmethod
    def fitted(cls, shares: np.ndarray, deviation: float, rows: float) -> Self:
        """Fit the tails to `shares`, the noisy mean of `tail_cells`, whose noise has this deviation."""
        return cls(np.array([_likely_curves(side, deviation, rows) for side in shares.reshape(2, -1)]))

    def of_sizes(self) -> "Tails":
        """Return the tails of the same values without their signs."""
        return Tails(np.array([self.beyond.sum(axis=0), np.zeros(self.beyond.shape[1:])]))

    def cut_off(self, limit: float, power: int = 1) -> tuple[float, float]:
        """Return what a clip at `limit` takes off the mean of value ** power, and its deviation."""
        widths = np.diff(np.maximum(SIZES, limit) ** power)
        by_curve = np.sqrt(self.beyond[..., 1:] * self.beyond[..., :-1]) @ widths
        low, middle, high = np.quantile(by_curve, QUANTILES[power], axis=1)
        deviation = np.linalg.norm([(high - low) / 2, WRONG_FAMILY * middle])
        return float(middle[0] + (-1) ** power * middle[1]), float(deviation)

    def best_limit(self, noise: float, least: float) -> float:
        """Choose where to clip, if `noise` is the mean's deviation for values of size 1.

        Raising the clip by 1 adds that much noise, and saves the share of the rows that lie beyond it.
        """
        return max(least, self.size_beyond(ROWS_BEYOND * noise))

    def size_beyond(self, share: float) -> float:
        """Return the size that only this share of the rows exceed."""
        return float(SIZES[np.argmax(np.median(self.beyond, axis=1).sum(axis=0) <= share)])


def _likely_curves(shares: np.ndarray, deviation: float, rows: float) -> np.ndarray:
    """Return a sample of the posterior, curves x SIZES, given one side's noisy cells."""
    curves, log_prior = _candidate_curves()
    expected = -np.diff(curves[:, ::4], append=0)
    variances = deviation**2 + expected / rows + (MISFIT * shares) ** 2
    log_posterior = log_prior - ((expected - shares) ** 2 / variances).sum(axis=1) / 2
    cumulative = np.exp(log_posterior - log_posterior.max()).cumsum()
    drawn = np.searchsorted(cumulative, (np.arange(CURVES_DRAWN) + 0.5) / CURVES_DRAWN * cumulative[-1])
    return (curves[drawn] - 0.5 / rows).clip(min=0)  # a curve ends where it expects no row


@functools.cache
def _candidate_curves() -> tuple[np.ndarray, np.ndarray]:
    """Return every candidate curve, curves x SIZES, and the logarithm of each one's prior weight."""
    medians, widths, parts = np.meshgrid(
        np.arange(-3, 7, 0.2), np.geomspace(0.3, 2.6, 14), [1, 0.7, 0.5, 0.3, 0.15, 0.07, 0.03]
    )
    medians, widths, parts = (each.reshape(-1, 1) for each in (medians, widths, parts))
    distances = (np.log(SIZES) - medians) / widths
    log_normal = scipy.special.ndtr(-distances)
    weibull = 0.5 ** np.exp(distances.clip(max=5))
    # Unless the counts say otherwise, a curve has a usual width, covers its side and starts near the centre.
    log_prior = 1.5 * np.log(parts) - np.log(widths / USUAL_WIDTH) ** 2 / 0.5 - 2 * medians.clip(min=0)
    log_prior = log_prior.ravel()
    curves = np.vstack([parts * log_normal, parts * weibull])
    return curves, np.concatenate([log_prior, log_prior + np.log(WEIBULL_ODDS)])
