"""How far the data-dependent cost can move when d teachers change their votes. The results are private."""

import functools
import math
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from pipeline.pate.data_dependent import theorem_6, threshold_rdp, union_bound
from pipeline.privacy.accounting.rounding import boundary

CONDITION_POINTS = 4000


@dataclass(frozen=True)
class GNMaxCurve:
    """One GNMax answer's cost at one order, as a function of logq. It depends on public values alone."""

    sigma: float
    order: float
    nb_classes: int

    @property
    def worst_case(self) -> float:
        return self.order / self.sigma**2

    def bound(self, logq: ArrayLike) -> np.ndarray:
        """Return the data-dependent bound of Theorem 6, whether or not its premises hold."""
        return theorem_6(np.asarray(logq, dtype=np.float64), self.sigma, self.order)

    @functools.cached_property
    def logq0(self) -> float:
        """The logq at which the cost switches from the data-dependent bound to the worst case."""
        premises_hold = -max((1 + 1 / self.sigma) ** 2, ((self.order - 0.99) / self.sigma) ** 2)
        below = premises_hold
        while self.bound(below) >= self.worst_case:
            below *= 2
        return boundary(
            lambda logq: bool(self.bound(logq) < self.worst_case), safe=below, unsafe=premises_hold
        )

    @functools.cached_property
    def logq1(self) -> float:
        """The lowest logq from which changing one vote can reach logq0. The plateau lies between the two."""
        return float(self.neighbour_logq(self.logq0, -1))

    def cost(self, logq: ArrayLike) -> np.ndarray:
        """Return the data-dependent bound below logq0, and the worst case from there on."""
        return np.where(np.less(logq, self.logq0), self.bound(logq), self.worst_case)

    def neighbour_logq(self, logq: ArrayLike, direction: int) -> np.ndarray:
        """Return the highest (direction +1) or lowest (-1) logq that changing one vote can give."""
        log_rivals = math.log(self.nb_classes - 1)
        quantile = scipy.special.ndtri_exp(np.subtract(logq, log_rivals))
        moved = quantile + direction * math.sqrt(2) / self.sigma
        return np.minimum(0, log_rivals + scipy.special.log_ndtr(moved))

    @functools.cached_property
    def plateau(self) -> float:
        """The largest local sensitivity. The worst case is written out, since the cost may jump at logq0."""
        at_q1 = float(self.bound(self.logq1))
        one_vote_lower = float(self.bound(self.neighbour_logq(self.logq1, -1)))
        return max(self.worst_case - at_q1, at_q1 - one_vote_lower)

    def local_sensitivity(self, logq: np.ndarray) -> np.ndarray:
        """Return the most that one vote can change the cost, for a logq outside the plateau."""
        here = self.cost(logq)
        rise = self.cost(self.neighbour_logq(logq, +1)) - here
        fall = here - self.cost(self.neighbour_logq(logq, -1))
        return np.maximum(rise, fall)

    def conditions(self) -> tuple[bool, bool]:
        """Check C5 and C6, the premises on which the walk in `gnmax_sensitivities` finds the worst neighbour.

        C5 is that the bound never falls as logq rises to logq0. C6 is that the rise which one vote can cause
        never falls as logq rises to logq1. Both are checked on a grid.
        """
        offsets = np.append(np.geomspace(100 + 10 * abs(self.logq0), 1e-4, CONDITION_POINTS), 0)
        if not self._never_falls(self.bound(self.logq0 - offsets)):
            return False, False
        logq = self.logq1 - offsets
        rise = self.bound(self.neighbour_logq(logq, +1)) - self.bound(logq)
        return True, self._never_falls(rise)

    def _never_falls(self, values: np.ndarray) -> bool:
        return bool(np.all(np.maximum.accumulate(values) - values <= 1e-12 * self.worst_case))


def gnmax_sensitivities(
    curve: GNMaxCurve, counts: np.ndarray, weights: np.ndarray, nb_teachers: int
) -> np.ndarray:
    """Return the weighted sum, over queries, of the local sensitivity at each distance from 0 to nb_teachers.

    `counts` is queries x classes, and `weights` has one value for each query.
    """
    log_overtake = scipy.special.log_ndtr(-np.arange(nb_teachers + 1) / (math.sqrt(2) * curve.sigma))

    def logq_of(rows: np.ndarray) -> np.ndarray:
        return union_bound(log_overtake[np.maximum(0, rows[:, :1] - rows[:, 1:])])

    totals = np.zeros(nb_teachers + 1)
    unanimous = nb_teachers * np.eye(1, curve.nb_classes, dtype=np.int64)
    if len(counts) == 0 or logq_of(unanimous)[0] >= curve.logq0:
        return totals  # the cost is the worst case whatever the votes

    # Sort each query's counts from the top down, and merge the queries that are then alike.
    rows, merged = np.unique(-np.sort(-counts, axis=1), axis=0, return_inverse=True)
    weights = np.bincount(merged.ravel(), weights)
    # Each query walks towards the plateau a vote at a time: -1 takes from the top class, +1 gives to it.
    direction = np.where(logq_of(rows) < curve.logq1, -1, +1)
    on_plateau = 0.0
    for distance in range(nb_teachers + 1):
        logq = logq_of(rows)
        walking = np.where(direction < 0, logq < curve.logq1, logq > curve.logq0)
        on_plateau += weights[~walking].sum() * curve.plateau
        if not walking.any():
            totals[distance:] = on_plateau
            break
        rows = rows[walking]
        weights = weights[walking]
        direction = direction[walking]
        logq = logq[walking]
        totals[distance] = on_plateau + weights @ curve.local_sensitivity(logq)
        runner_up = 1 + rows[:, 1:].argmax(axis=1)
        rows[np.arange(len(rows)), runner_up] -= direction
        rows[:, 0] += direction
    return totals


def threshold_sensitivities(
    tested: np.ndarray, nb_teachers: int, *, threshold: float, sigma: float, order: float
) -> np.ndarray:
    """Return the threshold test's summed local sensitivity at each distance from 0 to nb_teachers.

    `tested` is the count that each query compares with the threshold. A query's sensitivity is the maximum
    within each distance. The one at exactly that distance would not be smooth once summed.
    """
    distances = np.arange(nb_teachers + 1)
    steps = np.abs(np.diff(threshold_rdp(distances, threshold, sigma, [order])[:, 0]))
    local = np.maximum(np.append(steps, 0), np.append(0, steps))
    totals = np.zeros(nb_teachers + 1)
    for count, queries in zip(*np.unique(tested, return_counts=True), strict=True):
        either_way = np.maximum(
            local.take(count - distances, mode="clip"), local.take(count + distances, mode="clip")
        )
        totals += queries * np.maximum.accumulate(either_way)
    return totals


def smooth(sensitivities: np.ndarray, beta: float) -> float:
    """Return the beta-smooth sensitivity: the maximum over distances d of e^(-beta d) sensitivities[d].

    The sensitivities are summed over the queries first, and only then discounted by distance.
    """
    return float(np.max(np.exp(-beta * np.arange(len(sensitivities))) * sensitivities))
