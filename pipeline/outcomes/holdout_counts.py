"""Scoring a model of classes on private units, by noisy counts.

A run's units are held out or trained on, never both, so it costs the larger of the two parts and not their
sum.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pipeline.outcomes.scores.intervals import Grouping
from pipeline.privacy.class_counts import ClassCounts
from pipeline.privacy.sums import NoisySums
from pipeline.privacy.units.partition import Cohort
from pipeline.privacy.vectors import Vectors, in_cells

_LOW = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.4)
LADDER = np.array([0, *_LOW, 0.5, *(round(1 - risk, 3) for risk in reversed(_LOW)), 1])
MIN_BINS, MAX_BINS = 2, 20
BIN_DEVIATIONS = 3.0  # a bin is expected to hold this many deviations of its rarer class
CAP_SHARE, LADDER_SHARE, GROUPS_SHARE = 0.05, 0.08, 0.45
COMMON_WEIGHT = 0.5  # where a unit has several rows, the commoner class's take up less of its length
MARGIN = 1.3
MAX_RANKED_CLASSES = 20


def by_class(probabilities: np.ndarray, counter: "Counter", sums: NoisySums) -> dict[str, Any]:
    """For three classes or more: each one's right and wrong rows, and its ranking against the rest."""
    cohort, left, size = counter.cohort, 1 - sums.spent, probabilities.shape[1]
    is_ranked = size <= MAX_RANKED_CLASSES
    squared = (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(cohort.y)), cohort.y] + 1
    is_right = probabilities.argmax(axis=1) == cohort.y
    by_class = counter.table(cohort.y, size, is_right, squared.clip(0, 2) / 2, sums, left / (1 + is_ranked))
    against_the_rest = [
        counter.by_risk(probabilities[:, index], cohort.y == index, (), sums.part(left / 2 / size))
        for index in range(size if is_ranked else 0)
    ]
    return {"by_class": by_class, "against_the_rest": against_the_rest}


@dataclass(frozen=True, eq=False)
class Counter:
    """Histograms of rows. A row adds 1 to a cell, and a value within a half of 0 to another.

    Those who come often have most events and the highest risks, so clipping them would understate the AUROC.
    So no row is weighted down, and a unit may be `MARGIN` x sqrt(cap) times as long as one row.
    """

    cohort: Cohort
    l2_bound: float = 1.0  # a unit's length, in rows
    rows_per_unit: float = 1.0
    weights: np.ndarray | float = 1.0  # of the rows
    heaviest: float = 1.0

    @classmethod
    def of(cls, cohort: Cohort, sums: NoisySums) -> Self:
        if not cohort.has_groups:
            return cls(cohort)
        sizes = ClassCounts.taken(cohort, sums.part(CAP_SHARE))
        return cls(cohort, MARGIN * sizes.l2_bound if sizes.cap > 1 else 1, sizes.rows_per_unit)

    def weighted(self, weights: np.ndarray, heaviest: float) -> Self:
        """Rows of unequal weight tell less than their number, as a unit's rows do."""
        alike = self.rows_per_unit * heaviest**0.5
        return dataclasses.replace(self, weights=weights, heaviest=heaviest, rows_per_unit=alike)

    def total(self, values: np.ndarray, longest: float, sums: NoisySums) -> tuple[float, float]:
        """Of one value for each row, with its noise's deviation."""
        vectors = self._vectors(np.zeros((len(values), 1), np.int64), values[:, None], 1)
        (total,), deviation = sums.take(vectors, bound=longest * self.l2_bound, share=1)
        return float(total), deviation

    def by_risk(
        self, risks: np.ndarray, events: np.ndarray, groupings: Sequence[Grouping], sums: NoisySums
    ) -> dict[str, Any]:
        """A first, rough histogram of the risks chooses the bins. Then each class is counted in each bin."""
        cells = np.searchsorted(LADDER[1:-1], risks, "right")[:, None]
        vectors = self._vectors(cells, np.ones(cells.shape), len(LADDER) - 1)
        rough, deviation = sums.take(
            vectors, bound=np.sqrt(self.l2_bound) * self.heaviest, share=LADDER_SHARE
        )
        rough, weights = np.where(rough > 2 * deviation, rough, 0), np.ones(3)
        if self.l2_bound > 1:
            weights[[int(rough @ (LADDER[:-1] + LADDER[1:] - 1) > 0), 2]] = COMMON_WEIGHT

        def binned(members: np.ndarray | int, nb_groups: int, share: float) -> dict[str, Any]:
            noise = deviation * np.sqrt(self.l2_bound * LADDER_SHARE / share)
            # A grouping's last two, of other and missing values, are mostly empty.
            edges = _edges(rough, noise * max(1, nb_groups - 2))
            edges = edges if nb_groups > 1 else np.union1d(edges, 0.5)  # which parts the two predictions
            bins, size = np.searchsorted(edges[1:-1], risks, "right"), len(edges) - 1
            places = (risks - edges[bins]) / np.diff(edges)[bins]
            table = self.table(members * size + bins, nb_groups * size, events, places, sums, share, weights)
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
        weights: Any = (1.0, 1.0, 1.0),
    ) -> dict[str, Any]:
        """For each line: its unmarked rows, its marked rows, and the sum of their values less a half."""
        cells, weights = np.column_stack([3 * lines + marks, 3 * lines + 2]), np.asarray(weights)
        amounts = np.column_stack([np.ones(len(lines)), values - 0.5]) * weights[cells % 3]
        bound = np.hypot(1, weights[2] / 2) * self.l2_bound * self.heaviest
        total, deviation = sums.take(self._vectors(cells, amounts, 3 * size), bound=bound, share=share)
        table = (total.reshape(size, 3) / weights).round(3).tolist()
        return {
            "table": table,
            "deviation": (deviation / weights).tolist(),
            "rows_per_unit": self.rows_per_unit,
        }

    def _vectors(self, cells: np.ndarray, amounts: np.ndarray, width: int) -> Vectors:
        summing = self.cohort.units.summing(np.ones(len(cells)) * self.weights)
        return Vectors.of_sparse(summing @ in_cells(cells, amounts, width))


def _edges(rough: np.ndarray, deviation: float) -> np.ndarray:
    """Round risks with enough events expected between them, since each bin adds its own noise."""
    middles = (LADDER[:-1] + LADDER[1:]) / 2
    below = np.cumsum(rough * middles * (1 - middles))
    fewest = np.clip(BIN_DEVIATIONS * deviation, below[-1] / MAX_BINS, below[-1] / (MIN_BINS + 1))
    edges, last = [0.0, 1.0], 0.0
    for edge, expected in zip(LADDER[1:-1], below, strict=False):
        if min(expected - last, 2 * (below[-1] - expected)) > fewest:
            edges.append(edge)
            last = expected
    return np.unique(edges)
