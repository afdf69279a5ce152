"""Scoring a model on held-out private units, by noisy counts, once for each charge.

A unit is held out or trained on, never both, so the run costs the larger of the two parts and not their sum.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeline.noise.census import Census, Cohort, row_weights
from pipeline.noise.numbers import held_out_means
from pipeline.noise.sums import NoisySums
from pipeline.noise.vectors import Vectors, in_cells
from pipeline.reports.subgroups import Grouping

_LOW = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.4)
LADDER = np.array([0, *_LOW, 0.5, *(round(1 - risk, 3) for risk in reversed(_LOW)), 1])
MIN_BINS, MAX_BINS = 3, 50
BIN_DEVIATIONS = 2.5  # a bin is expected to hold this many deviations of its rarer class
LADDER_SHARE, GROUPS_SHARE = 0.1, 0.35
ROW_LENGTH = float(np.hypot(1, 0.5))  # a count, and a value within a half of 0
MAX_RANKED_CLASSES = 20
Counts = dict[str, Any]


def noisy_counts(
    probabilities: np.ndarray, cohort: Cohort, groupings: Sequence[Grouping], sums: NoisySums
) -> Counts:
    if cohort.nb_classes == 1:
        return held_out_means(probabilities[:, 0], cohort, sums)
    cap = Census.taken(cohort, sums.part(0.06)).cap if cohort.has_groups else 1
    counter, left = _Counter(cohort, cap), 1 - sums.spent
    probabilities = np.nan_to_num(probabilities).clip(0, 1)
    if cohort.nb_classes == 2:
        return counter.by_risk(probabilities[:, 1], cohort.y == 1, groupings, sums.part(left))
    size, is_ranked = cohort.nb_classes, cohort.nb_classes <= MAX_RANKED_CLASSES
    squared = (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(cohort.y)), cohort.y] + 1
    is_right = probabilities.argmax(axis=1) == cohort.y
    by_class = counter.table(cohort.y, size, is_right, squared.clip(0, 2) / 2, sums, left / (1 + is_ranked))
    against_the_rest = [
        counter.by_risk(probabilities[:, index], cohort.y == index, (), sums.part(left / 2 / size))
        for index in range(size if is_ranked else 0)
    ]
    return {"by_class": by_class, "against_the_rest": against_the_rest}


class _Counter:
    def __init__(self, cohort: Cohort, cap: int) -> None:
        self._summing, self._reach = cohort.units.summing(row_weights(cohort, cap)), np.sqrt(cap)

    def by_risk(
        self, risks: np.ndarray, events: np.ndarray, groupings: Sequence[Grouping], sums: NoisySums
    ) -> Counts:
        cells = np.searchsorted(LADDER[1:-1], risks, "right")[:, None]
        vectors = self._vectors(cells, np.ones(cells.shape), len(LADDER) - 1)
        rungs, deviation = sums.take(vectors, bound=self._reach, share=LADDER_SHARE)
        rungs = np.where(rungs > 2 * deviation, rungs, 0)

        def binned(members: np.ndarray | int, nb_groups: int, share: float) -> Counts:
            noise = ROW_LENGTH * deviation * np.sqrt(LADDER_SHARE / share)
            # A grouping's last two, of other and missing values, are mostly empty.
            edges = _edges(rungs, noise * max(1, nb_groups - 2))
            bins, size = np.searchsorted(edges[1:-1], risks, "right"), len(edges) - 1
            places = (risks - edges[bins]) / np.diff(edges)[bins]
            table = self.table(members * size + bins, nb_groups * size, events, places, sums, share)
            return {"edges": edges.tolist(), **table}

        groups = [
            {"column": each.column, "names": each.names}
            | binned(each.members, len(each.names), GROUPS_SHARE / len(groupings))
            for each in groupings
        ]
        return {**binned(0, 1, 1 - sums.spent), "groups": groups}

    def table(
        self,
        lines: np.ndarray,
        size: int,
        marks: np.ndarray,
        values: np.ndarray,
        sums: NoisySums,
        share: float,
    ) -> Counts:
        """For each line: its unmarked rows, its marked rows, and the sum of their values less a half."""
        cells = np.column_stack([3 * lines + marks, 3 * lines + 2])
        amounts = np.column_stack([np.ones(len(lines)), values - 0.5])
        total, deviation = sums.take(
            self._vectors(cells, amounts, 3 * size), bound=ROW_LENGTH * self._reach, share=share
        )
        return {"table": total.reshape(size, 3).round(3).tolist(), "deviation": deviation}

    def _vectors(self, cells: np.ndarray, amounts: np.ndarray, width: int) -> Vectors:
        return Vectors.of_sparse(self._summing @ in_cells(cells, amounts, width))


def _edges(rungs: np.ndarray, deviation: float) -> np.ndarray:
    """Round risks with enough events expected between them, since each bin adds its own noise."""
    middles = (LADDER[:-1] + LADDER[1:]) / 2
    below = np.cumsum(rungs * middles * (1 - middles))
    fewest = np.clip(BIN_DEVIATIONS * deviation, below[-1] / MAX_BINS, below[-1] / (MIN_BINS + 1))
    edges, last = [0.0, 0.5, 1.0], 0.0
    for edge, expected in zip(LADDER[1:-1], below, strict=False):
        if min(expected - last, 2 * (below[-1] - expected)) > fewest:
            edges.append(edge)
            last = expected
    return np.unique(edges)
